// Permutes 4-bit values in whole words. A block takes one tile of 2^13 words in three passes:
//
//   source --load--> shared memory --exchange in registers--> shared memory --store--> result
//                    in the source's order                    in the result's order
//
// A word's eight nibbles are numbered by three bits. Where such a bit belongs outside the word in the result,
// two words exchange half of their nibbles. With the lowest bit, for example:
//
//   a0 a1 a2 a3 a4 a5 a6 a7          a0 b0 a2 b2 a4 b4 a6 b6
//   b0 b1 b2 b3 b4 b5 b6 b7    -->   a1 b1 a3 b3 a5 b5 a7 b7
//
// Three exchanges transpose 8 x 8 nibbles. A bit that only moves within the word takes a swap inside it.
//
// Every extent of a tile is a power of two, so each offset is a sum over the bits of a word's number. Packed
// counters tell which words lie past an edge, as in tiled.cu.
//
// Compile with CUTTPY_OP, the Bits of one access to global memory: 16 bytes, 4, or 1, which makes each word
// a single byte. cuttpy/_planner/cuda/nibbles.py chooses the tile.
#include "element.cuh"
#include "index.cuh"
#include "nibbles.cuh"

using Plan = NibbleTiles;
using Access = CUTTPY_OP::In;

constexpr int kWords = 1 << kNibbleStepBits, kSteps = sizeof(Access) == 16 ? kWords / 4 : kWords;
using Staged = Choose<sizeof(Access) == 1, u32, Access>::Type;

CUTTPY_INLINE Place<u64> own_place(const Plan::Side& side, u64 origin, u32 bias) {
  Place<u64> mine = {origin, 0, bias};
#pragma unroll
  for (int k = 0; k < kNibbleThreadBits; k++) {
    const Plan::Step bit = side.thread_bits[k];
    const u32 is_set = threadIdx.x >> k & 1;
    mine = {mine.global + is_set * bit.global, mine.shared ^ is_set * bit.shared,
            mine.counters + is_set * bit.counters};
  }
  return mine;
}

// Calls take(step's number, global offset, shared offset) for each of a thread's steps inside the array.
template <class Take>
CUTTPY_INLINE void take_steps(const Plan& plan, const Plan::Side& side, Place<u64> mine, Take take) {
  const u32 guard = plan.guard;
#pragma unroll
  for (int k = 0; k < kSteps; k++) {
    const Plan::Step step = side.steps[k];
    if (!((mine.counters + step.counters) & guard))
      take(k, (long long)(mine.global + step.global), mine.shared ^ step.shared);
  }
}

template <class Word = Staged>
CUTTPY_INLINE void load_tile(const Plan& plan, const char* src, Place<u64> mine, u32 tile) {
  if constexpr (sizeof(Access) == 16 && kCopiesAreAsync) {
    take_steps(plan, plan.load, mine,
               [&](int, long long from, u32 to) { start_copy(tile + to, src + from); });
    finish_copies();
  } else {
    // A thread starts all of its loads before it waits for the first.
    Word words[kSteps] = {};
    take_steps(plan, plan.load, mine,
               [&](int k, long long from, u32) { words[k] = *reinterpret_cast<const Access*>(src + from); });
#pragma unroll
    for (int k = 0; k < kSteps; k++)
      shared_at<Word>(tile + (mine.shared ^ plan.load.steps[k].shared)) = words[k];
  }
}

template <int Bit>
CUTTPY_INLINE void exchange(const Plan& plan, u32 (&words)[kWords]) {
  if (!(plan.exchanges >> Bit & 1)) return;
#pragma unroll
  for (int k = 0; k < kWords; k++) {
    if (k >> Bit & 1) continue;
    u32 &low = words[k], &high = words[k | 1 << Bit];
    if constexpr (Bit == 0) {
      const u32 changes = (low >> 4 ^ high) & 0x0f0f0f0f;
      low ^= changes << 4;
      high ^= changes;
    } else {
      const u32 lows = pick_bytes<Bit == 1 ? 0x6240 : 0x5410>(low, high);
      high = pick_bytes<Bit == 1 ? 0x7351 : 0x7632>(low, high);
      low = lows;
    }
  }
}

// Calls take(k, shared address) for each of a thread's words, in the layout that has these offsets of bits.
template <class Take>
CUTTPY_INLINE void for_each_word(const Plan::Layout& layout, u32 tile, Take take) {
  const Plan::Layout bits = layout;
  u32 offset = 0;
#pragma unroll
  for (int k = 0; k < kNibbleThreadBits; k++) offset ^= (threadIdx.x >> k & 1) * bits.offsets[k];
#pragma unroll
  for (int k = 0; k < kWords; k++) {
    u32 own = offset;
#pragma unroll
    for (int bit = kNibbleStepBits; bit--;)
      if (k >> bit & 1) own ^= bits.offsets[kNibbleThreadBits + bit];
    take(k, tile + own);
  }
}

CUTTPY_INLINE void reorder_tile(const Plan& plan, u32 tile) {
  u32 words[kWords];
  __syncthreads();
  for_each_word(plan.loaded, tile, [&](int k, u32 address) { words[k] = shared_at<u32>(address); });
  exchange<0>(plan, words), exchange<1>(plan, words), exchange<2>(plan, words);
#pragma unroll
  for (const Plan::Swap swap : plan.swaps) {
    if (!swap.mask) continue;
#pragma unroll
    for (u32& word : words) {
      const u32 changes = (word >> swap.shift ^ word) & swap.mask;
      word ^= changes ^ changes << swap.shift;
    }
  }
  __syncthreads();
  for_each_word(plan.stored, tile, [&](int k, u32 address) { shared_at<u32>(address) = words[k]; });
  __syncthreads();
}

// The pointers are to each side's first item.
extern "C" __global__ void __launch_bounds__(1 << kNibbleThreadBits)
    nibble_tiles(const char* __restrict__ src, char* __restrict__ dst, const __grid_constant__ Plan plan) {
  u64 from = plan.src_origin, to = plan.dst_origin;
  u32 number = blockIdx.x, bias = plan.bias;
#pragma unroll 1
  for (u32 k = 0; k < plan.outer_count; k++) {
    const Plan::Outer loop = plan.outer[k];
    const u32 above = quotient(loop.by_count, number), index = number - above * loop.count;
    from += index * loop.src;
    to += index * loop.dst;
    bias += index + 1 == loop.count ? loop.last_bias : 0;
    number = above;
  }
  const u32 tile = shared_base();
  load_tile(plan, src, own_place(plan.load, from, bias), tile);
  const Place<u64> mine = own_place(plan.store, to, bias);
  reorder_tile(plan, tile);
  take_steps(plan, plan.store, mine, [&](int, long long offset, u32 shared) {
    *reinterpret_cast<Access*>(dst + offset) = Access(shared_at<Staged>(tile + shared));
  });
}
