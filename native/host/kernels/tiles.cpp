// Transposes a box as small matrices in registers.
#include "moves.h"
#include "tile.h"

namespace cuttpy {
namespace {

// Stores leave a core in order, so those to a stage wait behind any non-temporal stores before them. These
// loops therefore avoid spills: they read each row's offset from the table anew, to save registers.
template <int Unit, int TI, int TJ, int Blocks>
CUTTPY_INLINE Vector<Blocks> load_row(const char* from, const Offsets* rows, int j) {
  return load_blocks<TI * Unit, Blocks>(from + rows[j].from, from + rows[(Blocks - 1) * TJ + j].from);
}

// Sixteen rows would not fit the registers, so the first three rounds of zips take eight at a time.
template <int Blocks, class Row>
CUTTPY_INLINE void transpose_bytes(Row row, char* to, const Offsets* columns) {
  Vector<Blocks> halves[2][8];
#pragma GCC unroll 2
  for (int half = 0; half < 2; half++) {
#pragma GCC unroll 8
    for (int j = 0; j < 8; j++) halves[half][j] = row(8 * half + j);
    shuffle_tile<1, 8, Blocks>(halves[half]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < 8; i++) {
    store(to + columns[2 * i].to, zip<8, 0>(halves[0][i], halves[1][i]));
    store(to + columns[2 * i + 1].to, zip<8, 1>(halves[0][i], halves[1][i]));
  }
}

template <int Unit, int TI, int TJ, int Blocks, class Row>
CUTTPY_INLINE void move_tile(Row row, char* to, const Offsets* columns) {
  if constexpr (TI == 16 && TJ == 16) {
    transpose_bytes<Blocks>(row, to, columns);
  } else {
    Vector<Blocks> tile[TJ];
#pragma GCC unroll 32
    for (int j = 0; j < TJ; j++) tile[j] = row(j);
    transpose_tile<Unit, TI, TJ, Blocks>(tile, to, columns);
  }
}

// Stacked tiles, one above another, fill more of each line that they write to.
template <int Unit, int TI, int TJ, int Blocks, int Stacked = 1>
void walk_tiles(const Move& move, const char* from, char* to, Prefetcher& prefetcher) {
  constexpr int kRows = TJ * Blocks * Stacked, kGroup = 4;
  const Table is = move.along_src, js = move.along_dst, repeats = move.repeats;
  Prefetcher ahead = prefetcher;
  for (const Offsets* repeat = repeats.entries; repeat != repeats.entries + repeats.count; repeat++) {
    for (Offset next_j = 0; next_j < js.count; next_j += kRows) {
      const Offset j = least(next_j, js.count - kRows);
      const Offsets *const rows = js.entries + j,
                           *columns = is.entries, *const last = is.entries + is.count - TI;
      const char* src = from + repeat->from;
      char* const band = to + repeat->to + j * Unit;
      const bool fetches = move.fetches && std::uintptr_t(band) % kLineBytes < kRows * Unit;
      auto start_tile = [&]() CUTTPY_LAMBDA {
        ahead.worked(TI * kRows * Unit);
        if (!fetches) return;
#pragma GCC unroll 16
        for (int i = 0; i < TI; i++) fetch_for_stores(band + columns[i].to);
      };
      if constexpr (TJ * Blocks > kCacheWays && TI * Unit == 16) {
        // Rows that share a cache set would evict one another between tiles. So each row's share of
        // several tiles is read while its line is there.
        for (; move.rows_conflict && last - columns >= (kGroup - 1) * TI; src += kGroup * 16) {
          Vector<Blocks> group[kGroup][TJ];
          for (int r = 0; r < TJ; r++) {
#pragma GCC unroll 32
            for (int t = 0; t < kGroup; t++)
              group[t][r] = load_row<Unit, TI, TJ, Blocks>(src + 16 * t, rows, r);
          }
#pragma GCC unroll 1
          for (int t = 0; t < kGroup; t++, columns += TI) {
            start_tile();
            move_tile<Unit, TI, TJ, Blocks>([&](int r) CUTTPY_LAMBDA { return group[t][r]; }, band, columns);
          }
        }
      }
#pragma GCC unroll 1
      for (; columns != last + TI; columns += TI, src += TI * Unit) {
        if (columns > last) {
          src -= (columns - last) * Unit;
          columns = last;
        }
        start_tile();
#pragma GCC unroll 32
        for (int s = 0; s < kRows; s += TJ * Blocks) {
          auto row = [&](int r) CUTTPY_LAMBDA { return load_row<Unit, TI, TJ, Blocks>(src, rows + s, r); };
          move_tile<Unit, TI, TJ, Blocks>(row, band + s * Unit, columns);
        }
      }
    }
  }
  prefetcher = ahead;
}

template <int Unit, int TI = 16 / Unit, int TJ = 16 / Unit>
Mover* tile_mover(const Move& move) {
  if constexpr (TI > kLeastTileSide)
    if (move.tile_i < TI) return tile_mover<Unit, TI / 2, TJ>(move);
  if constexpr (TJ > kLeastTileSide)
    if (move.tile_j < TJ) return tile_mover<Unit, TI, TJ / 2>(move);
  if constexpr (Unit == 8)
    if (move.tile_j >= kStackedRows) return walk_tiles<Unit, TI, TJ, kBlocks, kStackedRows / TJ / kBlocks>;
  if constexpr (TJ * Unit == 16)
    if (move.tile_j >= TJ * kBlocks) return walk_tiles<Unit, TI, TJ, kBlocks>;
  return walk_tiles<Unit, TI, TJ, 1>;
}

template <int Unit>
void copy_strips(const Move& move, const char* from, char* to, Prefetcher& ahead) {
  walk_strips<Unsigned<Unit>, Unit>(
      {move.along_src, move.along_dst, move.repeats}, from, to, move.fetches, 0,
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
