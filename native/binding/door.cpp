// A public function's way to the memo with no Python frame, which with a dozen keywords costs as much as
// NumPy's whole transpose of a kilobyte. A Door sorts the arguments into the memo's order. Any call that it
// does not know goes to the function that it stands for. cuttpy/_engine/door.py makes it.
#include "python.h"

#include <structmember.h>

namespace cuttpy {
namespace {

constexpr int kMostSlots = 32;

struct Parameter {
  PyObject* name;  // interned, as the names in a call are
  int slot;
};

// It lives as long as the process, and so does all that it points to.
struct Door {
  PyObject_HEAD;
  vectorcallfunc vectorcall;
  PyObject *dict, *weak_references, *function, *recall;
  List<PyObject*, kMostSlots> defaults;
  List<Parameter, kMostSlots> parameters;  // the first is required
  int positional;
};

bool sort_arguments(const Door& door, PyObject* const* given, Py_ssize_t count, PyObject* names,
                    PyObject** slots) {
  if (count < 1 || count > door.positional) return false;
  std::copy(door.defaults.begin(), door.defaults.end(), slots);
  for (int i = 0; i < count; i++) slots[door.parameters[i].slot] = given[i];
  for (Py_ssize_t k = 0; names && k < PyTuple_GET_SIZE(names); k++) {
    const Parameter* const found =
        std::find_if(door.parameters.begin() + count, door.parameters.end(),
                     [&](const Parameter& each) { return each.name == PyTuple_GET_ITEM(names, k); });
    if (found == door.parameters.end()) return false;
    slots[found->slot] = given[count + k];
  }
  return true;
}

// torch.compile and some debuggers replace the interpreter's loop. They are shown the function.
bool frames_are_watched() {
  return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault;
}

PyObject* enter(PyObject* self, PyObject* const* given, std::size_t count, PyObject* names) {
  const Door& door = *reinterpret_cast<Door*>(self);
  PyObject* slots[kMostSlots];
  if (frames_are_watched() || !sort_arguments(door, given, PyVectorcall_NARGS(count), names, slots))
    return PyObject_Vectorcall(door.function, given, count, names);
  return PyObject_Vectorcall(door.recall, slots, door.defaults.size(), nullptr);
}

// With this, `help` and `inspect` take it for a function.
PyObject* as_method(PyObject* self, PyObject* instance, PyObject*) {
  return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyObject* describe(PyObject* self) { return PyObject_Repr(reinterpret_cast<Door*>(self)->function); }

PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Door, vectorcall), READONLY, nullptr},
    {"__dictoffset__", T_PYSSIZET, offsetof(Door, dict), READONLY, nullptr},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Door, weak_references), READONLY, nullptr},
    {}};
PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr}, {}};
PyType_Slot type_slots[] = {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                            {Py_tp_descr_get, reinterpret_cast<void*>(as_method)},
                            {Py_tp_repr, reinterpret_cast<void*>(describe)},
                            {Py_tp_members, members},
                            {Py_tp_getset, properties},
                            {}};
PyType_Spec spec = {"cuttpy.function", sizeof(Door), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                    type_slots};

// `parameters` gives each name's slot, in the function's order. `methods` are written in Python.
nb::object make_door(nb::handle function, nb::handle recall, nb::list defaults, nb::dict parameters,
                     int positional, nb::dict methods) {
  const nb::object made = checked(PyType_FromSpec(&spec));
  auto* const type = reinterpret_cast<PyTypeObject*>(made.ptr());
  // Not by setattr, which would make a `__call__` among them the way that every call goes.
  if (PyDict_Update(type->tp_dict, methods.ptr())) throw nb::python_error();
  PyType_Modified(type);

  nb::object self = checked(PyType_GenericAlloc(type, 0));
  Door& door = *reinterpret_cast<Door*>(self.inc_ref().ptr());
  door.vectorcall = enter;
  door.function = function.inc_ref().ptr();
  door.recall = recall.inc_ref().ptr();
  door.positional = positional;
  for (nb::handle value : defaults) door.defaults.push(value.inc_ref().ptr());
  for (auto [name, slot] : parameters) door.parameters.push({name.inc_ref().ptr(), nb::cast<int>(slot)});
  return self;
}

}  // namespace

void bind_door(nb::module_& m) { m.def("make_door", make_door); }

}  // namespace cuttpy
