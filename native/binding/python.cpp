#include "python.h"

namespace cuttpy {
namespace {

bool is_integer(PyObject* object) {
  return PyLong_CheckExact(object) ||
         (PyArray_IsScalar(object, Integer) && !PyArray_IsScalar(object, Timedelta));
}

// Whatever failed will fail again in Python, which has the words for it.
bool forget_error() {
  const bool failed = PyErr_Occurred();
  PyErr_Clear();
  return failed;
}

}  // namespace

bool read_integer(PyObject* object, Offset& value) {
  if (!is_integer(object)) return false;
  value =
      PyLong_CheckExact(object) ? PyLong_AsSsize_t(object) : PyNumber_AsSsize_t(object, PyExc_OverflowError);
  return value != -1 || !forget_error();
}

bool read_factor(PyObject* object, std::complex<double>& value) {
  if (PyLong_CheckExact(object)) {
    value = PyLong_AsDouble(object);
  } else if (PyFloat_CheckExact(object) || PyArray_IsScalar(object, Floating) || is_integer(object)) {
    value = PyFloat_AsDouble(object);
  } else if (PyComplex_CheckExact(object) || PyArray_IsScalar(object, ComplexFloating)) {
    const Py_complex parts = PyComplex_AsCComplex(object);
    value = {parts.real, parts.imag};
  } else {
    return false;
  }
  return value.real() != -1 || !forget_error();
}

bool read_integers(PyObject* object, Extents& values) {
  nb::object copy;
  if (!PyTuple_Check(object) && !PyList_Check(object)) {
    if (!PyRange_Check(object) && !PyArray_CheckExact(object)) return false;
    if (PyObject_Length(object) > kMaxRank || forget_error()) return false;
    copy = checked(PySequence_Tuple(object));
    object = copy.ptr();
  }
  const Py_ssize_t size = PySequence_Fast_GET_SIZE(object);
  if (size > kMaxRank) return false;
  values.truncate(int(size));
  for (int i = 0; i < size; i++)
    if (!read_integer(PySequence_Fast_GET_ITEM(object, i), values[i])) return false;
  return true;
}

}  // namespace cuttpy
