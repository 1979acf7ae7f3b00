// Each block stages one N-dimensional box in shared memory, so that it reads long runs of the source and
// writes long runs of the destination.
//
// Load. The box is some rows, each one source run. A row is copied as aligned 16-byte words, from before
// its head to past its tail, so it keeps its skew (its address modulo 16):
//
//   row r starts at  r * pitch + (r >> group_shift) * group_pad + skew
//
// Store. A thread owns CUTTPY_WIDTH neighbouring columns of the destination's runs, finds them in shared
// memory once, and then takes steps. A step adds the same three numbers for every thread: to its
// destination offset, to its shared addresses and to its counters. Counters are packed into one word and
// biased so that a guard bit comes on past each edge of the box.
//
//   aligned  The columns are one aligned word of the destination.
//   ragged   For 1- and 2-byte elements, where runs start anywhere. A thread gathers 4 bytes, takes the
//            next 4 from its neighbour, and stores the aligned word between. So warps overlap by a lane,
//            and a second pass writes each run's head and tail.
//   walking  Ragged, where consecutive steps are neighbours in the source. A thread reads whole words of
//            shared memory and transposes them in registers.
//
// Compile with CUTTPY_OP (Bits or Convert), CUTTPY_INDEX (u32 or u64), CUTTPY_WIDTH and CUTTPY_STORE.
// cuttpy/_planner/tiled.py fills in the Plan.
#include "element.cuh"
#include "index.cuh"

enum class Store { aligned, ragged, walking };

using Op = CUTTPY_OP;
using Index = CUTTPY_INDEX;
using Element = Op::In;

constexpr Store kStore = Store::CUTTPY_STORE;
constexpr int kWidth = CUTTPY_WIDTH, kBytes = sizeof(Element);
constexpr int kMostThreads = 512, kMostSteps = 64, kMostOuter = 32;
// The planner pads the steps to a multiple of this.
constexpr int kUnroll = kStore == Store::walking ? kWidth : 2;

// Added to the counters of a thread or a step that stores nothing. It and the bit above are guard bits.
constexpr u32 kIdle = 1u << 30;

// The box's size, which is smaller where it is the last along one of the two cut loops.
struct alignas(16) Size {
  u32 src_rows, src_run_bytes, dst_run, bias;
};

struct alignas(16) Step : Place<Index> {};

struct Plan {
  Index src_bytes, src_origin, dst_origin;
  u32 outer_count, first_count, second_count;  // the first two outer loops are the cut ones
  u32 pitch, group_shift, group_pad;
  u32 row_lanes, row_lanes_magic, rows_at_once;
  u32 store_threads, store_columns, last_column, guard, step_count, walk, dst_rows;
  Size sizes[4];
  Loop<Index> outer[kMostOuter];
  Digits<Index> src_rows;
  Digits<Place<Index>> threads;   // the low half of `counters` is the thread's first column
  Digits<u32> columns;            // skew << 28 | row << 16 | row * pitch + offset in the row
  Digits<Place<Index>> fringes;   // every destination run
  Step steps[kMostSteps];
};

struct Box {
  Index src, dst;
  Size size;
};

CUTTPY_INLINE Box find_box(const Plan& plan) {
  const u32 n = blockIdx.x;
  const u32 q1 = plan.outer[1].quotient(n), q2 = plan.outer[2].quotient(n);
  Box box;
  box.src = plan.src_origin + n * plan.outer[0].src + q1 * plan.outer[1].src + q2 * plan.outer[2].src;
  box.dst = plan.dst_origin + n * plan.outer[0].dst + q1 * plan.outer[1].dst + q2 * plan.outer[2].dst;
#pragma unroll 1
  for (u32 k = 3; k < plan.outer_count; k++) {
    const Loop<Index> loop = plan.outer[k];
    const Index q = loop.quotient(n);
    box.src += q * loop.src;
    box.dst += q * loop.dst;
  }
  const bool first_ends = n + 1 == (q1 + 1) * plan.first_count, second_ends = q1 + 1 == (q2 + 1) * plan.second_count;
  box.size = plan.sizes[first_ends + 2 * second_ends];
  return box;
}

// A row near either end of the array, whose first or last word may stick out of it.
CUTTPY_INLINE void load_with_care(const char* words, Index from, u32 to, u32 begin, u32 end, u32 lane_offset,
                                  u32 stride) {
#pragma unroll 1
  for (u32 word = lane_offset; word < end; word += stride) {
    if (word >= begin && word + 16 <= end) {
      start_copy(to + word, words + from + word);
      continue;
    }
#pragma unroll 1
    for (u32 at = word; at < word + 16; at += kBytes)
      if (at >= begin && at < end) shared_at<Element>(to + at) = *reinterpret_cast<const Element*>(words + from + at);
  }
}

