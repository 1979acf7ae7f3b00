// Chooses the micro-kernel of moves.h for one box, and deals the box's loops to it.
#pragma once

#include "../problem.h"
#include "machine.h"

namespace cuttpy {

// Each loop of a box is 2 long or more, so this many allow for a million elements.
constexpr int kMaxBoxLoops = 20;
using BoxLoops = List<Loop, kMaxBoxLoops>;

// The fields of a Box that its move reads, with loops where that has tables.
struct Deal {
  Move move = Move::none;
  Offset unit_bytes = 0;
  int tile_i = 0, tile_j = 0;
  Loop inner = {1, 0, 0};
  BoxLoops along_src, along_dst, repeats;
};

// `loops` are in the order of what they are moved into: the result if `direct`, or else a stage.
Deal deal_box(BoxLoops loops, Offset unit_bytes, bool direct, const Machine&);

// Move::strips if both sides are long enough to be mostly whole tiles, or else Move::none.
Deal deal_strips(const BoxLoops& loops, Offset unit_bytes, const Machine&);

}  // namespace cuttpy
