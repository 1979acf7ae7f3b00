// Index arithmetic. cuttpy/_planner/digits.py computes the constants.
//
// An index is a number in mixed radix, and an offset is the sum of its digits times their strides.
// Digit k is q[k] - length[k] * q[k + 1], where q[k] is the index divided by all the lengths below k.
// So the offset is also the sum of q[k] * (stride[k] - length[k - 1] * stride[k - 1]). The planner
// supplies those folded strides, and no remainder is ever taken. Sums wrap, so strides may be negative.
#pragma once

#include "ptx.cuh"

// Divides numbers under 2^31, or under 2^63, by any divisor.
template <class Index>
struct Divider {
  Index magic, shift;

  CUTTPY_INLINE Index operator()(Index n) const {
    if constexpr (sizeof(Index) == 4) {
      return __umulhi(2 * n, magic) >> shift;
    } else {
      return __umul64hi(2 * n, magic) >> shift;
    }
  }
};

// One digit of a number that picks an element, or a box, on both sides.
template <class Index>
struct alignas(16) Loop {
  Divider<Index> quotient;
  Index src, dst;
};

// Something in a box: its offset in an array and in shared memory, and the counters that tell whether
// it is inside the array.
template <class Index>
struct Place {
  Index global;
  u32 shared, counters;
};

constexpr int kMostDigits = 12;

// The digits of a number under 2^16, for which a multiplication divides exactly, with no shift.
template <class Weight>
struct Digits {
  struct alignas(16) Digit {
    Weight weight;
    u32 magic;
  } digit[kMostDigits];
  u32 count;  // at least 1

  // Calls add(digit's weight, quotient_of) for each digit.
  template <class Add>
  CUTTPY_INLINE void for_each(Add add) const {
    add(digit[0].weight, [](u32 n) { return n; });
#pragma unroll 1
    for (u32 k = 1; k < count; k++) {
      const Digit d = digit[k];
      add(d.weight, [&](u32 n) { return __umulhi(n, d.magic); });
    }
  }
};

template <class Index>
CUTTPY_INLINE Place<Index> locate(const Digits<Place<Index>>& digits, u32 n) {
  Place<Index> sum = {};
  digits.for_each([&](const Place<Index>& weight, auto quotient_of) {
    const u32 q = quotient_of(n);
    sum = {sum.global + q * weight.global, sum.shared + q * weight.shared,
           sum.counters + q * weight.counters};
  });
  return sum;
}
