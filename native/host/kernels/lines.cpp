// The `lines` route reads whole cache lines from a few rows of the source, transposes them in registers, and
// writes whole lines of the result with non-temporal stores.
//
// The array is a batch of matrices. A row is contiguous in the source and a column in the result, and either
// may span several loops. A band of rows is walked from left to right, in steps of one line:
//
//              step 0   step 1   step 2
//            +--------+--------+--------+       A tile is a line wide and a line tall, so it is 16 x 16
//   band 0   |  head  |  head  |  head  |       for float32. It gives one line to each of its columns.
//            |  tile  |  tile  |  tile  |
//            +--------+--------+--------+       The processor's prefetcher can follow each row of a band.
//   band 1   |  tile  |  tile  |  tile  |       Reads and writes alternate line by line, so neither waits
//            |  tail  |  tail  |  tail  |       for a burst of the other.
//            +--------+--------+--------+
//
// If all columns start at the same place in a line, the tiles start on the row where a line does. Otherwise
// each column keeps its last tile's line, and joins it to the next. The first and the last 64 bytes of a
// column are its head and tail. Where one column ends and another begins, they too are joined into a line.
//
// A fused epilogue that does not widen its items converts each line as it is read, so that the tiles have
// the narrower items. Any other epilogue, and a unit that has no tile, goes through a Writer after each step.
#include "nontemporal.h"
#include "tile.h"
#include "writer.h"

namespace cuttpy {
namespace {

// Counts through some loops, the first fastest, and starts again after the last index.
class Counter {
 public:
  Counter(const Loop* loops, int count, Offset number) : loops_(loops), count_(count) {
    for (int i = 0; i < count; number /= loops[i++].length) {
      index[i] = number % loops[i].length;
      at = {at.from + index[i] * loops[i].from, at.to + index[i] * loops[i].to};
    }
  }

  CUTTPY_INLINE void advance() {
    for (int i = 0; i < count_; i++) {
      const Offset by = index[i] + 1 < loops_[i].length ? 1 : -index[i];
      index[i] += by;
      at = {at.from + by * loops_[i].from, at.to + by * loops_[i].to};
      if (by == 1) return;
    }
  }

  Offsets at = {0, 0};
  Offset index[kMaxLoops];

 private:
  const Loop* loops_;
  int count_;
};

struct Band {
  const char* from;  // the first column's, before a row's offset is added
  char* to;          // the first column's, at the band's first row
  Table rows;
  Offset columns;
  // A thread's share of a matrix has its own heads and tails.
  char* share_to;
  Offset share_bytes;
  Offset head_rows;  // the rows before the first tile, or 0 if the band has no head
  bool has_tail, joins;
};

// Lists the bands of some consecutive tasks.
class Bands {
 public:
  // In a band's table, the rows are `row_bytes` apart on the destination's side.
  Bands(const Lines& lines, const Call& call, Offset row_bytes, Offset first_task, Offset tasks)
      : lines_(lines),
        call_(call),
        row_bytes_(row_bytes),
        task_(first_task % lines.tasks_per_matrix),
        tasks_left_(tasks),
        row_(task_ * lines.task_rows),
        rows_(lines.loops, lines.row_loops, row_),
        matrices_(lines.loops + lines.row_loops, lines.matrix_loops, first_task / lines.tasks_per_matrix) {}

  // Puts the band's rows in `entries`. Gives false, and leaves the band as it is, after the last.
  bool next(Band& band, Offsets* entries) {
    if (!tasks_left_ && row_ == end_row_) return false;
    const Offset tile = lines_.tile_side, unit = lines_.dst_unit_bytes;
    const bool starts = !end_row_ || row_ == end_row_;
    const Offset shift = starts ? start_share(band) : 0;
    band.head_rows = !starts ? 0 : shift ? shift : tile;
    Offset count = shift + lines_.band_rows;
    band.has_tail = row_ + count + tile > end_row_;
    if (band.has_tail) count = end_row_ - row_;
    for (Offset i = 0; i < count; i++, rows_.advance())
      entries[i] = {corrected(rows_.at.from, call_.src_corrections), i * row_bytes_};
    band.rows = {entries, count};
    band.to = call_.dst + corrected(matrices_.at.to, call_.dst_corrections) + row_ * unit;
    row_ += count;
    return true;
  }

