// The stores of tiled.cu for 1- and 2-byte elements. They collect 4 bytes of the destination from anywhere in
// shared memory, so that a thread never stores less than a whole aligned word.
#pragma once

#include "box.cuh"

// Where neighbouring lanes are a multiple of 16 bytes apart, a warp's reads of one column fall in only eight
// banks. So each quarter of the warp starts at a different one of its columns.
CUTTPY_INLINE u32 rotation(const Plan& plan) { return threadIdx.x / 8 & plan.rotation_mask; }

// Gathers four 1-byte elements, or two 2-byte ones.
CUTTPY_INLINE u32 gather_word(const u32* columns, u32 step) {
  auto get = [&](int j) { return load_shared<(kBytes < 4 ? kBytes : 4)>(columns[j] + step); };
  if constexpr (kBytes == 2) {
    return pick_bytes<0x5410>(get(0), get(1));
  } else {
    return pick_bytes<0x5410>(pick_bytes<0x40>(get(0), get(1)), pick_bytes<0x40>(get(2), get(3)));
  }
}

// Reads four bytes as the aligned words that hold them, each word once. Bytes of a reversed, stepped or short
// run share words, so this takes fewer reads and meets fewer bank conflicts. A step must be whole words.
class WordPicker {
 public:
  // `columns` starts at the word's byte `rotated`. Reads that this thread does not need go to `spare`, which
  // the warp then reads as one.
  CUTTPY_INLINE WordPicker(const u32 (&columns)[4], u32 rotated, u32 spare) {
#pragma unroll
    for (u32& word : words_) word = spare;
    u32 slots[4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const u32 word = columns[j] & ~3;
      slots[j] = count_;
#pragma unroll
      for (int i = 0; i < j; i++) slots[j] = word == (columns[i] & ~3) ? slots[i] : slots[j];
      count_ += slots[j] == count_;
#pragma unroll
      for (int i = 0; i <= j; i++) words_[i] = slots[j] == i ? word : words_[i];
      within_pairs_ += (slots[j] % 2 * 4 + columns[j] % 4) << 4 * j;
      between_pairs_ += slots[j] / 2 * 4 << 4 * j;
    }
    within_pairs_ = within_pairs_ * 0x10001 >> (16 - 4 * rotated);
    between_pairs_ = (between_pairs_ * 0x10001 >> (16 - 4 * rotated)) | 0x3210;
  }

  CUTTPY_INLINE u32 count() const { return count_; }

  // `Words` must be at least count().
  template <int Words>
  CUTTPY_INLINE u32 pick(u32 step) const {
    auto get = [&](int i) { return load_shared<4>(words_[i] + step); };
    const u32 low = __byte_perm(get(0), get(1), within_pairs_);
    if constexpr (Words == 2) return low;
    return __byte_perm(low, __byte_perm(get(2), Words == 4 ? get(3) : 0, within_pairs_), between_pairs_);
  }

 private:
  u32 words_[4], count_ = 0, within_pairs_ = 0, between_pairs_ = 0;
};

constexpr int kRaggedUnroll = unroll(StoreMode::ragged, 4);

// Selectors that join the low halves of two words, or the high ones, and undo a rotation.
struct Halves {
  CUTTPY_INLINE explicit Halves(u32 rotated)
      : low(funnel(0x54105410, 0, 16 - 4 * kBytes * rotated)),
        high(funnel(0x76327632, 0, 16 - 4 * kBytes * rotated)) {}

  u32 low, high;
};

// Transposes a square of elements, one row to a word.
template <int Width>
CUTTPY_INLINE void transpose_words(u32 (&words)[Width], Halves halves) {
  auto exchange = [&](int a, int b, auto for_a, auto for_b) {
    const u32 first = for_a(words[a], words[b]);
    words[b] = for_b(words[a], words[b]);
    words[a] = first;
  };
  auto low = [&](u32 a, u32 b) { return __byte_perm(a, b, halves.low); };
  auto high = [&](u32 a, u32 b) { return __byte_perm(a, b, halves.high); };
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
    // With 3 added, an offset's high bits give the next aligned word, and its low bits are 3 minus the head's
    // bytes.
    mine_.global += u32(u64(dst) % 4) + 3;
    mine_.counters += 3 / kBytes;
  }

  // `word` is the thread's own four bytes. The rest come from its neighbour.
  CUTTPY_INLINE void join(u32 word, const StoreStep step) const {
    const Index offset = mine_.global + step.global;
    word = funnel(word, from_next_lane(word), u32(offset) * -8 + 24);
    const u32 counters = mine_.counters + step.counters - u32(offset) % 4 / kBytes;
    store_unless(counters & guard_, words_, offset & ~Index(3), word);
  }

 private:
  char* words_;
  u32 guard_;
  Place<Index> mine_;
};

template <int Width>
CUTTPY_INLINE void store_by_steps(const Plan& plan, const RaggedWriter& writer, const u32 (&columns)[Width]) {
#pragma unroll 1
  for (u32 k = 0; k < plan.step_count; k += kRaggedUnroll) {
    const StoreStep* const steps = plan.steps + k;
#pragma unroll
    for (int i = 0; i < kRaggedUnroll; i++) writer.join(gather_word(columns, steps[i].shared), steps[i]);
  }
}

template <int Width>
CUTTPY_INLINE void store_by_walks(const Plan& plan, const RaggedWriter& writer, const u32 (&columns)[Width]) {
  const Halves halves(rotation(plan));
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
      const StoreStep* const steps = plan.steps + k;
#pragma unroll
      for (int i = 0; i < kRaggedUnroll; i += Width) {
        u32 square[Width];
#pragma unroll
        for (int j = 0; j < Width; j++) {
          const u32 next = load_shared<4>(address[j] += 4);
          square[j] = funnel(held[j], next, shift[j]);
          held[j] = next;
        }
        transpose_words(square, halves);
#pragma unroll
        for (int j = 0; j < Width; j++) writer.join(square[j], steps[i + j]);
      }
    } while ((k += kRaggedUnroll) < end);
  }
}
