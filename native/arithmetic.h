// What formats.cuh asks of its includer, for the host. Everything is free of branches, so that loops
// over it vectorise.
#pragma once

#include <cstdint>
#include <cstring>

#define CUTTPY_INLINE inline __attribute__((always_inline))

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

template <class T>
CUTTPY_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
CUTTPY_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

CUTTPY_INLINE u32 bits_of(float value) { return load<u32>(&value); }
CUTTPY_INLINE float float_of(u32 bits) { return load<float>(&bits); }
CUTTPY_INLINE double widen(float value) { return value; }
CUTTPY_INLINE float narrow(double value) { return float(value); }
CUTTPY_INLINE double magnitude(double value) { return __builtin_fabs(value); }

template <class Real>
CUTTPY_INLINE Real add(Real a, Real b) {
  return a + b;
}

template <class Real>
CUTTPY_INLINE Real multiply(Real a, Real b) {
  return a * b;
}

template <class Real>
CUTTPY_INLINE Real negate(Real value) {
  return -value;
}

// To the nearest integer from `low` to `high`, ties to even. A NaN gives 0.
CUTTPY_INLINE int round_within(float value, int low, int high) {
  // Floats near this one are 1 apart, so the addition does the rounding.
  constexpr float kRounder = 0x1.8p23f;
  const float number = value == value ? value : 0, raised = number > float(low) ? number : float(low);
  return int(bits_of((raised < float(high) ? raised : float(high)) + kRounder) - bits_of(kRounder));
}

constexpr u32 kHalfRebias = (127 - 15) << 23;

CUTTPY_INLINE float half_to_float(u16 half) {
  const int size = half & 0x7fff;
  const u32 normal = (u32(size) << 13) + (size >= 0x7c00 ? 2 * kHalfRebias : kHalfRebias);
  const u32 subnormal = bits_of(float(size) * 0x1p-24f);
  return float_of((size < 0x400 ? subnormal : normal) | u32(half & 0x8000) << 16);
}

CUTTPY_INLINE u16 float_to_half(float value) {
  const u32 bits = bits_of(value), size = bits & 0x7fffffff;
  const u32 normal = (size - kHalfRebias + 0xfff + (size >> 13 & 1)) >> 13;
  // Floats near one half are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  const u32 subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
  const u32 special = size > 0x7f800000 ? 0x7e00 | (size >> 13 & 0x3ff) : 0x7c00;
  const u32 finite = size < bits_of(0x1p-14f) ? subnormal : normal;
  return u16((size >= bits_of(0x1p16f) ? special : finite) | (bits >> 16 & 0x8000));
}
