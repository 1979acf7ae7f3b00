// Copies a box unit by unit.
#include "moves.h"

namespace cuttpy {
namespace {

// Copies units of exactly Piece bytes. A larger unit goes in pieces, and its last piece overlaps.
template <int Piece, bool Exact>
void copy_units(const Move& move, const char* from, char* to, Prefetcher& prefetcher) {
  const Offset unit = Exact ? Piece : move.unit_bytes, last = unit - Piece;
  const Loop inner = move.inner;
  const Table repeats = move.repeats;
  Prefetcher ahead = prefetcher;
  for (const Offsets* repeat = repeats.entries; repeat != repeats.entries + repeats.count; repeat++) {
    Offsets at = *repeat;
    if (Piece < 32) ahead.worked(inner.length * unit);
#pragma GCC unroll 4
    for (Offset i = 0; i < inner.length; i++, at.from += inner.from, at.to += inner.to) {
      auto copy = [&](Offset piece) CUTTPY_LAMBDA {
        using Bytes = typename Choose<(Piece > 8), Vector<(Piece > 16 ? kBlocks : 1)>, Unsigned<Piece>>::Type;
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

template <int Piece = 32>
Mover* unit_mover(Offset unit) {
  if constexpr (Piece > 1)
    if (unit < Piece) return unit_mover<Piece / 2>(unit);
  return unit == Piece ? copy_units<Piece, true> : copy_units<Piece, false>;
}

}  // namespace

void CUTTPY_ISA::move_units(const Move& move, const char* from, char* to, Prefetcher& ahead) {
  unit_mover(move.unit_bytes)(move, from, to, ahead);
}

}  // namespace cuttpy
