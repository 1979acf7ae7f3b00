// A sum of strided copies, finished slab by slab in a buffer that stays in the cache.
//
//   term 0 --+
//   term 1 --+--> slab (one for each thread) --> result
//   term 2 --+
#pragma once

#include <vector>

#include "program.h"

namespace cuttpy {

struct Term {
  Items items;
  const char* address;  // of its first item
  Extents strides;      // along the result's loops
  std::complex<double> alpha, beta;
};

struct Sum {
  std::vector<Term> terms;  // every beta but the first is 1
  char* address;
  Extents lengths, strides;  // the result's, its fastest loop first
  Extents slab;              // its extent along each loop
  bool nontemporal;          // whether the result is written with non-temporal stores

  // Throws std::bad_alloc before it writes anything.
  void run(const Machine&, int threads) const;
};

}  // namespace cuttpy
