// Chooses a route and a box for a problem. No choice changes which bytes are written.
#pragma once

#include <vector>

#include "../../box.h"
#include "../machine.h"

namespace cuttpy {

enum class Route {
  direct,  // Each box is reordered straight into the result. This is best while both arrays are in cache.
  staged,  // Each box is reordered into a buffer, which is written out in long runs.
  runs,    // Long runs are contiguous on both sides, so nothing needs reordering.
  lines,   // Bands of rows are transposed in registers, and written a whole cache line at a time.
};

struct Choice {
  Route route;
  bool nontemporal, prefetch;
  Extents box;
  Offset band_rows = 0;  // for the `lines` route
};

class Program;

// Lists every choice that is worth trying, the likeliest first. Some may need tables too long to lay out.
std::vector<Choice> choices(const Problem&, const Machine&);

// Lays out the likeliest route with a single box, unranked. That takes about a microsecond, so it serves a
// shape's first calls and each block of a batch.
void lay_out_by_rule(Program&, const Problem&, const Machine&);

// A recipe's name leaves this out, because the rest of the choice decides it.
bool should_prefetch(const Problem&, const Choice&, const Machine&);

// Whether the rows of the result that one line of the source goes to would evict one another from the L1
// cache. Then a stage pays even for arrays that are in cache.
bool result_rows_conflict(const Problem&);

// The loops of a box's run on one side. The result's run is contiguous. The source's may go either way and
// have gaps, since whole lines are fetched.
Numbers run_loops(const Problem&, const Extents& box, Side, const Machine&);

}  // namespace cuttpy
