// The map of kernels/cycles.cuh, for both devices.
#pragma once

#include "cuda/digits.h"

#include "../kernels/cycles.cuh"

namespace cuttpy {

// `loops` number the runs in the destination's order, and their source strides count runs too.
inline Cycles make_cycles(Offset run_bytes, const Loops& loops, Offset src_shift, Offset dst_shift,
                          int log2_group, Offset row_runs, Offset gap_bytes) {
  if (count(loops) >> 31 || loops.size() > int(std::size(Cycles{}.digits)))
    throw std::length_error("too many runs");
  Cycles cycles = {u64(run_bytes),
                   u64(gap_bytes),
                   divider<u32>(row_runs),
                   u32(count(loops)),
                   u32(src_shift),
                   u32(dst_shift),
                   u32(log2_group),
                   0,
                   {}};
  Radix<u32> radixes[kMaxLoops];
  write_radixes(radixes, loops);
  for (int i = 0; i < loops.size(); i++)
    cycles.digits[cycles.digit_count++] = {radixes[i].below, radixes[i].src};
  return cycles;
}

}  // namespace cuttpy
