// Exchanges pairs of boxes in place; inplace.h describes the order of the work.
#include "inplace.h"

namespace cuttpy {
namespace {

constexpr Offset kMostPieceBytes = 1 << 10;

// The visits of one thread. The first has no `out`, and the last has no `in`.
class Visits {
 public:
  struct Entry : Visit {
    bool is_second;  // the box at `in` is the second of its pair
  };

  Visits(const Loops& grid, char* first, char* second, WorkQueue& queue)
      : grid_(grid), first_(first), second_(second), queue_(queue) {}

  Entry take() {
    if (char* const partner = std::exchange(partner_, nullptr)) return {{partner, partner}, true};
    for (Offset number; queue_.take(number);) {
      char *first = first_, *second = second_;
      for (const Loop& loop : grid_) {
        first += number % loop.length * loop.from, second += number % loop.length * loop.to;
        number /= loop.length;
      }
      if (first_ == second_ && first > second) continue;
      if (first != second) partner_ = second;
      return {{first, std::exchange(unwritten_, first)}, false};
    }
    return {{nullptr, std::exchange(unwritten_, nullptr)}, false};
  }

 private:
  const Loops& grid_;
  char *const first_, *const second_;
  WorkQueue& queue_;
  char *partner_ = nullptr, *unwritten_ = nullptr;
};

// Empties the buffer into one box while it fills it from another, or from the same one.
void swap_runs(const Footprint& runs, char* buffer, Visit now, const Footprint& next_runs, const char* next) {
  const auto &pieces = runs.pieces, &later = next_runs.pieces;
  for (std::size_t i = 0; i < pieces.size(); i++) {
    const auto [in_array, in_buffer, bytes] = pieces[i];
    const char* const in = now.in + in_array;
    char *const held = buffer + in_buffer, *const out = now.out + in_array;
    const std::size_t k = i + runs.pieces_ahead;
    const char *next_in = in, *next_out = out;
    if (k < pieces.size()) {
      next_in = now.in + pieces[k].in_array, next_out = now.out + pieces[k].in_array;
    } else if (next && k - pieces.size() < later.size()) {
      next_in = next + later[k - pieces.size()].in_array;
    }
    auto swap = [&](Offset at, auto size) {
      char part[kLineBytes];
      std::memcpy(part, in + at, size);
      std::memcpy(out + at, held + at, size);
      std::memcpy(held + at, part, size);
    };
    Offset at = 0;
    for (; at + kLineBytes <= bytes; at += kLineBytes) {
      prefetch_to_l2(next_in + at);
      prefetch_to_l2(next_out + at);
      for (Offset part = 0; part < kLineBytes; part += 16) swap(at + part, std::integral_constant<int, 16>{});
    }
    prefetch_to_l2(next_in + bytes - 1);
    prefetch_to_l2(next_out + bytes - 1);
    if (at < bytes) swap(at, bytes - at);
  }
}

void exchange_runs(const Exchange& exchange, Visits& visits, char* buffer) {
  const Scaling unscaled = make_scaling(1, 0);
  auto runs = [&](const Visits::Entry& visit) -> const Footprint& {
    return visit.is_second ? exchange.second_runs : exchange.first_runs;
  };
  char* spare = buffer + exchange.buffer_bytes;
  Visits::Entry now = visits.take();
  if (!now.in) return;
  for (const auto [in_array, in_buffer, bytes] : exchange.first_runs.pieces)
    std::memcpy(buffer + in_buffer, now.in + in_array, bytes);
  for (Visits::Entry next = visits.take();;) {
    (now.is_second ? exchange.back : exchange.there)->run({buffer, spare, &unscaled}, 1);
    std::swap(buffer, spare);
    if (!(now = next).in) break;
    next = visits.take();
    swap_runs(runs(now), buffer, now, runs(next), next.in);
  }
  for (const auto [in_array, in_buffer, bytes] : exchange.first_runs.pieces)
    std::memcpy(now.out + in_array, buffer + in_buffer, bytes);
}

void exchange_squares(const Square& square, Visits& visits, char* buffer, Offset buffer_bytes) {
  // A visit that lacks one of its boxes uses the other for both. The first so writes the empty buffer over a
  // box that a later visit fills, and the last reads a box that nothing needs.
  auto complete = [](Visit visit) {
    return Visit{visit.in ? visit.in : visit.out, visit.out ? visit.out : visit.in};
  };
  Visit now = complete(visits.take());
  if (now.in) std::memset(buffer, 0, 2 * buffer_bytes);
  for (bool flipped = false; now.in; flipped = !flipped) {
    const Visit next = complete(visits.take());
    square.visit(buffer, flipped, now, next.in ? next : now);
    now = next;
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
  pieces_ahead = ceil_div(kInplaceAheadBytes, piece_bytes);
}

void Exchange::reserve() const {
  there->reserve();
  back->reserve();
}

void Exchange::run(char* first, char* second, char* scratch, int threads) const {
  parallel_for(threads, count(grid), ceil_div(kInplaceGrainBytes, buffer_bytes), [&](WorkQueue& queue) {
    reserve();
    Visits visits(grid, first, second, queue);
    char* const buffer = scratch + queue.thread * 2 * buffer_bytes;
    square ? exchange_squares(*square, visits, buffer, buffer_bytes) : exchange_runs(*this, visits, buffer);
  });
}

}  // namespace cuttpy
