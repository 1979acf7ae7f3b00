// The few vector operations that the kernels need, at the width that this file is compiled for.
// Shuffles stay within 16-byte blocks, where every instruction set has them.
#pragma once

#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "../recipe.h"

namespace cuttpy {
namespace {

#ifdef __AVX2__
constexpr int kBlocks = 2;
#else
constexpr int kBlocks = 1;
#endif

template <class Element, int Blocks>
struct VectorOf {
  typedef Element Type __attribute__((vector_size(16 * Blocks)));
};

template <int Blocks>
using Vector = typename VectorOf<u8, Blocks>::Type;
using Block = Vector<1>;

template <int Bytes>
using Unsigned =
    typename Choose<Bytes <= 2, Choose<Bytes == 1, u8, u16>, Choose<Bytes == 4, u32, u64>>::Type::Type;

CUTTPY_INLINE Offset least(Offset a, Offset b) { return a < b ? a : b; }

#define CUTTPY_LAMBDA __attribute__((always_inline))

// Reads exactly Bytes bytes into the low end of a block.
template <int Bytes>
CUTTPY_INLINE Block load_low(const char* from) {
  if constexpr (Bytes == 16) {
    return load<Block>(from);
  } else {
    return (Block) typename VectorOf<Unsigned<Bytes>, 1>::Type{load<Unsigned<Bytes>>(from)};
  }
}

// Writes exactly one piece of Bytes bytes of a block.
template <int Bytes>
CUTTPY_INLINE void store_piece(char* to, Block block, int index) {
  if constexpr (Bytes == 16) {
    store(to, block);
  } else {
    store(to, ((typename VectorOf<Unsigned<Bytes>, 1>::Type)block)[index]);
  }
}

// Reads Bytes bytes into the low end of each block. A single block ignores `second`.
template <int Bytes, int Blocks>
CUTTPY_INLINE Vector<Blocks> load_blocks(const char* first, [[maybe_unused]] const char* second) {
#ifdef __AVX2__
  if constexpr (Blocks == 2)
    return (Vector<2>)_mm256_set_m128i((__m128i)load_low<Bytes>(second), (__m128i)load_low<Bytes>(first));
  else
#endif
    return load_low<Bytes>(first);
}

CUTTPY_INLINE Block block_of(Block block, int) { return block; }

// In each block, byte i of the result is byte mask[i] of the table, or 0 where mask[i] is 0x80.
#if defined(__SSSE3__)
#define CUTTPY_HAS_LOOKUP
CUTTPY_INLINE Block lookup(Block table, Block mask) {
  return (Block)_mm_shuffle_epi8((__m128i)table, (__m128i)mask);
}
#elif defined(__aarch64__)
#define CUTTPY_HAS_LOOKUP
CUTTPY_INLINE Block lookup(Block table, Block mask) {
  return (Block)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)mask);
}
#endif

#ifdef __AVX2__
CUTTPY_INLINE Block block_of(Vector<2> vector, int index) {
  return (Block)(index ? _mm256_extracti128_si256((__m256i)vector, 1)
                       : _mm256_castsi256_si128((__m256i)vector));
}

CUTTPY_INLINE Vector<2> lookup(Vector<2> table, Vector<2> mask) {
  return (Vector<2>)_mm256_shuffle_epi8((__m256i)table, (__m256i)mask);
}
#endif

template <int Bytes, int Half, class V, int... I>
CUTTPY_INLINE V zip(V a, V b, std::integer_sequence<int, I...>) {
  using Typed = typename VectorOf<Unsigned<Bytes>, sizeof(V) / 16>::Type;
  constexpr int n = 16 / Bytes;
  return (V)__builtin_shufflevector((Typed)a, (Typed)b,
                                    (I / n * n + Half * n / 2 + I % n / 2 + I % 2 * int(sizeof...(I)))...);
}

// In each block, alternates the elements of the low (Half = 0) or high halves of a and b.
template <int Bytes, int Half, class V>
CUTTPY_INLINE V zip(V a, V b) {
  return zip<Bytes, Half>(a, b, std::make_integer_sequence<int, sizeof(V) / Bytes>{});
}

CUTTPY_INLINE void copy_line(char* to, const char* from) {
  for (int i = 0; i < kLineBytes; i += 16 * kBlocks) store(to + i, load<Vector<kBlocks>>(from + i));
}

// Writes one aligned cache line without reading it first.
CUTTPY_INLINE void copy_line_nontemporal(char* to, const char* from) {
#if defined(__AVX2__)
  for (int i = 0; i < kLineBytes; i += 32) _mm256_stream_si256((__m256i*)(to + i), load<__m256i>(from + i));
#elif defined(__x86_64__)
  for (int i = 0; i < kLineBytes; i += 16) _mm_stream_si128((__m128i*)(to + i), load<__m128i>(from + i));
#else
  // Arm cores see whole lines being written, and skip the read themselves.
  std::memcpy(to, from, kLineBytes);
#endif
}

// A part of that.
#ifdef __AVX2__
CUTTPY_INLINE void store_nontemporal(char* to, Vector<2> vector) {
  _mm256_stream_si256((__m256i*)to, (__m256i)vector);
}
#endif

CUTTPY_INLINE void store_nontemporal(char* to, Block block) {
#ifdef __x86_64__
  _mm_stream_si128((__m128i*)to, (__m128i)block);
#else
  store(to, block);
#endif
}

CUTTPY_INLINE void fence_nontemporal() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

#ifdef __F16C__
// The instruction would make a signalling NaN quiet.
CUTTPY_INLINE __m256 from_halves(__m128i halves) {
  const __m128i signals = _mm_cmpeq_epi16(halves & _mm_set1_epi16(0x7e00), _mm_set1_epi16(0x7c00));
  const __m256i quiet_bits = _mm256_cvtepi16_epi32(signals) & _mm256_set1_epi32(0x400000);
  return _mm256_andnot_ps(__m256(quiet_bits), _mm256_cvtph_ps(halves));
}

CUTTPY_INLINE __m128i to_halves(__m256 values) { return _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT); }
#endif

}  // namespace
}  // namespace cuttpy
