// How the kernels prefetch.
#pragma once

#include "../prefetcher.h"
#include "simd.h"

namespace cuttpy {

// On some cores, stores that miss the L1 cache wait for one another. This loads a line before they reach it.
CUTTPY_INLINE void fetch_for_stores(const char* row) { __builtin_prefetch(row + 2 * kLineBytes); }

}  // namespace cuttpy
