// The usual epilogues, fused: a kernel decodes, scales and encodes one cache line of the result in registers.
//
// A Converter works in the cache while memory waits, and then waits for memory. Here the arithmetic overlaps
// the stores, and gives the same bits. No kernel multiplies complex numbers, because GCC 12.2 would contract
// such a product to a fused multiply-add under AVX-512, whatever its flags say.
#pragma once

#include "converter.h"
#include "prefetch.h"

namespace cuttpy {

struct Fused {
  // Each run is a line long at least, and its items are aligned. All runs take the piece's factors. This is
  // null if a Converter must do the work.
  void (*write)(const Output&, const Piece&, int reversed_bytes, Prefetcher&);
  int reversed_bytes;  // the size of each part of a source in the other byte order, or else 1
};

}  // namespace cuttpy
