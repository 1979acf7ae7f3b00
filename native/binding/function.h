// A native function that stands in for one of Python's. It does not go through nanobind, whose dispatch would
// be a tenth of a small call.
#pragma once

#include "python.h"

namespace cuttpy {

// The start of each kind of function. None is ever destroyed, so none releases its objects.
struct Function {
  PyObject_HEAD;
  vectorcallfunc vectorcall;
  PyObject *dict, *weak_references;
  PyObject* original;  // the Python function, which has the signature that users see
};

// The function has `bytes` in all, and a type of its own for its `methods`, which are written in Python.
nb::object make_function(std::size_t bytes, vectorcallfunc, nb::handle original, nb::dict methods);

// Call this in a catch block. It turns the exception into Python's error, and gives null.
PyObject* raise_in_python() noexcept;

}  // namespace cuttpy