// `words` is the aligned address at or before the array, and `origin` counts from there.
CUTTPY_INLINE void load(const Plan& plan, const Size& size, const char* words, Index origin, u32 tile) {
  const u32 first_row = __umulhi(2 * threadIdx.x, plan.row_lanes_magic);
  const u32 lane_offset = 16 * (threadIdx.x - first_row * plan.row_lanes), stride = 16 * plan.row_lanes;
  const Index margin = size.src_run_bytes + 32;
  const Index safe_span = plan.src_bytes > margin ? plan.src_bytes - margin : 0;
  if (first_row >= plan.rows_at_once) return;
#pragma unroll 1
  for (u32 row = first_row; row < size.src_rows; row += plan.rows_at_once) {
    Index from = origin;
    plan.src_rows.for_each([&](Index weight, auto quotient_of) { from += quotient_of(row) * weight; });
    const u32 skew = from % 16, end = skew + size.src_run_bytes;
    const u32 to = tile + row * plan.pitch + (row >> plan.group_shift) * plan.group_pad;
    if (from - 16 >= safe_span) {
      load_with_care(words, from - skew, to, skew, end, lane_offset, stride);
      continue;
    }
#pragma unroll 1
    for (u32 word = lane_offset; word < end; word += stride) start_copy(to + word, words + Index(from - skew + word));
  }
}

// Turns column numbers into shared addresses.
template <int Count>
CUTTPY_INLINE void find_columns(const Plan& plan, u32 tile, u32 origin_skew, u32 (&columns)[Count]) {
  u32 packed[Count];
#pragma unroll
  for (int j = 0; j < Count; j++) packed[j] = origin_skew << 28;
  plan.columns.for_each([&](u32 weight, auto quotient_of) {
#pragma unroll
    for (int j = 0; j < Count; j++) packed[j] += quotient_of(columns[j]) * weight;
  });
#pragma unroll
  for (int j = 0; j < Count; j++) {
    const u32 group = (packed[j] & 0x0fffffff) >> (16 + plan.group_shift);
    columns[j] = tile + (packed[j] & 0xffff) + group * plan.group_pad + (packed[j] >> 28);
  }
}

// Four bytes' worth of 1- or 2-byte elements.
CUTTPY_INLINE u32 gather_word(const u32* columns, u32 step) {
  auto get = [&](int j) { return load_shared<(kBytes < 4 ? kBytes : 4)>(columns[j] + step); };
  if constexpr (kBytes == 2) {
    return __byte_perm(get(0), get(1), 0x5410);
  } else {
    return __byte_perm(__byte_perm(get(0), get(1), 0x40), __byte_perm(get(2), get(3), 0x40), 0x5410);
  }
}

template <int Width>
CUTTPY_INLINE void store_aligned(const Plan& plan, char* dst, Place<Index> mine, const u32 (&columns)[Width],
                                 const Scaling& scaling) {
#pragma unroll 1
  for (const Step* steps = plan.steps; steps != plan.steps + plan.step_count; steps += kUnroll) {
#pragma unroll
    for (int i = 0; i < kUnroll; i++) {
      const Step step = steps[i];
      if ((mine.counters + step.counters) & plan.guard) continue;
      char* const to = dst + Index(mine.global + step.global);
      if constexpr (kOnlyMoves<Op> && kBytes < 4 && Width * kBytes >= 4) {
        Pack<u32, Width * kBytes / 4> words;
#pragma unroll
        for (int w = 0; w < Width * kBytes / 4; w++) words.item[w] = gather_word(columns + w * 4 / kBytes, step.shared);
        *reinterpret_cast<decltype(words)*>(to) = words;
      } else {
        Pack<Element, Width> elements;
#pragma unroll
        for (int j = 0; j < Width; j++) elements.item[j] = shared_at<Element>(columns[j] + step.shared);
        put<Op>(to, elements, scaling);
      }
    }
  }
}

template <int Width>
CUTTPY_INLINE void transpose_words(u32 (&words)[Width]) {
  auto exchange = [&](int a, int b, u32 low, u32 high) {
    const u32 first = __byte_perm(words[a], words[b], low);
    words[b] = __byte_perm(words[a], words[b], high);
    words[a] = first;
  };
  if constexpr (Width == 4) {
    exchange(0, 1, 0x6240, 0x7351);
    exchange(2, 3, 0x6240, 0x7351);
    exchange(1, 3, 0x5410, 0x7632);
  }
  exchange(0, Width / 2, 0x5410, 0x7632);
}

