// Adds contiguous rows to others.
//
// A row seldom ends on a whole vector, and nothing may be added twice. So its last vector, which overlaps
// the one before, is computed before the others and stored after them.
#pragma once

#include "prefetch.h"

namespace cuttpy {
namespace {

template <class Parts, class Combine, class Worked>
CUTTPY_INLINE void add_row(const char* from, char* to, Offset bytes, Combine combine, Worked worked) {
  constexpr Offset kChunkBytes = 8 * kVectorBytes;
  auto at = [&](Offset i) CUTTPY_LAMBDA { return combine(load<Parts>(from + i), to + i); };
  const Offset end = bytes - kVectorBytes;
  const Parts last = at(end);
  Offset i = 0;
  for (; i + kChunkBytes <= end; i += kChunkBytes) {
    worked(kChunkBytes);
#pragma GCC unroll 32
    for (Offset k = 0; k < kChunkBytes; k += kVectorBytes) store(to + i + k, at(i + k));
  }
  worked(bytes - i);
  for (; i < end; i += kVectorBytes) store(to + i, at(i));
  store(to + end, last);
}

}  // namespace
}  // namespace cuttpy
