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

#define CUTTPY_FORMATS(X) \
  X(float16) X(bfloat16) X(float32) X(float64) X(complex64) X(complex128) X(int8) X(uint8) X(int16) X(uint16)

enum class Format {
#define CUTTPY_ENUMERATOR(name) name,
  CUTTPY_FORMATS(CUTTPY_ENUMERATOR)
#undef CUTTPY_ENUMERATOR
};

struct Epilogue {
  bool present;
  Format from, to;
  bool conjugate;
};

}  // namespace cuttpy
