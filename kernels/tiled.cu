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
//   sliding  Ragged, where the columns are neighbours in the source. A thread reads its word from just
//            where it is, and needs no other thread's.
//
// Compile with CUTTPY_OP (Bits or Convert), CUTTPY_INDEX (u32 or u64), CUTTPY_WIDTH and CUTTPY_STORE.
// cuttpy/_planner/cuda/tiled.py chooses the layout, and native/cuda/tiled.cpp fills in the plan.
#include "element.cuh"
#include "index.cuh"

using Op = CUTTPY_OP;
using Index = CUTTPY_INDEX;
using Element = Op::In;
using Plan = TiledPlan<Index>;
using Size = Plan::Size;
using Step = Plan::Step;

constexpr Store kStore = Store::CUTTPY_STORE;
constexpr int kWidth = CUTTPY_WIDTH, kBytes = sizeof(Element);
constexpr int kUnroll = unroll(kStore, kWidth* kBytes);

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

// `origin` counts from the aligned address at or before `src`.
template <bool NearEnds>
CUTTPY_INLINE void load(const Plan& plan, const Size& size, const char* src, Index origin, u32 tile) {
  const u32 src_skew = u64(src) % 16;
  const char* const words = src - src_skew;
  const u32 first_row = __umulhi(2 * threadIdx.x, plan.row_lanes_magic);
  const u32 first_word = 16 * (threadIdx.x - first_row * plan.row_lanes);
  if (first_row >= plan.rows_at_once) return;
#pragma unroll 1
  for (u32 row = first_row; row < size.src_rows; row += plan.rows_at_once) {
    Index from = origin;
    for_each(plan.src_rows, [&](Index weight, auto quotient_of) { from += quotient_of(row) * weight; });
    const u32 skew = from % 16, to = tile + row * plan.pitch + (row >> plan.group_shift) * plan.group_pad;
#pragma unroll 1
    for (u32 word = first_word; word < skew + size.src_run_bytes; word += 16 * plan.row_lanes) {
      const Index at = from - skew + word;
      if constexpr (NearEnds) {
        load_with_care(words, at, to + word, src_skew, src_skew + plan.src_bytes);
      } else {
        start_copy(to + word, words + at);
      }
    }
  }
}

