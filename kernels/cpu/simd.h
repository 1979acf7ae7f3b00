// The few vector operations that the kernels need, at the width that this file is compiled for.
// Shuffles stay within 16-byte lanes, where every instruction set has them.
#pragma once

#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "recipe.h"

namespace cuttpy {
namespace {

#ifdef __AVX2__
constexpr int kLanes = 2;
#else
constexpr int kLanes = 1;
#endif

template <class Element, int Lanes>
struct VectorOf {
  typedef Element Type __attribute__((vector_size(16 * Lanes)));
};

template <int Lanes>
using Vector = typename VectorOf<u8, Lanes>::Type;
using Lane = Vector<1>;

template <int Bytes>
using Unsigned =
    typename Choose<Bytes <= 2, Choose<Bytes == 1, u8, u16>, Choose<Bytes == 4, u32, u64>>::Type::Type;

CUTTPY_INLINE Offset least(Offset a, Offset b) { return a < b ? a : b; }

// Calls body(integral_constant<int, i>) for each i below N, so that arrays of vectors stay in registers.
template <class Body, int... I>
CUTTPY_INLINE void unroll(Body body, std::integer_sequence<int, I...>) {
  (body(std::integral_constant<int, I>{}), ...);
}

template <int N, class Body>
CUTTPY_INLINE void unroll(Body body) {
  unroll(body, std::make_integer_sequence<int, N>{});
}

#define CUTTPY_LAMBDA __attribute__((always_inline))

// Reads exactly Bytes bytes into the low end of a lane.
template <int Bytes>
CUTTPY_INLINE Lane load_low(const char* from) {
  if constexpr (Bytes == 16) {
    return load<Lane>(from);
  } else if constexpr (Bytes == 12) {
    auto words = (VectorOf<u32, 1>::Type)load_low<8>(from);
    words[2] = load<u32>(from + 8);
    return (Lane)words;
  } else {
    return (Lane) typename VectorOf<Unsigned<Bytes>, 1>::Type{load<Unsigned<Bytes>>(from)};
  }
}

// Writes exactly the Index-th piece of Bytes bytes of a lane.
template <int Bytes, int Index = 0>
CUTTPY_INLINE void store_piece(char* to, Lane lane) {
  if constexpr (Bytes == 16) {
    store(to, lane);
  } else if constexpr (Bytes == 12) {
    store_piece<8>(to, lane);
    store_piece<4, 2>(to + 8, lane);
  } else {
    store(to, ((typename VectorOf<Unsigned<Bytes>, 1>::Type)lane)[Index]);
  }
}

// A vector whose lane l is lane_at(l).
template <int Lanes, class LaneAt>
CUTTPY_INLINE Vector<Lanes> join(LaneAt lane_at) {
#ifdef __AVX2__
  if constexpr (Lanes == 2)
    return (Vector<2>)_mm256_set_m128i((__m128i)lane_at(1), (__m128i)lane_at(0));
  else
#endif
    return lane_at(0);
}

template <int Index>
CUTTPY_INLINE Lane lane_of(Lane lane) {
  return lane;
}

// In each lane, byte i of the result is byte mask[i] of the table, or 0 where mask[i] is 0x80.
CUTTPY_INLINE Lane lookup(Lane table, Lane mask) {
#if defined(__SSSE3__)
  return (Lane)_mm_shuffle_epi8((__m128i)table, (__m128i)mask);
#elif defined(__aarch64__)
  return (Lane)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)mask);
#else
  Lane found;
  for (int i = 0; i < 16; i++) found[i] = mask[i] < 16 ? table[mask[i]] : 0;
  return found;
#endif
}

#ifdef __AVX2__
template <int Index>
CUTTPY_INLINE Lane lane_of(Vector<2> vector) {
  return (Lane)_mm256_extracti128_si256((__m256i)vector, Index);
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

// In each lane, alternates the elements of the low (Half = 0) or high halves of a and b.
template <int Bytes, int Half, class V>
CUTTPY_INLINE V zip(V a, V b) {
  return zip<Bytes, Half>(a, b, std::make_integer_sequence<int, sizeof(V) / Bytes>{});
}

// Writes one aligned cache line without reading it first.
CUTTPY_INLINE void stream_line(char* to, const char* from) {
#if defined(__AVX2__)
  for (int i = 0; i < kLineBytes; i += 32) _mm256_stream_si256((__m256i*)(to + i), load<__m256i>(from + i));
#elif defined(__x86_64__)
  for (int i = 0; i < kLineBytes; i += 16) _mm_stream_si128((__m128i*)(to + i), load<__m128i>(from + i));
#else
  // Arm cores see whole lines being written, and skip the read themselves.
  std::memcpy(to, from, kLineBytes);
#endif
}

CUTTPY_INLINE void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace
}  // namespace cuttpy
