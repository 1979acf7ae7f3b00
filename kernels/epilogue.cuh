// The epilogue, out = alpha * op(x) + beta * out, for one element. Both back ends compile this file.
//
// Its includer supplies CUTTPY_INLINE, the integer names and the rounded operations: ptx.cuh on a GPU,
// native/arithmetic.h on the host. Arithmetic is in the wider of the two types, float32 at least, with no
// fused multiply-add, and its result is rounded once to the destination type.
#pragma once

// One struct for each dtype, under NumPy's name. `Stored` is one real part as it lies in memory.
namespace format {

template <class Part, class Arithmetic, int Parts = 1>
struct Plain {
  using Stored = Part;
  using Wide = Arithmetic;
  static constexpr int parts = Parts;
  static CUTTPY_INLINE Wide decode(Stored value) { return Wide(value); }
  static CUTTPY_INLINE Stored encode(Wide value) { return Stored(value); }
};

using int8 = Plain<signed char, float>;
using uint8 = Plain<u8, float>;
using int16 = Plain<short, float>;
using uint16 = Plain<u16, float>;
using float32 = Plain<float, float>;
using float64 = Plain<double, double>;
using complex64 = Plain<float, float, 2>;
using complex128 = Plain<double, double, 2>;

struct float16 : Plain<u16, float> {
  static CUTTPY_INLINE float decode(u16 bits) { return half_to_float(bits); }
  static CUTTPY_INLINE u16 encode(float value) { return float_to_half(value); }
};

struct bfloat16 : Plain<u16, float> {
  static CUTTPY_INLINE float decode(u16 bits) { return float_of(u32(bits) << 16); }
  static CUTTPY_INLINE u16 encode(float value) {
    const u32 bits = bits_of(value), nearest_even = bits + 0x7fff + (bits >> 16 & 1);
    const bool nan = (bits & 0x7fffffff) > 0x7f800000;
    return u16((nan ? bits | 0x400000 : nearest_even) >> 16);
  }
};

}  // namespace format

// Rounding to odd keeps a trace of the lost bits, so that a second rounding to 16 bits gives what a
// single one would.
CUTTPY_INLINE float narrow_to_odd(double value) {
  const float nearest = narrow(value);
  const double error = magnitude(widen(nearest)) - magnitude(value);
  return float_of((bits_of(nearest) - (error > 0)) | (error > 0) | (error < 0));
}

template <bool First, class A, class B>
struct Choose {
  using Type = A;
};
template <class A, class B>
struct Choose<false, A, B> {
  using Type = B;
};

// How alpha or beta acts. A real factor scales the two parts of a complex number separately, so that
// an infinity does not meet a zero.
enum Factor : u32 { kZero, kOne, kReal, kComplex };

struct Scaling {
  double alpha[2], beta[2];
  float alpha32[2], beta32[2];
  Factor alpha_kind, beta_kind;
};

template <class Format>
struct alignas(sizeof(typename Format::Stored) * Format::parts) Number {
  typename Format::Stored part[Format::parts];
};

template <class From, class To, bool Conjugate>
struct Convert {
  using In = Number<From>;
  using Out = Number<To>;
  static constexpr int parts = To::parts;
  static constexpr bool in_double = sizeof(typename From::Wide) == 8 || sizeof(typename To::Wide) == 8;
  using Wide = typename Choose<in_double, double, float>::Type;

  // `old` is looked at only if beta_kind is not kZero.
  static CUTTPY_INLINE Out apply(In in, Out old, const Scaling& scaling, Factor alpha_kind,
                                 Factor beta_kind) {
    Wide value[parts], kept[parts];
    for (int i = 0; i < parts; i++) value[i] = decode<From>(in.part[i]);
    if constexpr (Conjugate) value[1] = negate(value[1]);
    scale(value, alpha_kind, scaling.alpha, scaling.alpha32);
    if (beta_kind != kZero) {
      for (int i = 0; i < parts; i++) kept[i] = decode<To>(old.part[i]);
      scale(kept, beta_kind, scaling.beta, scaling.beta32);
      for (int i = 0; i < parts; i++) value[i] = add(value[i], kept[i]);
    }
    Out out;
    for (int i = 0; i < parts; i++) out.part[i] = encode(value[i]);
    return out;
  }

 private:
  template <class Format>
  static CUTTPY_INLINE Wide decode(typename Format::Stored stored) {
    if constexpr (sizeof(typename Format::Wide) == sizeof(Wide)) {
      return Format::decode(stored);
    } else {
      return widen(Format::decode(stored));
    }
  }

  static CUTTPY_INLINE typename To::Stored encode(Wide value) {
    if constexpr (sizeof(typename To::Wide) == sizeof(Wide)) {
      return To::encode(value);
    } else {
      return To::encode(sizeof(typename To::Stored) == 4 ? narrow(value) : narrow_to_odd(value));
    }
  }

  static CUTTPY_INLINE void scale(Wide* value, Factor kind, const double* by64, const float* by32) {
    if (kind == kOne) return;
    const Wide real = in_double ? Wide(by64[0]) : Wide(by32[0]);
    if constexpr (parts == 2) {
      if (kind == kComplex) {
        const Wide imag = in_double ? Wide(by64[1]) : Wide(by32[1]), a = value[0], b = value[1];
        value[0] = add(multiply(real, a), negate(multiply(imag, b)));
        value[1] = add(multiply(real, b), multiply(imag, a));
        return;
      }
    }
    for (int i = 0; i < parts; i++) value[i] = multiply(real, value[i]);
  }
};
