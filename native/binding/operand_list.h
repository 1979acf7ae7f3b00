// The operands of a call that has a virtual array: those of `x`, and then those of `out`.
//
// A first call may have too many members for Python to look at each. So it checks and describes only samples.
// A member is a sample unless an earlier one on its side has the same fingerprint, but for its address, shape
// and strides. Indices, fills, and arrays with no fingerprint are always samples.
#pragma once

#include <vector>

#include "python.h"

namespace cuttpy {

struct OperandList {
  OperandList(nb::handle x, nb::handle out);

  struct Entry {
    nb::object array;
    int sample;  // its own number among the samples, or that of the one that stands for it
    bool is_sample;
    // These are set unless it is a sample. The strides are in its library's unit.
    Offset address;
    std::vector<Offset> shape, strides;
  };

  struct Sample {
    int operand;
    int role;  // 0 for a member, 1 for indices and 2 for a fill
    bool is_of_out;
  };

  std::vector<Entry> entries;
  std::vector<Sample> samples;

 private:
  void add(nb::handle tree, bool is_out);
};

}  // namespace cuttpy
