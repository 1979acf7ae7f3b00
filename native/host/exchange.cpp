#include "exchange.h"

#include "team.h"

namespace cuttpy {

void Exchange::reserve() const {
  for (const Program* program : {save, cross, restore}) program->reserve();
}

void Exchange::run(char* first, char* second, char* scratch, Offset room, int threads) const {
  constexpr Offset kShareBytes = 256 << 10;
  const Scaling unscaled = make_scaling(1, 0);
  std::atomic<Offset> seats{0};
  share_tasks(threads, count(grid), ceil_div(kShareBytes, room), [&](Tasks& tasks) {
    try {
      reserve();
    } catch (const std::bad_alloc&) {
      return;  // the caller has reserved its own, and does this thread's share
    }
    char* const held = scratch + seats++ * room;
    for (Offset task; tasks.take(task);) {
      char *one = first, *other = second;
      for (const Loop& loop : grid) {
        one += task % loop.length * loop.from;
        other += task % loop.length * loop.to;
        task /= loop.length;
      }
      if (mirrored && other < one) continue;
      save->run({one, held, &unscaled}, 1);
      if (one != other) cross->run({other, one, &unscaled}, 1);
      restore->run({held, other, &unscaled}, 1);
    }
  });
}

}  // namespace cuttpy
