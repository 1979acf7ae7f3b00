// The plans for 4-bit values, or nibbles. native/cuda/nibbles.cpp and native/host/nibbles.cpp fill them in.
//
// The file that includes this one must first include plan.cuh, and define high_product().
#pragma once

// nibble_gather.cu, and the host's gather

constexpr int kMostGatherDigits = 128, kNibbleGatherThreads = 256;

// Finds the two nibbles of each byte of the result on their own, so it is right for every layout.
struct NibbleGather {
  // Strides are folded, as index.cuh explains.
  struct Digit {
    Divider<u64> below;
    u64 stride;
  };

  // These three maps have consecutive digits: from a value's number in the result to that in the source, from
  // the number of a byte of the source to its offset, and the same for the result.
  enum Map { kValues, kSrcBytes, kDstBytes, kMaps };

  u64 bytes, src_origin, dst_origin;
  u32 blocks, first_digits[kMaps + 1];
  Digit digits[kMostGatherDigits];

  CUTTPY_INLINE u64 find(Map map, u64 number) const {
    u64 sum = 0;
    for (u32 k = first_digits[map]; k < first_digits[map + 1]; k++)
      sum += (high_product(2 * number, digits[k].below.magic) >> digits[k].below.shift) * digits[k].stride;
    return sum;
  }

  CUTTPY_INLINE void write_byte(const char* src, char* dst, u64 number) const {
    u32 byte = 0;
    for (u32 half = 0; half < 2; half++) {
      const u64 value = find(kValues, 2 * number + half);
      const u8 pair = src[(long long)(src_origin + find(kSrcBytes, value / 2))];
      byte |= (pair >> 4 * u32(value % 2) & 15) << 4 * half;
    }
    dst[(long long)(dst_origin + find(kDstBytes, number))] = char(byte);
  }
};

// nibble_tiles.cu

// A tile has 2^13 words. Eight bits of a word's number choose a thread, and five one of that thread's words.
constexpr int kNibbleThreadBits = 8, kNibbleStepBits = 5, kMostNibbleOuter = 40;

struct NibbleTiles {
  struct alignas(16) Step : Place<u64> {};

  // The way between global and shared memory, on one side. Shared offsets are combined by exclusive or.
  struct Side {
    Step thread_bits[kNibbleThreadBits], steps[1 << kNibbleStepBits];
  };

  // The offset in shared memory of each bit that chooses a thread, and then of each that chooses its word.
  struct alignas(16) Layout {
    u32 offsets[kNibbleThreadBits + kNibbleStepBits];
  };

  struct alignas(16) Outer {
    Divider<u32> by_count;
    u32 count, last_bias;
    u64 src, dst;
  };

  // Each nibble in `mask` changes places with the one that is `shift` bits higher.
  struct Swap {
    u32 mask, shift;
  };

  u64 src_origin, dst_origin;
  u32 outer_count, bias, guard;
  u32 exchanges;  // Bit j says that bit j of a nibble's place changes with bit j of its word's number.
  Swap swaps[2];
  Side load, store;
  Layout loaded, stored;  // before and after the nibbles are exchanged
  Outer outer[kMostNibbleOuter];
};

// NVRTC and the extension's compiler must agree.
static_assert(sizeof(NibbleGather) == 3120 && sizeof(NibbleTiles) == 2736);
