#include "dlpack.h"

namespace cuttpy {
namespace {

struct Versioned {
  u32 major, minor;
  void *context, *deleter;
  u64 flags;
  nb::dlpack::dltensor tensor;
};

// Gives the first item's address, the shape, the strides in items, the dtype's three numbers, and the flags.
nb::tuple read_dlpack(nb::handle capsule) {
  constexpr const char* kVersioned = "dltensor_versioned";
  const bool has_version = PyCapsule_IsValid(capsule.ptr(), kVersioned);
  const void* const pointer = PyCapsule_GetPointer(capsule.ptr(), has_version ? kVersioned : "dltensor");
  if (!pointer) throw nb::python_error();
  const auto* const versioned = has_version ? static_cast<const Versioned*>(pointer) : nullptr;
  if (versioned && versioned->major != 1)
    throw nb::buffer_error("the array gave another version of DLPack when it was asked for version 1");
  const auto& tensor = versioned ? versioned->tensor : *static_cast<const nb::dlpack::dltensor*>(pointer);
  Extents shape, strides;
  if (!read_dimensions(tensor, shape, strides))
    throw nb::value_error("the array has too many dimensions: the limit is 64");
  return nb::make_tuple(Offset(tensor.data) + tensor.byte_offset, to_tuple(shape.begin(), shape.size()),
                        to_tuple(strides.begin(), strides.size()),
                        nb::make_tuple(tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes),
                        versioned ? versioned->flags : 0);
}

}  // namespace

Describe* describer_in(nb::handle capsule) {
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

void bind_dlpack(nb::module_& m) { m.def("read_dlpack", read_dlpack); }

}  // namespace cuttpy
