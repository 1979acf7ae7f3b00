// A Program finds an element's alpha and bias from its address in the result; see kernels/epilogue.cuh. This
// lets it find the same ones for a box that it writes to a buffer.
#pragma once

#include <vector>

#include "../../types.h"

namespace cuttpy::pieces {

// The box belongs at the address `at`, and is written at `buffer`. Its loops have their strides there as
// `from` and `to`. They come in the buffer's order, the fastest first, and are no more than kMostLevels.
void move_factors(Scaling&, Offset at, Offset buffer, const std::vector<Loop>&, Offset item_bytes);

}  // namespace cuttpy::pieces
