// Permutes 4-bit values whose pairs do not stay in step, such as those of a pattern that splits the last axis
// into threes. A thread writes one byte.
#include "index.cuh"
#include "nibbles.cuh"

using Plan = NibbleGather;

// The pointers are to each side's first item.
extern "C" __global__ void __launch_bounds__(kNibbleGatherThreads)
    nibble_gather(const char* __restrict__ src, char* __restrict__ dst, const __grid_constant__ Plan plan) {
  const u64 threads = u64(plan.blocks) * kNibbleGatherThreads;
  for (u64 number = u64(blockIdx.x) * kNibbleGatherThreads + threadIdx.x; number < plan.bytes;
       number += threads)
    plan.write_byte(src, dst, number);
}
