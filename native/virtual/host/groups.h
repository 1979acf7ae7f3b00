// Finds the copies that should move together, because they share many cache lines.
//
// Each row of a padded image belongs to two copies, which meet inside a line. One after the other, they would
// both fetch that line from memory, and neither could write it with non-temporal stores. So the image and the
// padding beside it are a group, while the rows below them are a copy by itself:
//
//   +-----------+---+
//   |     A     | A |
//   +-----------+---+
//   |       B       |
//   +---------------+
//
// The copies are cut apart along every plane that crosses none of them and leaves long runs on both sides.
// So each group fills a box of the parts.
#pragma once

#include <optional>

#include "strides.h"

namespace cuttpy::pieces {

struct Group {
  Copies copies;
  // Only a group of one copy has margins. That copy lies between them, or else is all fill and they are
  // empty.
  std::optional<Margins> margins;
  bool shares_result = false, shares_source = false;  // Several copies have parts of the same lines there.
  Offset run_bytes = 0;                               // the mean length of their runs in the result
};

// `adds` says that the call has a beta.
std::vector<Group> find_groups(const Plan&, const Machine&, bool adds);

}  // namespace cuttpy::pieces
