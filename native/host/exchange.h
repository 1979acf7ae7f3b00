// Exchanges pairs of boxes in place. Each thread takes whole pairs, through two buffers of its own:
//
//   the next first box -> [ one buffer ] -> the last first box
//                          there |  ^ back
//                                v  |
//       the second box -> [ the other  ] -> the second box
//
// Only whole runs enter and leave the array, so no stride of its own can crowd the cache, and the buffers'
// rows are spaced so that theirs do not. A box that is its own partner goes `there` and straight out.
#pragma once

#include "program.h"

namespace cuttpy {

// A box's runs, in pieces that are short enough to prefetch a few ahead.
struct Footprint {
  // `from` steps through the array, and `to` through the buffer.
  Footprint(Offset run_bytes, const Loops&);

  struct Piece {
    Offset in_array, in_buffer, bytes;
  };
  std::vector<Piece> pieces;
  std::size_t ahead;
};

struct Exchange {
  Footprint first_runs, second_runs;
  const Program *there, *back;
  Loops grid;     // `from` steps the first box, and `to` the second
  bool mirrored;  // the grid has each pair both ways round
  Offset buffer_bytes;

  // Allocates what the calling thread needs, or throws std::bad_alloc.
  void reserve() const;

  // `scratch` has two buffers for each thread.
  void run(char* first, char* second, char* scratch, int threads) const;
};

}  // namespace cuttpy
