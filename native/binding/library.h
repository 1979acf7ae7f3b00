// An array library, as native code sees it: the hooks of its adapter (cuttpy/_engine/adapter.py). NumPy has
// none, because its C API is quicker.
#pragma once

#include "../cuda/device.h"
#include "dlpack.h"

namespace cuttpy {

// Enough of an array to tell whether an earlier call's checks hold for it.
struct Glance {
  Offset address, device, mode;
  nb::object dtype;
  Extents shape, strides;  // in the library's own unit
};

struct Library {
  nb::object glance_hook, glance_out_hook, stream_hook, written_hook, threads_hook;
  Describe* describe = nullptr;  // for a brief glance

  bool is_numpy() const { return !glance_hook; }

  // False if the array needs a closer look.
  bool glance(nb::handle array, bool for_writing, Glance&) const;

  Stream stream(nb::handle given, int device) const;
  void written(nb::handle out) const;
  int threads(int given) const;
};

// Null unless an adapter has claimed the array's very type, or it is NumPy's.
const Library* library_of(nb::handle array);

PyArrayObject* as_array(nb::handle);
nb::object new_array(PyArray_Descr*, int rank, const npy_intp* lengths, bool zeroed);

// NumPy does this for its own large results. With small pages, faults take longer than the copy.
void ask_for_huge_pages(Offset address, Offset bytes);

}  // namespace cuttpy
