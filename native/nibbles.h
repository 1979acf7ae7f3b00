// Fills in the gather of 4-bit values, which both back ends run.
#pragma once

#include <array>

#include "cuda/digits.h"

CUTTPY_INLINE u64 high_product(u64 a, u64 b) { return u64((unsigned __int128)a * b >> 64); }

#include "../kernels/nibbles.cuh"

namespace cuttpy {

// Each map is its loops, the fastest first, with their strides in `from`. `first_byte` is where an item's
// first value is.
inline void fill_gather(NibbleGather& gather, const std::array<Loops, NibbleGather::kMaps>& maps,
                        Offset first_byte) {
  gather.bytes = count(maps[NibbleGather::kDstBytes]);
  gather.src_origin = gather.dst_origin = first_byte;
  u32 digits = gather.first_digits[0] = 0;
  for (int map = 0; map < NibbleGather::kMaps; map++) {
    u64 below = 1, covered = 0;
    for (const Loop& loop : maps[map]) {
      if (digits == kMostGatherDigits) throw std::length_error("bits=4 takes at most 2**42 values");
      gather.digits[digits++] = {divider<u64>(below), loop.from - covered};
      below *= loop.length;
      covered = u64(loop.length) * loop.from;
    }
    gather.first_digits[map + 1] = digits;
  }
}

}  // namespace cuttpy
