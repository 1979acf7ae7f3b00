// A host recipe as the kernels read it: plain data, with every offset in bytes.
//
// On three of the four routes, the array is cut into boxes. A box is moved, or flushed, or both:
//
//   source --move--> stage (a thread's buffer, in the destination's order) --flush--> destination
//
// Small arrays move straight into the destination, and long runs that are contiguous on both sides are
// flushed straight from the source. A source that is too sparse for a good move is first packed, which copies
// it into a dense buffer in its own order. kernels/lines.cpp explains the fourth route, which has no boxes.
#pragma once

#include "../types.h"

struct NibbleGather;

namespace cuttpy {

constexpr Offset kLineBytes = 64;
constexpr int kCacheWays = 8;  // Every L1 cache that we know of has this many, or more.
// The shuffle pays only with an instruction that looks bytes up in a vector.
#if defined(__x86_64__) || defined(__aarch64__)
constexpr bool kHasLookup = true;
#else
constexpr bool kHasLookup = false;
#endif
constexpr int kLeastTileSide = 4;
constexpr int kMaxCellBlocks = 64, kMaxGroupBlocks = 8, kMaxGroupWindows = 16, kMostUnrolledWindows = 8;
// A core can hold this many half-written lines of non-temporal stores, and still load.
constexpr int kMostNontemporalBlocks = 4;
// Tiles of 8-byte units are stacked until they write a whole line.
constexpr int kStackedRows = 8;

// One offset into the source, and one into the destination.
struct Offsets {
  Offset from, to;
};

// The offsets of every combination of some loops' indices, the first loop fastest.
struct Table {
  const Offsets* entries;
  Offset count;
};

// Contiguous runs of one length.
struct Runs {
  Table starts;
  Offset bytes;
};

// A box as a batch of matrices.
struct Matrices {
  Table along_src, along_dst, repeats;
};

enum class MicroKernel { none, units, tiles, strips, shuffle };

// It is the same for both blocks of an AVX2 vector.
struct alignas(32) LookupMask {
  char bytes[32];
};

// The 128-bit blocks of a cell that draw on the same windows; see plan/cell.h.
struct BlockGroup {
  int windows, blocks;
  Offset from[kMaxGroupWindows], to[kMaxGroupBlocks];
  const LookupMask* masks;  // [window][block]
};

// One micro-kernel's pass over a box. A unit is what stays contiguous on both sides.
struct Move {
  MicroKernel kernel;
  Offset unit_bytes;
  int tile_i, tile_j;  // in units
  bool rows_conflict;  // The source's rows share a few sets of the L1 cache.
  bool fetches;        // The kernel fetches the lines that it is about to write into the L1 cache.
  Table along_src;     // i, which is contiguous in the source
  Table along_dst;     // j, which is contiguous in the destination
  Loop inner;          // the one loop that `units` and `shuffle` run by its strides
  Table repeats;       // the box's other loops
  // The rest is for `shuffle`, which moves two cells at a time.
  Offsets second_cell;
  const BlockGroup* groups;
  int group_count;
  Offset repeat_bytes, repeats_in_turn;
  bool nontemporal;  // This holds only where a repeat starts on a whole block.
};

struct Box {
  Move pack, move;
  Offset pack_at;         // in the scratch memory
  Offset bytes;           // of the source
  Offset src_low;         // where the first of src_runs starts
  Runs src_runs;          // what to prefetch
  Runs flushed;           // in the destination's order
  Offset runs_per_chain;  // A chain is consecutive runs that touch one another in the destination.
  Matrices summed;        // This is for a call with a beta, unless along_src has a single entry.
};

// The pairs of bytes in a stage that exchange nibbles; see kernels/nibbles.cpp. Each row is made of pairs of
// runs, `apart` bytes long.
struct NibbleExchange {
  Offset rows, pitch, row_bytes, apart;
  bool reversed;  // The higher byte of a pair is its first.
};

// A loop over boxes. Its last box is shorter if `edge` is not 0, and the edges of a box add up to its index
// in Recipe::boxes.
//
// Boxes go in sweeps. A sweep is a box of boxes, `sweep` long on each loop, that continues the source's runs.
struct Outer {
  Offset count, src, dst, sweep;
  Offset carries;  // Neighbours in a sweep are so many carries apart, or 0 if one continues the other's runs.
  int edge;
};

// A tile of the `lines` route has so many units each way. This gives 1 for a unit that has no tile.
CUTTPY_INLINE Offset tile_side(Offset unit_bytes) { return 16 % unit_bytes ? 1 : kLineBytes / unit_bytes; }

// An epilogue that narrows its items takes the larger tiles of the result's.
CUTTPY_INLINE Offset tile_side(Offset unit_bytes, Offset dst_unit_bytes) {
  const Offset side = tile_side(unit_bytes);
  return side > 1 && tile_side(dst_unit_bytes) > side ? tile_side(dst_unit_bytes) : side;
}

// The `lines` route.
struct Lines {
  Offset unit_bytes, dst_unit_bytes;
  Offset tile_side, step_columns, steps_ahead;
  Offset pitch;  // from one column of a step to the next, in the scratch memory

