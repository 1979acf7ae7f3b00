// A direct gather, correct for every problem. Elements are numbered in the destination's order, so
// stores coalesce, and loads do too wherever a long run is kept. A thread starts all of its loads before
// its first store.
//
// Compile with CUTTPY_OP (Bits or Convert), CUTTPY_INDEX (u32 or u64) and CUTTPY_LOOPS (a capacity).
#include "element.cuh"
#include "index.cuh"

using Op = CUTTPY_OP;
using Index = CUTTPY_INDEX;
using Plan = GenericPlan<Index, CUTTPY_LOOPS>;

constexpr int kThreads = kGenericThreads, kEach = kGenericEach;

// The pointers are to each side's lowest byte.
extern "C" __global__ void __launch_bounds__(kThreads)
    generic(const char* __restrict__ src, char* __restrict__ dst, const __grid_constant__ Plan plan) {
  Index number[kEach], from[kEach], to[kEach];
#pragma unroll
  for (int i = 0; i < kEach; i++) {
    number[i] = Index(blockIdx.x) * (kThreads * kEach) + i * kThreads + threadIdx.x;
    from[i] = plan.src_origin + number[i] * plan.loops[0].src;
    to[i] = plan.dst_origin + number[i] * plan.loops[0].dst;
  }
#pragma unroll 1
  for (u32 k = 1; k < plan.loop_count; k++) {
    const Radix<Index> loop = plan.loops[k];
#pragma unroll
    for (int i = 0; i < kEach; i++) {
      const Index q = quotient(loop.below, number[i]);
      from[i] += q * loop.src;
      to[i] += q * loop.dst;
    }
  }

  Pack<Op::In, 1> values[kEach];
#pragma unroll
  for (int i = 0; i < kEach; i++)
    if (number[i] < plan.elements) values[i] = *reinterpret_cast<const Pack<Op::In, 1>*>(src + from[i]);
  FactorsOf<Op, 1> factors(plan.scaling, dst);
#pragma unroll
  for (int i = 0; i < kEach; i++)
    if (number[i] < plan.elements) put<Op, true>(dst, to[i], values[i], plan.scaling, factors);
}
