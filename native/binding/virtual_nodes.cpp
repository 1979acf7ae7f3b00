// Virtual is a class of Python's, so that torch.compile can follow it. Its slots are at fixed offsets, and
// native code reads and writes them there.
#include "virtual.h"

// This must follow Python.h.
#include <structmember.h>

namespace cuttpy {
namespace {

enum Field { kKind, kNumbers, kParts, kExtra, kShape, kDepth, kMemberCount, kFields };
constexpr const char* kNames[] = {"kind", "numbers", "parts", "extra", "shape", "depth", "member_count"};

Py_ssize_t offsets[kFields];
Offset most_members, most_depth;

PyObject*& slot(nb::handle node, Field field) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(node.ptr()) + offsets[field]);
}

nb::handle read(nb::handle node, Field field) {
  if (!slot(node, field)) throw nb::type_error("this virtual array is incomplete");
  return slot(node, field);
}

}  // namespace

VirtualNode::VirtualNode(nb::handle node)
    : kind(pieces::Node(to_offset(read(node, kKind)))),
      numbers(nb::borrow(read(node, kNumbers))),
      parts(nb::borrow(read(node, kParts))),
      extra(nb::borrow(read(node, kExtra))),
      shape(nb::borrow(read(node, kShape))) {
  if (!PyTuple_CheckExact(parts.ptr())) throw nb::type_error("the parts of a virtual array are a tuple");
}

nb::object VirtualNode::make(pieces::Node kind, nb::object numbers, nb::object parts, nb::handle extra,
                             nb::object shape) {
  Offset depth = 1, member_count = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parts.ptr()); i++) {
    PyObject* const part = PyTuple_GET_ITEM(parts.ptr(), i);
    if (is_one(part)) depth = std::max(depth, to_offset(read(part, kDepth)) + 1);
    member_count += is_one(part) ? to_offset(read(part, kMemberCount)) : 1;
  }
  if (depth > most_depth || member_count > most_members) return {};
  nb::object node = checked(type->tp_alloc(type, 0));
  slot(node, kKind) = nb::int_(int(kind)).release().ptr();
  slot(node, kNumbers) = numbers.release().ptr();
  slot(node, kParts) = parts.release().ptr();
  slot(node, kExtra) = extra.inc_ref().ptr();
  slot(node, kShape) = shape.release().ptr();
  slot(node, kDepth) = nb::int_(depth).release().ptr();
  slot(node, kMemberCount) = nb::int_(member_count).release().ptr();
  return node;
}

nb::object VirtualNode::members(nb::handle tree) {
  nb::list found;
  for_each_operand(tree, [&](nb::handle array, const VirtualNode* owner) {
    if (!owner) found.append(array);
  });
  return checked(PyList_AsTuple(found.ptr()));
}

bool VirtualNode::has_own_operand() const {
  if (kind != pieces::Node::pad) return kind == pieces::Node::take;
  PyObject* const fill = extra.ptr();
  if (PyLong_CheckExact(fill) || PyFloat_CheckExact(fill) || PyTuple_CheckExact(fill)) return false;
  return !PyArray_Check(fill) && !PyArray_IsScalar(fill, Generic) && nb::hasattr(extra, "shape");
}

void bind_virtual_nodes(nb::module_& m) {
  m.def("set_virtual_type", [](nb::type_object type, Offset members, Offset depth) {
    for (int field = 0; field < kFields; field++) {
      const nb::object descriptor = type.attr(kNames[field]);
      if (Py_TYPE(descriptor.ptr()) != &PyMemberDescr_Type) throw nb::type_error("each field must be a slot");
      offsets[field] = reinterpret_cast<PyMemberDescrObject*>(descriptor.ptr())->d_member->offset;
    }
    VirtualNode::type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
    most_members = members, most_depth = depth;
  });
}

}  // namespace cuttpy
