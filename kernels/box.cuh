// One block's box in tiled.cu: where it is, how it gets into shared memory, and where its columns lie there.
//
// The box consists of rows, and each row is one stretch of the source. A row is copied as aligned 16-byte
// words, from before its lowest byte to past its highest, so it keeps its skew (its address modulo 16):
//
//   row r starts at  r * pitch + (r >> group_shift) * group_pad + skew
//
// The loops within a row may have any strides: negative, with gaps, overlapping or zero. Views need nothing
// more, because those strides affect only the addresses that are read in shared memory.
//
// If the pitch equals the rows' stride modulo 16, then r * pitch already includes each row's skew. Addresses
// are then linear in r, so a step can go from one row to another.
#pragma once

#include "element.cuh"
#include "index.cuh"

using Op = CUTTPY_OP;
using Index = CUTTPY_INDEX;
using Element = Op::In;
using Plan = TiledPlan<Index>;
using Size = Plan::Size;
using StoreStep = Plan::StoreStep;

constexpr int kBytes = sizeof(Element);

struct Box {
  Index src, dst;
  Size size;
};

// The number of this block's box, whose digits are the outer loops.
CUTTPY_INLINE u32 box_number(const Plan& plan) {
  if (!(plan.flags & kHasStrips)) return blockIdx.x;
  const Strips& strips = plan.strips;
  const u32 strip = quotient<u32>(strips.by_blocks, blockIdx.x), place = blockIdx.x - strip * strips.blocks;
  const Strips::Width width = strip == strips.last ? strips.last_width : strips.full_width;
  const u32 row = quotient(width.divider, place);
  return row * plan.first_count + strip * strips.full_width.boxes + place - row * width.boxes;
}