  Table columns;
  Offset continuing_columns;  // A column may go on in the result as the one that is so many further.
  // The loops over a matrix's rows come first, and then those over matrices.
  const Loop* loops;
  int row_loops, matrix_loops;
  // If the source's rows are cut into several matrices, this loop over matrices does that. Or else it is -1.
  int cut_loop;
  Offset last_columns;  // at that loop's last index

  Offset rows, band_rows;
  Offset task_rows, tasks_per_matrix;  // A matrix's last task also takes the rows that are left over.
  // All of them start at the same place in a cache line.
  bool rows_in_phase, columns_in_phase;

  // A band can also have the rows before the first line boundary, and less than a tile at the end.
  CUTTPY_INLINE Offset most_band_rows() const {
    return band_rows + (columns_in_phase ? kLineBytes / dst_unit_bytes : 0) + tile_side;
  }
};

struct Fused;
using FindFused = Fused(const Epilogue&, const Scaling&, Offset from_bytes);

struct Recipe {
  const Outer* outer;
  int outer_count;
  Offset sweep_boxes;  // the product of the outer loops' sweeps
  Offset stage_bytes;  // 0 for no stage
  Offset chains;       // the most that any box has
  Offset carries;      // of a whole sweep
  bool prefetch, nontemporal;
  Epilogue epilogue;
  FindFused* find_fused;                             // null if the instruction set has no fused epilogues
  const NibbleExchange* nibble_exchanges = nullptr;  // for 4-bit values, one for each of the boxes
  const NibbleGather* nibble_gather;
  Box boxes[4];
  Lines lines;
};

// The end of a run of non-temporal stores, held back until the run that continues it completes the line.
struct Carry {
  char last_bytes[kLineBytes];
  char* end;
  Offset bytes;
};

// Some runs to write. Their length is in bytes of the destination.
struct Output {
  Runs runs;
  Offset runs_per_chain;
  const char* from;
  char* to;
  Carry* carries;         // one for each chain, or null for plain stores
  Offset later_runs = 0;  // So many more follow in the table and among the carries, and are written next.
};

// One loop of a problem may have a table of addresses on a side, as a virtual array's does. It is laid out
// with this stride, so that an offset shows which entry it belongs to. The odd part keeps the planner from
// assuming that entries start at the same place in a line.
constexpr int kEntryShift = 44;
constexpr Offset kEntryStride = (Offset(1) << kEntryShift) + 1072;

// `corrections` has, for each entry, how far it really is from where that stride would put it.
CUTTPY_INLINE Offset corrected(Offset offset, const Offset* corrections) {
  return corrections ? offset + corrections[((offset >> (kEntryShift - 1)) + 1) >> 1] : offset;
}

class Prefetcher;

struct Call {
  const char* src;
  char* dst;
  const Scaling* scaling;
  // A loop with a table must lie outside a box, but it may be among the rows of the `lines` route. It may
  // also lie whole among that route's columns, and then `columns` has their real offsets.
  const Offset *src_corrections = nullptr, *dst_corrections = nullptr;
  const Offsets* columns = nullptr;
  // A caller whose boxes are in the cache may have them pace its own prefetches.
  Prefetcher* ahead = nullptr;
};

struct Scratch {
  char* stage;
  Carry* carries;
};

// Runs some consecutive tasks on the calling thread. A task is a sweep of boxes, or a few bands of lines.
using RunTasks = void(const Recipe&, const Call&, const Scratch&, Offset first_task, Offset tasks);

// Padding to write on both sides of each run. Then the runs of a chain are those whose margins touch.
struct Margins {
  Offset before, after;
  char fill[2 * kLineBytes];  // one item, repeated. Its size divides a line.
};

// Runs to write with non-temporal stores, through an epilogue with no beta.
struct Scattered {
  Output output;
  Epilogue epilogue;
  const Scaling* scaling;
  FindFused* find_fused;
  const Margins* margins;  // or null. If `output.from` is null, the runs are all of the margins' fill.
};

// A run's last bytes may stay in its carry.
using Scatter = void(const Scattered&, Prefetcher&);

// Writes what the carries still hold, and lets other threads see all that was scattered.
using FinishScatter = void(Carry*, Offset count);

}  // namespace cuttpy
