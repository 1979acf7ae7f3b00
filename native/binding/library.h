// An array library, as native code sees it: the hooks of its row (cuttpy/_engine/library.py). NumPy has
// none, because its C API is quicker.
#pragma once

#include <vector>

#include "../cuda/device.h"
#include "dlpack.h"

namespace cuttpy {

// Enough of an array to tell whether an earlier call's checks hold for it.
struct Fingerprint {
  Offset address, device, mode;
  nb::object dtype;
  Extents shape, strides;  // in the library's own unit
};

struct Library {
  nb::object fingerprint_hook, fingerprint_out_hook, stream_hook, written_hook, threads_hook, mode_hook;
  std::vector<nb::object> watchers;
  Describe* describe = nullptr;  // It gives the device and the layout, which the hooks then leave out.

  bool is_numpy() const { return !fingerprint_hook; }

  // Whether a tracer or a transform must see each operation.
  bool is_watched() const;

  Stream stream(nb::handle given, int device) const;
  void written(nb::handle out) const;
  int threads(int given) const;
};

// Null unless a row has claimed the array's very type, or it is NumPy's.
const Library* library_of(nb::handle array);

// Reads the fingerprints of one call's arrays. What it learns from one array makes the next quicker to read.
class FingerprintReader {
 public:
  // Gives the array's library, or null if the array needs a closer look.
  const Library* read(nb::handle array, bool for_writing, Fingerprint&);

 private:
  bool read_by_hook(const Library&, nb::handle array, bool for_writing, Fingerprint&);
  bool read_like_the_last(const Library&, nb::handle array, Fingerprint&) const;

  const Library* unwatched_ = nullptr;  // This one has been asked for tracers already, and has none.
  // The last array that DLPack described, with its dtype as its library and as DLPack spell it.
  nb::handle last_type_;
  nb::object last_dtype_;
  nb::dlpack::dtype last_code_;
};

// Whether a row has named the type of this object as that of its devices, which never change.
bool is_device_object(nb::handle);

PyArrayObject* as_array(nb::handle);
nb::object new_array(PyArray_Descr*, int rank, const npy_intp* lengths, bool zeroed);

// NumPy does this for its own large results. With small pages, faults take longer than the copy.
void ask_for_huge_pages(Offset address, Offset bytes);

}  // namespace cuttpy
