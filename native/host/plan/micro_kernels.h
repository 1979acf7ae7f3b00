// Chooses the micro-kernel of kernels/moves.h for one box, and gives each of the box's loops its role.
#pragma once

#include "../machine.h"
#include "cell.h"

namespace cuttpy {

// A group of a shuffle loads its masks anew for each turn.
constexpr Offset kLeastPairsInTurn = 8;

// This is a Move before its loops have become tables.
struct MovePlan {
  MovePlan() {}

  MicroKernel kernel = MicroKernel::none;
  Offset instructions = 0;  // an estimate for the whole box, by which plans are compared
  Offset unit_bytes = 0;
  int tile_i = 0, tile_j = 0;
  Loop inner = {1, 0, 0};
  BoxLoops along_src, along_dst, repeats;
  BoxExtents pieces;  // how much of each of `repeats` is moved at once; empty for one index
  // The rest is for `shuffle`.
  Offsets second_cell = {0, 0};
  Cell cell;
};

// What a move reads and writes.
struct Ends {
  bool into_result;  // and not into scratch memory
  bool from_scratch;
  bool fetches;  // The move fetches the lines that it is about to write, and strips keep those few.
};

// `loops` are in the order of what they are moved into.
void plan_move(MovePlan&, BoxLoops loops, Offset unit_bytes, Ends, const Machine&);

// Chooses strips if both sides are long enough to be mostly whole tiles, and otherwise no micro-kernel.
void plan_strips(MovePlan&, const BoxLoops& loops, Offset unit_bytes, const Machine&);

}  // namespace cuttpy
