// This processor: its instruction sets, its caches, and the constants that are tuned for it.
#pragma once

#include <vector>

#include "slabs.h"

namespace cuttpy {

struct InstructionSet {
  const char* name;
  Offset blocks;  // the 128-bit blocks in a vector of `run_boxes`
  RunTasks* run_boxes;
  AddTerm* add_term;
  RunTasks* run_lines;
  FindFused* find_fused;
  Scatter* scatter = nullptr;
  FinishScatter* finish_scatter = nullptr;
};

// Lists the sets that this build has and this processor can run, the best last.
const std::vector<InstructionSet>& instruction_sets();

// Gives the size of the level-2 or level-3 cache in bytes, or 0 if the system does not say.
Offset cache_bytes(int level);

// Names this processor's row of CORES in cuttpy/_planner/cpu/tuning.py.
const char* core_name();

// That file explains each of these, and the binding reads them from it by name.
// clang-format off
#define CUTTPY_MACHINE_FIELDS(X) \
  X(l2_bytes) X(cached_bytes) X(sequential_cached_bytes) X(bytes_per_thread) X(run_bytes_per_thread) \
  X(box_bytes) X(least_run_bytes) X(run_jump_bytes) X(box_jump_bytes) X(l2_permille) X(long_run_bytes) \
  X(sequential_runs) X(sequential_box_bytes) X(rule_run_bytes) X(rule_box_bytes) X(rule_cached_box_bytes) \
  X(table_entries) X(most_stage_bytes) X(sweep_bytes) X(long_sweep_bytes) X(least_sweeps) \
  X(conflict_stride_bytes) X(least_strip_bytes) X(least_shuffle_instructions) X(least_pack_instructions) \
  X(turn_bytes) X(shuffles_nontemporal) X(alias_bytes) X(alias_period_bytes) \
  X(lines_columns) X(lines_ahead_bytes) X(band_rows) X(tall_band_rows) X(tall_band_stride_bytes) \
  X(lines_alias_bytes) X(least_column_bytes) X(added_box_bytes) \
  X(writes_in_columns) X(column_box_bytes) X(strip_box_bytes) X(least_fetched_bytes) \
  X(reads_in_bands) X(followed_pages) X(band_box_bytes) X(band_dst_jump_bytes) X(added_jump_bytes) \
  X(followed_jump_bytes) X(unfollowed_jump_bytes) X(page_permille) X(band_kib_permille)
// clang-format on

struct Machine : InstructionSet {
#define CUTTPY_MEMBER(name) Offset name;
  CUTTPY_MACHINE_FIELDS(CUTTPY_MEMBER)
#undef CUTTPY_MEMBER
};

}  // namespace cuttpy
