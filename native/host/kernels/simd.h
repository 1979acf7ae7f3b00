// The few vector operations that the kernels need, at the width that this file is compiled for. A new
// instruction set supplies these, and no kernel of its own. Most shuffles stay within a 128-bit block, where
// every instruction set has them.
//
// The build compiles this folder once for each instruction set. So whatever a file here defines is inlined,
// has internal linkage, or is named after its set. Otherwise the linker could give one set's code to another.
#pragma once

#include <utility>

#if defined(__x86_64__)
// GCC 12 warns of the operands that its own AVX-512 intrinsics leave undefined.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "../recipe.h"

namespace cuttpy {
namespace {

#if defined(__AVX512BW__)
constexpr int kBlocks = 4;
#elif defined(__AVX2__)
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
using Register = Vector<kBlocks>;

constexpr Offset kVectorBytes = sizeof(Register);
constexpr int kLineVectors = kLineBytes / kVectorBytes;

// One cache line, in registers.
struct Line {
  Register parts[kLineVectors];
};

template <int Bytes>
using Unsigned =
    typename Choose<Bytes <= 2, Choose<Bytes == 1, u8, u16>, Choose<Bytes == 4, u32, u64>>::Type::Type;

CUTTPY_INLINE Offset least(Offset a, Offset b) { return a < b ? a : b; }

#define CUTTPY_LAMBDA __attribute__((always_inline))

// This names a function after the instruction set that it is built for, as machine.cpp expects.
#define CUTTPY_ENTRY(name) CUTTPY_PASTE(name, CUTTPY_TIER)
#define CUTTPY_PASTE(name, tier) CUTTPY_PASTE_EXPANDED(name, tier)
#define CUTTPY_PASTE_EXPANDED(name, tier) name##_##tier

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

// In each block, byte i of the result is byte mask[i] of the table, or 0 where mask[i] has its top bit set.
#if defined(__SSSE3__)
CUTTPY_INLINE Block lookup(Block table, Block mask) {
  return (Block)_mm_shuffle_epi8((__m128i)table, (__m128i)mask);
}
#elif defined(__aarch64__)
CUTTPY_INLINE Block lookup(Block table, Block mask) {
  return (Block)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)mask);
}
#else
CUTTPY_INLINE Block lookup(Block table, Block mask) {
  for (int i = 0; i < 16; i++) mask[i] = mask[i] & 0x80 ? 0 : table[mask[i] & 15];
  return mask;
}
#endif

