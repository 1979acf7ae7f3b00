// Transposes one small matrix in registers: i is contiguous in the source, j in the destination. Loops over
// arrays of vectors are unrolled, or those arrays would not stay in registers.
#pragma once

#include "simd.h"

namespace cuttpy {
namespace {

// Row j of a tile, with row j + TJ in its second lane.
template <int Unit, int TI, int TJ, int Lanes>
CUTTPY_INLINE Vector<Lanes> load_tile_row(const char* const* rows, int j, Offset column) {
  const char *first = rows[j] + column, *second = rows[(Lanes - 1) * TJ + j] + column;
  return load_lanes<TI * Unit, Lanes>(first, second);
}

// log2(Rows) perfect shuffles leave each lane's elements in the order [i][j]. The compiler drops the
// shuffles of any that were never loaded.
template <int Unit, int Rows, int Lanes>
CUTTPY_INLINE void shuffle_tile([[maybe_unused]] Vector<Lanes>* v) {
  if constexpr (Rows > 1) {
    Vector<Lanes> next[Rows];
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

// Transposes TJ rows of TI units in each lane.
template <int Unit, int TI, int TJ, int Lanes>
CUTTPY_INLINE void transpose_tile(const Vector<Lanes>* rows, char* to, const Step* along_src) {
  constexpr int kPerLane = 16 / Unit / TJ;
  Vector<Lanes> v[TJ];
#pragma GCC unroll 32
  for (int j = 0; j < TJ; j++) v[j] = rows[j];
  shuffle_tile<Unit, TJ, Lanes>(v);
#pragma GCC unroll 32
  for (int i = 0; i < TI; i++) {
    char* row = to + along_src[i].to;
    const Vector<Lanes> packed = v[i / kPerLane];
    if constexpr (TJ * Unit == 16) {
      store(row, packed);
    } else {
#pragma GCC unroll 32
      for (int lane = 0; lane < Lanes; lane++)
        store_piece<TJ * Unit>(row + lane * TJ * Unit, lane_of(packed, lane), i % kPerLane);
    }
  }
}

}  // namespace
}  // namespace cuttpy
