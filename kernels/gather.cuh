// Collects 4 bytes of the destination from anywhere in shared memory.
#pragma once

#include "box.cuh"

// Where neighbouring lanes are a multiple of 16 bytes apart, a warp's reads of one column fall in only eight
// banks. So each quarter of the warp starts at a different one of its columns.
CUTTPY_INLINE u32 rotation(const Plan& plan) { return threadIdx.x / 8 & plan.rotation_mask; }

// Four bytes' worth of 1- or 2-byte elements.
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

  // Words is count() or more.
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
