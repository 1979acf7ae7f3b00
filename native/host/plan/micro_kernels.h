// Chooses the micro-kernel of moves.h for one box, and deals the box's loops to it.
#pragma once

#include "../machine.h"
#include "cell.h"

namespace cuttpy {

// A group of a shuffle loads its masks anew for each turn.
constexpr Offset kLeastPairsInTurn = 8;

// A Move, with loops where that has tables.
struct MovePlan {
  MovePlan() {}

  MicroKernel kernel = MicroKernel::none;
  Offset instructions = 0;  // an estimate for the whole box, by which deals are compared
  Offset unit_bytes = 0;
  int tile_i = 0, tile_j = 0;
  Loop inner = {1, 0, 0};
  BoxLoops along_src, along_dst, repeats;
  BoxExtents pieces;  // how much of each of `repeats` is moved at once; empty for one index
  // The rest is for `shuffle`.
  Offsets twin = {0, 0};
  Cell cell;
};

// What a move reads and writes.
struct Ends {
  bool into_result;  // and not into scratch memory
  bool from_scratch;
  bool fetches;  // the lines that it is about to write, which strips keep few
};

// `loops` are in the order of what they are moved into.
void plan_move(MovePlan&, BoxLoops loops, Offset unit_bytes, Ends, const Machine&);

// MicroKernel::strips if both sides are long enough to be mostly whole tiles, or else none.
void plan_strips(MovePlan&, const BoxLoops& loops, Offset unit_bytes, const Machine&);

}  // namespace cuttpy
