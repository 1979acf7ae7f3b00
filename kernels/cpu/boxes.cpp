// Runs a range of boxes on the calling thread. The build compiles this file once for each instruction
// set, so everything in it and in its headers is inlined or has internal linkage, but for
// CUTTPY_RUN_BOXES.
#include "flush.h"
#include "moves.h"

namespace cuttpy {
namespace {

struct Place {
  Offset src = 0, dst = 0;
  int edges = 0;
};

// Counts through the boxes, the first outer loop fastest.
class Odometer {
 public:
  Odometer(const Recipe& recipe, Offset first) : loops_(recipe.outer), count_(recipe.outer_count) {
    for (int i = 0; i < count_; i++) {
      index_[i] = first % loops_[i].count;
      first /= loops_[i].count;
      place.src += index_[i] * loops_[i].src;
      place.dst += index_[i] * loops_[i].dst;
      if (index_[i] == loops_[i].count - 1) place.edges |= loops_[i].edge;
    }
  }

  void advance() {
    for (int i = 0; i < count_; i++) {
      const Outer& loop = loops_[i];
      const Offset last = loop.count - 1, by = index_[i] < last ? 1 : -last;
      index_[i] += by;
      place.src += by * loop.src;
      place.dst += by * loop.dst;
      place.edges = index_[i] == last ? place.edges | loop.edge : place.edges & ~loop.edge;
      if (by == 1) return;
    }
  }

  Place place;

 private:
  const Outer* loops_;
  int count_;
  Offset index_[kMaxLoops];
};

}  // namespace

void CUTTPY_RUN_BOXES(const Recipe& recipe, const Call& call, const Scratch& scratch, Offset first, Offset count) {
  const bool accumulate = recipe.epilogue.present && call.scaling->beta_kind != kZero;
  const Flusher flush = {recipe.stream && !accumulate,
                         recipe.epilogue.present ? converter_for(recipe.epilogue) : Converter{}, call.scaling};
  if (flush.stream)
    for (Offset i = 0; i < recipe.chains; i++) scratch.carries[i].end = nullptr, scratch.carries[i].bytes = 0;

  Odometer next(recipe, first);
  for (; count > 0; count--) {
    const Place place = next.place;
    next.advance();
    const Box& box = recipe.boxes[place.edges];
    const bool moves = box.move != Move::none;
    const Offset flushed_bytes = box.flushed.starts.count * box.flushed.bytes;
    // Plain stores will read the destination, so the move fetches that, and the flush the next source.
    const bool fetch_dst = recipe.prefetch && moves && flushed_bytes && !flush.stream;

    Prefetcher next_src, this_dst;
    if (recipe.prefetch && count > 1) {
      const Offset work_bytes = flushed_bytes + (moves && !fetch_dst ? box.bytes : 0);
      next_src = {call.src + next.place.src, recipe.boxes[next.place.edges].src_runs, &Step::from, work_bytes};
    }
    const char* from = call.src + place.src;
    char* const to = call.dst + place.dst;
    if (fetch_dst) this_dst = {to, box.flushed, &Step::to, box.bytes};
    if (moves) {
      mover_for(box)(box, from, flushed_bytes ? scratch.stage : to, fetch_dst ? this_dst : next_src);
      from = scratch.stage;
    }
    if (flushed_bytes) flush(box, from, to, scratch.carries, next_src);
  }

  if (flush.stream) {
    for (Offset i = 0; i < recipe.chains; i++) release(scratch.carries[i]);
    finish_streaming();
  }
}

}  // namespace cuttpy
