// The micro-kernels, which reorder one box.
//
//   tiles   transposes small matrices in registers; i is contiguous in the source, j in the destination
//   split   de-interleaves 2 to 8 channels
//   merge   interleaves them
//   units   copies one unit at a time, at any strides
//
// None touches a byte outside the box: where a length is no multiple of a vector, the last vector
// steps back and overlaps the one before.
#pragma once

#include "prefetch.h"

namespace cuttpy {
namespace {

using Mover = void(const Box&, const char* from, char* to, Prefetcher&);

// Pixels of 3 and 6 bytes are spread to 4 and 8 in registers.
constexpr int padded(int unit) { return unit % 3 ? unit : unit / 3 * 4; }

template <int From, int To, int Lanes, int... I>
CUTTPY_INLINE Vector<Lanes> respace(Vector<Lanes> vector, std::integer_sequence<int, I...>) {
  return lookup(vector, Vector<Lanes>{u8((I % 16 / To * From + I % 16 % To) % 16)...});
}

template <int From, int To, int Lanes>
CUTTPY_INLINE Vector<Lanes> respace(Vector<Lanes> vector) {
  if constexpr (From == To) return vector;
  return respace<From, To, Lanes>(vector, std::make_integer_sequence<int, 16 * Lanes>{});
}

// Transposes TJ source rows of TI units in each lane. log2(TJ) perfect shuffles leave the rows'
// elements in the order [i][j]; the compiler drops the shuffles of any that were never loaded.
template <int Unit, int TI, int TJ, int Lanes>
CUTTPY_INLINE void transpose_tile(const char* const* rows, Offset column, char* to, const Step* along_src) {
  constexpr int kPadded = padded(Unit), kPerLane = 16 / kPadded / TJ;
  Vector<Lanes> v[TJ];
  unroll<TJ>([&](auto j) CUTTPY_LAMBDA {
    auto lane_at = [&](int lane) CUTTPY_LAMBDA { return load_low<TI * Unit>(rows[lane * TJ + j] + column); };
    v[j] = respace<Unit, kPadded, Lanes>(join<Lanes>(lane_at));
  });
  if constexpr (TJ > 1) {
    unroll<__builtin_ctz(TJ)>([&](auto) CUTTPY_LAMBDA {
      Vector<Lanes> next[TJ];
      unroll<TJ>([&](auto j) CUTTPY_LAMBDA { next[j] = zip<kPadded, j % 2>(v[j / 2], v[j / 2 + TJ / 2]); });
      unroll<TJ>([&](auto j) CUTTPY_LAMBDA { v[j] = next[j]; });
    });
  }
  unroll<TI>([&](auto i) CUTTPY_LAMBDA {
    char* row = to + along_src[i].to;
    const Vector<Lanes> packed = respace<kPadded, Unit, Lanes>(v[i / kPerLane]);
    if constexpr (TJ * Unit == 16) {
      store(row, packed);
    } else {
      constexpr int kPiece = i % kPerLane;
      unroll<Lanes>([&](auto lane) CUTTPY_LAMBDA {
        store_piece<TJ * Unit, kPiece>(row + lane * TJ * Unit, lane_of<lane>(packed));
      });
    }
  });
}

template <int Unit, int TI, int TJ, int Lanes>
void move_tiles(const Box& box, const char* from, char* to, Prefetcher& prefetcher) {
  constexpr int kRows = TJ * Lanes;
  const Table is = box.along_src, js = box.along_dst, repeats = box.repeats;
  Prefetcher ahead = prefetcher;
  for (const Step* repeat = repeats.steps; repeat != repeats.steps + repeats.count; repeat++) {
    for (Offset next_j = 0; next_j < js.count; next_j += kRows) {
      const Offset j = least(next_j, js.count - kRows);
      const char* rows[kRows];
      unroll<kRows>([&](auto r) CUTTPY_LAMBDA { rows[r] = from + repeat->from + js.steps[j + r].from; });
      char* const band = to + repeat->to + j * Unit;
      for (Offset next_i = 0; next_i < is.count; next_i += TI) {
        const Offset i = least(next_i, is.count - TI);
        ahead.worked(TI * kRows * Unit);
        transpose_tile<Unit, TI, TJ, Lanes>(rows, i * Unit, band, is.steps + i);
      }
    }
  }
  prefetcher = ahead;
}

// Each of the Channels vectors out is a blend of byte lookups in the Channels vectors in. One side is
// pixels, the other planes; a lane covers 16 bytes of each plane.
template <int Channels, bool Split, int Lanes>
void move_channels(const Box& box, const char* from, char* to, Prefetcher& prefetcher) {
  const Offset plane_bytes = box.inner.length * box.unit_bytes;
  const Table repeats = box.repeats;
  Offset planes[Channels];
  Vector<Lanes> masks[Channels * Channels];
  for (int c = 0; c < Channels; c++) planes[c] = Split ? box.along_src.steps[c].to : box.along_dst.steps[c].from;
  for (int m = 0; m < Channels * Channels; m++)
    masks[m] = join<Lanes>([&](int) { return load<Lane>(box.masks + 16 * m); });

  Prefetcher ahead = prefetcher;
  for (const Step* repeat = repeats.steps; repeat != repeats.steps + repeats.count; repeat++) {
    const char* const src = from + repeat->from;
    char* const dst = to + repeat->to;
    for (Offset next = 0; next < plane_bytes; next += 16 * Lanes) {
      const Offset at = least(next, plane_bytes - 16 * Lanes);
      auto pixels = [&](int lane, int c) CUTTPY_LAMBDA { return (at + 16 * lane) * Channels + 16 * c; };
      ahead.worked(16 * Lanes * Channels);
      Vector<Lanes> in[Channels];
      unroll<Channels>([&](auto c) CUTTPY_LAMBDA {
        in[c] = Split ? join<Lanes>([&](int lane) CUTTPY_LAMBDA { return load<Lane>(src + pixels(lane, c)); })
                      : load<Vector<Lanes>>(src + planes[c] + at);
      });
      unroll<Channels>([&](auto c) CUTTPY_LAMBDA {
        Vector<Lanes> out = {};
        unroll<Channels>([&](auto k) CUTTPY_LAMBDA { out |= lookup(in[k], masks[c * Channels + k]); });
        if constexpr (Split) {
          store(dst + planes[c] + at, out);
        } else {
          unroll<Lanes>([&](auto lane) CUTTPY_LAMBDA { store(dst + pixels(lane, c), lane_of<lane>(out)); });
        }
      });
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
  if constexpr (TJ == kFull)
    if (tile_j > TJ) return move_tiles<Unit, TI, TJ, kLanes>;
  return move_tiles<Unit, TI, TJ, 1>;
}

template <bool Split, int Channels = kMaxChannels>
Mover* channel_mover(Offset channels, Offset plane_bytes) {
  if constexpr (Channels > 2)
    if (channels < Channels) return channel_mover<Split, Channels - 1>(channels, plane_bytes);
  return plane_bytes >= 16 * kLanes ? move_channels<Channels, Split, kLanes> : move_channels<Channels, Split, 1>;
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
    case Move::split:
      return channel_mover<true>(box.along_src.count, plane_bytes);
    case Move::merge:
      return channel_mover<false>(box.along_dst.count, plane_bytes);
    default:
      return unit_mover(box.unit_bytes);
  }
}

}  // namespace
}  // namespace cuttpy
