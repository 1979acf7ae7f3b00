// A host recipe as the kernels read it: plain data, with every offset in bytes.
//
// The array is cut into boxes. A box takes one or both of two steps:
//
//   source --move--> stage (a per-thread buffer, in the destination's order) --flush--> destination
//
// Small arrays move straight into the destination, and long kept runs are flushed straight from the
// source. Most small sums need no stage either. A source that is too sparse for a good move is first packed:
// copied, in its own order, into a dense buffer. The planner chooses the box and the route, and layout.cpp
// the rest.
#pragma once

#include "../types.h"

namespace cuttpy {

constexpr Offset kLineBytes = 64;
constexpr int kCacheWays = 8;  // of the L1 cache, at the least
// The shuffle needs an instruction that looks bytes up in a vector.
#if defined(__x86_64__) || defined(__aarch64__)
constexpr bool kHasLookup = true;
#else
constexpr bool kHasLookup = false;
#endif
constexpr int kLeastTileSide = 4;
constexpr int kMaxCellBlocks = 64, kMaxGroupBlocks = 8, kMaxGroupWindows = 16, kMostUnrolledWindows = 8;
// A core can hold this many half-written lines of streaming stores, and still load.
constexpr int kMostNontemporalBlocks = 4;
// Tiles of 8-byte units are stacked, until they write a whole line.
constexpr int kStackedRows = 8;

struct Offsets {
  Offset from, to;
};

// Every combination of some loops' indices, the first loop fastest.
struct Table {
  const Offsets* entries;
  Offset count;
};

// Contiguous runs of one length.
struct Runs {
  Table starts;
  Offset bytes;
};

// A box as a batch of matrices, with offsets into the source and the destination.
struct Matrices {
  Table along_src, along_dst, repeats;
};

enum class MicroKernel { none, units, tiles, strips, shuffle };

// The same for both halves of a wide vector.
struct alignas(32) LookupMask {
  char bytes[32];
};

// Blocks of a cell that draw on the same windows; see cell.h.
struct BlockGroup {
  int windows, blocks;
  Offset from[kMaxGroupWindows], to[kMaxGroupBlocks];
  const LookupMask* masks;  // [window][block]
};

// One micro-kernel's pass over a box.
struct Move {
  MicroKernel kernel;
  Offset unit_bytes;   // what stays contiguous on both sides
  int tile_i, tile_j;  // in units
  bool rows_conflict;  // the source's rows share a few sets of the L1 cache
  bool fetches;        // the lines that it is about to write, into the L1 cache
  Table along_src;     // i: contiguous in the source
  Table along_dst;     // j: contiguous in the destination
  Loop inner;          // the one loop that `units` and `shuffle` run by its strides
  Table repeats;       // the box's other loops
  // The rest is for `shuffle`.
  Offsets twin;  // from a cell to the other of its pair
  const BlockGroup* groups;
  int group_count;
  Offset repeat_bytes, repeats_in_turn;
  bool nontemporal;  // its stores, wherever a repeat starts on a whole block
};

struct Box {
  Move pack, move;
  Offset pack_at;         // in the scratch memory
  Offset bytes;           // of the source
  Offset src_low;         // where the first of src_runs starts
  Runs src_runs;          // what to prefetch
  Runs flushed;           // in the destination's order
  Offset runs_per_chain;  // how many consecutive flushed runs touch one another in the destination
  Matrices summed;        // for a call with a beta; along_src has a single step if that does not apply
};

// A loop over boxes. Its last box is shorter if `edge` is not 0; the edges of a box add up to its
// index in Recipe::boxes.
//
// Boxes go in sweeps: a box of boxes, `sweep` long on each loop, that continues the source's runs.
struct Outer {
  Offset count, src, dst, sweep;
  Offset carries;  // between those of neighbours in a sweep; 0 if one continues the other's runs
  int edge;
};

struct Recipe {
  const Outer* outer;
  int outer_count;
  Offset sweep_boxes;  // the product of the outer loops' sweeps
  Offset stage_bytes;  // 0 for no stage
  Offset chains;       // the most that any box has
  Offset carries;      // of a whole sweep
  bool prefetch, nontemporal;
  Epilogue epilogue;
  Box boxes[4];
};

// The end of a streamed run, held back until the run that continues it completes the cache line.
struct Carry {
  char last_bytes[kLineBytes];
  char* end;
  Offset bytes;
};

struct Call {
  const char* src;
  char* dst;
  const Scaling* scaling;
};

struct Scratch {
  char* stage;
  Carry* carries;
};

using RunBoxes = void(const Recipe&, const Call&, const Scratch&, Offset first_sweep, Offset sweeps);

}  // namespace cuttpy
