// The Python binding. It words no error: where a call is not plainly right, it declines, and Python
// looks into it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <atomic>

#include "isa.h"
#include "program.h"

namespace nb = nanobind;
using namespace cuttpy;

namespace {

// Below this, giving up the GIL and taking it back costs more than the copy.
constexpr Offset kReleaseGilBytes = 64 << 10;

std::atomic<int> default_threads{1};

void run(const Program& program, const Call& call, int threads) {
  if (program.bytes() < kReleaseGilBytes) return program.run(call, 1);
  nb::gil_scoped_release released;
  program.run(call, threads ? threads : default_threads.load());
}

struct Layout {
  std::vector<npy_intp> shape, strides;
  Offset low, high;  // the bytes that it spans, from its first item

  bool fits(PyArrayObject* array) const {
    if (PyArray_NDIM(array) != int(shape.size())) return false;
    for (std::size_t i = 0; i < shape.size(); i++)
      if (PyArray_DIM(array, i) != shape[i] || (shape[i] > 1 && PyArray_STRIDE(array, i) != strides[i]))
        return false;
    return true;
  }
};

// The layouts of one unscaled call on NumPy arrays. Python has checked that `dst` does not overlap itself.
struct Shortcut {
  Layout src, dst;
  nb::object dtype;

  bool accepts(nb::handle object, const Layout& layout) const {
    if (!PyArray_CheckExact(object.ptr())) return false;
    auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
    auto *given = PyArray_DESCR(array), *planned = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
    return (given == planned || nb::handle((PyObject*)given).equal(dtype)) && layout.fits(array);
  }

  // Returns the result, or None if it declines.
  nb::object call(const Program& program, nb::handle x, nb::handle out) const {
    if (!accepts(x, src)) return nb::none();
    auto* from = reinterpret_cast<PyArrayObject*>(x.ptr());
    nb::object result = nb::borrow(out);
    if (out.is_none()) {
      Py_INCREF(PyArray_DESCR(from));
      result = nb::steal(PyArray_Empty(int(dst.shape.size()), dst.shape.data(), PyArray_DESCR(from), 0));
      if (!result) throw nb::python_error();
    }
    if (!accepts(result, dst)) return nb::none();
    auto* to = reinterpret_cast<PyArrayObject*>(result.ptr());
    const auto a = std::intptr_t(PyArray_DATA(from)), b = std::intptr_t(PyArray_DATA(to));
    if (!PyArray_ISWRITEABLE(to) || (a + src.low < b + dst.high && b + dst.low < a + src.high))
      return nb::none();
    run(program, {PyArray_BYTES(from), PyArray_BYTES(to), nullptr}, 0);
    return result;
  }
};

}  // namespace

// threadpoolctl finds the pool by these two symbols.
extern "C" NB_EXPORT int cuttpy_get_num_threads() { return default_threads; }
extern "C" NB_EXPORT void cuttpy_set_num_threads(int threads) { default_threads = std::max(threads, 1); }

NB_MODULE(_cuttpy_native, m) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::set_leak_warnings(false);  // daemon threads may hold plans until the very end

  m.def("get_threads", cuttpy_get_num_threads);
  m.def("set_threads", cuttpy_set_num_threads);
  m.def("cache_bytes", cache_bytes);
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet& set : instruction_sets()) names.push_back(set.name);
    return names;
  });
  m.def("address", [](nb::handle array) {
    if (!PyArray_Check(array.ptr())) throw nb::type_error();
    return std::uintptr_t(PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr())));
  });

  nb::class_<Program>(m, "Program")
      .def("__init__",
           [](Program* self, const std::vector<Offset>& words, std::size_t instruction_set) {
             new (self) Program(words, instruction_sets().at(instruction_set).run_boxes);
           })
      .def("run",
           [](const Program& self, std::uintptr_t src, std::uintptr_t dst, nb::bytes packed, int threads) {
             Scaling scaling{};
             std::memcpy(&scaling, packed.c_str(), std::min(packed.size(), sizeof scaling));
             run(self, {reinterpret_cast<const char*>(src), reinterpret_cast<char*>(dst), &scaling}, threads);
           });

  nb::class_<Layout>(m, "Layout")
      .def(nb::init<std::vector<npy_intp>, std::vector<npy_intp>, Offset, Offset>());

  nb::class_<Shortcut>(m, "Shortcut")
      .def("__init__",
           [](Shortcut* self, const Layout& src, const Layout& dst, nb::object dtype) {
             if (!PyArray_DescrCheck(dtype.ptr())) throw nb::type_error();
             new (self) Shortcut{src, dst, dtype};
           })
      .def("call", &Shortcut::call, nb::arg(), nb::arg().none(), nb::arg().none());
}