 private:
  // Gives the number of rows before the first line boundary, if the bands are to start there.
  Offset start_share(Band& band) {
    // Starting the tiles on a line takes one more tile for each share, which pays only in a long one.
    constexpr Offset kLeastShiftedBytes = 8 * kLineBytes;
    if (end_row_) matrices_.advance(), task_ = row_ = 0;
    const Offset tasks = least(tasks_left_, lines_.tasks_per_matrix - task_), unit = lines_.dst_unit_bytes;
    tasks_left_ -= tasks;
    end_row_ = task_ + tasks == lines_.tasks_per_matrix ? lines_.rows : (task_ + tasks) * lines_.task_rows;
    const int cut = lines_.cut_loop;
    const bool is_last = cut >= 0 && matrices_.index[cut] == lines_.loops[lines_.row_loops + cut].length - 1;
    band.columns = is_last ? lines_.last_columns : lines_.columns.count;
    band.from = call_.src + corrected(matrices_.at.from, call_.src_corrections);
    band.share_to = call_.dst + corrected(matrices_.at.to, call_.dst_corrections) + row_ * unit;
    band.share_bytes = (end_row_ - row_) * unit;
    const Offset phase = phase_of(band.share_to);
    band.joins =
        !lines_.columns_in_phase || (phase && (phase & (unit - 1) || band.share_bytes < kLeastShiftedBytes));
    return band.joins || !phase ? 0 : (kLineBytes - phase) / unit;
  }

