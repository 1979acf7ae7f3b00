// What this processor offers: instruction sets and cache sizes.
#pragma once

#include <vector>

#include "slabs.h"

namespace cuttpy {

struct InstructionSet {
  const char* name;
  RunBoxes* run_boxes;
  AddTerm* add_term;
  bool has_lookup = true;  // of bytes in a vector, which the shuffle needs
};

// Those that this build has and this processor can run, the best last.
const std::vector<InstructionSet>& instruction_sets();

// The size of the level-2 or level-3 cache in bytes, or 0 if the system does not say.
Offset cache_bytes(int level);

// Whether this is Skylake's server core, as Cascade Lake and Cooper Lake are too.
bool has_slow_uncore();

// Whether this is one of Intel's cores with more than 1 MiB of L2 cache: Ice Lake's server core, and later.
bool follows_pages();

}  // namespace cuttpy
