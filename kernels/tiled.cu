// Each block stages one N-dimensional box in shared memory (box.cuh), so that it reads long runs of the
// source and writes long runs of the destination.
//
// A thread owns CUTTPY_WIDTH neighbouring columns of the destination's runs, finds them in shared memory
// once, and then takes steps. A step adds the same three numbers for every thread: to its destination offset,
// to its shared addresses and to its counters. Counters are packed into one word and biased so that a guard
// bit comes on past each edge of the box.
//
//   aligned  The columns are one aligned word of the destination.
//   shifted  Runs start anywhere, but steps are whole words. A thread shifts its columns to the next aligned
//            word, and a second pass writes each run's head and tail. Single bytes are picked from whole
//            words of shared memory.
//   ragged   The same with any steps, for small elements that are only moved. A thread gathers 4 bytes, takes
//   the
//            next 4 from its neighbour, and stores the aligned word between. So warps overlap by a lane.
//   walking  A ragged store in which consecutive steps are neighbours in the source. A thread reads whole
//   words of
//            shared memory and transposes them in registers.
//
// Compile with CUTTPY_OP (Bits or Convert), CUTTPY_INDEX (u32 or u64), CUTTPY_WIDTH and CUTTPY_STORE.
// cuttpy/_planner/cuda/tiled.py chooses the layout, and native/cuda/tiled.cpp fills in the plan.
#include "small_items.cuh"

constexpr StoreMode kStore = StoreMode::CUTTPY_STORE;
constexpr int kWidth = CUTTPY_WIDTH, kOutBytes = sizeof(Op::Out);
constexpr int kUnroll = unroll(kStore, kWidth* kBytes);
constexpr bool kPicks = kStore == StoreMode::shifted && kOnlyMoves<Op> && kBytes == 1;
constexpr bool kShuffles = kStore == StoreMode::ragged || kStore == StoreMode::walking;

// Calls store(destination offset, shared offset) for each of a thread's steps that is inside the box.
template <int Unroll, class StoreWord>
CUTTPY_INLINE void take_steps(const Plan& plan, Place<Index> mine, StoreWord store) {
  const u32 guard = plan.guard;
#pragma unroll 1
  for (u32 k = 0; k < plan.step_count; k += Unroll) {
    const StoreStep* const steps = plan.steps + k;
#pragma unroll
    for (int i = 0; i < Unroll; i++) {
      const StoreStep step = steps[i];
      if ((mine.counters + step.counters) & guard) continue;
      store(Index(mine.global + step.global), step.shared);
    }
  }
}

// MayAdd and `factors` are as for put().
template <int Unroll, bool MayAdd, int Width, class Factors>
CUTTPY_INLINE void store_elements(const Plan& plan, char* dst, Place<Index> mine, const u32 (&columns)[Width],
                                  Factors factors) {
  take_steps<Unroll>(plan, mine, [&](Index offset, u32 step) {
    if constexpr (kOnlyMoves<Op> && kBytes < 4 && Width * kBytes >= 4) {
      Pack<u32, Width * kBytes / 4> words;
#pragma unroll
      for (int w = 0; w < Width * kBytes / 4; w++)
        words.item[w] = gather_word(columns + w * 4 / kBytes, step);
      *reinterpret_cast<decltype(words)*>(dst + offset) = words;
    } else {
      if constexpr (!kOnlyMoves<Op>) factors.prepare(offset);
      Pack<Element, Width> elements;
#pragma unroll
      for (int j = 0; j < Width; j++) elements.item[j] = shared_at<Element>(columns[j] + step);
      put<Op, MayAdd, true>(dst, offset, elements, plan.scaling, factors);
    }
  });
}

// The whole warp reads as many words at each step as the thread that needs the most.
template <int Words = 2>
CUTTPY_INLINE void store_picked(const Plan& plan, char* dst, Place<Index> mine, const WordPicker& picker) {
  if constexpr (Words < 4)
    if (__any_sync(~0u, picker.count() > Words)) return store_picked<Words + 1>(plan, dst, mine, picker);
  take_steps<kUnroll>(plan, mine, [&](Index offset, u32 step) {
    *reinterpret_cast<u32*>(dst + offset) = picker.pick<Words>(step);
  });
}

// The number of elements from `address` to the next aligned word.
CUTTPY_INLINE u32 head_of(const char* address) {
  return -u32(u64(address)) % (kWidth * kOutBytes) / kOutBytes;
}

