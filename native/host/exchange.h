// Exchanges pairs of boxes in place. Each thread takes whole pairs, through a box of scratch of its own.
#pragma once

#include "program.h"

namespace cuttpy {

struct Exchange {
  // From the first box to scratch, from the second to the first, and from scratch to the second. A box
  // that is its own partner needs no `cross`.
  const Program *save, *cross, *restore;
  Loops grid;     // `from` steps the first box, and `to` the second
  bool mirrored;  // the grid has each pair both ways round

  // Allocates what the calling thread needs, or throws std::bad_alloc.
  void reserve() const;

  // Each thread has `room` bytes of `scratch`.
  void run(char* first, char* second, char* scratch, Offset room, int threads) const;
};

}  // namespace cuttpy
