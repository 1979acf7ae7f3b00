// Packs blocks into the tables of kernels/batch.cu, as many to a launch as fit. It needs no GPU.
#pragma once

#include "blocks.h"

#include "../../kernels/batch.cuh"

namespace cuttpy::batch {

// The kernel's offsets within an array are ints.
constexpr Offset kMostGatheredSpan = Offset(1) << 30;

struct Gather {
  Offset src, dst;  // the kernel's pointers
  Offset blocks;
  int parameter_bytes;
  std::vector<char> plan;
};

// `wide` allows the larger size of kernel parameter, for a table that outgrows the smaller.
std::vector<Gather> pack(const Blocks&, const Work&, bool wide);

}  // namespace cuttpy::batch
