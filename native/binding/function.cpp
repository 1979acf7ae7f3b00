#include "function.h"

#include "executable.h"

// This must follow Python.h.
#include <structmember.h>

namespace cuttpy {
namespace {

// With this it binds as a method does, and `help` and `inspect` take it for a function.
PyObject* as_method(PyObject* self, PyObject* instance, PyObject*) {
  return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyObject* represent(PyObject* self) { return PyObject_Repr(reinterpret_cast<Function*>(self)->original); }

PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Function, vectorcall), READONLY, nullptr},
    {"__dictoffset__", T_PYSSIZET, offsetof(Function, dict), READONLY, nullptr},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Function, weak_references), READONLY, nullptr},
    {}};
PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr}, {}};
PyType_Slot type_slots[] = {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                            {Py_tp_descr_get, reinterpret_cast<void*>(as_method)},
                            {Py_tp_repr, reinterpret_cast<void*>(represent)},
                            {Py_tp_members, members},
                            {Py_tp_getset, properties},
                            {}};

}  // namespace

nb::object make_function(std::size_t bytes, vectorcallfunc vectorcall, nb::handle original,
                         nb::dict methods) {
  PyType_Spec spec = {"cuttpy.function", int(bytes), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                          Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      type_slots};
  const nb::object made = checked(PyType_FromSpec(&spec));
  auto* const type = reinterpret_cast<PyTypeObject*>(made.ptr());
  // Not by setattr, which would make a `__call__` among them the way that every call goes.
  if (PyDict_Update(type->tp_dict, methods.ptr())) throw nb::python_error();
  PyType_Modified(type);

  nb::object self = checked(PyType_GenericAlloc(type, 0));
  Function& function = *reinterpret_cast<Function*>(self.inc_ref().ptr());
  function.vectorcall = vectorcall;
  function.original = original.inc_ref().ptr();
  return self;
}

PyObject* raise_in_python() noexcept {
  try {
    try {
      throw;
    } catch (const DriverError& error) {
      raise_backend_error(error);
    }
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const nb::builtin_exception& error) {
    PyErr_SetString(error.type() == nb::exception_type::value_error ? PyExc_ValueError : PyExc_TypeError,
                    error.what());
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::length_error& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_SystemError, error.what());
  }
  return nullptr;
}

}  // namespace cuttpy
