// Maps a block's threads to one end of a tile: which indices of each loop are lanes, which loop a thread
// walks along, and what is left for the steps. kernels/piece_places.cuh explains those three.
//
// A packed end treats its leading contiguous loops as one, the run, and counts that in words. All of a
// thread's runs must start at the same place within a word. So a loop whose stride is odd gives its lowest
// digit to the lanes:
//
//   bytes in rows of 1,001     lanes: 32 words x 4 rows     walk: every fourth row, 4,004 bytes on
#pragma once

#include <limits>

#include "../../family.h"
#include "../pieces.h"

#include "../../../kernels/pieces.cuh"
#include "../../../kernels/plan.cuh"

namespace cuttpy::pieces {

// What the low bits of an end's addresses are known to be.
struct Alignment {
  Offset start;    // divides its first element's address
  Offset lookups;  // divides what its lookups add to that

  bool operator==(const Alignment& other) const { return start == other.start && lookups == other.lookups; }
};

// One end of a tile.
struct TileEnd {
  const std::vector<CopyLoop>& loops;
  const Extents& box;
  int end;
  Numbers order;  // the loops that the threads must cover, the fastest first
  Offset size;    // of an element
  Offset width;   // the elements in a word, if the end can be packed
  Alignment alignment;
  const Channels* channels;  // null unless there are factors that vary
  // These are rough counts of instructions, for a whole word and for a single element.
  Offset word_cost, element_cost;
};

struct ThreadMapping {
  struct Axis {
    int loop;        // For a run, this is its last loop.
    Offset extent;   // in words for a run
    Offset lanes;    // So many of its indices are lanes,
    Offset quantum;  // which must be all of them, or a multiple of this.

    Offset rest() const { return ceil_div(extent, lanes); }
  };

  // A tile has under 2^16 elements.
  List<Axis, 16> axes;
  Numbers run;  // It is empty unless the end is packed, and then it is the first axis.
  Offset width = 1;
  bool is_skewed = false;  // A run of any tile may start or end inside a word.
  bool has_edges = false;  // That holds at least for the last tile.
  int walk = kNone;        // an axis
  Offset lanes = 1, steps = 1;
  Offset cost = std::numeric_limits<Offset>::max();

  bool exists() const { return cost < std::numeric_limits<Offset>::max(); }
  bool is_run(int axis) const { return axis == 0 && !run.empty(); }
  Offset groups() const;
  Offset edge_teams() const;
};

// The cheapest mapping. There may be none, if the tile needs too many steps.
ThreadMapping map_threads(const TileEnd&);

}  // namespace cuttpy::pieces
