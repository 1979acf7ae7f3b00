// Grows boxes: the pieces that a GPU's block or a host's thread moves at once.
//
// A box is an extent for each loop. It is the union of the loops that lead the source and those that lead
// the destination, so it reads and writes long runs whatever the rank:
//
//   source order   a0 a1 a2|a3 ...        a2 and d1 are cut; everything before them is whole
//   result order   d0 d1|d2 ...
//
// So at most two loops are cut, and each ends the run that it is in.
#pragma once

#include "problem.h"

namespace cuttpy {

struct Grower {
  const Loops& loops;
  Numbers src_order, dst_order;
  Offset align_bytes;  // a power of two, on which runs end where they can

  // Gives one side a run of about `run_elements`, and spends the rest of the box on the other side.
  Extents grow(Side, Offset run_elements, Offset box_elements) const;
};

Extents whole_box(const Loops&);
Offset count(const Extents& box);

}  // namespace cuttpy