// Turns column numbers into shared addresses.
template <int Count>
CUTTPY_INLINE void find_columns(const Plan& plan, u32 tile, u32 origin_skew, u32 (&columns)[Count]) {
  u32 packed[Count];
#pragma unroll
  for (int j = 0; j < Count; j++) packed[j] = origin_skew << kSkewShift;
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

// Four bytes' worth of 1- or 2-byte elements.
CUTTPY_INLINE u32 gather_word(const u32* columns, u32 step) {
  auto get = [&](int j) { return load_shared<(kBytes < 4 ? kBytes : 4)>(columns[j] + step); };
  if constexpr (kBytes == 2) {
    return pick_bytes<0x5410>(get(0), get(1));
  } else {
    return pick_bytes<0x5410>(pick_bytes<0x40>(get(0), get(1)), pick_bytes<0x40>(get(2), get(3)));
  }
}

template <int Width>
CUTTPY_INLINE void store_aligned(const Plan& plan, char* dst, Place<Index> mine,
                                 const u32 (&columns)[Width]) {
#pragma unroll 1
  for (u32 k = 0; k < plan.step_count; k += kUnroll) {
    const Step* const steps = plan.steps + k;
#pragma unroll
    for (int i = 0; i < kUnroll; i++) {
      const Step step = steps[i];
      if ((mine.counters + step.counters) & plan.guard) continue;
      char* const to = dst + Index(mine.global + step.global);
      if constexpr (kOnlyMoves<Op> && kBytes < 4 && Width * kBytes >= 4) {
        Pack<u32, Width * kBytes / 4> words;
#pragma unroll
        for (int w = 0; w < Width * kBytes / 4; w++)
          words.item[w] = gather_word(columns + w * 4 / kBytes, step.shared);
        *reinterpret_cast<decltype(words)*>(to) = words;
      } else {
        Pack<Element, Width> elements;
#pragma unroll
        for (int j = 0; j < Width; j++) elements.item[j] = shared_at<Element>(columns[j] + step.shared);
        put<Op>(to, elements, plan.scaling);
      }
    }
  }
}

// Where all lanes' rows have one skew, a warp's reads of one column fall in only eight banks. So each
// quarter of the warp starts at a different one of its columns.
CUTTPY_INLINE u32 rotation(const Plan& plan) {
  return kStore == Store::walking ? threadIdx.x / 8 & plan.rotation_mask : 0;
}

// Transposes a square of elements, one row to a word, and undoes the rotation of its rows.
template <int Width>
CUTTPY_INLINE void transpose_words(u32 (&words)[Width], u32 rotated) {
  auto exchange = [&](int a, int b, auto for_a, auto for_b) {
    const u32 first = for_a(words[a], words[b]);
    words[b] = for_b(words[a], words[b]);
    words[a] = first;
  };
  const u32 bits = 4 * kBytes * rotated;
  const u32 low_halves = 0x54105410 >> (16 - bits) & 0xffff, high_halves = low_halves + 0x2222;
  auto low = [&](u32 a, u32 b) { return __byte_perm(a, b, low_halves); };
  auto high = [&](u32 a, u32 b) { return __byte_perm(a, b, high_halves); };
  if constexpr (Width == 4) {
    exchange(0, 1, pick_bytes<0x6240>, pick_bytes<0x7351>);
    exchange(2, 3, pick_bytes<0x6240>, pick_bytes<0x7351>);
    exchange(1, 3, low, high);
  }
  exchange(0, Width / 2, low, high);
}

// Stores, for each step, the aligned word of the destination that starts in a thread's columns.
class RaggedWriter {
 public:
  CUTTPY_INLINE RaggedWriter(const Plan& plan, char* dst, Place<Index> mine)
      : words_(dst - u32(u64(dst) % 4)), guard_(plan.guard), mine_(mine) {
    // With 3 added, an offset's high bits are the next aligned word, and its low bits 3 less the head.
    mine_.global += u32(u64(dst) % 4) + 3;
    mine_.counters += 3 / kBytes;
  }

  // `word` is the thread's own four bytes. The rest come from its neighbour.
  CUTTPY_INLINE void join(u32 word, const Step step) const {
    store(funnel(word, from_next_lane(word), u32(offset(step)) * -8 + 24), step);
  }

  // The bytes follow one another in shared memory, from the thread's first column.
  CUTTPY_INLINE void slide(u32 column, const Step step) const {
    const u32 first = column + 3 + step.shared - u32(offset(step)) % 4;
    store(funnel(load_shared<4>(first & ~3), load_shared<4>((first & ~3) + 4), 8 * first), step);
  }

 private:
  CUTTPY_INLINE Index offset(const Step step) const { return mine_.global + step.global; }

  CUTTPY_INLINE void store(u32 word, const Step step) const {
    const u32 counters = mine_.counters + step.counters - u32(offset(step)) % 4 / kBytes;
    store_unless(counters & guard_, words_, offset(step) & ~Index(3), word);
  }

  char* words_;
  u32 guard_;
  Place<Index> mine_;
};

template <int Width>
CUTTPY_INLINE void store_by_steps(const Plan& plan, const RaggedWriter& writer, const u32 (&columns)[Width]) {
#pragma unroll 1
  for (u32 k = 0; k < plan.step_count; k += kUnroll) {
    const Step* const steps = plan.steps + k;
#pragma unroll
    for (int i = 0; i < kUnroll; i++) {
      if constexpr (kStore == Store::sliding) {
        writer.slide(columns[0], steps[i]);
      } else {
        writer.join(gather_word(columns, steps[i].shared), steps[i]);
      }
    }
  }
}

template <int Width>
CUTTPY_INLINE void store_by_walks(const Plan& plan, const RaggedWriter& writer, const u32 (&columns)[Width]) {
#pragma unroll 1
  for (u32 k = 0; k < plan.step_count;) {
    u32 address[Width], shift[Width], held[Width];
#pragma unroll
    for (int j = 0; j < Width; j++) {
      shift[j] = 8 * (columns[j] + plan.steps[k].shared);
      address[j] = (columns[j] + plan.steps[k].shared) & ~3;
      held[j] = load_shared<4>(address[j]);
    }
    const u32 end = k + plan.walk;
#pragma unroll 1
    do {
      const Step* const steps = plan.steps + k;
#pragma unroll
      for (int i = 0; i < kUnroll; i += Width) {
        u32 square[Width];
#pragma unroll
        for (int j = 0; j < Width; j++) {
          const u32 next = load_shared<4>(address[j] += 4);
          square[j] = funnel(held[j], next, shift[j]);
          held[j] = next;
        }
        transpose_words(square, rotation(plan));
#pragma unroll
        for (int j = 0; j < Width; j++) writer.join(square[j], steps[i + j]);
      }
    } while ((k += kUnroll) < end);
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
extern "C" __global__ void __launch_bounds__(kMostThreads, 2)
    tiled(const char* __restrict__ src, char* __restrict__ dst, const __grid_constant__ Plan plan) {
  const Box box = find_box(plan);
  const u32 tile = shared_base();
  const Index origin = box.src + u64(src) % 16;
  if (box.src - box.size.safe_first < box.size.safe_count) {
    load<false>(plan, box.size, src, origin, tile);
  } else {
    load<true>(plan, box.size, src, origin, tile);
  }

  constexpr bool kRagged = kStore != Store::aligned;
  const u32 lane = threadIdx.x % 32, number = threadIdx.x / 32 * plan.warp_lanes + lane;
  const bool needed = number < plan.store_threads;
  Place<Index> mine = locate(plan.threads, needed ? number : 0);
  const u32 first_column = mine.counters % (1u << kColumnBits);
  u32 columns[kWidth];
#pragma unroll
  for (int j = 0; j < kWidth; j++)
    columns[j] =
        kRagged ? min(first_column + (j + rotation(plan)) % kWidth, plan.last_column) : first_column + j;
  find_columns(plan, tile + mine.shared, origin, columns);
  mine.global += box.dst;
  mine.counters += box.size.bias + kWidth - 1;

  finish_copies();
  __syncthreads();

  if constexpr (kRagged) {
    // These threads only lend their word to the one before.
    if (!needed || lane >= plan.warp_lanes || first_column >= plan.store_columns) mine.counters += kIdle;
    const RaggedWriter writer(plan, dst, mine);
    if constexpr (kStore == Store::walking) {
      store_by_walks(plan, writer, columns);
    } else {
      store_by_steps(plan, writer, columns);
    }
    store_fringes(plan, box, dst, tile, origin);
  } else if (needed && lane < plan.warp_lanes) {
    store_aligned(plan, dst, mine, columns);
  }
}