// A run's head and tail are each shorter than a word. Slot j of the run's threads writes element j of both.
CUTTPY_INLINE void store_heads_and_tails(const Plan& plan, const Box& box, char* dst, u32 tile, u32 first) {
  constexpr u32 kSlots = kWidth > 1 ? kWidth - 1 : 1;
  const u32 slot = threadIdx.x % kSlots, rows_at_once = blockDim.x / kSlots, run = box.size.dst_run;
  if (slot >= run || threadIdx.x / kSlots >= min(rows_at_once, plan.dst_rows)) return;
  u32 columns[2] = {slot, run - 1 - slot};
  find_columns(plan, tile, first, columns);
  FactorsOf<Op, 1> factors(plan.scaling, dst);
#pragma unroll 1
  for (u32 row = threadIdx.x / kSlots; row < plan.dst_rows; row += rows_at_once) {
    const Place<Index> place = locate(plan.dst_runs, row);
    if ((place.counters + box.size.bias) & plan.guard) continue;
    const Index start = box.dst + place.global;
    auto store = [&](u32 column, u32 address) {
      const Pack<Element, 1> element = {shared_at<Element>(address + place.shared)};
      put<Op, true>(dst, Index(start + column * kOutBytes), element, plan.scaling, factors);
    };
    const u32 head = head_of(dst + start), tail = run > head ? (run - head) % kWidth : 0;
    if (slot < head) store(slot, columns[0]);
    if (slot < tail) store(run - 1 - slot, columns[1]);
  }
}

template <int Width>
CUTTPY_INLINE void store_words(const Plan& plan, char* dst, Place<Index> mine, const u32 (&columns)[Width],
                               u32 first_address) {
  if constexpr (kStore == StoreMode::walking) {
    store_by_walks(plan, RaggedWriter(plan, dst, mine), columns);
  } else if constexpr (kStore == StoreMode::ragged) {
    store_by_steps(plan, RaggedWriter(plan, dst, mine), columns);
  } else if constexpr (kPicks) {
    store_picked(plan, dst, mine, WordPicker(columns, rotation(plan), first_address & ~3));
  } else {
    const Scaling& scaling = plan.scaling;
    using ByWord = WordFactors<Op::Value, Index>;
    using ByBlock = BlockFactors<Op::Value, Index, Width, kOutBytes>;
    using Any = FactorsOf<Op, Width>;
    const bool adds = scaling.beta_kind != kZero;
    // A loop with more code is unrolled less.
    if (kOnlyMoves<Op> || (!adds && !scaling.has_factor_arrays())) {
      store_elements<kUnroll, false>(plan, dst, mine, columns, ScalarAlpha(scaling));
    } else if (!adds && !scaling.converts_factors() &&
               ByWord::suits(scaling.channels, Width * kOutBytes, plan.steps[3].global)) {
      store_elements<kUnroll, false>(plan, dst, mine, columns, ByWord(scaling, dst));
    } else if (!adds && ByBlock::suits(scaling)) {
      store_elements<2, false>(plan, dst, mine, columns,
                               ByBlock(scaling, dst, mine.global, plan.step_spacing));
    } else if (adds || scaling.converts_factors()) {
      store_elements<2, true>(plan, dst, mine, columns, Any(scaling, dst, plan.step_spacing));
    } else {
      store_elements<2, false>(plan, dst, mine, columns,
                               typename Any::Cached(scaling, dst, plan.step_spacing));
    }
  }
}

// Two of the largest blocks fit on an SM if a thread has 64 registers. The widest conversions would spill.
constexpr int kLeastResident = !kOnlyMoves<Op> && kWidth > 4 && sizeof(Index) == 8 ? 1 : 2;

// The pointers are to each side's lowest byte.
extern "C" __global__ void __launch_bounds__(kMostThreads, kLeastResident)
    tiled(const char* __restrict__ src, char* __restrict__ dst, const __grid_constant__ Plan plan) {
  const u32 tile = shared_base();
  const Box box = load_box(plan, src, tile);
  const Index origin = origin_of(box, src);

  const u32 lead = box.size.tile_start + box.size.src_back, first = (u32(origin) << kSkewShift) + lead;
  const u32 lane = threadIdx.x % 32, number = threadIdx.x / 32 * plan.warp_lanes + lane;
  const bool needed = number < plan.store_threads;
  Place<Index> mine = locate(plan.threads, needed ? number : 0);
  mine.global += box.dst;
  if constexpr (kStore == StoreMode::shifted) {
    const u32 head = head_of(dst + mine.global);
    mine.global += head * kOutBytes;
    mine.counters += head;
  }
  const u32 first_column = mine.counters % (1u << kColumnBits);
  const u32 rotated = kPicks || kStore == StoreMode::walking ? rotation(plan) : 0;
  u32 columns[kWidth];
#pragma unroll
  for (int j = 0; j < kWidth; j++) {
    columns[j] = first_column + (j + rotated) % kWidth;
    if constexpr (kShuffles) columns[j] = min(columns[j], plan.last_column);
  }
  find_columns(plan, tile + mine.shared, first, columns);
  mine.counters += box.size.bias + kWidth - 1;

  finish_copies();
  __syncthreads();

  // An idle thread must stay for its warp's votes and shuffles, which only the aligned store does without.
  if (!needed || lane >= plan.warp_lanes || (kShuffles && first_column >= plan.store_columns)) {
    if constexpr (kStore == StoreMode::aligned) return;
    mine.counters += kIdle;
  }
  store_words(plan, dst, mine, columns, tile + lead + u32(origin) % 16);
  if constexpr (kStore != StoreMode::aligned) store_heads_and_tails(plan, box, dst, tile, first);
}
