// The map of kernels/cycles.cuh, for both devices.
#pragma once

#include "cuda/digits.h"

#include "../kernels/cycles.cuh"

namespace cuttpy {

// `loops` number the runs in the destination's order, and their source strides count runs too.
inline Cycles make_cycles(Offset run_bytes, const Loops& loops, Offset src_turn, Offset dst_turn,
                          int group_shift, Offset row_runs, Offset gap_bytes) {
  if (count(loops) >> 31 || loops.size() > int(std::size(Cycles{}.digits)))
    throw std::length_error("too many runs");
  Cycles cycles = {u64(run_bytes),
                   u64(gap_bytes),
                   divider<u32>(row_runs),
                   u32(count(loops)),
                   u32(src_turn),
                   u32(dst_turn),
                   u32(group_shift),
                   0,
                   {}};
  Radix<u32> radixes[kMaxLoops];
  write_radixes(radixes, loops);
  for (int i = 0; i < loops.size(); i++)
    cycles.digits[cycles.digit_count++] = {radixes[i].below, radixes[i].src};
  return cycles;
}

}  // namespace cuttpy
