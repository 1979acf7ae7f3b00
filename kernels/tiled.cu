// Each block stages one N-dimensional box in shared memory (box.cuh), so that it reads long runs of the
// source and writes long runs of the destination.
//
// A thread owns CUTTPY_WIDTH neighbouring columns of the destination's runs, finds them in shared memory
// once, and then takes steps. A step adds the same three numbers for every thread: to its destination offset,
// to its shared addresses and to its counters. Counters are packed into one word and biased so that a guard
// bit comes on past each edge of the box.
//
//   aligned  The columns are one aligned word of the destination.
//   shifted  For 1- and 2-byte results, where runs start anywhere but steps are multiples of 4 bytes. A
//            thread moves its columns on to the next aligned 4 bytes, and a second pass writes each run's
//            head and tail. Single bytes are picked from whole words of shared memory.
//   ragged   The same with any steps, for elements that are only moved. A thread gathers 4 bytes, takes the
//            next 4 from its neighbour, and stores the aligned word between. So warps overlap by a lane.
//   walking  Ragged, where consecutive steps are neighbours in the source. A thread reads whole words of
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

// Calls store(destination, shared offset) for each of a thread's steps that is inside the box.
template <int Unroll, class StoreWord>
CUTTPY_INLINE void take_steps(const Plan& plan, char* dst, Place<Index> mine, StoreWord store) {
#pragma unroll 1
  for (u32 k = 0; k < plan.step_count; k += Unroll) {
    const StoreStep* const steps = plan.steps + k;
#pragma unroll
    for (int i = 0; i < Unroll; i++) {
      const StoreStep step = steps[i];
      if ((mine.counters + step.counters) & plan.guard) continue;
      store(dst + Index(mine.global + step.global), step.shared);
    }
  }
}

template <Needs Most, int Width>
CUTTPY_INLINE void store_elements(const Plan& plan, char* dst, Place<Index> mine,
                                  const u32 (&columns)[Width]) {
  Recent<Op, Width> recent;
  take_steps<Most == Needs::alpha ? kUnroll : 2>(plan, dst, mine, [&](char* to, u32 step) {
    if constexpr (kOnlyMoves<Op> && kBytes < 4 && Width * kBytes >= 4) {
      Pack<u32, Width * kBytes / 4> words;
#pragma unroll
      for (int w = 0; w < Width * kBytes / 4; w++)
        words.item[w] = gather_word(columns + w * 4 / kBytes, step);
      *reinterpret_cast<decltype(words)*>(to) = words;
    } else {
      Pack<Element, Width> elements;
#pragma unroll
      for (int j = 0; j < Width; j++) elements.item[j] = shared_at<Element>(columns[j] + step);
      put<Op, Most>(to, elements, plan.scaling, recent);
    }
  });
}

// Reads as many words for each step as the warp's neediest thread.
template <int Words = 2>
CUTTPY_INLINE void store_picked(const Plan& plan, char* dst, Place<Index> mine, const WordPicker& picker) {
  if constexpr (Words < 4)
    if (__any_sync(~0u, picker.count() > Words)) return store_picked<Words + 1>(plan, dst, mine, picker);
  take_steps<kUnroll>(plan, dst, mine,
                      [&](char* to, u32 step) { *reinterpret_cast<u32*>(to) = picker.pick<Words>(step); });
}

// Elements from `address` to the next multiple of 4 bytes.
CUTTPY_INLINE u32 head_of(const char* address) { return -u32(u64(address)) % 4 / kOutBytes; }

// A head and a tail are under 4 bytes each. Slot j of a run's threads writes element j of both.
CUTTPY_INLINE void store_heads_and_tails(const Plan& plan, const Box& box, char* dst, u32 tile, u32 first) {
  constexpr u32 kSlots = kOutBytes == 1 ? 3 : 1, kPerWord = kSlots + 1;
  const u32 slot = threadIdx.x % kSlots, rows_at_once = blockDim.x / kSlots, run = box.size.dst_run;
  if (slot >= run || threadIdx.x / kSlots >= min(rows_at_once, plan.dst_rows)) return;
  u32 columns[2] = {slot, run - 1 - slot};
  find_columns(plan, tile, first, columns);
#pragma unroll 1
  for (u32 row = threadIdx.x / kSlots; row < plan.dst_rows; row += rows_at_once) {
    const Place<Index> place = locate(plan.dst_runs, row);
    if ((place.counters + box.size.bias) & plan.guard) continue;
    char* const start = dst + Index(box.dst + place.global);
    auto store = [&](u32 column, u32 address) {
      const Pack<Element, 1> element = {shared_at<Element>(address + place.shared)};
      put<Op>(start + column * kOutBytes, element, plan.scaling);
    };
    const u32 head = head_of(start), tail = run > head ? (run - head) % kPerWord : 0;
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
  } else if (kOnlyMoves<Op> || (plan.scaling.beta_kind == kZero && !plan.scaling.has_tables())) {
    store_elements<Needs::alpha>(plan, dst, mine, columns);
  } else {
    store_elements<Needs::tables>(plan, dst, mine, columns);
  }
}

// The pointers are to each side's lowest byte.
extern "C" __global__ void __launch_bounds__(kMostThreads, 2)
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

  // Idle threads still vote, or lend their word to the one before.
  if (!needed || lane >= plan.warp_lanes || (kShuffles && first_column >= plan.store_columns)) {
    if constexpr (kStore == StoreMode::aligned) return;
    mine.counters += kIdle;
  }
  store_words(plan, dst, mine, columns, tile + lead + u32(origin) % 16);
  if constexpr (kStore != StoreMode::aligned) store_heads_and_tails(plan, box, dst, tile, first);
}
