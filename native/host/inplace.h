// What the steps of a transpose in place have in common.
#pragma once

#include "../problem.h"
#include "pool.h"

namespace cuttpy {

// A thread takes at least this much work at a time.
constexpr Offset kGrainBytes = 256 << 10;
// How far to prefetch: what memory delivers to one core while it answers one request.
constexpr Offset kAheadBytes = 4 << 10;

inline void fetch(const char* line) { __builtin_prefetch(line, 0, 2); }

}  // namespace cuttpy
