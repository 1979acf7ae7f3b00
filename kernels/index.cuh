// Index arithmetic. native/cuda/digits.h computes the constants.
//
// An index is a number in mixed radix, and an offset is the sum of its digits times their strides.
// Digit k is q[k] - length[k] * q[k + 1], where q[k] is the index divided by all the lengths below k.
// So the offset is also the sum of q[k] * (stride[k] - length[k - 1] * stride[k - 1]). The plan
// holds those folded strides, and no remainder is ever taken. Sums wrap, so strides may be negative.
#pragma once

#include "ptx.cuh"

#include "epilogue.cuh"
#include "plan.cuh"

template <class Index>
CUTTPY_INLINE Index quotient(const Divider<Index>& by, Index n) {
  if constexpr (sizeof(Index) == 4) {
    return __umulhi(2 * n, by.magic) >> by.shift;
  } else {
    return __umul64hi(2 * n, by.magic) >> by.shift;
  }
}

// Calls add(digit's weight, quotient_of) for each digit.
template <class Weight, class Add>
CUTTPY_INLINE void for_each(const Digits<Weight>& digits, Add add) {
  add(digits.digit[0].weight, [](u32 n) { return n; });
#pragma unroll 1
  for (u32 k = 1; k < digits.count; k++) {
    const auto d = digits.digit[k];
    add(d.weight, [&](u32 n) { return __umulhi(n, d.magic); });
  }
}

template <class Index>
CUTTPY_INLINE Place<Index> locate(const Digits<Place<Index>>& digits, u32 n) {
  Place<Index> sum = {};
  for_each(digits, [&](const Place<Index>& weight, auto quotient_of) {
    const u32 q = quotient_of(n);
    sum = {sum.global + q * weight.global, sum.shared + q * weight.shared,
           sum.counters + q * weight.counters};
  });
  return sum;
}