#ifdef __AVX512BW__
CUTTPY_INLINE Vector<4> lookup(Vector<4> table, Vector<4> mask) {
  return (Vector<4>)_mm512_shuffle_epi8((__m512i)table, (__m512i)mask);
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

template <class V, int... I>
CUTTPY_INLINE V counting(std::integer_sequence<int, I...>) {
  return V{I...};
}

// Element i of the result is i.
template <class V = Register>
CUTTPY_INLINE V counting() {
  return counting<V>(std::make_integer_sequence<int, sizeof(V) / sizeof(V{}[0])>{});
}

// Calls make(offset in the line) for each vector of a line.
template <class Make>
CUTTPY_INLINE Line make_line(Make make) {
  Line line;
#pragma GCC unroll 4
  for (int i = 0; i < kLineVectors; i++) line.parts[i] = make(i * kVectorBytes);
  return line;
}

CUTTPY_INLINE Line load_line(const char* from) {
  return make_line([&](Offset at) CUTTPY_LAMBDA { return load<Register>(from + at); });
}

CUTTPY_INLINE void store_line(char* to, const Line& line) {
#pragma GCC unroll 4
  for (int i = 0; i < kLineVectors; i++) store(to + i * kVectorBytes, line.parts[i]);
}

// Reads a line from each of kBlocks rows. Block b of by_block[k] is then block k of row b.
template <class Row>
CUTTPY_INLINE void load_lines_by_block(Row row, Register* by_block) {
#ifdef __AVX512BW__
  const __m512i a = load<__m512i>(row(0)), b = load<__m512i>(row(1));
  const __m512i c = load<__m512i>(row(2)), d = load<__m512i>(row(3));
  const __m512i low_ab = _mm512_shuffle_i32x4(a, b, 0x44), high_ab = _mm512_shuffle_i32x4(a, b, 0xee);
  const __m512i low_cd = _mm512_shuffle_i32x4(c, d, 0x44), high_cd = _mm512_shuffle_i32x4(c, d, 0xee);
  by_block[0] = (Register)_mm512_shuffle_i32x4(low_ab, low_cd, 0x88);
  by_block[1] = (Register)_mm512_shuffle_i32x4(low_ab, low_cd, 0xdd);
  by_block[2] = (Register)_mm512_shuffle_i32x4(high_ab, high_cd, 0x88);
  by_block[3] = (Register)_mm512_shuffle_i32x4(high_ab, high_cd, 0xdd);
#else
  const char *const first = row(0), *const second = row(kBlocks - 1);
#pragma GCC unroll 4
  for (int k = 0; k < 4; k++) by_block[k] = load_blocks<16, kBlocks>(first + 16 * k, second + 16 * k);
#endif
}

// Gives the last `held` bytes of `before`, and then the first bytes of `after`. `held` is less than 64.
//
// An unaligned load from memory would do the same. But if it spanned two recent stores, it would wait until
// every non-temporal store before them had left the core.
CUTTPY_INLINE Line join(const Line& before, const Line& after, Offset held) {
#if defined(__AVX512VBMI__)
  const Register index = counting() + u8(kLineBytes - held);
  return {
      (Register)_mm512_permutex2var_epi8((__m512i)before.parts[0], (__m512i)index, (__m512i)after.parts[0])};
#elif defined(__AVX512BW__)
  // Each word of the result is made from two neighbours. A shift by 32 bits gives 0.
  const int skipped = int(kLineBytes - held), bits = 8 * (skipped % 4);
  auto words = [&](int first) CUTTPY_LAMBDA {
    const auto index = counting<VectorOf<int, 4>::Type>() + first;
    return _mm512_permutex2var_epi32((__m512i)before.parts[0], (__m512i)index, (__m512i)after.parts[0]);
  };
  return {(Register)(_mm512_srl_epi32(words(skipped / 4), _mm_cvtsi32_si128(bits)) |
                     _mm512_sll_epi32(words(skipped / 4 + 1), _mm_cvtsi32_si128(32 - bits)))};
#elif defined(__AVX2__)
  // Most arrays start on a whole block, and then so do most runs.
  if (held % 16 == 0) {
    auto between = [](Register low, Register high) CUTTPY_LAMBDA {
      return (Register)_mm256_permute2x128_si256((__m256i)low, (__m256i)high, 0x21);
    };
    const Register middle = between(before.parts[1], after.parts[0]);
    if (held == 16) return {middle, between(after.parts[0], after.parts[1])};
    if (held == 48) return {between(before.parts[0], before.parts[1]), middle};
    return held ? Line{before.parts[1], after.parts[0]} : after;
  }
  // Otherwise the wanted bytes are merged into one line, which is then rotated: within blocks, within
  // vectors, and between the two vectors.
  auto choose = [](Register a, Register b, Register bits, int bit) CUTTPY_LAMBDA {
    return (Register)_mm256_blendv_epi8((__m256i)a, (__m256i)b, _mm256_slli_epi16((__m256i)bits, 7 - bit));
  };
  const Register index = counting() - u8(held);
  const Line turned = make_line([&](Offset at) CUTTPY_LAMBDA {
    const int i = int(at / kVectorBytes);
    const Register merged = choose(after.parts[i], before.parts[i], counting() + u8(at) + u8(held), 6);
    const Register within = lookup(merged, index & 15);
    return choose(within, (Register)_mm256_permute2x128_si256((__m256i)within, (__m256i)within, 1),
                  index ^ counting(), 4);
  });
  return {choose(turned.parts[0], turned.parts[1], index, 5),
          choose(turned.parts[1], turned.parts[0], index, 5)};
#else
  const Line both[2] = {before, after};
  const char* const blocks = reinterpret_cast<const char*>(both) + (kLineBytes - 1 - held) / 16 * 16;
  const u8 skipped = u8(16 - held % 16);
  const Block index = counting() + skipped, in_second = Block(index > 15);
  return make_line([&](Offset at) CUTTPY_LAMBDA {
    return lookup(load<Block>(blocks + at), index | in_second) |
           lookup(load<Block>(blocks + at + 16), (index & 15) | ~in_second);
  });
#endif
}

// Writes an aligned vector without reading its cache line first. The rest of that line must follow soon.
template <class V>
CUTTPY_INLINE void store_nontemporal(char* to, V vector) {
#ifdef __x86_64__
  if constexpr (sizeof(V) == 16) {
    _mm_stream_si128((__m128i*)to, (__m128i)vector);
  } else if constexpr (sizeof(V) == 32) {
    _mm256_stream_si256((__m256i*)to, (__m256i)vector);
  } else {
    _mm512_stream_si512((__m512i*)to, (__m512i)vector);
  }
#else
  // Arm's cores notice when whole lines are being written, and skip the read themselves.
  store(to, vector);
#endif
}

CUTTPY_INLINE void store_nontemporal(char* to, const Line& line) {
#pragma GCC unroll 4
  for (int i = 0; i < kLineVectors; i++) store_nontemporal(to + i * kVectorBytes, line.parts[i]);
}

// Other threads may not see non-temporal stores until this is called.
CUTTPY_INLINE void fence_nontemporal() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace
}  // namespace cuttpy
