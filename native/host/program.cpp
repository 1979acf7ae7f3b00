// Runs a program, on the calling thread or on a team.
#include "program.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>

#include "pool.h"

namespace cuttpy {
namespace {

// A thread takes at least this much at a time: it cannot prefetch the first box of a share.
constexpr Offset kLeastShareBytes = 128 << 10;
constexpr Offset kMostBurstBytes = 32 << 10;

Offset whole_lines(Offset bytes) { return ceil_div(bytes, kLineBytes) * kLineBytes; }
Offset stage_room(const Recipe& recipe) { return kLineBytes + whole_lines(recipe.stage_bytes); }
Offset carry_room(const Recipe& recipe) { return whole_lines(recipe.carries * sizeof(Carry)) + kLineBytes; }

// Finds the calling thread's scratch memory, which only ever grows. False if there is none to be had.
bool find_scratch(const Recipe& recipe, Scratch& scratch) {
  struct Free {
    void operator()(char* memory) const { std::free(memory); }
  };
  thread_local std::unique_ptr<char, Free> memory;
  thread_local Offset capacity = 0;
  const Offset stage_bytes = stage_room(recipe), bytes = stage_bytes + carry_room(recipe);
  if (bytes > capacity) {
    char* const larger = static_cast<char*>(std::aligned_alloc(kLineBytes, bytes));
    if (!larger) return false;
    memory.reset(larger);
    capacity = bytes;
  }
  scratch = {memory.get() + kLineBytes, reinterpret_cast<Carry*>(memory.get() + stage_bytes)};
  return true;
}

}  // namespace

Offset Program::scratch_bytes() const { return stage_room(recipe_) + carry_room(recipe_); }

void Program::trace(Trail& trail) const {
  trail.add(this, recipe_.boxes + 1);
  trail.add(room_, room_ + std::min<Offset>(taken_bytes_, sizeof room_));
}

void Program::reserve() const {
  Scratch scratch;
  if (!find_scratch(recipe_, scratch)) throw std::bad_alloc();
}

void Program::run(Call call, int threads) const {
  call.src += src_start_;
  call.dst += dst_start_;
  // A small box is over before the processor's own prefetcher has found its rows.
  if (const Box& box = recipe_.boxes[0]; box.src_runs.bytes <= kMostBurstBytes)
    for (Offset at = 0; at < box.src_runs.bytes; at += kLineBytes)
      __builtin_prefetch(call.src + box.src_low + at);
  Scratch own{};
  if ((recipe_.stage_bytes || recipe_.nontemporal) && !find_scratch(recipe_, own)) throw std::bad_alloc();
  if (!shares() || threads == 1) return run_boxes_(recipe_, call, own, 0, sweeps_);

  // Shares shrink as the work runs out. Long ones keep the threads on separate pages of a fresh
  // result, and short ones let them finish together.
  const Offset team = std::min({Offset(threads), bytes_ / bytes_per_thread_, sweeps_});
  const Offset least = 1 + kLeastShareBytes / (1 + bytes_ / sweeps_);
  std::atomic<Offset> next{0};
  share_work(int(team) - 1, [&] {
    Scratch scratch{};
    if (!find_scratch(recipe_, scratch)) return;
    for (Offset first = next; first < sweeps_;) {
      const Offset left = sweeps_ - first, count = std::min(left, std::max(least, left / (2 * team)));
      if (!next.compare_exchange_weak(first, first + count)) continue;
      run_boxes_(recipe_, call, scratch, first, count);
      first = next;
    }
  });
}

}  // namespace cuttpy
