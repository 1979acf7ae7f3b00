// Runs a range of boxes on the calling thread. The build compiles this file once for each instruction
// set, and the micro-kernels' files too. So whatever they define is inlined, has internal linkage, or is
// named after the instruction set.
#include "flush.h"
#include "moves.h"
#include "rows.h"
#include "tile.h"

namespace cuttpy {
namespace {

struct Place {
  Offset src = 0, dst = 0, first_carry = 0;
  int edges = 0;
};

struct Adders {
  Summer* strips;
  RunAdder* runs;
};

// They serve floats that keep their format, with real factors. Any other sum goes through the epilogue.
Adders adders_for(const Epilogue& epilogue, const Scaling& scaling) {
  if (epilogue.from != epilogue.to || epilogue.conjugate || scaling.has_tables()) return {};
  if (scaling.alpha_kind == kComplex || scaling.beta_kind == kComplex) return {};
  if (epilogue.to == Format::float32) return {sum_strips<float, 4>, add_runs<float>};
  if (epilogue.to == Format::float64) return {sum_strips<double, 8>, add_runs<double>};
  if (epilogue.to == Format::complex64) return {sum_strips<float, 8>, add_runs<float>};
  return epilogue.to == Format::complex128 ? Adders{sum_strips<double, 16>, add_runs<double>} : Adders{};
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

  // True if that ends a sweep.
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

void CUTTPY_RUN_BOXES(const Recipe& recipe, const Call& call, const Scratch& scratch, Offset first_sweep,
                      Offset sweeps) {
  const bool accumulate = recipe.epilogue.present && call.scaling->beta_kind != kZero;
  Flusher flush(recipe.nontemporal && !accumulate, recipe.epilogue, call.scaling);
  const Offset carries = flush.nontemporal ? recipe.carries : 0;
  for (Offset i = 0; i < carries; i++) scratch.carries[i].end = nullptr, scratch.carries[i].bytes = 0;

  const Adders add = accumulate ? adders_for(recipe.epilogue, *call.scaling) : Adders{};

  Odometer next(recipe, first_sweep);
  while (sweeps > 0) {
    const Place place = next.place;
    sweeps -= next.advance();
    const Box &box = recipe.boxes[place.edges], &next_box = recipe.boxes[next.place.edges];
    const bool fetch_next = recipe.prefetch && sweeps > 0;
    const char* from = call.src + place.src;
    char* const to = call.dst + place.dst;
    Prefetcher src_ahead, dst_ahead;

    if (add.strips && box.summed.along_src.count > 1) {
      add.strips(box.summed, from, to, *call.scaling);
      continue;
    }

    const bool moves = box.move.kernel != MicroKernel::none, packs = box.pack.kernel != MicroKernel::none;
    const Offset flushed_bytes = box.flushed.starts.count * box.flushed.bytes;
    // Plain stores will read the destination, so the move fetches that, and the flush the next source.
    const bool fetch_dst = recipe.prefetch && moves && flushed_bytes && !flush.nontemporal;
    if (fetch_next) {
      const Offset work_bytes = flushed_bytes + (packs + (moves && !fetch_dst)) * box.bytes;
      src_ahead = {call.src + next.place.src + next_box.src_low, next_box.src_runs, &Offsets::from,
                   work_bytes};
    }
    if (fetch_dst) dst_ahead = {to, box.flushed, &Offsets::to, box.bytes};
    // With no move to do that, the flush fetches both sides of the next box.
    if (accumulate && fetch_next && !moves)
      dst_ahead = {call.dst + next.place.dst, next_box.flushed, &Offsets::to, flushed_bytes};
    if (packs) {
      run_move(box.pack, from, scratch.stage + box.pack_at, src_ahead);
      from = scratch.stage + box.pack_at;
    }
    if (moves) {
      run_move(box.move, from, flushed_bytes ? scratch.stage : to, fetch_dst ? dst_ahead : src_ahead);
      from = scratch.stage;
    }
    if (moves && flush.nontemporal && !recipe.epilogue.present && box.flushed.bytes >= kLineBytes) {
      stream_stage(box, from, to, scratch.carries + place.first_carry, src_ahead);
    } else if (add.runs && box.flushed.bytes >= kVectorBytes) {
      add.runs(box.flushed, from, to, *call.scaling, src_ahead, dst_ahead);
    } else if (flushed_bytes) {
      flush(box, from, to, scratch.carries + place.first_carry, src_ahead, dst_ahead);
    }
  }

  for (Offset i = 0; i < carries; i++) release(scratch.carries[i]);
  if (flush.nontemporal) fence_nontemporal();
}

}  // namespace cuttpy
