// The micro-kernels, which reorder one box.
//
//   tiles    transposes small matrices in registers, along the source's runs
//   strips   does so along the destination's
//   shuffle  gathers each 16 bytes by table: flips, steps, broadcasts, channels, short runs and tiny blocks
//   units    copies one unit at a time, at any strides
//
// None writes a byte outside the box, or reads one outside its span: where a length is no multiple of a
// vector, the last vector steps back and overlaps the one before.
#pragma once

#include "prefetch.h"

namespace cuttpy {
inline namespace CUTTPY_ISA {

using Mover = void(const Move&, const char* from, char* to, Prefetcher&);

Mover move_tiles, move_strips, move_shuffled, move_units;

void exchange_nibbles(const NibbleExchange&, char* stage);

CUTTPY_INLINE void run_move(const Move& move, const char* from, char* to, Prefetcher& ahead) {
  constexpr Mover* by_micro_kernel[] = {nullptr, move_units, move_tiles, move_strips, move_shuffled};
  by_micro_kernel[int(move.kernel)](move, from, to, ahead);
}

}  // namespace CUTTPY_ISA
}  // namespace cuttpy
