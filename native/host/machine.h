// This processor, and the constants of cuttpy/_planner/cpu/tuning.py that native code needs. Each is read
// from Python by its name here.
#pragma once

#include "slabs.h"

namespace cuttpy {

// clang-format off
#define CUTTPY_MACHINE_FIELDS(X) \
  X(lanes) X(l2_bytes) X(cached_bytes) X(streak_cached_bytes) X(bytes_per_thread) X(table_entries) \
  X(most_stage_bytes) X(sweep_bytes) X(least_sweeps) X(long_run_bytes) X(crowded_bytes) \
  X(least_strip_bytes) X(rule_run_bytes) X(rule_box_bytes) X(rule_cached_box_bytes) \
  X(least_shuffle_instructions) X(least_pack_instructions) X(turn_bytes) X(run_bytes_per_thread) \
  X(follows_pages) X(long_sweep_bytes) X(column_box_bytes) X(strip_box_bytes) X(least_fetched_bytes) \
  X(clash_bytes) X(clash_period_bytes)
// clang-format on

struct Machine {
#define CUTTPY_MEMBER(name) Offset name;
  CUTTPY_MACHINE_FIELDS(CUTTPY_MEMBER)
#undef CUTTPY_MEMBER
  RunBoxes* run_boxes;
  AddTerm* add_term;
  bool has_lookup;
};

}  // namespace cuttpy
