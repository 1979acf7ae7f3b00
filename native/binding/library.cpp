#include "library.h"

#include <sys/mman.h>

#include <atomic>
#include <vector>

namespace cuttpy {
namespace {

// An array whose memory has been freed may give its offset as its address. No offset is as large as this.
constexpr Offset kMostOffsetBytes = Offset(1) << 44;

std::atomic<int> default_threads{1};

// None of these is ever destroyed: Python may be gone by then.
const Library* const numpy = new Library;
auto& claimed = *new std::vector<std::pair<PyObject*, const Library*>>;
auto& device_types = *new std::vector<PyObject*>;

const Library* claim(nb::handle row) {
  auto hook = [&](const char* name) {
    const nb::object found = row.attr(name);
    return found.is_none() ? nb::object() : found;
  };
  auto* library = new Library{hook("fingerprint"),
                              hook("fingerprint_out"),
                              hook("stream"),
                              hook("written"),
                              hook("threads"),
                              hook("mode"),
                              {}};
  for (nb::handle watcher : row.attr("watchers")) library->watchers.push_back(nb::borrow(watcher));
  library->describe = describer_in(row.attr("exchange_api"));
  for (nb::handle type : row.attr("types")) claimed.emplace_back(type.inc_ref().ptr(), library);
  for (nb::handle type : row.attr("device_types")) device_types.push_back(type.inc_ref().ptr());
  return library;
}

bool read_layout(Describe* describe, nb::handle array, nb::dlpack::dltensor& tensor, Fingerprint& seen) {
  if (describe(array.ptr(), &tensor)) return PyErr_Clear(), false;
  const bool on_host = tensor.device.device_type == nb::device::cpu::value;
  if (!on_host && tensor.device.device_type != nb::device::cuda::value) return false;
  seen.device = on_host ? -1 : tensor.device.device_id;
  return read_dimensions(tensor, seen.shape, seen.strides);
}

bool read_numpy(PyArrayObject* array, bool for_writing, Fingerprint& seen) {
  const int rank = PyArray_NDIM(array);
  seen.address = Offset(PyArray_DATA(array));
  seen.device = -1;
  seen.mode = 0;
  seen.dtype = nb::borrow(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
  seen.shape.truncate(rank);
  seen.strides.truncate(rank);
  for (int i = 0; i < rank; i++)
    seen.shape[i] = PyArray_DIM(array, i), seen.strides[i] = PyArray_STRIDE(array, i);
  return !for_writing || PyArray_ISWRITEABLE(array);
}

}  // namespace

PyArrayObject* as_array(nb::handle object) {
  if (!PyArray_Check(object.ptr())) throw nb::type_error("expected a NumPy array");
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

const Library* library_of(nb::handle array) {
  if (PyArray_CheckExact(array.ptr())) return numpy;
  for (const auto& [type, library] : claimed)
    if (array.type().ptr() == type) return library;
  return PyArray_Check(array.ptr()) ? numpy : nullptr;
}

bool is_device_object(nb::handle object) {
  return std::count(device_types.begin(), device_types.end(), object.type().ptr());
}

const Library* FingerprintReader::read(nb::handle array, bool for_writing, Fingerprint& seen) {
  const Library* const library = library_of(array);
  if (!library) return nullptr;
  if (library->is_numpy()) return read_numpy(as_array(array), for_writing, seen) ? library : nullptr;
  if (library != unwatched_ && library->is_watched()) return nullptr;
  unwatched_ = library;
  if (!for_writing && read_like_the_last(*library, array, seen)) return library;
  return read_by_hook(*library, array, for_writing, seen) ? library : nullptr;
}

bool FingerprintReader::read_by_hook(const Library& library, nb::handle array, bool for_writing,
                                     Fingerprint& seen) {
  const nb::object found =
      invoke(for_writing ? library.fingerprint_out_hook : library.fingerprint_hook, array);
  const Py_ssize_t size = PyTuple_Check(found.ptr()) ? PyTuple_GET_SIZE(found.ptr()) : 0;
  const bool brief = size == 3 && library.describe;
  if (size != 6 && !brief) return false;
  auto item = [&](int i) { return PyTuple_GET_ITEM(found.ptr(), i); };
  seen.address = to_offset(item(0));
  seen.mode = to_offset(item(brief ? 1 : 2));
  seen.dtype = nb::borrow(item(brief ? 2 : 3));
  if (brief) {
    nb::dlpack::dltensor tensor;
    if (!read_layout(library.describe, array, tensor, seen)) return false;
    last_type_ = array.type(), last_dtype_ = seen.dtype, last_code_ = tensor.dtype;
    return true;
  }
  seen.device = to_offset(item(1));
  return read_integers(item(4), seen.shape) && read_integers(item(5), seen.strides);
}

// In a long list, this halves the time that each tensor takes.
bool FingerprintReader::read_like_the_last(const Library& library, nb::handle array,
                                           Fingerprint& seen) const {
  if (!library.mode_hook || !last_type_.is(array.type())) return false;
  nb::dlpack::dltensor tensor;
  if (!read_layout(library.describe, array, tensor, seen) || tensor.dtype != last_code_) return false;
  seen.address = Offset(tensor.data) + tensor.byte_offset;
  if (seen.address < kMostOffsetBytes || !tensor.data) return false;
  const nb::object mode = invoke(library.mode_hook, array, last_dtype_);
  if (mode.is_none()) return false;
  seen.mode = to_offset(mode), seen.dtype = last_dtype_;
  return true;
}

bool Library::is_watched() const {
  return std::any_of(watchers.begin(), watchers.end(), [](nb::handle watcher) {
    const nb::object answer = invoke(watcher);
    return !answer.is(Py_False) && PyObject_IsTrue(answer.ptr());
  });
}

Stream Library::stream(nb::handle given, int device) const {
  return to_offset(invoke(stream_hook, given, nb::int_(device)));
}

void Library::written(nb::handle out) const {
  if (written_hook) invoke(written_hook, nb::make_tuple(out));
}

int Library::threads(int given) const {
  if (given) return given;
  return threads_hook ? std::min<Offset>(default_threads, to_offset(invoke(threads_hook)))
                      : int(default_threads);
}

nb::object new_array(PyArray_Descr* dtype, int rank, const npy_intp* lengths, bool zeroed) {
  // The C API would turn strings of length 0 into strings of length 1.
  if (!PyDataType_ELSIZE(dtype))
    return invoke(reinterpret_cast<PyObject*>(&PyArray_Type), to_tuple(lengths, rank),
                  nb::handle(reinterpret_cast<PyObject*>(dtype)));
  Py_INCREF(dtype);
  return checked(or_sleep_at_exit([&] {
    return zeroed ? PyArray_Zeros(rank, lengths, dtype, 0)
                  : PyArray_NewFromDescr(&PyArray_Type, dtype, rank, lengths, nullptr, nullptr, 0, nullptr);
  }));
}

void ask_for_huge_pages([[maybe_unused]] Offset address, [[maybe_unused]] Offset bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Offset kLeastBytes = 4 << 20;
  if (bytes < kLeastBytes) return;
  const Offset skipped = -address & (sysconf(_SC_PAGESIZE) - 1);
  madvise(reinterpret_cast<void*>(address + skipped), bytes - skipped, MADV_HUGEPAGE);
#endif
}

// threadpoolctl finds the pool by these two symbols.
extern "C" NB_EXPORT int cuttpy_get_num_threads() { return default_threads; }
extern "C" NB_EXPORT void cuttpy_set_num_threads(int threads) { default_threads = std::max(threads, 1); }

void bind_library(nb::module_& m) {
  nb::class_<Library>(m, "Library");
  m.attr("NUMPY") = nb::cast(numpy, nb::rv_policy::reference);
  m.attr("MOST_OFFSET_BYTES") = kMostOffsetBytes;
  m.def("claim", claim, nb::rv_policy::reference);
  m.def("address", [](nb::handle array) { return Offset(PyArray_DATA(as_array(array))); });
  m.def("get_threads", cuttpy_get_num_threads);
  m.def("set_threads", cuttpy_set_num_threads);
}

}  // namespace cuttpy
