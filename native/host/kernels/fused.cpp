#include "fused.h"

#include "nontemporal.h"
#include "numbers.h"

#ifdef CUTTPY_HAS_NUMBERS
namespace cuttpy {
namespace {

// Each of these formats decodes one vector of floats, and encodes one vector from as many as that takes. Its
// `order` puts the bytes of each part in the machine's order.

// These are floats, or any other bytes that are not to change.
struct Words {
  static constexpr int kBytes = 4;
  static CUTTPY_INLINE Floats decode(const char* from, Register order) {
    return (Floats)lookup(load<Register>(from), order);
  }
  static CUTTPY_INLINE Register encode(const Floats* values) { return (Register)values[0]; }
};

struct Float64 {
  static constexpr int kBytes = 8;
  static CUTTPY_INLINE Floats decode(const char* from, Register order) {
    return narrow_doubles((Register)Words::decode(from, order),
                          (Register)Words::decode(from + kVectorBytes, order));
  }
};

template <bool Signed>
struct Int16 {
  static constexpr int kBytes = 2;
  static CUTTPY_INLINE Floats decode(const char* from, Register order) {
    return __builtin_convertvector(widen_shorts<Signed>(lookup(load_half(from), order)), Floats);
  }
};

struct Float16 {
  static constexpr int kBytes = 2;
  static CUTTPY_INLINE Floats decode(const char* from, Register order) {
    return from_halves(lookup(load_half(from), order));
  }
  static CUTTPY_INLINE Register encode(const Floats* values) { return to_halves(values[0], values[1]); }
};

struct Bfloat16 {
  using Bits = VectorOf<u32, kBlocks>::Type;
  static constexpr int kBytes = 2;
  static CUTTPY_INLINE Floats decode(const char* from, Register order) {
    return (Floats)((Bits)widen_shorts<false>(lookup(load_half(from), order)) << 16);
  }
  static CUTTPY_INLINE Register encode(const Floats* values) {
    auto round = [&](int i) CUTTPY_LAMBDA {
      const Bits bits = (Bits)values[i];
      return (Ints)((values[i] != values[i] ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    };
    return unweave<2>((Register)pack<false>(round(0), round(1)));
  }
};

// Encoding float8 takes long enough that its sources do without the other byte order and signalling NaNs.
struct NativeFloat16 {
  static constexpr int kBytes = 2;
  static CUTTPY_INLINE Floats decode(const char* from, Register) { return widen_halves(load_half(from)); }
};

struct NativeBfloat16 {
  static constexpr int kBytes = 2;
  static CUTTPY_INLINE Floats decode(const char* from, Register) { return load_high_halves(from); }
};

// Packs get(0) to get(3) into bytes, with saturation. The result is still to be unwoven.
template <bool Signed, class Get>
CUTTPY_INLINE Register pack_four(Get get) {
  return pack<Signed>(pack<true>(get(0), get(1)), pack<true>(get(2), get(3)));
}

struct Uint8 {
  static constexpr int kBytes = 1;
  static CUTTPY_INLINE Floats decode(const char* from, Register) {
    return __builtin_convertvector(load_bytes_as_ints(from), Floats);
  }
  static CUTTPY_INLINE Register encode(const Floats* values) {
    return unweave<4>(pack_four<false>([&](int i) CUTTPY_LAMBDA { return round_for_bytes(values[i]); }));
  }
};

// A size is added to a power of two so large that floats near it are one float8 step apart. The addition
// does the rounding, and leaves the number of steps in the sum's low half and the exponent in its high half.
template <int FractionBits, int Bias, u8 Largest>
struct Float8 {
  static constexpr int kBytes = 1;
  static CUTTPY_INLINE Register encode(const Floats* values) {
    constexpr int kDropped = 23 - FractionBits, kLeastRounder = (128 - Bias + kDropped) << 23;
    constexpr int kShift = 7 - FractionBits;
    auto round = [&](int i) CUTTPY_LAMBDA {
      const Ints bits = (Ints)values[i], rounder = (Ints)((Floats)(bits & 0x7f800000) * float(1 << kDropped));
      const Floats sum =
          (Floats)(bits & 0x7fffffff) + (Floats)(rounder > kLeastRounder ? rounder : kLeastRounder);
      return weigh_halves((Ints)sum, 1 << kShift);
    };
    // The codes are raised so that packing them saturates at the largest.
    constexpr u8 kRaised = 255 - Largest;
    auto codes = [&](int i) CUTTPY_LAMBDA {
      using Codes = VectorOf<u16, kBlocks>::Type;
      const Codes packed = (Codes)pack<true>(round(i), round(i + 1));
      return (Shorts)((packed - u16((kLeastRounder >> 16) - (kRaised << kShift))) >> kShift);
    };
    using Signed = VectorOf<signed char, kBlocks>::Type;
    const Register sizes = pack<false>(codes(0), codes(2)) - kRaised;
    const Register signs = pack_four<true>([&](int i) CUTTPY_LAMBDA { return (Ints)values[i]; }) & 0x80;
    const Register nans = pack_four<true>([&](int i) CUTTPY_LAMBDA { return values[i] != values[i]; });
    return unweave<4>((Signed)nans < 0 ? 0x7f : sizes | signs);
  }
};

using E4m3 = Float8<3, 7, 0x7e>;
using E5m2 = Float8<2, 15, 0x7b>;

// Real is the type of the arithmetic, or void for none.
template <class From, class Real, class To, Sharing Shares>
void write_runs(const Output& output, const Piece& piece, int reversed_bytes, Prefetcher& prefetcher) {
  constexpr bool kScales = !kSameType<Real, void>;
  constexpr int kDecoded = 4 / To::kBytes, kGroup = kDecoded * kLineVectors > 4 ? 1 : 2;
  typedef typename VectorOf<typename Choose<kScales, Real, float>::Type, kBlocks>::Type Reals;
  const char* const alphas = static_cast<const char*>(piece.factors.alpha);
  const char* const biases = static_cast<const char*>(piece.factors.other);
  const Register order = (counting() & 15) ^ u8(reversed_bytes - 1);
  Reals alpha = {}, bias = {};
  // Subtracting zero fills a vector, and keeps the sign of a zero.
  if constexpr (kScales) alpha = load<Real>(alphas) - Reals(), bias = load<Real>(biases) - Reals();

  auto make = [&](const char* run, Offset line_at) CUTTPY_LAMBDA {
    const char* const from =
        run + (From::kBytes >= To::kBytes ? line_at * (From::kBytes / To::kBytes)
                                          : Offset(u64(line_at) * From::kBytes / To::kBytes));
    return make_line([&](Offset at) CUTTPY_LAMBDA {
      Floats values[kDecoded];
#pragma GCC unroll 4
      for (int i = 0; i < kDecoded; i++) {
        values[i] = From::decode(from + (at / To::kBytes + i * kVectorFloats) * From::kBytes, order);
        const Offset factors_at = (line_at + at) * kDecoded + i * kVectorBytes;
        if constexpr (Shares == Sharing::by_block) {
          const Offset block = (line_at >> kBlockShift) + ((at + i * kVectorFloats) >> kBlockShift);
          alpha = load<Real>(alphas + block * sizeof(Real)) - Reals();
          bias = load<Real>(biases + block * sizeof(Real)) - Reals();
        }
        if constexpr (Shares == Sharing::by_element)
          alpha = load<Reals>(alphas + factors_at), bias = load<Reals>(biases + factors_at);
        if constexpr (kScales) values[i] = (Floats)(alpha * (Reals)values[i] + bias);
      }
      return To::encode(values);
    });
  };

  const Offset bytes = output.runs.bytes;
  const bool nontemporal = output.carries;
  auto write = [&](const char* from, char* to, Carry& carry, Prefetcher& ahead) CUTTPY_LAMBDA {
    auto make_at = [&](Offset at) CUTTPY_LAMBDA { return make(from, at); };
    if (nontemporal) return write_nontemporal<kGroup>(make_at, to, bytes, carry, ahead);
    Offset next = 0;
#pragma GCC unroll 1
    while (next + kGroup * kLineBytes <= bytes) {
      ahead.worked(kGroup * kLineBytes);
#pragma GCC unroll 2
      for (int i = 0; i < kGroup; i++, next += kLineBytes) store_line(to + next, make_at(next));
    }
    ahead.worked(bytes - next);
#pragma GCC unroll 1
    for (; next < bytes; next += kLineBytes) {
      // The last line overlaps the one before it.
      const Offset at = least(next, bytes - kLineBytes);
      store_line(to + at, make_at(at));
    }
  };
  for_each_run(output, prefetcher, write);
}

template <class From, class To, class Real = float>
void scaled(const Output& output, const Piece& piece, int reversed_bytes, Prefetcher& ahead) {
  auto write = write_runs<From, Real, To, Sharing::all>;
  if (piece.sharing == Sharing::by_element) write = write_runs<From, Real, To, Sharing::by_element>;
  if constexpr (To::kBytes == 1)
    if (piece.sharing == Sharing::by_block) write = write_runs<From, Real, To, Sharing::by_block>;
  write(output, piece, reversed_bytes, ahead);
}

template <class From, class To>
constexpr auto unscaled = write_runs<From, void, To, Sharing::all>;

struct Kernel {
  Format from, to;
  decltype(Fused::write) scaled, unscaled = scaled;  // One serves both where multiplying by 1 changes no bit.
};

// Only float8 takes long enough to encode that AVX-512 is worth its time in the build.
constexpr Kernel kKernels[] = {
#ifndef __AVX512BW__
    {Format::uint8, Format::float32, scaled<Uint8, Words>},
    {Format::uint8, Format::float16, scaled<Uint8, Float16>},
    {Format::uint8, Format::bfloat16, scaled<Uint8, Bfloat16>},
    {Format::int16, Format::float32, scaled<Int16<true>, Words>},
    {Format::uint16, Format::float32, scaled<Int16<false>, Words>},
    {Format::float32, Format::uint8, scaled<Words, Uint8>},
    {Format::float32, Format::float16, scaled<Words, Float16>, unscaled<Words, Float16>},
    {Format::float32, Format::bfloat16, scaled<Words, Bfloat16>, unscaled<Words, Bfloat16>},
    {Format::float32, Format::float32, scaled<Words, Words>, nullptr},
    {Format::float64, Format::float64, scaled<Words, Words, double>, nullptr},
    {Format::float16, Format::float32, nullptr, unscaled<Float16, Words>},
    {Format::bfloat16, Format::float32, nullptr, unscaled<Bfloat16, Words>},
    {Format::float64, Format::float32, nullptr, unscaled<Float64, Words>},
#endif
    {Format::float16, Format::float8_e4m3fn, scaled<NativeFloat16, E4m3>},
    {Format::float16, Format::float8_e5m2, scaled<NativeFloat16, E5m2>},
    {Format::bfloat16, Format::float8_e4m3fn, scaled<NativeBfloat16, E4m3>},
    {Format::bfloat16, Format::float8_e5m2, scaled<NativeBfloat16, E5m2>},
    {Format::float32, Format::float8_e4m3fn, scaled<Words, E4m3>},
    {Format::float32, Format::float8_e5m2, scaled<Words, E5m2>},
};

}  // namespace

FindFused find_fused_avx2;

Fused CUTTPY_ENTRY(find_fused)(const Epilogue& epilogue, const Scaling& scaling, Offset from_bytes) {
  const Format from = unswapped(epilogue.from);
  const bool to_float8 = epilogue.to == Format::float8_e4m3fn || epilogue.to == Format::float8_e5m2;
  if (epilogue.conjugate || (to_float8 && is_swapped(epilogue.from))) return {};
  const bool complex = from == Format::complex64 || from == Format::complex128 || from == Format::complex256;
  const int part_bytes = int(from_bytes) >> complex;
#ifdef __AVX512BW__
  if (!to_float8 || from == epilogue.to) return find_fused_avx2(epilogue, scaling, from_bytes);
#else
  if (from == unswapped(epilogue.to) && scaling.changes_nothing())
    return {unscaled<Words, Words>, epilogue.from == epilogue.to ? 1 : part_bytes};
#endif
  for (const Kernel& kernel : kKernels)
    if (kernel.from == from && kernel.to == epilogue.to)
      return {scaling.changes_nothing() ? kernel.unscaled : kernel.scaled,
              is_swapped(epilogue.from) ? part_bytes : 1};
  return {};
}

}  // namespace cuttpy
#endif
