// Launches kernels/cycles.cu.
#pragma once

#include "../cycles.h"
#include "device.h"

namespace cuttpy {

// `function` was compiled for words of this size. The device must be current.
inline void launch_cycles(const Device& device, void* function, Offset word_bytes, const Cycles& cycles,
                          Offset array, Offset scratch, Stream stream) {
  // This many blocks fill any card a few times. With more, testing a run in several blocks is only waste.
  constexpr Offset kAmpleBlocks = 1 << 14;
  const Offset pieces = ceil_div(cycles.run_bytes, kWarp * lane_words(word_bytes) * word_bytes);
  const Offset warps = ceil_div(cycles.count, kWarp),
               splits = std::min(pieces, ceil_div(kAmpleBlocks, warps));
  const Offset chain_blocks = cycles.marks() * pieces;
  CyclesPlan plan = {cycles, true, u32(pieces), u32(splits)};
  void *saving[] = {&array, &scratch, &plan}, *moving[] = {&scratch, &array, &plan};
  if (chain_blocks) device.start(function, chain_blocks, kWarp, 0, saving, stream);
  plan.saving = false;
  device.start(function, chain_blocks + warps * splits, kWarp, kWarp * sizeof(u32), moving, stream);
}

}  // namespace cuttpy
