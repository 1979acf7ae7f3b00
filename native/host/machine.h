// This processor, and the constants of cuttpy/_planner/cpu/tuning.py that native code needs. Each is read
// from Python by its name here.
#pragma once

#include <vector>

#include "slabs.h"

namespace cuttpy {

// clang-format off
#define CUTTPY_MACHINE_FIELDS(X) \
  X(blocks) X(l2_bytes) X(cached_bytes) X(sequential_cached_bytes) X(bytes_per_thread) X(table_entries) \
  X(most_stage_bytes) X(sweep_bytes) X(least_sweeps) X(long_run_bytes) X(conflict_stride_bytes) \
  X(least_strip_bytes) X(rule_run_bytes) X(rule_box_bytes) X(rule_cached_box_bytes) \
  X(least_shuffle_instructions) X(least_pack_instructions) X(turn_bytes) X(run_bytes_per_thread) \
  X(follows_pages) X(long_sweep_bytes) X(column_box_bytes) X(strip_box_bytes) X(least_fetched_bytes) \
  X(alias_bytes) X(alias_period_bytes)
// clang-format on

struct Machine {
#define CUTTPY_MEMBER(name) Offset name;
  CUTTPY_MACHINE_FIELDS(CUTTPY_MEMBER)
#undef CUTTPY_MEMBER
  RunBoxes* run_boxes;
  AddTerm* add_term;
};

struct InstructionSet {
  const char* name;
  RunBoxes* run_boxes;
  AddTerm* add_term;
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
