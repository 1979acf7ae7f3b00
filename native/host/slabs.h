// One term of a sum within one slab, as the kernels of slabs.cpp read it.
#pragma once

#include "recipe.h"

namespace cuttpy {

// slab = alpha * term + beta * slab, for floats with real factors. With a beta of 0 the slab is not read.
struct Pass {
  Offset part_bytes, item_bytes;  // they differ for complex numbers
  double alpha, beta;
  Table along_src, along_slab;  // the sides of a matrix to transpose
  Offset row_bytes;             // or, if this is not 0, what stays contiguous on both sides
  Loop rows;
  Table repeats;
};

// The least that a row, or either side of a matrix, can be: the widest vector.
constexpr Offset kLeastPassBytes = 32;

// What will be read next.
struct Ahead {
  const char* origin;
  const Runs* runs;
  Offset work_bytes;  // it is fetched over this much of a pass
};

// With no pass, it only fetches.
using AddTerm = void(const Pass*, const char* from, char* slab, const Ahead&);

}  // namespace cuttpy