template <int Width>
CUTTPY_INLINE void store_ragged(const Plan& plan, char* dst, Place<Index> mine, const u32 (&columns)[Width]) {
  // With 3 added, an offset's high bits are the next aligned word, and its low bits 3 less the head.
  const u32 dst_skew = u64(dst) % 4;
  char* const dst_words = dst - dst_skew;
  mine.global += dst_skew + 3;
  mine.counters += 3 / kBytes;
  auto emit = [&](u32 word, const Step step) {
    const Index at = mine.global + step.global;
    const u32 low_bits = at % 4;
    word = funnel(word, from_next_lane(word), 24 - 8 * low_bits);
    if (!((mine.counters + step.counters - low_bits / kBytes) & plan.guard))
      *reinterpret_cast<u32*>(dst_words + (at - low_bits)) = word;
  };

  const Step* steps = plan.steps;
#pragma unroll 1
  while (steps != plan.steps + plan.step_count) {
    if constexpr (kStore == Store::walking) {
      u32 address[Width], shift[Width], held[Width], words[Width];
#pragma unroll
      for (int j = 0; j < Width; j++) {
        shift[j] = 8 * (columns[j] + steps->shared);
        address[j] = (columns[j] + steps->shared) & ~3;
        held[j] = load_shared<4>(address[j]);
      }
#pragma unroll 1
      for (const Step* end = steps + plan.walk; steps != end; steps += Width) {
#pragma unroll
        for (int j = 0; j < Width; j++) {
          const u32 next = load_shared<4>(address[j] += 4);
          words[j] = funnel(held[j], next, shift[j]);
          held[j] = next;
        }
        transpose_words(words);
#pragma unroll
        for (int i = 0; i < Width; i++) emit(words[i], steps[i]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kUnroll; i++) emit(gather_word(columns, steps[i].shared), steps[i]);
      steps += kUnroll;
    }
  }
}

// A head and a tail are under 4 bytes each. Slot j of a run's threads writes element j of both.
CUTTPY_INLINE void store_fringes(const Plan& plan, const Box& box, char* dst, u32 tile, u32 origin_skew) {
  constexpr u32 kSlots = kBytes == 1 ? 3 : 1, kPerWord = kBytes == 1 ? 4 : 2;
  const u32 slot = threadIdx.x % kSlots, rows_at_once = blockDim.x / kSlots, run = box.size.dst_run;
  if (slot >= run || threadIdx.x / kSlots >= rows_at_once) return;
  u32 columns[2] = {slot, run - 1 - slot};
  find_columns(plan, tile, origin_skew, columns);
#pragma unroll 1
  for (u32 row = threadIdx.x / kSlots; row < plan.dst_rows; row += rows_at_once) {
    const Place<Index> place = locate(plan.fringes, row);
    if ((place.counters + box.size.bias) & plan.guard) continue;
    Element* const first = reinterpret_cast<Element*>(dst + Index(box.dst + place.global));
    const u32 head = -u32(u64(first)) % 4 / kBytes, tail = run > head ? (run - head) % kPerWord : 0;
    if (slot < head) first[slot] = shared_at<Element>(columns[0] + place.shared);
    if (slot < tail) first[run - 1 - slot] = shared_at<Element>(columns[1] + place.shared);
  }
}

// The pointers are to each side's lowest byte.
extern "C" __global__ void __launch_bounds__(kMostThreads)
    tiled(const char* __restrict__ src, char* __restrict__ dst, const __grid_constant__ Plan plan,
          const __grid_constant__ Scaling scaling) {
  const Box box = find_box(plan);
  const u32 tile = shared_base(), src_skew = u64(src) % 16;
  const Index origin = box.src + src_skew;
  load(plan, box.size, src - src_skew, origin, tile);

  constexpr bool kOverlap = kStore != Store::aligned;
  const u32 number = kOverlap ? threadIdx.x - threadIdx.x / 32 : threadIdx.x;
  const bool needed = number < plan.store_threads;
  Place<Index> mine = locate(plan.threads, needed ? number : 0);
  const u32 first_column = mine.counters & 0xffff;
  u32 columns[kWidth];
#pragma unroll
  for (int j = 0; j < kWidth; j++) columns[j] = kOverlap ? min(first_column + j, plan.last_column) : first_column + j;
  find_columns(plan, tile + mine.shared, origin, columns);
  mine.global += box.dst;
  mine.counters += box.size.bias + kWidth - 1;

  finish_copies();
  __syncthreads();

  if constexpr (kOverlap) {
    // These threads only lend their word to the one before.
    if (!needed || threadIdx.x % 32 == 31 || first_column >= plan.store_columns) mine.counters += kIdle;
    store_ragged(plan, dst, mine, columns);
    store_fringes(plan, box, dst, tile, origin);
  } else if (needed) {
    store_aligned(plan, dst, mine, columns, scaling);
  }
}
