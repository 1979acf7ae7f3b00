// Adds contiguous rows to others.
//
// A row seldom ends on a whole vector, and nothing may be added twice. So its last vector, which overlaps
// the one before, is computed before the others and stored after them.
#pragma once

#include "prefetch.h"

namespace cuttpy {
namespace {

constexpr Offset kVectorBytes = 16 * kBlocks;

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

using RunAdder = void(const Runs&, const char* from, char* to, const Scaling&, Prefetcher& src_ahead,
                      Prefetcher& dst_ahead);

// alpha * run + beta * destination, for runs of a vector or more.
template <class Real>
void add_runs(const Runs& runs, const char* from, char* to, const Scaling& scaling, Prefetcher& src_ahead,
              Prefetcher& dst_ahead) {
  typedef typename VectorOf<Real, kBlocks>::Type Parts;
  const Real alpha = sizeof(Real) == 8 ? scaling.alpha[0] : scaling.alpha32[0];
  const Real beta = sizeof(Real) == 8 ? scaling.beta[0] : scaling.beta32[0];
  const Offset bytes = runs.bytes;
  Prefetcher ahead = src_ahead;
  for (const Offsets *run = runs.starts.entries, *last = run + runs.starts.count; run != last; run++)
    add_row<Parts>(
        from + run->from, to + run->to, bytes,
        [=](Parts value, const char* old) CUTTPY_LAMBDA { return alpha * value + beta * load<Parts>(old); },
        [&](Offset done) CUTTPY_LAMBDA { ahead.worked(done), dst_ahead.worked(done); });
  src_ahead = ahead;
}

}  // namespace
}  // namespace cuttpy
