// Runs a program, on the calling thread or on the pool.
#include "program.h"

#include <algorithm>

#include "../float_mode.h"
#include "pool.h"

namespace cuttpy {
namespace {

// A thread takes at least this much at a time: it cannot prefetch the first box that it takes.
constexpr Offset kGrainBytes = 128 << 10;
constexpr Offset kMostBurstBytes = 32 << 10;

Offset stage_room(const Recipe& recipe) { return whole_lines(recipe.stage_bytes); }
Offset carry_room(const Recipe& recipe) { return whole_lines(recipe.carries * sizeof(Carry)); }

Scratch find_scratch(const Recipe& recipe) {
  char* const memory = thread_scratch(stage_room(recipe) + carry_room(recipe));
  return {memory, reinterpret_cast<Carry*>(memory + stage_room(recipe))};
}

}  // namespace

Offset Program::scratch_bytes() const { return stage_room(recipe_) + carry_room(recipe_); }

void Program::trace(PrefetchList& prefetches) const {
  prefetches.add(this, recipe_.boxes + 1);
  prefetches.add(room_, room_ + std::min<Offset>(taken_bytes_, sizeof room_));
}

void Program::reserve() const { find_scratch(recipe_); }

void Program::run(Call call, int threads) const {
  call.src += src_start_;
  call.dst += dst_start_;
  // A small box is over before the processor's own prefetcher has found its rows.
  if (const Box& box = recipe_.boxes[0]; box.src_runs.bytes <= kMostBurstBytes)
    for (Offset at = 0; at < box.src_runs.bytes; at += kLineBytes)
      __builtin_prefetch(call.src + box.src_low + at);
  const Scratch own = recipe_.stage_bytes || recipe_.nontemporal ? find_scratch(recipe_) : Scratch{};
  if (!shares() || threads == 1) {
    if (!recipe_.epilogue.present) return run_tasks_(recipe_, call, own, 0, tasks_);
    const DefaultFloatMode mode;
    return run_tasks_(recipe_, call, own, 0, tasks_);
  }
  const Offset grain = 1 + std::min(kGrainBytes, bytes_per_thread_) / (1 + bytes_ / tasks_);
  parallel_for(std::min<Offset>(threads, bytes_ / bytes_per_thread_), tasks_, grain, [&](WorkQueue& queue) {
    const Scratch scratch = queue.thread ? find_scratch(recipe_) : own;
    for (Offset first, count; queue.take(first, count);) run_tasks_(recipe_, call, scratch, first, count);
  });
}

}  // namespace cuttpy
