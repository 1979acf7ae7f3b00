// Transposes small matrices in registers. Index i is contiguous in the source, and j in the destination.
// Loops over arrays of vectors are unrolled, because those arrays would not stay in registers otherwise.
#pragma once

#include "prefetch.h"

namespace cuttpy {
namespace {

// Loads row j of a tile, with row j + TJ in its second block.
template <int Unit, int TI, int TJ, int Blocks>
CUTTPY_INLINE Vector<Blocks> load_tile_row(const char* const* rows, int j, Offset column) {
  const char *first = rows[j] + column, *second = rows[(Blocks - 1) * TJ + j] + column;
  return load_blocks<TI * Unit, Blocks>(first, second);
}

// log2(Rows) perfect shuffles leave each block's elements in the order [i][j]. The compiler drops the
// shuffles of any elements that were never loaded.
template <int Unit, int Rows, int Blocks>
CUTTPY_INLINE void shuffle_tile([[maybe_unused]] Vector<Blocks>* v) {
  if constexpr (Rows > 1) {
    Vector<Blocks> next[Rows];
#pragma GCC unroll 32
    for (int round = 0; round < __builtin_ctz(Rows); round++) {
#pragma GCC unroll 32
      for (int j = 0; j < Rows / 2; j++) {
        next[2 * j] = zip<Unit, 0>(v[j], v[j + Rows / 2]);
        next[2 * j + 1] = zip<Unit, 1>(v[j], v[j + Rows / 2]);
      }
#pragma GCC unroll 32
      for (int j = 0; j < Rows; j++) v[j] = next[j];
    }
  }
}

// Transposes TJ rows of TI units in each block.
template <int Unit, int TI, int TJ, int Blocks>
CUTTPY_INLINE void transpose_tile(const Vector<Blocks>* rows, char* to, const Offsets* along_src) {
  constexpr int kPerBlock = 16 / Unit / TJ;
  Vector<Blocks> v[TJ];
#pragma GCC unroll 32
  for (int j = 0; j < TJ; j++) v[j] = rows[j];
  shuffle_tile<Unit, TJ, Blocks>(v);
#pragma GCC unroll 32
  for (int i = 0; i < TI; i++) {
    char* row = to + along_src[i].to;
    const Vector<Blocks> packed = v[i / kPerBlock];
    if constexpr (TJ * Unit == 16) {
      store(row, packed);
    } else {
#pragma GCC unroll 32
      for (int block = 0; block < Blocks; block++)
        store_piece<TJ * Unit>(row + block * TJ * Unit, block_of(packed, block), i % kPerBlock);
    }
  }
}

// Transposes straight into the destination, a strip of rows at a time: the strip takes one cache line from
// each of the source's runs, and is written from end to end before the next begins. So few of the
// destination's lines are ever half written, however its rows fall in the cache.
//
// A strip is either copied, or summed: alpha * tile + beta * destination, as each tile leaves the registers.
// A sum cannot be done twice, so edges go unit by unit instead of overlapping.
//
// Calls write(to, value) with vectors of Parts, and with single ones at the edges. Unless `ahead_bytes` is
// 0, the destination is prefetched so far ahead, into the next strip too.
template <class Part, int Unit, class Write, class Worked>
CUTTPY_INLINE void walk_strips(const Matrices& sides, const char* origin, char* target, bool fetches,
                               Offset ahead_bytes, Write write, Worked worked) {
  typedef typename VectorOf<Part, kBlocks>::Type Parts;
  constexpr int kNarrow = 16 / Unit, kTall = kNarrow * kBlocks, kLine = kLineBytes / Unit;
  const Table is = sides.along_src, js = sides.along_dst;

  for (Offset repeat = 0; repeat < sides.repeats.count; repeat++) {
    const char* const from = origin + sides.repeats.entries[repeat].from;
    char* const to = target + sides.repeats.entries[repeat].to;
    auto tiles = [&](auto stacked, Offset first_i, Offset last_i, Offset j) CUTTPY_LAMBDA {
      constexpr int kStacked = decltype(stacked)::value;
      const char* rows[kStacked * kTall];
#pragma GCC unroll 32
      for (int r = 0; r < kStacked * kTall; r++) rows[r] = from + js.entries[j + r].from;
      for (Offset i = first_i; i < last_i; i += kNarrow) {
        char* columns[kNarrow];
#pragma GCC unroll 32
        for (int k = 0; k < kNarrow; k++) columns[k] = to + is.entries[i + k].to + j * Unit;
        if (fetches) {
#pragma GCC unroll 32
          for (int k = 0; k < kNarrow; k++) fetch_for_stores(columns[k]);
        }
#pragma GCC unroll 32
        for (int s = 0; s < kStacked; s++) {
          Vector<kBlocks> tile[kNarrow];
#pragma GCC unroll 32
          for (int r = 0; r < kNarrow; r++)
            tile[r] = load_tile_row<Unit, kNarrow, kNarrow, kBlocks>(rows + s * kTall, r, i * Unit);
          shuffle_tile<Unit, kNarrow, kBlocks>(tile);
#pragma GCC unroll 32
          for (int k = 0; k < kNarrow; k++) write(columns[k] + s * sizeof(Parts), (Parts)tile[k]);
        }
      }
    };
    auto units = [&](Offset first_i, Offset last_i, Offset first_j) CUTTPY_LAMBDA {
      for (Offset i = first_i; i < last_i; i++)
        for (Offset j = first_j; j < js.count; j++)
          for (Offset part = 0; part < Unit; part += sizeof(Part))
            write(to + is.entries[i].to + j * Unit + part,
                  load<Part>(from + js.entries[j].from + i * Unit + part));
    };

    auto fetch_ahead = [&](Offset i, Offset j) CUTTPY_LAMBDA {
      // A row that starts inside a line ends in one more.
      if (j == 0 && i + 2 * kLine <= is.count)
        for (int k = 0; k < kLine; k++)
          __builtin_prefetch(to + is.entries[i + kLine + k].to + js.count * Unit - 1);
      const Offset whole = (js.count + kLine - 1) / kLine * kLine;
      if ((j += least(ahead_bytes / Unit, whole)) >= whole) j -= whole, i += kLine;
      for (Offset k = i; k < least(i + kLine, is.count); k++)
        __builtin_prefetch(to + is.entries[k].to + j * Unit);
    };

    const Offset tiled_is = is.count / kNarrow * kNarrow;
    for (Offset i = 0; i < tiled_is; i += kLine) {
      const Offset last_i = least(i + kLine, tiled_is);
      Offset j = 0;
      for (; j + kLine <= js.count; j += kLine) {
        worked((last_i - i) * kLine * Unit);
        if (ahead_bytes) fetch_ahead(i, j);
        tiles(std::integral_constant<int, kLine / kTall>{}, i, last_i, j);
      }
      worked((last_i - i) * (js.count - j) * Unit);
      for (; j + kTall <= js.count; j += kTall) tiles(std::integral_constant<int, 1>{}, i, last_i, j);
      if (j < js.count) units(i, last_i, j);
    }
    worked((is.count - tiled_is) * js.count * Unit);
    units(tiled_is, is.count, 0);
  }
}

using Summer = void(const Matrices&, const char* from, char* to, const Scaling&, Offset ahead_bytes,
                    Prefetcher&);

// Multiplying a part by 1 changes nothing that the addition would not.
template <class Real, int Unit>
void sum_strips(const Matrices& sides, const char* from, char* to, const Scaling& scaling, Offset ahead_bytes,
                Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  const Real alpha = sizeof(Real) == 8 ? scaling.alpha[0] : scaling.alpha32[0];
  const Real beta = sizeof(Real) == 8 ? scaling.beta[0] : scaling.beta32[0];
  walk_strips<Real, Unit>(
      sides, from, to, false, ahead_bytes,
      [=](char* at, auto value)
          CUTTPY_LAMBDA { store(at, alpha * value + beta * load<decltype(value)>(at)); },
      [&](Offset bytes) CUTTPY_LAMBDA { ahead.worked(bytes); });
  prefetcher = ahead;
}

}  // namespace
}  // namespace cuttpy
