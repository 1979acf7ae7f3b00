// The stores of tiled.cu in which a thread takes the next 4 bytes from its neighbour: ragged and walking.
#pragma once

#include "gather.cuh"

constexpr int kRaggedUnroll = unroll(Store::ragged, 4);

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
    // With 3 added, an offset's high bits are the next aligned word, and its low bits 3 less the head.
    mine_.global += u32(u64(dst) % 4) + 3;
    mine_.counters += 3 / kBytes;
  }

  // `word` is the thread's own four bytes. The rest come from its neighbour.
  CUTTPY_INLINE void join(u32 word, const Step step) const {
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
    const Step* const steps = plan.steps + k;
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
      const Step* const steps = plan.steps + k;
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
