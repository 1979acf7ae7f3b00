// Runs the byte shuffle that cell.h lays out. The two halves of a wide vector take two cells.
#include "moves.h"

namespace cuttpy {
#ifdef CUTTPY_HAS_LOOKUP
namespace {

using Wide = Vector<kLanes>;
using GroupMover = void(const LaneGroup&, const Move&, Table repeats, const char* from, char* to);

constexpr int kAnyWindows = 0, kMostHeldMasks = 10;

// Sums are taken in the order written. The compiler would rather look everything up first, and spill it.
CUTTPY_INLINE void keep_in_register(Wide& value) {
#ifdef __x86_64__
  asm("" : "+x"(value));
#else
  asm("" : "+w"(value));
#endif
}

// `Joined` says that the second cell's lanes follow the first's.
template <int Windows, int Lanes, bool Joined>
void move_group(const LaneGroup& group, const Move& move, Table repeats, const char* from, char* to) {
  constexpr bool kHeld = Windows && Windows * Lanes <= kMostHeldMasks;
  const Loop inner = move.inner;
  const Step twin = move.twin;
  const int windows = Windows ? Windows : group.windows;
  const LookupMask* const table = group.masks;
  Wide held[kHeld ? Windows * Lanes : 1];
  Offset starts[kHeld ? Windows : 1], targets[Lanes];
  if constexpr (kHeld) {
    // As a loop, this would become a slow copy to the stack.
#pragma GCC unroll 16
    for (int i = 0; i < Windows * Lanes; i++) keep_in_register(held[i] = load<Wide>(table[i].bytes));
#pragma GCC unroll 8
    for (int w = 0; w < Windows; w++) starts[w] = group.from[w];
  }
#pragma GCC unroll 8
  for (int lane = 0; lane < Lanes; lane++) targets[lane] = group.to[lane];

  auto move_cells = [&](const char* src, char* dst, bool streams) CUTTPY_LAMBDA {
    Wide out[Lanes] = {};
    const char* twin_src = src + twin.from;
    char* twin_dst = dst + twin.to;
    // Or the compiler would add each table's offset to the twin's, and spill the sums.
    asm("" : "+r"(twin_src), "+r"(twin_dst));
    auto gather = [&](int w) CUTTPY_LAMBDA {
      const Offset start = kHeld ? starts[w] : group.from[w];
      const Wide window = load_lanes<16, kLanes>(src + start, twin_src + start);
#pragma GCC unroll 8
      for (int lane = 0; lane < Lanes; lane++) {
        out[lane] |=
            lookup(window, kHeld ? held[w * Lanes + lane] : load<Wide>(table[w * Lanes + lane].bytes));
        keep_in_register(out[lane]);
      }
    };
    if constexpr (Windows) {
#pragma GCC unroll 8
      for (int w = 0; w < Windows; w++) gather(w);
    } else {
#pragma GCC unroll 1
      for (int w = 0; w < windows; w++) gather(w);
    }
    if (Windows && Lanes <= kMostStreamedLanes && streams) {
#pragma GCC unroll 2
      for (int half = 0; half < kLanes; half++) {
#pragma GCC unroll 8
        for (int lane = 0; lane < Lanes; lane++)
          stream_vector((half ? twin_dst : dst) + targets[lane], lane_of(out[lane], half));
      }
      return;
    }
#pragma GCC unroll 8
    for (int lane = 0; lane < Lanes; lane++) {
      if constexpr (Joined || kLanes == 1) {
        store(dst + targets[lane], out[lane]);
      } else {
        store(dst + targets[lane], lane_of(out[lane], 0));
        store(twin_dst + targets[lane], lane_of(out[lane], 1));
      }
    }
  };

  for (const Step* repeat = repeats.steps; repeat != repeats.steps + repeats.count; repeat++) {
#pragma GCC unroll 1
    for (int half = 0; half < 2; half += kLanes) {
      const char* src = from + repeat->from + half * twin.from;
      char* dst = to + repeat->to + half * twin.to;
      const bool streams = move.streams && std::uintptr_t(dst) % 16 == 0;
#pragma GCC unroll 1
      for (const char* const end = dst + inner.length * inner.to; dst != end;
           src += inner.from, dst += inner.to) {
        // Or the compiler would keep a pointer for each lane, some of them in memory.
        asm("" : "+r"(dst));
        move_cells(src, dst, streams);
      }
    }
  }
}

template <int Windows, int... Lanes>
GroupMover* group_mover(int lanes, bool joined, std::integer_sequence<int, Lanes...>) {
  static constexpr GroupMover* movers[2][sizeof...(Lanes)] = {
      {move_group<Windows, Lanes + 1, false>...},
      {move_group<Windows, Lanes + 1, (kLanes == 2 && Windows > 0 && Windows <= 4 && Lanes < 4)>...}};
  return movers[joined][lanes - 1];
}

template <int Windows = kMostUnrolledWindows>
GroupMover* group_mover(const LaneGroup& group, bool joined) {
  if constexpr (Windows != kAnyWindows)
    if (group.windows != Windows) return group_mover<Windows - 1>(group, joined);
  return group_mover<Windows>(group.lanes, joined, std::make_integer_sequence<int, kMaxGroupLanes>{});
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
