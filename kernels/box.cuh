// One block's box in tiled.cu: where it is, how it gets into shared memory, and where its columns lie there.
//
// The box is some rows, each one stretch of the source. A row is copied as aligned 16-byte words, from before
// its lowest byte to past its highest, so it keeps its skew (its address modulo 16):
//
//   row r starts at  r * pitch + (r >> group_shift) * group_pad + skew
//
// The loops within a row may have any strides: negative, with gaps, overlapping or zero. That is all there is
// to a view, because only the addresses in shared memory see them.
//
// A pitch that equals the rows' stride modulo 16 carries the skews itself. Addresses are then linear in r,
// so that steps can go from row to row.
#pragma once

#include "element.cuh"
#include "index.cuh"

using Op = CUTTPY_OP;
using Index = CUTTPY_INDEX;
using Element = Op::In;
using Plan = TiledPlan<Index>;
using Size = Plan::Size;
using Step = Plan::Step;

constexpr int kBytes = sizeof(Element);

struct Box {
  Index src, dst;
  Size size;
};

CUTTPY_INLINE Box find_box(const Plan& plan) {
  const u32 n = blockIdx.x;
  const u32 q1 = quotient<Index>(plan.outer[1].below, n), q2 = quotient<Index>(plan.outer[2].below, n);
  Box box;
  box.src = plan.src_origin + n * plan.outer[0].src + q1 * plan.outer[1].src + q2 * plan.outer[2].src;
  box.dst = plan.dst_origin + n * plan.outer[0].dst + q1 * plan.outer[1].dst + q2 * plan.outer[2].dst;
#pragma unroll 1
  for (u32 k = 3; k < plan.outer_count; k++) {
    const Radix<Index> loop = plan.outer[k];
    const Index q = quotient<Index>(loop.below, n);
    box.src += q * loop.src;
    box.dst += q * loop.dst;
  }
  const bool first_ends = n + 1 == (q1 + 1) * plan.first_count,
             second_ends = q1 + 1 == (q2 + 1) * plan.second_count;
  box.size = plan.sizes[first_ends + 2 * second_ends];
  return box;
}

// A word that may stick out of the array, which is bytes `begin` to `end` from `words`.
CUTTPY_INLINE void load_with_care(const char* words, Index from, u32 to, Index begin, Index end) {
  if (from >= begin && from + 16 <= end) return start_copy(to, words + from);
#pragma unroll 1
  for (u32 at = 0; at < 16; at += kBytes)
    if (from + at >= begin && from + at < end)
      shared_at<Element>(to + at) = *reinterpret_cast<const Element*>(words + from + at);
}

// `origin` is the first row's lowest byte, counted from the aligned address at or before `src`.
template <bool NearEnds>
CUTTPY_INLINE void load(const Plan& plan, const Size& size, const char* src, Index origin, u32 tile) {
  const u32 src_skew = u64(src) % 16;
  const char* const words = src - src_skew;
  const u32 first_row = __umulhi(2 * threadIdx.x, plan.row_lanes_magic);
  const u32 first_word = 16 * (threadIdx.x - first_row * plan.row_lanes);
  if (first_row >= plan.rows_at_once) return;
  tile += size.tile_start + u32(origin) % 16;
#pragma unroll 1
  for (u32 row = first_row; row < size.src_rows; row += plan.rows_at_once) {
    Index from = origin;
    for_each(plan.src_rows, [&](Index weight, auto quotient_of) { from += quotient_of(row) * weight; });
    const u32 skew = from % 16;
    const u32 to = (tile + row * plan.pitch + (row >> plan.group_shift) * plan.group_pad) & ~15;
    const char* const row_words = words + Index(from - skew);
#pragma unroll 1
    for (u32 word = first_word; word < skew + size.src_run_bytes; word += 16 * plan.row_lanes) {
      if constexpr (NearEnds) {
        load_with_care(words, from - skew + word, to + word, src_skew, src_skew + plan.src_bytes);
      } else {
        start_copy(to + word, row_words + word);
      }
    }
  }
}

// Turns column numbers into shared addresses. `first` is the box's first element, packed as a column.
template <int Count>
CUTTPY_INLINE void find_columns(const Plan& plan, u32 tile, u32 first, u32 (&columns)[Count]) {
  u32 packed[Count];
#pragma unroll
  for (int j = 0; j < Count; j++) packed[j] = first;
  for_each(plan.columns, [&](u32 weight, auto quotient_of) {
#pragma unroll
    for (int j = 0; j < Count; j++) packed[j] += quotient_of(columns[j]) * weight;
  });
#pragma unroll
  for (int j = 0; j < Count; j++) {
    const u32 group = packed[j] % (1u << kSkewShift) >> (kRowShift + plan.group_shift);
    columns[j] = tile + packed[j] % (1u << kRowShift) + group * plan.group_pad + (packed[j] >> kSkewShift);
  }
}
