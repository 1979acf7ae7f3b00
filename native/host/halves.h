// F16C's conversions, with the bits of those in arithmetic.h.
#pragma once

#include "simd.h"

#ifdef __F16C__
namespace cuttpy {
namespace {

// The instruction would make a signalling NaN quiet.
CUTTPY_INLINE __m256 from_halves(__m128i halves) {
  const __m128i signals = _mm_cmpeq_epi16(halves & _mm_set1_epi16(0x7e00), _mm_set1_epi16(0x7c00));
  const __m256i quiet_bits = _mm256_cvtepi16_epi32(signals) & _mm256_set1_epi32(0x400000);
  return _mm256_andnot_ps(__m256(quiet_bits), _mm256_cvtph_ps(halves));
}

CUTTPY_INLINE __m128i to_halves(__m256 values) { return _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT); }

}  // namespace
}  // namespace cuttpy
#endif
