// The few types that every part of the extension shares. Every offset and stride is in bytes.
#pragma once

#include <cstddef>

#include "arithmetic.h"

#include "../kernels/epilogue.cuh"

namespace cuttpy {

using Offset = std::ptrdiff_t;

constexpr int kMaxRank = 64;
// An item's bytes are one more loop.
constexpr int kMaxLoops = kMaxRank + 1;

struct Loop {
  Offset length, from, to;
};

// Which array a stride is in.
using Side = Offset Loop::*;
constexpr Side kSrc = &Loop::from, kDst = &Loop::to;

// Those of kernels/formats.cuh. In the other byte order, a format's number has one more bit.
enum class Format {
#define CUTTPY_ENUMERATOR(name) name,
  CUTTPY_FORMATS(CUTTPY_ENUMERATOR)
#undef CUTTPY_ENUMERATOR
};

constexpr int kSwappedBit = 0x40;

CUTTPY_INLINE bool is_swapped(Format format) { return int(format) & kSwappedBit; }
CUTTPY_INLINE Format unswapped(Format format) { return Format(int(format) & ~kSwappedBit); }

struct Epilogue {
  bool present;
  Format from, to;
  bool conjugate;
};

}  // namespace cuttpy
