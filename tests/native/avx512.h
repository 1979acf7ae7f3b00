// Lets a processor with AVX2 run the AVX-512 kernels. test_native.py includes this before every file.
//
// SIMDe emulates most of their instructions. The few that it lacks act element by element, so each is its
// AVX2 form on both halves. The kernels use no masked load or store, whose faults an emulation would hide.
#pragma once

#define __builtin_cpu_supports(feature) true

#ifdef EMULATES_AVX512
#include <immintrin.h>
#include <simde/x86/avx512.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

template <class Result, class Operand, class Half, class Operation>
static Result by_halves(const Operand& operand, Half, Operation operation) {
  Result result;
  for (int i = 0; i < 2; i++) {
    Half half = {};
    std::memcpy(&half, (const char*)&operand + i * sizeof operand / 2, sizeof operand / 2);
    const auto made = operation(half);
    static_assert(sizeof made == sizeof result / 2);
    std::memcpy((char*)&result + i * sizeof made, &made, sizeof made);
  }
  return result;
}

static inline void store_aligned(void* to, const __m512i& vector) {
  if (std::uintptr_t(to) % 64) std::abort();
  std::memcpy(to, &vector, 64);
}

#undef _mm512_cvtps_ph
#undef _mm512_inserti64x4
#undef _mm512_shuffle_i32x4
#define BY_HALVES(Result, Half, operand, ...) \
  by_halves<Result>(operand, Half{}, [](Half x) { return __VA_ARGS__; })
#define _mm512_cvtepu8_epi32(a) BY_HALVES(__m512i, __m128i, a, _mm256_cvtepu8_epi32(x))
#define _mm512_cvtepi16_epi32(a) BY_HALVES(__m512i, __m128i, a, _mm256_cvtepi16_epi32(x))
#define _mm512_cvtepu16_epi32(a) BY_HALVES(__m512i, __m128i, a, _mm256_cvtepu16_epi32(x))
#define _mm512_cvtph_ps(a) BY_HALVES(__m512, __m128i, a, _mm256_cvtph_ps(x))
#define _mm512_cvtps_ph(a, rounding) BY_HALVES(__m256i, __m256, a, _mm256_cvtps_ph(x, rounding))
#define _mm512_cvtpd_ps(a) BY_HALVES(__m256, __m256d, a, _mm256_cvtpd_ps(x))
#define _mm512_cvtps_epi32(a) BY_HALVES(__m512i, __m256, a, _mm256_cvtps_epi32(x))
#define _mm512_stream_si512 store_aligned

#define _mm512_castsi256_si512 simde_mm512_castsi256_si512
#define _mm512_castsi512_si256 simde_mm512_castsi512_si256
#define _mm512_inserti64x4 simde_mm512_inserti64x4
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_min_ps simde_mm512_min_ps
#define _mm512_packs_epi16 simde_mm512_packs_epi16
#define _mm512_packs_epi32 simde_mm512_packs_epi32
#define _mm512_packus_epi16 simde_mm512_packus_epi16
#define _mm512_packus_epi32 simde_mm512_packus_epi32
#define _mm512_permutex2var_epi8 simde_mm512_permutex2var_epi8
#define _mm512_permutex2var_epi32 simde_mm512_permutex2var_epi32
#define _mm512_shuffle_epi8 simde_mm512_shuffle_epi8
#define _mm512_shuffle_i32x4 simde_mm512_shuffle_i32x4
#define _mm512_sll_epi32 simde_mm512_sll_epi32
#define _mm512_srl_epi32 simde_mm512_srl_epi32

#define __AVX512BW__ 1
#ifdef EMULATES_VBMI
#define __AVX512VBMI__ 1
#endif
#endif
