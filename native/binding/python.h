// Calling Python, and letting go of it, in ways that survive the interpreter's exit.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL cuttpy_numpy_api
#ifndef CUTTPY_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <exception>

#include "../problem.h"

namespace nb = nanobind;

namespace cuttpy {

// Runs a function of Python's C API that may wait for the GIL. At exit, Python before 3.14 ends a daemon
// thread there by unwinding its stack, which through C++ would abort the process or touch objects with no
// GIL. C throws nothing else, so the thread sleeps here instead, as it does from 3.14 on.
template <class Call>
auto or_sleep_at_exit(Call call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

template <class... Handles>
nb::object invoke(nb::handle function, const Handles&... handles) {
  PyObject* arguments[] = {nullptr, handles.ptr()...};
  constexpr std::size_t count = sizeof...(Handles) | PY_VECTORCALL_ARGUMENTS_OFFSET;
  return checked(
      or_sleep_at_exit([&] { return PyObject_Vectorcall(function.ptr(), arguments + 1, count, nullptr); }));
}

template <class Work>
void without_gil(Work work) {
  PyThreadState* const state = PyEval_SaveThread();
  std::exception_ptr error;
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  or_sleep_at_exit([&] { PyEval_RestoreThread(state); });
  if (error) std::rethrow_exception(error);
}

inline Offset to_offset(nb::handle number) {
  const Offset value = PyLong_AsSsize_t(number.ptr());
  if (value == -1 && PyErr_Occurred()) throw nb::python_error();
  return value;
}

template <class Integers>
Integers to_list(nb::handle sequence) {
  const nb::object items = checked(PySequence_Tuple(sequence.ptr()));
  Integers list;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.ptr()); i++)
    list.push(to_offset(PyTuple_GET_ITEM(items.ptr(), i)));
  return list;
}

inline Loops to_loops(nb::handle triples) {
  Loops loops;
  for (nb::handle loop : triples) loops.push({to_offset(loop[0]), to_offset(loop[1]), to_offset(loop[2])});
  return loops;
}

inline nb::object to_tuple(const Offset* numbers, int count) {
  nb::object tuple = checked(PyTuple_New(count));
  for (int i = 0; i < count; i++) PyTuple_SET_ITEM(tuple.ptr(), i, nb::int_(numbers[i]).release().ptr());
  return tuple;
}

inline bool is_plain_sequence(PyObject* object) {
  return PyTuple_CheckExact(object) || PyList_CheckExact(object);
}

// These two take what is plainly a number, of Python's or NumPy's, and leave everything else to Python.
bool read_integer(PyObject*, Offset&);
bool read_factor(PyObject*, std::complex<double>&);

// A tuple, list, range or array of at most kMaxRank of those integers.
bool read_integers(PyObject*, Extents&);

// One for each file of this folder.
void bind_planning(nb::module_&);
void bind_programs(nb::module_&);
void bind_launches(nb::module_&);
void bind_library(nb::module_&);
void bind_executable(nb::module_&);
void bind_bound(nb::module_&);
void bind_memo(nb::module_&);
void bind_key(nb::module_&);
void bind_dlpack(nb::module_&);
void bind_layouts(nb::module_&);
void bind_batch(nb::module_&);
void bind_sum(nb::module_&);
void bind_inplace(nb::module_&);
void bind_nibbles(nb::module_&);

}  // namespace cuttpy
