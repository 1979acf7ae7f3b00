// The part of DLPack's C exchange API that describes an array, in a tenth of the time that its attributes
// take to read.
#pragma once

#include <nanobind/ndarray.h>

#include "python.h"

namespace cuttpy {

// Not 0 if it has raised an error.
using Describe = int(void* array, nb::dlpack::dltensor*);

// `capsule` is a type's __dlpack_c_exchange_api__. Null if it has no such function in version 1.
inline Describe* describer_in(nb::handle capsule) {
  struct Api {
    u32 major, minor;
    const Api* older;
    void *allocate, *export_managed, *import_managed;
    Describe* describe;
  };
  constexpr const char* kName = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(capsule.ptr(), kName)) return nullptr;
  auto* api = static_cast<const Api*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (api && api->major != 1) api = api->older;
  return api ? api->describe : nullptr;
}

}  // namespace cuttpy
