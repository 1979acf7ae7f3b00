// The one reader of DLPack: of capsules, and of the C exchange API, which describes an array in a tenth of
// the time that its attributes take to read.
#pragma once

#include <nanobind/ndarray.h>

#include "python.h"

namespace cuttpy {

// It returns 0 unless it has raised an error.
using Describe = int(void* array, nb::dlpack::dltensor*);

// `capsule` is a type's __dlpack_c_exchange_api__. The result is null if version 1 has no such function.
Describe* describer_in(nb::handle capsule);

// The strides are in items. The result is false if there are too many dimensions.
inline bool read_dimensions(const nb::dlpack::dltensor& tensor, Extents& shape, Extents& strides) {
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank) return false;
  shape.truncate(tensor.ndim);
  strides.truncate(tensor.ndim);
  u64 packed = 1;
  for (int i = tensor.ndim; i--; packed *= shape[i]) {
    shape[i] = tensor.shape[i];
    strides[i] = tensor.strides ? tensor.strides[i] : Offset(packed);
  }
  return true;
}

}  // namespace cuttpy
