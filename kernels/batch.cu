// generic.cu's gather, for many small arrays in one launch. Each array has its own run of blocks, and a block
// finds its array from its index. Elements are numbered in the destination's order.
//
// Compile with CUTTPY_OP (Convert, or any Bits if no array has an epilogue) and CUTTPY_PARAMETER_BYTES.
#include "element.cuh"
#include "index.cuh"

#include "batch.cuh"

using Op = CUTTPY_OP;
using Plan = BatchPlan<CUTTPY_PARAMETER_BYTES>;

template <class T>
CUTTPY_INLINE const T* entries(const Plan& plan, u32 at) {
  return reinterpret_cast<const T*>(plan.table + at);
}

CUTTPY_INLINE BatchArray array_of_block(const Plan& plan) {
  const BatchArray* const arrays = entries<BatchArray>(plan, 0);
  u32 low = 0;
#pragma unroll 1
  for (u32 count = plan.array_count; count > 1; count -= count / 2)
    if (arrays[low + count / 2].first_block <= blockIdx.x) low += count / 2;
  return arrays[low];
}

// The offsets of a thread's elements, and whether each is inside the array.
struct Share {
  bool inside[kBatchEach];
  int from[kBatchEach], to[kBatchEach];
};

// The table has no room for dividers, and one reciprocal serves all of a thread's divisions by a length.
CUTTPY_INLINE Share share_of_thread(const Plan& plan, const BatchArray& array) {
  Share share = {};
  u32 rest[kBatchEach];
#pragma unroll
  for (int i = 0; i < kBatchEach; i++) {
    rest[i] = ((blockIdx.x - array.first_block) * kBatchEach + i) * kBatchThreads + threadIdx.x;
    share.inside[i] = rest[i] < array.elements;
  }
#pragma unroll 1
  for (u32 k = 0; k < array.loop_count; k++) {
    const BatchLoop loop = entries<BatchLoop>(plan, array.loops_at)[k];
    const u32 reciprocal = ~0u / loop.length;
#pragma unroll
    for (int i = 0; i < kBatchEach; i++) {
      const u32 nearly = __umulhi(rest[i], reciprocal);  // the quotient, or one less
      const u32 quotient = nearly + (rest[i] - nearly * loop.length >= loop.length);
      const int index = rest[i] - quotient * loop.length;
      share.from[i] += index * loop.src;
      share.to[i] += index * loop.dst;
      rest[i] = quotient;
    }
  }
  return share;
}

template <class Moved>
CUTTPY_INLINE void gather(const char* src, char* dst, const Share& share, const Scaling& scaling) {
  using Value = Pack<typename Moved::In, 1>;
  Value values[kBatchEach];
#pragma unroll
  for (int i = 0; i < kBatchEach; i++)
    if (share.inside[i]) values[i] = *reinterpret_cast<const Value*>(src + share.from[i]);
#pragma unroll
  for (int i = 0; i < kBatchEach; i++)
    if (share.inside[i]) put<Moved, true>(dst, share.to[i], values[i], scaling, ScalarAlpha(scaling));
}

extern "C" __global__ void __launch_bounds__(kBatchThreads)
    batch(const char* __restrict__ src, char* __restrict__ dst, const __grid_constant__ Plan plan) {
  const BatchArray array = array_of_block(plan);
  const Share share = share_of_thread(plan, array);
  src += array.src;
  dst += array.dst;
  Scaling scaling = {};
  if (array.moved_bytes == 16) return gather<Bits<16>>(src, dst, share, scaling);
  if (array.moved_bytes == 8) return gather<Bits<8>>(src, dst, share, scaling);
  if (array.moved_bytes == 4) return gather<Bits<4>>(src, dst, share, scaling);
  if (array.moved_bytes == 2) return gather<Bits<2>>(src, dst, share, scaling);
  if (array.moved_bytes == 1) return gather<Bits<1>>(src, dst, share, scaling);
  if constexpr (!kOnlyMoves<Op>) {
    const BatchFactor alpha = *entries<BatchFactor>(plan, array.alpha_at), beta = plan.beta;
#pragma unroll
    for (int part = 0; part < 2; part++) {
      scaling.alpha[part] = alpha.value[part], scaling.alpha32[part] = alpha.value32[part];
      scaling.beta[part] = beta.value[part], scaling.beta32[part] = beta.value32[part];
    }
    scaling.alpha_kind = alpha.kind, scaling.beta_kind = beta.kind;
    gather<Op>(src, dst, share, scaling);
  }
}
