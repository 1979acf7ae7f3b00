// Runs the byte shuffle that cell.h lays out. The two halves of a wide vector take two cells.
#include "moves.h"

namespace cuttpy {
#ifdef CUTTPY_HAS_LOOKUP
namespace {

using Wide = Vector<kLanes>;
using GroupMover = void(const LaneGroup&, const Move&, Table repeats, const char* from, char* to);

// With few windows their number is a constant, so that the masks stay in registers.
constexpr int kMostFixed = 4, kAnyWindows = 0;

template <int Windows, int Lanes, bool Joined>
void move_group(const LaneGroup& group, const Move& move, Table repeats, const char* from, char* to) {
  const Loop inner = move.inner;
  const Step twin = move.twin;
  const int windows = Windows ? Windows : group.windows;
  const char* const table = group.masks;
  Wide masks[Windows * Lanes + 1];
  Offset starts[Windows + 1], targets[Lanes];
  for (int i = 0; i < Windows * Lanes; i++) masks[i] = load_twice(table + 16 * i);
  for (int w = 0; w < Windows; w++) starts[w] = group.from[w] - group.from[0];
  for (int lane = 0; lane < Lanes; lane++) targets[lane] = group.to[lane] - group.to[0];
  if (Windows) from += group.from[0];
  to += group.to[0];

  auto move_cells = [&](const char* src, char* dst) CUTTPY_LAMBDA {
    Wide out[Lanes] = {};
    auto gather = [&](Offset start, auto mask) CUTTPY_LAMBDA {
      const Wide window = load_lanes<16, kLanes>(src + start, src + twin.from + start);
#pragma GCC unroll 32
      for (int lane = 0; lane < Lanes; lane++) out[lane] |= lookup(window, mask(lane));
    };
    if constexpr (Windows) {
#pragma GCC unroll 32
      for (int w = 0; w < Windows; w++)
        gather(w ? starts[w] : 0, [&](int lane) CUTTPY_LAMBDA { return masks[w * Lanes + lane]; });
    } else {
      const char* next = table;
      for (int w = 0; w < windows; w++, next += 16 * Lanes)
        gather(group.from[w], [&](int lane) CUTTPY_LAMBDA { return load_twice(next + 16 * lane); });
    }
#pragma GCC unroll 32
    for (int lane = 0; lane < Lanes; lane++) {
      char* const at = lane ? dst + targets[lane] : dst;
      if constexpr (Joined) {
        store(at, out[lane]);
      } else {
        for (int half = 0; half < kLanes; half++) store(at + half * twin.to, lane_of(out[lane], half));
      }
    }
  };

  for (const Step* repeat = repeats.steps; repeat != repeats.steps + repeats.count; repeat++) {
    Step at = *repeat;
#pragma GCC unroll 1
    for (Offset left = inner.length; left; left--, at.from += inner.from, at.to += inner.to) {
      move_cells(from + at.from, to + at.to);
      if (kLanes == 1) move_cells(from + at.from + twin.from, to + at.to + twin.to);
    }
  }
}

template <int Windows, int... Lanes>
GroupMover* group_mover(int lanes, bool joined, std::integer_sequence<int, Lanes...>) {
  static constexpr GroupMover* movers[2][sizeof...(Lanes)] = {
      {move_group<Windows, Lanes + 1, false>...}, {move_group<Windows, Lanes + 1, kLanes == 2>...}};
  return movers[joined][lanes - 1];
}

template <int Windows = kMostFixed>
GroupMover* group_mover(const LaneGroup& group, bool joined) {
  if constexpr (Windows == kAnyWindows) {
    return group_mover<Windows>(group.lanes, joined, std::make_integer_sequence<int, kMaxGroupLanes>{});
  } else {
    if (group.windows != Windows || group.lanes > kMostFixed) return group_mover<Windows - 1>(group, joined);
    return group_mover<Windows>(group.lanes, joined, std::make_integer_sequence<int, kMostFixed>{});
  }
}

}  // namespace

// The groups take turns over a few repeats at a time, so that they meet in the L1 cache.
void CUTTPY_ISA::move_shuffled(const Move& move, const char* from, char* to, Prefetcher& ahead) {
  GroupMover* movers[kMaxCellLanes];
  for (int g = 0; g < move.group_count; g++) movers[g] = group_mover(move.groups[g], move.twin.to == 16);
  const Offset turn = move.group_count > 1 || ahead.busy() ? move.repeats_in_turn : move.repeats.count;
  for (Offset done = 0; done < move.repeats.count; done += turn) {
    const Table repeats = {move.repeats.steps + done, least(turn, move.repeats.count - done)};
    ahead.worked(repeats.count * move.repeat_bytes);
    for (int g = 0; g < move.group_count; g++) movers[g](move.groups[g], move, repeats, from, to);
  }
}
#else
// No box is dealt to it, on such a processor.
void CUTTPY_ISA::move_shuffled(const Move&, const char*, char*, Prefetcher&) { __builtin_trap(); }
#endif

}  // namespace cuttpy
