// Holds one thread's state for the boxes that it writes with non-temporal stores.
//
// Each run leaves its last partial line in a carry, for the next box to continue. The destructor writes what
// the carries still hold, and fences the stores.
//
// The prefetches for the next box's source are spread over all the work on this box, because a core drops
// those that it has no room for.
#pragma once

#include "../../host/prefetcher.h"
#include "strides.h"

namespace cuttpy::pieces {

class NontemporalWriter {
 public:
  // It prefetches no more than so many separate ranges of a box.
  static constexpr Offset kMostRanges = 1024;

  static Offset memory_bytes(Offset runs);

  // A box has no more than so many runs.
  NontemporalWriter(const InstructionSet&, char* memory, Offset runs);
  NontemporalWriter(const NontemporalWriter&) = delete;
  ~NontemporalWriter();

  // For each box, call `prefetch` for the source of the next one, then `start_box`, and then `write`.
  void prefetch(Offset address, Offset bytes);
  void start_box(Offset work_bytes);
  void write(Scattered);  // It supplies the carries and the kernels.

  Prefetcher& prefetcher() { return prefetcher_; }
  Offsets* table() const { return table_; }  // room for the runs of one `write`

 private:
  const InstructionSet& kernels_;
  Span* const ranges_;
  Offsets *const chunks_, *const table_;
  Carry* const carries_;
  const Offset carry_count_;
  Offset range_count_ = 0, next_carry_ = 0;
  Prefetcher prefetcher_;
};

}  // namespace cuttpy::pieces