  const Lines& lines_;
  const Call& call_;
  Offset row_bytes_, task_, tasks_left_, row_, end_row_ = 0;
  Counter rows_, matrices_;
};

// One step along a band.
struct Step {
  // A tile starts at column `tile_at`, and those from `first` up to `end` are written. The last tile steps
  // back to end where the rows do.
  Offset tile_at, first, end;
  // The rows to prefetch meanwhile.
  const char* ahead;
  Table ahead_rows;
};

// Calls take(Step) along the band. The prefetches of its last steps are for the band that follows.
template <class Take>
CUTTPY_INLINE void walk(const Lines& lines, const Band& band, const Band& next, Take take) {
  // Starting the steps on a line of the source takes one more step, which pays only in a long row.
  constexpr Offset kLeastShiftedSteps = 8;
  const Offset width = lines.step_columns, unit = lines.unit_bytes, columns = band.columns;
  const Offset skipped =
      lines.rows_in_phase && columns >= kLeastShiftedSteps * width ? phase_of(band.from) / unit : 0;
  const Offset reach = (skipped + columns + width - 1) / width * width;
  Offset ahead = least(lines.steps_ahead * width, reach);
  for (Offset at = -skipped; at < columns; at += width, ahead += width) {
    const Band& fetched = ahead < reach ? band : next;
    const Offset column = ahead < reach ? ahead : ahead - reach, first = at < 0 ? 0 : at;
    // A row that starts inside a line ends in one more.
    if (!skipped && column + width >= fetched.columns)
      for (Offset r = 0; r < fetched.rows.count; r++)
        __builtin_prefetch(fetched.from + fetched.rows.entries[r].from + fetched.columns * unit - 1, 0, 2);
    take(Step{least(first, columns - width), first, least(at + width, columns), fetched.from + column * unit,
              fetched.rows});
  }
}

// Transposes one tile, and calls put(column, line) for each of its columns.
template <int Unit, class Put>
CUTTPY_INLINE void transpose_lines(const char* from, const Offsets* rows, Put put) {
  constexpr int kSide = 16 / Unit;
  // With 32 registers of a line each, a tile of wide units never leaves them.
  constexpr bool kFits = kBlocks == 4 && Unit >= 4;
  // Each line is read once. Rows a power of two apart would evict it from the L1 cache before a second read.
  Register by_block[kLineVectors][kSide][4];
#pragma GCC unroll 4
  for (int part = 0; part < kLineVectors; part++) {
    auto load_row = [&](int r) CUTTPY_LAMBDA {
      load_lines_by_block([&](int b)
                              CUTTPY_LAMBDA { return from + rows[(part * kBlocks + b) * kSide + r].from; },
                          by_block[part][r]);
    };
#pragma GCC unroll 4
    for (int r = 0; r < kSide; r++) load_row(r);
  }
  auto put_block = [&](int block) CUTTPY_LAMBDA {
    Register tile[kLineVectors][kSide];
#pragma GCC unroll 4
    for (int part = 0; part < kLineVectors; part++) {
#pragma GCC unroll 16
      for (int r = 0; r < kSide; r++) tile[part][r] = by_block[part][r][block];
      shuffle_tile<Unit, kSide, kBlocks>(tile[part]);
    }
#pragma GCC unroll 16
    for (int k = 0; k < kSide; k++)
      put(block * kSide + k, make_line([&](Offset at) CUTTPY_LAMBDA { return tile[at / kVectorBytes][k]; }));
  };
  if constexpr (kFits) {
    put_block(0), put_block(1), put_block(2), put_block(3);
  } else {
#pragma GCC unroll 1
    for (int block = 0; block < 4; block++) put_block(block);
  }
}

// What a thread needs for any band.
struct Walker {
  const Lines& lines;
  char* buffer;  // one step, with its columns `lines.pitch` apart
  char* heads;   // a line for each column
  char* lasts;   // likewise: the last that a tile gave it
  // With a fused epilogue, the tiles read a step's rows from here, where they lie one line apart.
  char* converted;
  const Offsets* converted_rows;
  Writer& writer;
};

template <int Unit>
__attribute__((noinline)) void transpose_into(const char* from, const Offsets* rows, char* to, Offset pitch) {
  transpose_lines<Unit>(
      from, rows, [&](int column, const Line& line) CUTTPY_LAMBDA { store_line(to + column * pitch, line); });
}

// Writes what the tiles have left of a step's columns. Their tails are in the buffer, and the last `left`
// bytes of each tail are new.
void write_ends(const Walker& walker, const Band& band, const Step& step, Offset left) {
  const Offsets* const columns = walker.lines.columns.entries;
  const Offset apart = walker.lines.continuing_columns, bytes = band.share_bytes;
  auto continues = [&](Offset c) CUTTPY_LAMBDA {
    return c >= apart && c < band.columns && columns[c - apart].to + bytes == columns[c].to;
  };
  for (Offset c = step.first; c < step.end; c++) {
    // A partial line takes plain stores, which would hold up all the others if it were not in the cache.
    if (const Offset later = c + kLineBytes / 4; later < band.columns) {
      const char* const start = band.share_to + columns[later].to;
      if (phase_of(start) && !continues(later)) __builtin_prefetch(start, 1);
      if (phase_of(start + bytes) && !continues(later + apart)) __builtin_prefetch(start + bytes, 1);
    }
    char *const start = band.share_to + columns[c].to, *const end = start + bytes;
    char *const head = walker.heads + c * kLineBytes, *const last = walker.lasts + c * kLineBytes;
    if (!phase_of(start)) {
      store_nontemporal(start, load_line(head));
    } else if (continues(c)) {
      store_nontemporal(start - phase_of(start),
                        join(load_line(last - apart * kLineBytes), load_line(head), phase_of(start)));
    } else {
      copy_short(start, head, kLineBytes - phase_of(start));
    }
    const Line tail = load_line(walker.buffer + (c - step.tile_at) * kLineBytes);
    if (const Offset held = phase_of(end - left); held + left >= kLineBytes) {
      const Line turned = left < kLineBytes ? join(tail, tail, left) : tail;
      store_nontemporal(end - left - held, held ? join(load_line(last), turned, held) : turned);
    }
    store_line(last, tail);
    if (!continues(c + apart))
      copy_short(end - phase_of(end), last + kLineBytes - phase_of(end), phase_of(end));
  }
}

// Asks for the step's share of the rows ahead, over so many bytes of work.
CUTTPY_INLINE Prefetcher prefetcher_for(const Lines& lines, const Step& step, Offset work_bytes) {
  // The next step asks for the line of a run's last byte, so the run ends at its last line's first byte.
  const Offset bytes = (lines.step_columns * lines.unit_bytes - 1) / kLineBytes * kLineBytes + 1;
  return {step.ahead, {step.ahead_rows, bytes}, &Offsets::from, work_bytes};
}

// Converts a step's rows, and gives their new place. This does the prefetching, and leaves the step none.
const char* convert(const Walker& walker, const Band& band, Step& step) {
  Prefetcher ahead = prefetcher_for(walker.lines, step, band.rows.count * kLineBytes);
  const char* const from = band.from + step.tile_at * walker.lines.unit_bytes;
  walker.writer.convert_plainly({{band.rows, kLineBytes}, 1, from, walker.converted, nullptr}, ahead);
  step.ahead = walker.converted;
  step.ahead_rows = {walker.converted_rows, walker.lines.tile_side};
  return walker.converted;
}

template <int Unit, bool Joins>
void copy_band(const Walker& walker, const Band& band, const Band& next) {
  constexpr Offset kSide = kLineBytes / Unit;
  const Offsets* const columns = walker.lines.columns.entries;
  const Offsets* const rows = walker.converted ? walker.converted_rows : band.rows.entries;
  char* const lasts = walker.lasts;
  walk(walker.lines, band, next, [&](Step step) CUTTPY_LAMBDA {
    const char* const from = walker.converted ? convert(walker, band, step) : band.from + step.tile_at * Unit;
    const char* const ahead = step.ahead;
    const Offset tile_at = step.tile_at, first = step.first, end = step.end;
    Offset fetched = 0, row = band.head_rows;
    auto fetch_up_to = [&](Offset count) CUTTPY_LAMBDA {
      for (; fetched < count; fetched++)
        __builtin_prefetch(ahead + step.ahead_rows.entries[fetched].from, 0, 2);
    };
    if (row) {
      fetch_up_to(kSide);
      transpose_into<Unit>(from, rows, walker.buffer, kLineBytes);
      for (Offset c = first; c < end; c++) {
        const Line head = load_line(walker.buffer + (c - tile_at) * kLineBytes);
        store_line(walker.heads + c * kLineBytes, head);
        if (Joins) store_line(lasts + c * kLineBytes, head);
      }
    }
    for (; row + kSide + band.has_tail <= band.rows.count; row += kSide, fetched += kSide) {
      const Offsets* const ahead_rows =
          step.ahead_rows.entries + least(fetched, step.ahead_rows.count - kSide);
      char* const to = band.to + row * Unit;
      transpose_lines<Unit>(from, rows + row, [&](int k, const Line& line) CUTTPY_LAMBDA {
        __builtin_prefetch(ahead + ahead_rows[k].from, 0, 2);
        const Offset c = tile_at + k;
        if (__builtin_expect(u64(c - first) >= u64(end - first), false)) return;
        char* const at = to + columns[c].to;
        if constexpr (Joins) {
          store_nontemporal(at - phase_of(at), join(load_line(lasts + c * kLineBytes), line, phase_of(at)));
          store_line(lasts + c * kLineBytes, line);
        } else {
          store_nontemporal(at, line);
        }
      });
    }
    fetch_up_to(step.ahead_rows.count);
    if (band.has_tail) {
      transpose_into<Unit>(from, rows + band.rows.count - kSide, walker.buffer, kLineBytes);
      write_ends(walker, band, step, (band.rows.count - row) * Unit);
    }
  });
}

// Columns from a table may each be on small pages. A burst of prefetches has the TLB look up their next pages
// side by side, where the stores would wait for one at a time.
void open_pages(const Lines& lines, const Band& band) {
  constexpr Offset kPageBytes = 4096, kAheadBytes = kPageBytes / 2;
  const Offset done = band.to - band.share_to;
  if (done % kAheadBytes >= band.rows.count * lines.dst_unit_bytes || done + kAheadBytes >= band.share_bytes)
    return;
  for (Offset c = 0; c < band.columns; c++)
    if (const char* const later = band.to + lines.columns.entries[c].to + kAheadBytes;
        std::uintptr_t(later) % kPageBytes < kAheadBytes)
      __builtin_prefetch(later, 0, 2);
}

struct Kernels {
  decltype(&copy_band<1, false>) copy_band[2];
  decltype(&transpose_into<1>) transpose_into;
};

template <int Unit>
constexpr Kernels kKernelsFor = {{copy_band<Unit, false>, copy_band<Unit, true>}, transpose_into<Unit>};
constexpr Kernels kKernels[] = {kKernelsFor<1>, kKernelsFor<2>, kKernelsFor<4>, kKernelsFor<8>,
                                kKernelsFor<16>};

// Hands each step's columns to the writer. Units of a line or more go to it straight from the source.
void write_band(const Walker& walker, const Band& band, const Band& next, Carry* carries) {
  Writer& writer = walker.writer;
  const Lines& lines = walker.lines;
  const Offset unit = lines.unit_bytes, side = tile_side(unit), width = lines.step_columns,
               count = band.rows.count;
  const Offsets *const rows = band.rows.entries, *const columns = lines.columns.entries;
  const Offset run_bytes = count * lines.dst_unit_bytes;
  walk(lines, band, next, [&](const Step& step) CUTTPY_LAMBDA {
    const char* const from = band.from + step.tile_at * unit;
    const Offset written = step.end - step.first, work_bytes = written * run_bytes;
    Prefetcher src_ahead = prefetcher_for(lines, step, work_bytes + (side > 1) * width * count * unit),
               dst_ahead;
    if (writer.adds) {
      const Band& later = step.end < band.columns ? band : next;
      const Offset first = step.end < band.columns ? step.end : 0;
      const Runs runs = {{columns + first, least(width, later.columns - first)},
                         later.rows.count * lines.dst_unit_bytes};
      dst_ahead = {later.to, runs, &Offsets::to, work_bytes};
    }
    if (unit >= kLineBytes)
      return writer.write({{band.rows, lines.dst_unit_bytes},
                           count,
                           from,
                           band.to + columns[step.first].to,
                           carries + step.first},
                          src_ahead, dst_ahead);
    for (Offset next_row = 0; next_row < count; next_row += side) {
      const Offset row = least(next_row, count - side);
      char* const to = walker.buffer + row * unit;
      if (side > 1) {
        for (Offset k = 0; k < width; k += side) {
          src_ahead.worked(side * kLineBytes);
          kKernels[__builtin_ctzll(unit)].transpose_into(from + k * unit, rows + row, to + k * lines.pitch,
                                                         lines.pitch);
        }
      } else {
        for (Offset k = 0; k < width; k++)
          copy_short(to + k * lines.pitch, from + rows[row].from + k * unit, unit);
      }
    }
    Offsets runs[kLineBytes];
    for (Offset c = step.first; c < step.end; c++)
      runs[c - step.first] = {(c - step.tile_at) * lines.pitch, columns[c].to};
    writer.write({{{runs, written}, run_bytes}, 1, walker.buffer, band.to, carries + step.first}, src_ahead,
                 dst_ahead);
  });
}

}  // namespace

void CUTTPY_ENTRY(run_lines)(const Recipe& recipe, const Call& call, const Scratch& scratch,
                             Offset first_task, Offset tasks) {
  Lines lines = recipe.lines;
  if (call.columns) lines.columns.entries = call.columns;
  const Offset most_rows = lines.most_band_rows(), column_lines = lines.columns.count * kLineBytes;
  char *const heads = scratch.stage + lines.step_columns * lines.pitch, *const lasts = heads + column_lines;
  char* const converted = lasts + column_lines;
  Offsets* const tables = reinterpret_cast<Offsets*>(converted + most_rows * kLineBytes);
  Offsets* const converted_rows = tables + 2 * most_rows;
  Writer writer(recipe, call.scaling, scratch.carries);
  const bool has_tiles = lines.tile_side * lines.dst_unit_bytes == kLineBytes && lines.tile_side > 1;
  const bool converts = has_tiles && writer.can_convert_plainly();
  const bool copies = converts || (has_tiles && !recipe.epilogue.present);
  for (Offset row = 0; converts && row < most_rows; row++) converted_rows[row] = {row * kLineBytes, 0};
  const Walker walker = {lines,          scratch.stage, heads, lasts, converts ? converted : nullptr,
                         converted_rows, writer};

  Bands bands(lines, call, converts ? kLineBytes : lines.dst_unit_bytes, first_task, tasks);
  Band next;
  for (bool more = bands.next(next, tables), turn = true; more; turn = !turn) {
    const Band band = next;
    more = bands.next(next, tables + turn * most_rows);
    if (call.columns) open_pages(lines, band);
    if (copies) {
      kKernels[__builtin_ctzll(lines.dst_unit_bytes)].copy_band[band.joins](walker, band, next);
    } else {
      write_band(walker, band, next, scratch.carries);
    }
  }
  writer.finish();
}

}  // namespace cuttpy
