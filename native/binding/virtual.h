// A Virtual of Python's, as native code reads and makes it. cuttpy/_request/virtual.py explains its fields.
#pragma once

#include "../virtual/pieces.h"
#include "python.h"

namespace cuttpy {

struct VirtualNode {
  explicit VirtualNode(nb::handle);

  static bool is_one(PyObject* object) { return Py_TYPE(object) == type; }

  // The result is null if it would be nested too deeply, or have too many members.
  static nb::object make(pieces::Node, nb::object numbers, nb::object parts, nb::handle extra,
                         nb::object shape);

  // Calls visit(array, the node that has it as its `extra` or else null) for each operand, in Python's order.
  // Any other object than a Virtual is its own one member.
  template <class Visit>
  static void for_each_operand(nb::handle tree, Visit&& visit) {
    if (!is_one(tree.ptr())) return visit(tree, nullptr);
    const VirtualNode node(tree);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(node.parts.ptr()); i++)
      for_each_operand(PyTuple_GET_ITEM(node.parts.ptr(), i), visit);
    if (node.has_own_operand()) visit(node.extra, &node);
  }

  // Gives a tuple of the tree's members, without its indices and fills.
  static nb::object members(nb::handle tree);

  // Whether `extra` is a take's indices, or a fill that is not held by value.
  bool has_own_operand() const;

  pieces::Node kind;
  nb::object numbers, parts, extra, shape;

  static inline PyTypeObject* type;
};

void bind_virtual(nb::module_&);
void bind_virtual_nodes(nb::module_&);
void bind_builders(nb::module_&);
void bind_operand_list(nb::module_&);

}  // namespace cuttpy
