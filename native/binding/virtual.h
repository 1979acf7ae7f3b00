// A Virtual of Python's, as native code reads it. cuttpy/_request/virtual.py explains its fields.
#pragma once

#include "../virtual/pieces.h"
#include "python.h"

namespace cuttpy {

struct VirtualNode {
  explicit VirtualNode(nb::handle);

  static bool is_one(PyObject*);

  pieces::Node kind;
  nb::object numbers, parts, extra;
};

void bind_virtual(nb::module_&);

}  // namespace cuttpy
