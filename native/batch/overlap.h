// Rules out, in about n log n, that the targets of a batch overlap one another or a source.
#pragma once

#include <functional>

#include "layouts.h"

namespace cuttpy::batch {

// True if each axis steps over all that the faster ones span, so that no two items can meet.
bool nests(const Layout&);

// Calls doubt(target, other, other_is_target), with indices, for each pair that it could not prove
// disjoint. For slices of one array there are none.
using Doubt = std::function<void(Offset, Offset, bool)>;
void find_overlaps(const Layouts& sources, const Layouts& targets, const Doubt&);

}  // namespace cuttpy::batch
