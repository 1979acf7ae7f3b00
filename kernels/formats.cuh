// One struct for each dtype, under NumPy's name. Both back ends compile this file.
//
// A format decodes to float or double, and encodes from that, so a conversion is two halves and never a
// pair. `Stored` is one real part as it lies in memory. A format with no `encode` is a result only of a
// change of byte order.
//
// Its includer supplies CUTTPY_INLINE, the integer names and the rounded operations: ptx.cuh on a GPU,
// native/arithmetic.h on the host.
#pragma once

// clang-format off
#define CUTTPY_FORMATS(X) \
  X(float16) X(bfloat16) X(float32) X(float64) X(complex64) X(complex128) X(int8) X(uint8) X(int16) \
  X(uint16) X(float8_e4m3fn) X(float8_e5m2) X(bool_) X(int32) X(uint32) X(int64) X(uint64) X(float128) \
  X(complex256) X(float8_e8m0fnu)
// clang-format on

template <bool First, class A, class B>
struct Choose {
  using Type = A;
};
template <class A, class B>
struct Choose<false, A, B> {
  using Type = B;
};

template <class A, class B>
constexpr bool kSameType = false;
template <class A>
constexpr bool kSameType<A, A> = true;

namespace format {

template <class Part, class Arithmetic, int Parts = 1>
struct Readable {
  using Stored = Part;
  using Wide = Arithmetic;
  static constexpr int parts = Parts;
  static constexpr bool swapped = false, encodes = false;
  static CUTTPY_INLINE Wide decode(Stored value) { return Wide(value); }
};

template <class Part, class Arithmetic, int Parts = 1>
struct Plain : Readable<Part, Arithmetic, Parts> {
  static constexpr bool encodes = true;
  static CUTTPY_INLINE Part encode(Arithmetic value) { return Part(value); }
};

using float32 = Plain<float, float>;
using float64 = Plain<double, double>;
using complex64 = Plain<float, float, 2>;
using complex128 = Plain<double, double, 2>;

template <class Part, int Low, int High>
struct Saturating : Plain<Part, float> {
  static CUTTPY_INLINE Part encode(float value) { return Part(round_within(value, Low, High)); }
};

using int8 = Saturating<signed char, -128, 127>;
using uint8 = Saturating<u8, 0, 255>;
using int16 = Saturating<short, -32768, 32767>;
using uint16 = Saturating<u16, 0, 65535>;
using int32 = Readable<int, double>;
using uint32 = Readable<u32, double>;
using int64 = Readable<long long, double>;
using uint64 = Readable<u64, double>;

struct bool_ : Readable<u8, float> {
  static CUTTPY_INLINE float decode(u8 byte) { return float(int(byte != 0)); }
};

// NumPy's long double, whose bytes are only ever reversed.
struct alignas(16) LongDouble {
  u64 low, high;
};
using float128 = Readable<LongDouble, LongDouble>;
using complex256 = Readable<LongDouble, LongDouble, 2>;

struct float16 : Plain<u16, float> {
  static CUTTPY_INLINE float decode(u16 bits) { return half_to_float(bits); }
  static CUTTPY_INLINE u16 encode(float value) { return float_to_half(value); }
};

struct bfloat16 : Plain<u16, float> {
  static CUTTPY_INLINE float decode(u16 bits) {
#ifdef CUTTPY_HAS_BFLOAT16
    return bfloat16_to_float(bits);
#else
    return float_of(u32(bits) << 16);
#endif
  }
  static CUTTPY_INLINE u16 encode(float value) {
#ifdef CUTTPY_HAS_BFLOAT16
    return float_to_bfloat16(value);
#else
    const u32 bits = bits_of(value), nearest_even = bits + 0x7fff + (bits >> 16 & 1);
    const bool nan = (bits & 0x7fffffff) > 0x7f800000;
    return u16((nan ? bits | 0x400000 : nearest_even) >> 16);
#endif
  }
};

// Whatever is past the code `Largest` saturates, an infinity too. Every NaN gives one code, because devices
// do not agree on the sign of a NaN.
template <int FractionBits, int Bias, int Largest>
struct Float8 : Plain<u8, float> {
  static CUTTPY_INLINE u8 encode(float value) {
    constexpr int kDropped = 23 - FractionBits, kRebias = (127 - Bias) << 23,
                  kLeastNormal = kRebias + (1 << 23);
    // Floats near this one are as far apart as the subnormals are, so the addition does the rounding.
    constexpr int kRounder = kLeastNormal + (kDropped << 23);
    const int size = bits_of(value) & 0x7fffffff;
    const int normal = (size - kRebias + (1 << (kDropped - 1)) - 1 + (size >> kDropped & 1)) >> kDropped;
    const int subnormal = bits_of(add(float_of(size), float_of(kRounder))) - kRounder;
    const int code = size < kLeastNormal ? subnormal : normal < Largest ? normal : Largest;
    return u8(size > 0x7f800000 ? 0x7f : code | (bits_of(value) >> 24 & 0x80));
  }
};

struct float8_e4m3fn : Float8<3, 7, 0x7e> {
  static CUTTPY_INLINE float decode(u8 bits) {
    const int size = bits & 0x7f, half = (size == 0x7f ? 0x7e00 : size << 7) | (bits & 0x80) << 8;
    return multiply(half_to_float(u16(half)), 256.0f);
  }
};

struct float8_e5m2 : Float8<2, 15, 0x7b> {
  static CUTTPY_INLINE float decode(u8 bits) { return half_to_float(u16(bits << 8)); }
};

// This is only an exponent, which the MX formats have as the scale of each block.
struct float8_e8m0fnu : Readable<u8, float> {
  static CUTTPY_INLINE float decode(u8 bits) {
    const u32 is_least_or_nan = u8(bits + 1) < 2;
    return float_of(u32(bits) << 23 | is_least_or_nan << 22);
  }
};

// Each part's bytes are in the other order than the machine's.
template <class Native>
struct Swapped : Native {
  static constexpr bool swapped = true;
};

#define CUTTPY_SWAPPED(name) using name##_swapped = Swapped<name>;
CUTTPY_FORMATS(CUTTPY_SWAPPED)
#undef CUTTPY_SWAPPED

}  // namespace format

template <class Format>
struct alignas(sizeof(typename Format::Stored) * Format::parts) Number {
  typename Format::Stored part[Format::parts];
};

// Rounding to odd keeps a trace of the lost bits, so that a second rounding, to at least two bits fewer,
// gives what a single one would.
CUTTPY_INLINE float narrow_to_odd(double value) {
  const float nearest = narrow(value);
  const double error = magnitude(widen(nearest)) - magnitude(value);
  return float_of((bits_of(nearest) - (error > 0)) | (error > 0) | (error < 0));
}

// The same for a 64-bit integer: a double holds the result exactly.
template <class Integer>
CUTTPY_INLINE Integer shorten_to_odd(Integer value) {
  constexpr u64 kExact = 1ull << 53, kLost = 0x7ff, kBelowZero = Integer(-1) < 1 ? kExact : 0;
  const u64 bits = value;
  return bits + kBelowZero <= kExact + kBelowZero ? value
                                                  : Integer((bits | ((bits & kLost) + kLost)) & ~kLost);
}

template <class Format>
constexpr bool kWiderThanDouble =
    kSameType<typename Format::Stored, long long> || kSameType<typename Format::Stored, u64>;
