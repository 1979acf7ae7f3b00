// Runs some sweeps of boxes on the calling thread.
#include "moves.h"
#include "nontemporal.h"
#include "tile.h"
#include "writer.h"

namespace cuttpy {
namespace {

// Out of cache, a sum prefetches the rows of the result this far ahead.
constexpr Offset kSumAheadBytes = 4 * kLineBytes;

struct Place {
  Offset src = 0, dst = 0, first_carry = 0;
  int edges = 0;
};

// Gives null unless the call adds floats whose tiles can go straight into the result.
Summer* summer_for(const Writer& writer, Format format) {
  if (!writer.added_part_bytes) return nullptr;
  if (writer.added_part_bytes == 4)
    return format == Format::float32 ? sum_strips<float, 4> : sum_strips<float, 8>;
  return format == Format::float64 ? sum_strips<double, 8> : sum_strips<double, 16>;
}

// A flush prefetches the partial lines of its later runs by itself, but has no time to for the first few.
CUTTPY_INLINE void fetch_first_partial_lines(const Box& box, const char* to, const Carry* carries) {
  for (Offset k = 0; box.runs_per_chain == 1 && k < least(kRunsAhead, box.flushed.starts.count); k++)
    fetch_partial_lines(to + box.flushed.starts.entries[k].to, carries[k]);
}

// One entry of a table may end in a partial line, and the next start in another.
CUTTPY_INLINE void fetch_between_entries(const Box& box, const char* to, const char* next) {
  const Table runs = box.flushed.starts;
  const char* const end = to + runs.entries[runs.count - 1].to + box.flushed.bytes;
  if (runs.count != box.runs_per_chain || next == end) return;
  if (phase_of(end)) __builtin_prefetch(end, 1);
  if (phase_of(next)) __builtin_prefetch(next, 1);
}

// Counts through the boxes.
class Odometer {
 public:
  Odometer(const Recipe& recipe, Offset sweep_number) : recipe_(recipe) {
    for (int i = 0; i < recipe.outer_count; i++) {
      const Offset sweep = recipe.outer[i].sweep, count = (recipe.outer[i].count - 1) / sweep + 1;
      index_[i] = swept_[i] = 0;
      move(i, sweep_number % count * sweep);
      sweep_number /= count;
    }
  }

  // Goes to the next box, and gives true if that ends a sweep.
  bool advance() {
    Offset below = 1;
    for (int i = 0; i < recipe_.outer_count && below < recipe_.sweep_boxes; i++) {
      const Outer& loop = recipe_.outer[i];
      const Offset by = swept_[i] + 1 < loop.sweep && index_[i] + 1 < loop.count ? 1 : -swept_[i];
      move(i, by);
      swept_[i] += by;
      place.first_carry += by * loop.carries;
      if (by == 1) return false;
      below *= loop.sweep;
    }
    for (int i = 0; i < recipe_.outer_count; i++) {
      const bool wraps = index_[i] + recipe_.outer[i].sweep >= recipe_.outer[i].count;
      move(i, wraps ? -index_[i] : recipe_.outer[i].sweep);
      if (!wraps) break;
    }
    return true;
  }

  Place place;

 private:
  void move(int i, Offset by) {
    const Outer& loop = recipe_.outer[i];
    index_[i] += by;
    place.src += by * loop.src;
    place.dst += by * loop.dst;
    place.edges = index_[i] == loop.count - 1 ? place.edges | loop.edge : place.edges & ~loop.edge;
  }

  const Recipe& recipe_;
  Offset index_[kMaxLoops], swept_[kMaxLoops];
};

}  // namespace

void CUTTPY_ENTRY(run_boxes)(const Recipe& recipe, const Call& call, const Scratch& scratch,
                             Offset first_sweep, Offset sweeps) {
  Writer writer(recipe, call.scaling, scratch.carries);
  Summer* const summer = summer_for(writer, recipe.epilogue.to);
  Odometer next(recipe, first_sweep);
  while (sweeps > 0) {
    const Place place = next.place;
    sweeps -= next.advance();
    const Box &box = recipe.boxes[place.edges], &next_box = recipe.boxes[next.place.edges];
    const bool fetch_next = recipe.prefetch && sweeps > 0 && !call.ahead;
    const char* from = call.src + corrected(place.src, call.src_corrections);
    char* const to = call.dst + corrected(place.dst, call.dst_corrections);
    const char* const next_from =
        call.src + corrected(next.place.src, call.src_corrections) + next_box.src_low;
    Prefetcher own_ahead, &src_ahead = call.ahead ? *call.ahead : own_ahead, dst_ahead;

    if (summer && box.summed.along_src.count > 1) {
      if (fetch_next) src_ahead = {next_from, next_box.src_runs, &Offsets::from, box.bytes};
      summer(box.summed, from, to, *call.scaling, recipe.prefetch * kSumAheadBytes, src_ahead);
      continue;
    }

    const bool moves = box.move.kernel != MicroKernel::none, packs = box.pack.kernel != MicroKernel::none;
    const Offset flushed_bytes = box.flushed.starts.count * box.flushed.bytes;
    // Plain stores will read the destination, so the move fetches that, and the flush the next source.
    const bool fetch_dst = recipe.prefetch && moves && flushed_bytes && !writer.nontemporal;
    if (fetch_next) {
      const Offset work_bytes = flushed_bytes + (packs + (moves && !fetch_dst)) * box.bytes;
      src_ahead = {next_from, next_box.src_runs, &Offsets::from, work_bytes};
    }
    if (fetch_dst) dst_ahead = {to, box.flushed, &Offsets::to, box.bytes};
    // With no move to do that, the flush fetches both sides of the next box.
    if (writer.adds && fetch_next && !moves)
      dst_ahead = {call.dst + corrected(next.place.dst, call.dst_corrections), next_box.flushed, &Offsets::to,
                   flushed_bytes};
    if (writer.nontemporal && flushed_bytes) {
      fetch_first_partial_lines(box, to, scratch.carries + place.first_carry);
      if (call.dst_corrections && sweeps > 0)
        fetch_between_entries(box, to, call.dst + corrected(next.place.dst, call.dst_corrections));
    }
    if (packs) {
      run_move(box.pack, from, scratch.stage + box.pack_at, src_ahead);
      from = scratch.stage + box.pack_at;
    }
    if (moves) {
      run_move(box.move, from, flushed_bytes ? scratch.stage : to, fetch_dst ? dst_ahead : src_ahead);
      from = scratch.stage;
    }
    if (recipe.nibble_exchanges) exchange_nibbles(recipe.nibble_exchanges[place.edges], scratch.stage);
    if (flushed_bytes)
      writer.write({box.flushed, box.runs_per_chain, from, to, scratch.carries + place.first_carry},
                   src_ahead, dst_ahead);
  }
  writer.finish();
}

}  // namespace cuttpy
