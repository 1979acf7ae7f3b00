// One term of a sum within one slab, as the kernels of slabs.cpp read it.
#pragma once

#include "recipe.h"

namespace cuttpy {

// slab = alpha * term + beta * slab, for floats with real factors. With a beta of 0 the slab is not read.
struct TermLayout {
  Offset part_bytes, item_bytes;  // they differ for complex numbers
  double alpha, beta;
  Table along_src, along_slab;  // the sides of a matrix to transpose
  Offset row_bytes;  // if this is not 0, there is no matrix, but rows that are contiguous on both sides
  Loop rows;
  Table repeats;
};

// A row, and each side of a matrix, must be at least as long as the widest vector.
constexpr Offset kLeastTermRunBytes = 32;

// The runs to prefetch while a term is added.
struct NextTerm {
  const char* origin;
  const Runs* runs;
  Offset work_bytes;  // the prefetches are spread over this much work
};

// Given no layout, it only prefetches.
using AddTerm = void(const TermLayout*, const char* from, char* slab, const NextTerm&);

}  // namespace cuttpy
