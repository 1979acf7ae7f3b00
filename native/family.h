// A family is a set of similar problems that one box serves.
//
// A box depends on the loops that it holds whole, on the strides inside its two runs, and on how the other
// strides are aligned. It does not depend on how long the loops are that it cuts or leaves out. So once one
// problem has been planned, similar ones need only their counts and offsets filled in.
#pragma once

#include <string>

#include "problem.h"

namespace cuttpy {

constexpr Offset kSectorBytes = 32;

// Equal for all members of a family: the items, and how each start and stride is aligned.
std::string signature(const Problem&);

struct Family {
  Problem base;  // the member that was planned
  Extents box;
  Numbers src_run, dst_run;  // the loops whose strides on that side the box relies on

  // For a problem with the base problem's signature, the share of its boxes' room that it would leave empty.
  // It is 1 for a problem that is not a member.
  double waste(const Problem&) const;
};

}  // namespace cuttpy
