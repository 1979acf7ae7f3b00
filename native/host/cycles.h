// Permutes an array's runs in place, along the chains and cycles that kernels/cycles.cuh describes.
#pragma once

#include "../cycles.h"

namespace cuttpy {

// `scratch` holds the marked runs, and then a byte for each run.
void move_cycles(const Cycles&, char* array, char* scratch, int threads);

}  // namespace cuttpy
