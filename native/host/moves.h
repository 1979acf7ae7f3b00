// The micro-kernels, which reorder one box.
//
//   tiles   transposes small matrices in registers, along the source's runs
//   strips  does so along the destination's
//   split   de-interleaves 2 to 8 channels
//   merge   interleaves them
//   blocks  shuffles tiny blocks that stay where they are, such as a batch of 3 x 3 matrices
//   units   copies one unit at a time, at any strides
//
// None touches a byte outside the box: where a length is no multiple of a vector, the last vector
// steps back and overlaps the one before.
#pragma once

#include "strips.h"

namespace cuttpy {
namespace {

using Mover = void(const Box&, const char* from, char* to, Prefetcher&);

// Stacked tiles, one above another, fill more of each line that they write to.
template <int Unit, int TI, int TJ, int Lanes, int Stacked = 1>
void move_tiles(const Box& box, const char* from, char* to, Prefetcher& prefetcher) {
  constexpr int kRows = TJ * Lanes * Stacked, kCacheWays = 8, kGroup = 4, kPaced = 8;
  const Table is = box.along_src, js = box.along_dst, repeats = box.repeats;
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

// Any rearrangement of the bytes of Count lanes: each one out is a blend of lookups in all that come in.
template <int Count, int Lanes>
struct Shuffle {
  Vector<Lanes> masks[Count * Count];

  CUTTPY_INLINE explicit Shuffle(const char* bytes) {
    for (int m = 0; m < Count * Count; m++) masks[m] = load_lanes<16, Lanes>(bytes + 16 * m, bytes + 16 * m);
  }

  CUTTPY_INLINE Vector<Lanes> operator()(const Vector<Lanes>* in, int index) const {
    Vector<Lanes> out = {};
#pragma GCC unroll 32
    for (int k = 0; k < Count; k++) out |= lookup(in[k], masks[index * Count + k]);
    return out;
  }
};

// One side is pixels, the other planes; a lane covers 16 bytes of each plane.
template <int Channels, bool Split, int Lanes>
void move_channels(const Box& box, const char* from, char* to, Prefetcher& prefetcher) {
  const Offset plane_bytes = box.inner.length * box.unit_bytes;
  const Table repeats = box.repeats;
  Offset planes[Channels];
  const Shuffle<Channels, Lanes> shuffle(box.masks);
  for (int c = 0; c < Channels; c++)
    planes[c] = Split ? box.along_src.steps[c].to : box.along_dst.steps[c].from;

  Prefetcher ahead = prefetcher;
  for (const Step* repeat = repeats.steps; repeat != repeats.steps + repeats.count; repeat++) {
    const char* const src = from + repeat->from;
    char* const dst = to + repeat->to;
    for (Offset next = 0; next < plane_bytes; next += 16 * Lanes) {
      const Offset at = least(next, plane_bytes - 16 * Lanes);
      auto pixels = [&](int lane, int c) CUTTPY_LAMBDA { return (at + 16 * lane) * Channels + 16 * c; };
      ahead.worked(16 * Lanes * Channels);
      Vector<Lanes> in[Channels];
#pragma GCC unroll 32
      for (int c = 0; c < Channels; c++) {
        in[c] = Split ? load_lanes<16, Lanes>(src + pixels(0, c), src + pixels(Lanes - 1, c))
                      : load<Vector<Lanes>>(src + planes[c] + at);
      }
#pragma GCC unroll 32
      for (int c = 0; c < Channels; c++) {
        const Vector<Lanes> out = shuffle(in, c);
        if constexpr (Split) {
          store(dst + planes[c] + at, out);
        } else {
#pragma GCC unroll 32
          for (int lane = 0; lane < Lanes; lane++) store(dst + pixels(lane, c), lane_of(out, lane));
        }
      }
    }
  }
  prefetcher = ahead;
}

// A step is a few whole blocks, covered by Count lanes of which the last may overlap. The two halves of a
// wide vector take different steps.
template <int Count>
void move_blocks(const Box& box, const char* from, char* to, Prefetcher& prefetcher) {
  const Offset step = box.tile_i * box.inner.from, bytes = box.inner.length * box.inner.from;
  const Table repeats = box.repeats;
  const Shuffle<Count, kLanes> shuffle(box.masks);
  Prefetcher ahead = prefetcher;
  for (const Step* repeat = repeats.steps; repeat != repeats.steps + repeats.count; repeat++) {
    const char* const src = from + repeat->from;
    char* const dst = to + repeat->to;
    for (Offset next = 0; next < bytes; next += kLanes * step) {
      auto at = [&](int lane, int c) CUTTPY_LAMBDA {
        return least(next + lane * step, bytes - step) + (c < Count - 1 ? 16 * c : step - 16);
      };
      ahead.worked(kLanes * step);
      Vector<kLanes> in[Count];
#pragma GCC unroll 32
      for (int c = 0; c < Count; c++) in[c] = load_lanes<16, kLanes>(src + at(0, c), src + at(kLanes - 1, c));
#pragma GCC unroll 32
      for (int c = 0; c < Count; c++) {
        const Vector<kLanes> out = shuffle(in, c);
#pragma GCC unroll 32
        for (int lane = 0; lane < kLanes; lane++) store(dst + at(lane, c), lane_of(out, lane));
      }
    }
  }
  prefetcher = ahead;
}

// Copies units of exactly Piece bytes, or else of more: as pieces, the last of which overlaps.
template <int Piece, bool Exact>
void move_units(const Box& box, const char* from, char* to, Prefetcher& prefetcher) {
  const Offset unit = Exact ? Piece : box.unit_bytes, last = unit - Piece;
  const Loop inner = box.inner;
  const Table repeats = box.repeats;
  Prefetcher ahead = prefetcher;
  for (const Step* repeat = repeats.steps; repeat != repeats.steps + repeats.count; repeat++) {
    Step at = *repeat;
    if (Piece < 32) ahead.worked(inner.length * unit);
    for (Offset i = 0; i < inner.length; i++, at.from += inner.from, at.to += inner.to) {
      auto copy = [&](Offset piece) CUTTPY_LAMBDA {
        using Bytes = typename Choose<(Piece > 8), Vector<(Piece > 16 ? kLanes : 1)>, Unsigned<Piece>>::Type;
        for (Offset b = piece; b < piece + Piece; b += sizeof(Bytes))
          store(to + at.to + b, load<Bytes>(from + at.from + b));
      };
      if constexpr (Piece == 32) {
        ahead.worked(unit);
        for (Offset piece = 0; piece < last; piece += Piece) copy(piece);
      } else if constexpr (!Exact) {
        copy(0);
      }
      copy(last);
    }
  }
  prefetcher = ahead;
}

template <int Unit, int TI = 16 / padded(Unit), int TJ = 16 / padded(Unit)>
Mover* tile_mover(int tile_i, int tile_j) {
  constexpr int kFull = 16 / padded(Unit);
  if constexpr (TI > 2 && Unit % 3 != 0)
    if (tile_i < TI) return tile_mover<Unit, TI / 2, TJ>(tile_i, tile_j);
  if constexpr (TJ > 2 && Unit % 3 != 0)
    if (tile_j < TJ) return tile_mover<Unit, TI, TJ / 2>(tile_i, tile_j);
  if constexpr (Unit == 8)
    if (tile_j >= kStackedRows) return move_tiles<Unit, TI, TJ, kLanes, kStackedRows / TJ / kLanes>;
  if constexpr (TJ == kFull)
    if (tile_j >= TJ * kLanes) return move_tiles<Unit, TI, TJ, kLanes>;
  return move_tiles<Unit, TI, TJ, 1>;
}

template <bool Split, int Channels = kMaxChannels>
Mover* channel_mover(Offset channels, Offset plane_bytes) {
  if constexpr (Channels > 2)
    if (channels < Channels) return channel_mover<Split, Channels - 1>(channels, plane_bytes);
  return plane_bytes >= 16 * kLanes ? move_channels<Channels, Split, kLanes>
                                    : move_channels<Channels, Split, 1>;
}

template <int Count = kMaxBlockLanes>
Mover* block_mover(Offset step_bytes) {
  if constexpr (Count > 1)
    if (step_bytes <= 16 * (Count - 1)) return block_mover<Count - 1>(step_bytes);
  return move_blocks<Count>;
}

template <int Piece = 32>
Mover* unit_mover(Offset unit) {
  if constexpr (Piece > 1)
    if (unit < Piece) return unit_mover<Piece / 2>(unit);
  return unit == Piece ? move_units<Piece, true> : move_units<Piece, false>;
}

template <int Unit, int... Others>
Mover* tile_mover_for(const Box& box) {
  if constexpr (sizeof...(Others) > 0)
    if (box.unit_bytes != Unit) return tile_mover_for<Others...>(box);
  return tile_mover<Unit>(box.tile_i, box.tile_j);
}

CUTTPY_INLINE Mover* mover_for(const Box& box) {
  const Offset plane_bytes = box.inner.length * box.unit_bytes;
  switch (box.move) {
    case Move::tiles:
      return tile_mover_for<8, 4, 2, 1, 3, 6>(box);
    case Move::strips:
      return box.unit_bytes == 4 ? move_strips<4> : box.unit_bytes == 8 ? move_strips<8> : move_strips<16>;
    case Move::split:
      return channel_mover<true>(box.along_src.count, plane_bytes);
    case Move::merge:
      return channel_mover<false>(box.along_dst.count, plane_bytes);
    case Move::blocks:
      return block_mover(box.tile_i * box.inner.from);
    default:
      return unit_mover(box.unit_bytes);
  }
}

}  // namespace
}  // namespace cuttpy