CUTTPY_INLINE Box find_box(const Plan& plan, u32 n) {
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

// One word to load into shared memory.
struct WordCopy {
  u32 to;
  const char* from;
  bool wanted;
};

// Before sm_80, a word goes through registers, and storing it waits for its load. So a thread starts this
// many loads before it stores the first. `next` must still be callable once `more` is false.
constexpr int kLoadsInFlight = 4;

template <class More, class Next>
CUTTPY_INLINE void copy_through_registers(More more, Next next) {
  using Word = Bits<kWordBytes>::In;
#pragma unroll 1
  do {
    WordCopy copies[kLoadsInFlight];
    Word words[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; i++) {
      copies[i] = next();
      if (copies[i].wanted) words[i] = *reinterpret_cast<const Word*>(copies[i].from);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; i++)
      if (copies[i].wanted) shared_at<Word>(copies[i].to) = words[i];
  } while (more());
}

// Whether no edge clips box `n`.
CUTTPY_INLINE bool is_whole(const AlignedLoads<Index>& loads, u32 n) {
  const auto first = loads.loops[0], second = loads.loops[1];
  return (n * first.magic < first.clipped) & (__umulhi(n, first.magic) * second.magic < second.clipped);
}

// A block has nothing in flight until its first load, so this reaches that load in few instructions.
// bench/first_load.py counts them.
CUTTPY_INLINE void load_aligned(const Plan& plan, u32 n, const char* src, u32 tile) {
  const AlignedLoads<Index> loads = plan.aligned_loads;
  const u32 q1 = __umulhi(n, loads.loops[0].magic), q2 = __umulhi(q1, loads.loops[1].magic);
  const Index origin = n * loads.strides[0] + q1 * loads.strides[1] + q2 * loads.strides[2];
  u32 at = kWordBytes * threadIdx.x;  // in the box's rows, laid end to end
  auto more = [&] { return at < loads.box_bytes; };
  auto next = [&] {
    const u32 row = __umulhi(at, loads.row_magic);
    const WordCopy copy = {tile + at + row * loads.shared_gap + funnel(row, 0, plan.flags) * loads.group_pad,
                           src + Index(origin + at + row * loads.src_gap), more()};
    at += loads.block_bytes;
    return copy;
  };
  if constexpr (!kCopiesAreAsync) return copy_through_registers(more, next);
#pragma unroll 1
  do {
    const WordCopy copy = next();
    start_copy(copy.to, copy.from);
  } while (more() && loads.row_magic);
  // The rest of a box that is a single row takes half as many instructions.
#pragma unroll 1
  for (; more(); at += loads.block_bytes) start_copy(tile + at, src + Index(origin + at));
}

// Loads a word that may stick out of the array, which is bytes `begin` to `end` from `words`.
CUTTPY_INLINE void load_near_end(const char* words, Index from, u32 to, Index begin, Index end) {
  if (from >= begin && from + 16 <= end) return start_copy(to, words + from);
#pragma unroll 1
  for (u32 at = 0; at < 16; at += kBytes)
    if (from + at >= begin && from + at < end)
      shared_at<Element>(to + at) = *reinterpret_cast<const Element*>(words + from + at);
}

// The aligned words that hold one row: where they start on each side, and where the row ends in them.
struct RowWords {
  Index from;
  u32 to, end;
};

// Loads any box, with some lanes on each row.
template <bool NearEnds>
CUTTPY_INLINE void load_rows(const Plan& plan, const Size& size, const char* src, Index origin, u32 tile) {
  const u32 src_skew = u64(src) % 16;
  const char* const words = src - src_skew;
  const u32 first_row = __umulhi(2 * threadIdx.x, plan.row_lanes_magic);
  const u32 first_word = kept(16 * (threadIdx.x - first_row * plan.row_lanes)),
            word_step = kept(16 * plan.row_lanes);
  if (first_row >= plan.rows_at_once) return;
  tile = kept(tile + size.tile_start + u32(origin) % 16);
  auto find_words = [&](u32 row) {
    Index from = origin;
    for_each(plan.src_rows, [&](Index weight, auto quotient_of) { from += quotient_of(row) * weight; });
    const u32 skew = from % 16;
    const u32 to = (tile + row * plan.pitch + (row >> plan.group_shift) * plan.group_pad) & ~15;
    return RowWords{from - skew, to, skew + size.src_run_bytes};
  };
  if constexpr (kCopiesAreAsync || NearEnds) {
#pragma unroll 1
    for (u32 row = first_row; row < size.src_rows; row += plan.rows_at_once) {
      const RowWords found = find_words(row);
      const char* const row_words = words + found.from;
#pragma unroll 1
      for (u32 word = first_word; word < found.end; word += word_step) {
        if constexpr (NearEnds) {
          load_near_end(words, found.from + word, found.to + word, src_skew, src_skew + plan.src_bytes);
        } else {
          start_copy(found.to + word, row_words + word);
        }
      }
    }
  } else {
    // The loads in flight may belong to one long row or to several short ones, so the two loops become one.
    u32 row = first_row, word = first_word;
    RowWords found = find_words(row);
    auto more = [&] { return row < size.src_rows; };
    copy_through_registers(more, [&] {
      const WordCopy copy = {found.to + word, words + Index(found.from + word), more() && word < found.end};
      if ((word += word_step) >= found.end) word = first_word, found = find_words(row += plan.rows_at_once);
      return copy;
    });
  }
}

// The first row's lowest byte, counted from the aligned address at or before `src`.
CUTTPY_INLINE Index origin_of(const Box& box, const char* src) {
  return box.src - box.size.src_back + u64(src) % 16;
}

// Starts to load this block's box. It is in shared memory after finish_copies() and a barrier.
CUTTPY_INLINE Box load_box(const Plan& plan, const char* src, u32 tile) {
  // The usual aligned launch passes a single test of its flags.
  const bool plain = plan.flags < kHasStrips;
  const u32 n = plain ? blockIdx.x : box_number(plan);
  if ((plain || !(plan.flags & kLoadsByRows)) && is_whole(plan.aligned_loads, n)) {
    load_aligned(plan, n, src, tile);
    return find_box(plan, n);
  }
  const Box box = find_box(plan, n);
  if (box.src - box.size.safe_first < box.size.safe_count) {
    load_rows<false>(plan, box.size, src, origin_of(box, src), tile);
  } else {
    load_rows<true>(plan, box.size, src, origin_of(box, src), tile);
  }
  return box;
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
