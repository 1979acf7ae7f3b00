#include "exchange.h"

#include "inplace.h"

namespace cuttpy {
namespace {

constexpr Offset kMostPieceBytes = 1 << 10;

struct Placed {
  const Footprint& runs;
  char* origin;  // null for no box
};

// Empties the buffer into the box at `to` while it fills it from `from`, which may be the same box. The work
// in the cache then takes no time of its own. `then` is what will be read next.
void relay(Placed from, char* buffer, char* to, Placed then) {
  const auto &pieces = from.runs.pieces, &later = then.runs.pieces;
  for (std::size_t i = 0; i < pieces.size(); i++) {
    const auto [in_array, in_buffer, bytes] = pieces[i];
    const char* const in = from.origin + in_array;
    char *const held = buffer + in_buffer, *const out = to + in_array;
    const std::size_t k = i + from.runs.ahead;
    const char *next_in = in, *next_out = out;
    if (k < pieces.size()) {
      next_in = from.origin + pieces[k].in_array, next_out = to + pieces[k].in_array;
    } else if (then.origin && k - pieces.size() < later.size()) {
      next_in = then.origin + later[k - pieces.size()].in_array;
    }
    auto pass = [&](Offset at, auto size) {
      char part[kLineBytes];
      std::memcpy(part, in + at, size);
      std::memcpy(out + at, held + at, size);
      std::memcpy(held + at, part, size);
    };
    Offset at = 0;
    for (; at + kLineBytes <= bytes; at += kLineBytes) {
      fetch(next_in + at);
      fetch(next_out + at);
      for (Offset part = 0; part < kLineBytes; part += 16) pass(at + part, std::integral_constant<int, 16>{});
    }
    fetch(next_in + bytes - 1);
    fetch(next_out + bytes - 1);
    if (at < bytes) pass(at, bytes - at);
  }
}

}  // namespace

Footprint::Footprint(Offset run_bytes, const Loops& loops) {
  const Offset piece_bytes = std::min(run_bytes, kMostPieceBytes);
  for (Offset at = 0; at < run_bytes; at += piece_bytes)
    pieces.push_back({at, at, std::min(piece_bytes, run_bytes - at)});
  for (const Loop& loop : loops) {
    const std::size_t below = pieces.size();
    for (Offset index = 1; index < loop.length; index++)
      for (std::size_t i = 0; i < below; i++)
        pieces.push_back(
            {pieces[i].in_array + index * loop.from, pieces[i].in_buffer + index * loop.to, pieces[i].bytes});
  }
  ahead = ceil_div(kAheadBytes, piece_bytes);
}

void Exchange::reserve() const {
  there->reserve();
  back->reserve();
}

void Exchange::run(char* first, char* second, char* scratch, int threads) const {
  struct Pair {
    char *first, *second;
  };
  const Scaling unscaled = make_scaling(1, 0);
  parallel_for(threads, count(grid), ceil_div(kGrainBytes, buffer_bytes), [&](WorkQueue& queue) {
    reserve();
    auto take = [&]() -> Pair {
      for (Offset task; queue.take(task);) {
        Pair pair = {first, second};
        for (const Loop& loop : grid) {
          pair = {pair.first + task % loop.length * loop.from, pair.second + task % loop.length * loop.to};
          task /= loop.length;
        }
        if (!mirrored || pair.first <= pair.second) return pair;
      }
      return {};
    };
    Pair pair = take(), next = take();
    if (!pair.first) return;
    char *one = scratch + queue.thread * 2 * buffer_bytes, *other = one + buffer_bytes;
    for (const auto [in_array, in_buffer, bytes] : first_runs.pieces)
      std::memcpy(one + in_buffer, pair.first + in_array, bytes);
    for (;;) {
      there->run({one, other, &unscaled}, 1);
      if (pair.first == pair.second) {
        std::swap(one, other);
      } else {
        relay({second_runs, pair.second}, other, pair.second, {first_runs, next.first});
        back->run({other, one, &unscaled}, 1);
      }
      if (!next.first) break;
      const Pair after = take();
      relay({first_runs, next.first}, one, pair.first,
            next.first == next.second ? Placed{first_runs, after.first} : Placed{second_runs, next.second});
      pair = next, next = after;
    }
    for (const auto [in_array, in_buffer, bytes] : first_runs.pieces)
      std::memcpy(pair.first + in_array, one + in_buffer, bytes);
  });
}

}  // namespace cuttpy
