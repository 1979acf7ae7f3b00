// Finds the padding that a copy can write along with its own rows.
//
// Padding of one value before and after each row of the result is that row's margins. Written together, they
// make one stream of whole lines, and the padding needs neither a buffer nor a Program.
#pragma once

#include <optional>

#include "strides.h"

namespace cuttpy::pieces {

// If the copy writes one value throughout, this gives margins of no width that hold the value.
std::optional<Margins> as_fill(const Plan&, const Copy&);

struct Padded {
  const Copy* inner;
  Margins margins;
  Copies other_padding;
};

// Gives nothing unless all but one of the copies are padding, and some of that continues the other's rows.
// `out` must be an ordinary array.
std::optional<Padded> find_margins(const Plan&, const Copies&, Offset most_row_bytes);

}  // namespace cuttpy::pieces
