// Chooses the micro-kernel of moves.h for one box, and deals the box's loops to it.
#pragma once

#include "cell.h"
#include "machine.h"

namespace cuttpy {

// A group of a shuffle loads its masks anew for each turn.
constexpr Offset kLeastPairsInTurn = 8;

// A Move, with loops where that has tables.
struct Deal {
  Deal() {}

  MicroKernel kernel = MicroKernel::none;
  Offset instructions = 0;  // an estimate for the whole box, by which deals are compared
  Offset unit_bytes = 0;
  int tile_i = 0, tile_j = 0;
  Loop inner = {1, 0, 0};
  BoxLoops along_src, along_dst, repeats;
  BoxExtents pieces;  // how much of each of `repeats` is moved at once; empty for one index
  // The rest is for `shuffle`.
  Step twin = {0, 0};
  Cell cell;
};

// What a move reads and writes.
struct Ends {
  bool into_result;  // and not into scratch memory
  bool from_scratch;
  bool fetches;  // the lines that it is about to write, which strips keep few
};

// `loops` are in the order of what they are moved into.
void deal_box(Deal&, BoxLoops loops, Offset unit_bytes, Ends, const Machine&);

// MicroKernel::strips if both sides are long enough to be mostly whole tiles, or else none.
void deal_strips(Deal&, const BoxLoops& loops, Offset unit_bytes, const Machine&);

}  // namespace cuttpy
