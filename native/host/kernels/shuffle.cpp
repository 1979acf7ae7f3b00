// Runs the byte shuffle that cell.h lays out. The two blocks of an AVX2 vector take two cells.
#include "moves.h"

namespace cuttpy {
namespace {

using GroupMover = void(const BlockGroup&, const Move&, Table repeats, const char* from, char* to);

constexpr int kAnyWindows = 0, kMostHeldMasks = 10;

// This keeps the lookups in the order written. The compiler would otherwise do all of them first, and spill.
CUTTPY_INLINE void keep_in_register([[maybe_unused]] Register& value) {
#ifdef __x86_64__
  asm("" : "+x"(value));
#elif defined(__aarch64__)
  asm("" : "+w"(value));
#endif
}

// `Joined` says that the second cell's blocks follow the first's.
template <int Windows, int Blocks, bool Joined>
void move_group(const BlockGroup& group, const Move& move, Table repeats, const char* from, char* to) {
  constexpr bool kHeld = Windows && Windows * Blocks <= kMostHeldMasks;
  const Loop inner = move.inner;
  const Offsets second_cell = move.second_cell;
  const int windows = Windows ? Windows : group.windows;
  const LookupMask* const table = group.masks;
  Register held[kHeld ? Windows * Blocks : 1];
  Offset starts[kHeld ? Windows : 1], targets[Blocks];
  if constexpr (kHeld) {
    // As a loop, this would become a slow copy to the stack.
#pragma GCC unroll 16
    for (int i = 0; i < Windows * Blocks; i++) keep_in_register(held[i] = load<Register>(table[i].bytes));
#pragma GCC unroll 8
    for (int w = 0; w < Windows; w++) starts[w] = group.from[w];
  }
#pragma GCC unroll 8
  for (int block = 0; block < Blocks; block++) targets[block] = group.to[block];

  auto move_cells = [&](const char* src, char* dst, bool nontemporal) CUTTPY_LAMBDA {
    Register out[Blocks] = {};
    const char* second_src = src + second_cell.from;
    char* second_dst = dst + second_cell.to;
    // Otherwise the compiler would add each table's offset to the second cell's, and spill the sums.
    asm("" : "+r"(second_src), "+r"(second_dst));
    auto gather = [&](int w) CUTTPY_LAMBDA {
      const Offset start = kHeld ? starts[w] : group.from[w];
      const Register window = load_blocks<16, kBlocks>(src + start, second_src + start);
#pragma GCC unroll 8
      for (int block = 0; block < Blocks; block++) {
        out[block] |= lookup(
            window, kHeld ? held[w * Blocks + block] : load<Register>(table[w * Blocks + block].bytes));
        keep_in_register(out[block]);
      }
    };
    if constexpr (Windows) {
#pragma GCC unroll 8
      for (int w = 0; w < Windows; w++) gather(w);
    } else {
#pragma GCC unroll 1
      for (int w = 0; w < windows; w++) gather(w);
    }
    if (Windows && Blocks <= kMostNontemporalBlocks && nontemporal) {
#pragma GCC unroll 2
      for (int half = 0; half < kBlocks; half++) {
#pragma GCC unroll 8
        for (int block = 0; block < Blocks; block++)
          store_nontemporal((half ? second_dst : dst) + targets[block], block_of(out[block], half));
      }
      return;
    }
#pragma GCC unroll 8
    for (int block = 0; block < Blocks; block++) {
      if constexpr (Joined || kBlocks == 1) {
        store(dst + targets[block], out[block]);
      } else {
        store(dst + targets[block], block_of(out[block], 0));
        store(second_dst + targets[block], block_of(out[block], 1));
      }
    }
  };

  for (const Offsets* repeat = repeats.entries; repeat != repeats.entries + repeats.count; repeat++) {
#pragma GCC unroll 1
    for (int half = 0; half < 2; half += kBlocks) {
      const char* src = from + repeat->from + half * second_cell.from;
      char* dst = to + repeat->to + half * second_cell.to;
      const bool nontemporal = move.nontemporal && std::uintptr_t(dst) % 16 == 0;
#pragma GCC unroll 1
      for (const char* const end = dst + inner.length * inner.to; dst != end;
           src += inner.from, dst += inner.to) {
        // Otherwise the compiler would keep a pointer for each block, some of them in memory.
        asm("" : "+r"(dst));
        move_cells(src, dst, nontemporal);
      }
    }
  }
}

template <int Windows, int... Blocks>
GroupMover* group_mover(int blocks, bool joined, std::integer_sequence<int, Blocks...>) {
  static constexpr GroupMover* movers[2][sizeof...(Blocks)] = {
      {move_group<Windows, Blocks + 1, false>...},
      {move_group<Windows, Blocks + 1, (kBlocks == 2 && Windows > 0 && Windows <= 4 && Blocks < 4)>...}};
  return movers[joined][blocks - 1];
}

template <int Windows = kMostUnrolledWindows>
GroupMover* group_mover(const BlockGroup& group, bool joined) {
  if constexpr (Windows != kAnyWindows)
    if (group.windows != Windows) return group_mover<Windows - 1>(group, joined);
  return group_mover<Windows>(group.blocks, joined, std::make_integer_sequence<int, kMaxGroupBlocks>{});
}

}  // namespace

// The groups take turns over a few repeats at a time, so that they meet in the L1 cache.
void CUTTPY_ISA::move_shuffled(const Move& move, const char* from, char* to, Prefetcher& ahead) {
  GroupMover* movers[kMaxCellBlocks];
  for (int g = 0; g < move.group_count; g++)
    movers[g] = group_mover(move.groups[g], move.second_cell.to == 16);
  const Offset turn = move.group_count > 1 || ahead.busy() ? move.repeats_in_turn : move.repeats.count;
  for (Offset done = 0; done < move.repeats.count; done += turn) {
    const Table repeats = {move.repeats.entries + done, least(turn, move.repeats.count - done)};
    ahead.worked(repeats.count * move.repeat_bytes);
    for (int g = 0; g < move.group_count; g++) movers[g](move.groups[g], move, repeats, from, to);
  }
}

}  // namespace cuttpy
