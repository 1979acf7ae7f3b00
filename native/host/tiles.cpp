// Transposes a box as small matrices in registers.
#include "moves.h"
#include "strips.h"

namespace cuttpy {
namespace {

// Stacked tiles, one above another, fill more of each line that they write to.
template <int Unit, int TI, int TJ, int Lanes, int Stacked = 1>
void walk_tiles(const Move& move, const char* from, char* to, Prefetcher& prefetcher) {
  constexpr int kRows = TJ * Lanes * Stacked, kCacheWays = 8, kGroup = 4, kPaced = 8;
  const Table is = move.along_src, js = move.along_dst, repeats = move.repeats;
  for (const Step* repeat = repeats.steps; repeat != repeats.steps + repeats.count; repeat++) {
    for (Offset next_j = 0; next_j < js.count; next_j += kRows) {
      const Offset j = least(next_j, js.count - kRows);
      const char* rows[kRows];
#pragma GCC unroll 32
      for (int r = 0; r < kRows; r++) rows[r] = from + repeat->from + js.steps[j + r].from;
      char* const band = to + repeat->to + j * Unit;
      Offset next_i = 0;
      if constexpr (TJ * Lanes > kCacheWays && TI * Unit == 16) {
        // Rows a power of two apart share a set of the L1 cache, and would evict one another between
        // tiles. So read each row's share of several tiles while its line is there.
        for (; next_i + kGroup * TI <= is.count; next_i += kGroup * TI) {
          Vector<Lanes> group[kGroup][TJ];
          for (int r = 0; r < TJ; r++) {
#pragma GCC unroll 32
            for (int t = 0; t < kGroup; t++)
              group[t][r] = load_tile_row<Unit, TI, TJ, Lanes>(rows, r, next_i * Unit + 16 * t);
          }
#pragma GCC unroll 1
          for (int t = 0; t < kGroup; t++) {
            prefetcher.worked(TI * kRows * Unit);
            transpose_tile<Unit, TI, TJ, Lanes>(group[t], band, is.steps + next_i + t * TI);
          }
        }
      }
      auto tile_at = [&](Offset i) CUTTPY_LAMBDA {
        Vector<Lanes> tiles[Stacked][TJ];
        Step targets[TI];
#pragma GCC unroll 32
        for (int r = 0; r < Stacked * TJ; r++)
          tiles[r / TJ][r % TJ] =
              load_tile_row<Unit, TI, TJ, Lanes>(rows + r / TJ * TJ * Lanes, r % TJ, i * Unit);
#pragma GCC unroll 32
        for (int k = 0; k < TI; k++) targets[k].to = is.steps[i + k].to;
#pragma GCC unroll 32
        for (int s = 0; s < Stacked; s++)
          transpose_tile<Unit, TI, TJ, Lanes>(tiles[s], band + s * TJ * Lanes * Unit,
                                              TI > 4 ? is.steps + i : targets);
      };
      // The prefetcher stays out of the innermost loop, which has no registers to spare.
      while (next_i + TI <= is.count) {
        const Offset stop = least(next_i + kPaced * TI, is.count - TI + 1);
        prefetcher.worked((stop - next_i + TI - 1) / TI * TI * kRows * Unit);
#pragma GCC unroll 1
        for (; next_i < stop; next_i += TI) tile_at(next_i);
      }
      if (next_i < is.count) {
        prefetcher.worked(TI * kRows * Unit);
        tile_at(is.count - TI);
      }
    }
  }
}

template <int Unit, int TI = 16 / Unit, int TJ = 16 / Unit>
Mover* tile_mover(const Move& move) {
  if constexpr (TI > kLeastTileSide)
    if (move.tile_i < TI) return tile_mover<Unit, TI / 2, TJ>(move);
  if constexpr (TJ > kLeastTileSide)
    if (move.tile_j < TJ) return tile_mover<Unit, TI, TJ / 2>(move);
  if constexpr (Unit == 8)
    if (move.tile_j >= kStackedRows) return walk_tiles<Unit, TI, TJ, kLanes, kStackedRows / TJ / kLanes>;
  if constexpr (TJ * Unit == 16)
    if (move.tile_j >= TJ * kLanes) return walk_tiles<Unit, TI, TJ, kLanes>;
  return walk_tiles<Unit, TI, TJ, 1>;
}

template <int Unit>
void copy_strips(const Move& move, const char* from, char* to, Prefetcher& ahead) {
  walk_strips<Unsigned<Unit>, Unit>(
      {move.along_src, move.along_dst, move.repeats}, from, to,
      [](char* at, auto value) CUTTPY_LAMBDA { store(at, value); },
      [&](Offset bytes) CUTTPY_LAMBDA { ahead.worked(bytes); });
}

}  // namespace

void CUTTPY_ISA::move_tiles(const Move& move, const char* from, char* to, Prefetcher& ahead) {
  constexpr Mover* (*by_unit[])(const Move&) = {tile_mover<1>, tile_mover<2>, tile_mover<4>, tile_mover<8>};
  by_unit[__builtin_ctzll(move.unit_bytes)](move)(move, from, to, ahead);
}

void CUTTPY_ISA::move_strips(const Move& move, const char* from, char* to, Prefetcher& ahead) {
  const Offset unit = move.unit_bytes;
  (unit == 4 ? copy_strips<4> : unit == 8 ? copy_strips<8> : copy_strips<16>)(move, from, to, ahead);
}

}  // namespace cuttpy
