// The constants of kernels/index.cuh: folded strides, and division by multiplication. Offsets are
// unsigned here as they are there, so negative ones wrap.
#pragma once

#include "../problem.h"

#include "../../kernels/plan.cuh"

namespace cuttpy {

// n / divisor == 2 * n * magic >> (bits + shift), for n < 2^(bits - 1).
template <class Index>
Divider<Index> divider(u64 divisor) {
  using Wide = std::conditional_t<sizeof(Index) == 4, u64, unsigned __int128>;
  const int shift = divisor > 1 ? 64 - __builtin_clzll(divisor - 1) : 0;
  return {Index(((Wide(1) << (8 * sizeof(Index) - 1 + shift)) + divisor - 1) / divisor), Index(shift)};
}

// n / divisor == n * magic >> 32, with both under 2^16 and divisor above 1.
inline u32 small_divider(u64 divisor) { return u32(((u64(1) << 32) + divisor - 1) / divisor); }

template <class Index>
void write_radixes(Radix<Index>* radixes, const Loops& loops) {
  u64 below = 1, src = 0, dst = 0;
  for (const Loop& loop : loops) {
    *radixes++ = {divider<Index>(below), Index(loop.from - src), Index(loop.to - dst)};
    below *= loop.length;
    src = u64(loop.length) * loop.from;
    dst = u64(loop.length) * loop.to;
  }
}

// `place` plus `times` of `step`.
template <class Index>
Index advanced(Index place, u64 times, Index step) {
  return Index(place + times * step);
}

template <class Index>
Place<Index> advanced(Place<Index> place, u64 times, Place<Index> step) {
  return {advanced(place.global, times, step.global), advanced(place.shared, times, step.shared),
          advanced(place.counters, times, step.counters)};
}

// Fills in Digits, the fastest first. With none added, it is one digit of length 1.
template <class Weight>
class DigitWriter {
 public:
  explicit DigitWriter(Digits<Weight>& digits) : digits_(digits) { digits.count = 1; }

  void add(Offset length, Weight weight) {
    if (added_ == kMostDigits) throw std::length_error("too many digits");
    digits_.digit[added_].weight = advanced(weight, -last_length_, last_weight_);
    digits_.digit[added_].magic = small_divider(below_);
    digits_.count = ++added_;
    below_ *= last_length_ = length;
    last_weight_ = weight;
  }

 private:
  Digits<Weight>& digits_;
  u32 added_ = 0;
  u64 below_ = 1, last_length_ = 0;
  Weight last_weight_ = {};
};

}  // namespace cuttpy
