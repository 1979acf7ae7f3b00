// The operations on vectors of numbers that conversions need. AVX2, AVX-512 and NEON have them.
//
// A narrow operand lies in the low end of its register. The results have the bits of native/arithmetic.h.
#pragma once

#include "simd.h"

#if defined(__F16C__) || defined(__aarch64__)
#define CUTTPY_HAS_NUMBERS

namespace cuttpy {
namespace {

using Floats = VectorOf<float, kBlocks>::Type;
using Ints = VectorOf<int, kBlocks>::Type;
using Shorts = VectorOf<short, kBlocks>::Type;

constexpr Offset kVectorFloats = kVectorBytes / 4;

#ifdef __x86_64__
#ifdef __AVX512BW__
#define CUTTPY_OP(name) _mm512_##name
using Whole = __m512i;
using Half = __m256i;
CUTTPY_INLINE Half low_half(Register vector) { return _mm512_castsi512_si256((Whole)vector); }
CUTTPY_INLINE Register from_low_half(Half low) { return (Register)_mm512_castsi256_si512(low); }
CUTTPY_INLINE Register concatenate(Half low, Half high) {
  return (Register)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}
#else
#define CUTTPY_OP(name) _mm256_##name
using Whole = __m256i;
using Half = __m128i;
CUTTPY_INLINE Half low_half(Register vector) { return _mm256_castsi256_si128((Whole)vector); }
CUTTPY_INLINE Register from_low_half(Half low) { return (Register)_mm256_castsi128_si256(low); }
CUTTPY_INLINE Register concatenate(Half low, Half high) { return (Register)_mm256_set_m128i(high, low); }
#endif

CUTTPY_INLINE Register load_half(const char* from) { return from_low_half(load<Half>(from)); }

CUTTPY_INLINE Ints load_bytes_as_ints(const char* from) {
  return (Ints)CUTTPY_OP(cvtepu8_epi32)((__m128i)load_low<kVectorFloats>(from));
}

template <bool Signed>
CUTTPY_INLINE Ints widen_shorts(Register shorts) {
  return (Ints)(Signed ? CUTTPY_OP(cvtepi16_epi32)(low_half(shorts))
                       : CUTTPY_OP(cvtepu16_epi32)(low_half(shorts)));
}

// A signalling NaN comes out quiet.
CUTTPY_INLINE Floats widen_halves(Register halves) { return CUTTPY_OP(cvtph_ps)(low_half(halves)); }

CUTTPY_INLINE Register to_halves(Floats a, Floats b) {
  return concatenate(CUTTPY_OP(cvtps_ph)(a, _MM_FROUND_TO_NEAREST_INT),
                     CUTTPY_OP(cvtps_ph)(b, _MM_FROUND_TO_NEAREST_INT));
}

CUTTPY_INLINE Floats narrow_doubles(Register a, Register b) {
  using Doubles = VectorOf<double, kBlocks>::Type;
  return (Floats)concatenate((Half)CUTTPY_OP(cvtpd_ps)((Doubles)a), (Half)CUTTPY_OP(cvtpd_ps)((Doubles)b));
}

// Rounds to nearest. Outside 0 to 255 only the side is right, and a NaN gives 0 or less.
CUTTPY_INLINE Ints round_for_bytes(Floats values) {
  return (Ints)CUTTPY_OP(cvtps_epi32)(CUTTPY_OP(min_ps)(Floats{} + 255, values));
}

// Gives `weight` times the low half of each integer, plus its high half. Both halves are below 2^15.
CUTTPY_INLINE Ints weigh_halves(Ints values, int weight) {
  return (Ints)CUTTPY_OP(madd_epi16)((Whole)values, (Whole)(Ints{} + (1 << 16 | weight)));
}

// These narrow with saturation. Each block of the result has a's elements of that block, and then b's.
template <bool Signed>
CUTTPY_INLINE Shorts pack(Ints a, Ints b) {
  return (Shorts)(Signed ? CUTTPY_OP(packs_epi32)((Whole)a, (Whole)b)
                         : CUTTPY_OP(packus_epi32)((Whole)a, (Whole)b));
}

template <bool Signed>
CUTTPY_INLINE Register pack(Shorts a, Shorts b) {
  return (Register)(Signed ? CUTTPY_OP(packs_epi16)((Whole)a, (Whole)b)
                           : CUTTPY_OP(packus_epi16)((Whole)a, (Whole)b));
}
#undef CUTTPY_OP

#else
// NEON's forms of the same.
CUTTPY_INLINE Register load_half(const char* from) { return load_low<8>(from); }

template <bool Signed>
CUTTPY_INLINE Ints widen_shorts(Register shorts) {
  return Signed ? (Ints)vmovl_s16(vget_low_s16((int16x8_t)shorts))
                : (Ints)vmovl_u16(vget_low_u16((uint16x8_t)shorts));
}

CUTTPY_INLINE Ints load_bytes_as_ints(const char* from) {
  return widen_shorts<false>((Register)vmovl_u8(vget_low_u8((uint8x16_t)load_low<4>(from))));
}

CUTTPY_INLINE Floats widen_halves(Register halves) { return vcvt_f32_f16(vget_low_f16((float16x8_t)halves)); }
CUTTPY_INLINE Register to_halves(Floats a, Floats b) {
  return (Register)vcvt_high_f16_f32(vcvt_f16_f32(a), b);
}

CUTTPY_INLINE Floats narrow_doubles(Register a, Register b) {
  return vcvt_high_f32_f64(vcvt_f32_f64((float64x2_t)a), (float64x2_t)b);
}

CUTTPY_INLINE Ints round_for_bytes(Floats values) { return vcvtnq_s32_f32(values); }
CUTTPY_INLINE Ints weigh_halves(Ints values, int weight) {
  return (values & 0xffff) * weight + (values >> 16);
}

template <bool Signed>
CUTTPY_INLINE Shorts pack(Ints a, Ints b) {
  return Signed ? (Shorts)vqmovn_high_s32(vqmovn_s32(a), b) : (Shorts)vqmovun_high_s32(vqmovun_s32(a), b);
}

template <bool Signed>
CUTTPY_INLINE Register pack(Shorts a, Shorts b) {
  return Signed ? (Register)vqmovn_high_s16(vqmovn_s16(a), b) : (Register)vqmovun_high_s16(vqmovun_s16(a), b);
}
#endif

template <int Sources, int... I>
CUTTPY_INLINE Register unweave(Register packed, std::integer_sequence<int, I...>) {
  using Pieces = typename VectorOf<Unsigned<16 / Sources>, kBlocks>::Type;
  return (Register)__builtin_shufflevector((Pieces)packed, (Pieces)packed,
                                           (I % kBlocks * Sources + I / kBlocks)...);
}

// Puts the elements that were packed from two or four vectors back in their order.
template <int Sources>
CUTTPY_INLINE Register unweave(Register packed) {
  return unweave<Sources>(packed, std::make_integer_sequence<int, Sources * kBlocks>{});
}

// Loads 16 bits into the high half of each float.
CUTTPY_INLINE Floats load_high_halves(const char* from) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  const Register both = (Register)_mm256_broadcastsi128_si256(load<__m128i>(from));
  return (Floats)lookup(both, (Register)(counting<Ints>() * 0x02020000 + 0x01008080));
#else
  return (Floats)((VectorOf<u32, kBlocks>::Type)widen_shorts<false>(load_half(from)) << 16);
#endif
}

// A signalling NaN stays one.
CUTTPY_INLINE Floats from_halves(Register halves) {
  const Ints signals = widen_shorts<true>((Register)(((Shorts)halves & 0x7e00) == 0x7c00));
  return (Floats)((Ints)widen_halves(halves) & ~(signals & 0x400000));
}

}  // namespace
}  // namespace cuttpy
#endif
