// The build compiles this file once for each instruction set, as it does boxes.cpp.
#include "fused.h"

#include "nontemporal.h"

namespace cuttpy {
#ifdef __AVX2__
namespace {

using CUTTPY_ISA::LineJob;

// Each of these decodes eight values to a vector, and encodes 32 bytes from as many vectors as that takes.
// `order` puts the bytes of each part in the machine's order.

// Floats, or any other bytes that are not to change.
struct Whole {
  static constexpr int kBytes = 4;
  static CUTTPY_INLINE __m256 decode(const char* from, __m256i order) {
    return __m256(_mm256_shuffle_epi8(load<__m256i>(from), order));
  }
  static CUTTPY_INLINE __m256 encode(const __m256* values) { return values[0]; }
};

struct Float64 {
  static constexpr int kBytes = 8;
  static CUTTPY_INLINE __m256 decode(const char* from, __m256i order) {
    return _mm256_set_m128(_mm256_cvtpd_ps(__m256d(Whole::decode(from + 32, order))),
                           _mm256_cvtpd_ps(__m256d(Whole::decode(from, order))));
  }
};

struct Shorts {
  static constexpr int kBytes = 2;
  static CUTTPY_INLINE __m128i read(const char* from, __m256i order) {
    return _mm_shuffle_epi8(load<__m128i>(from), _mm256_castsi256_si128(order));
  }
};

template <bool Signed>
struct Int16 : Shorts {
  static CUTTPY_INLINE __m256 decode(const char* from, __m256i order) {
    const __m128i shorts = read(from, order);
    return _mm256_cvtepi32_ps(Signed ? _mm256_cvtepi16_epi32(shorts) : _mm256_cvtepu16_epi32(shorts));
  }
};

struct Float16 : Shorts {
  static CUTTPY_INLINE __m256 decode(const char* from, __m256i order) {
    return from_halves(read(from, order));
  }
  static CUTTPY_INLINE __m256 encode(const __m256* values) {
    return __m256(_mm256_set_m128i(to_halves(values[1]), to_halves(values[0])));
  }
};

struct Bfloat16 : Shorts {
  static CUTTPY_INLINE __m256 decode(const char* from, __m256i order) {
    return __m256(_mm256_slli_epi32(_mm256_cvtepu16_epi32(read(from, order)), 16));
  }
  static CUTTPY_INLINE __m256 encode(const __m256* values) {
    auto round = [&](int i) CUTTPY_LAMBDA {
      const auto bits = VectorOf<u32, 2>::Type(values[i]);
      return __m256i((values[i] != values[i] ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    };
    return __m256(_mm256_permute4x64_epi64(_mm256_packus_epi32(round(0), round(1)), 0xd8));
  }
};

struct Uint8 {
  static constexpr int kBytes = 1;
  static CUTTPY_INLINE __m256 decode(const char* from, __m256i) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<long long>(from))));
  }
  static CUTTPY_INLINE __m256 encode(const __m256* values) {
    // A NaN passes through the minimum, and becomes the least integer, which packs to 0.
    auto round = [&](int i) CUTTPY_LAMBDA {
      return _mm256_cvtps_epi32(_mm256_min_ps(_mm256_set1_ps(255), values[i]));
    };
    const __m256i packed =
        _mm256_packus_epi16(_mm256_packs_epi32(round(0), round(1)), _mm256_packs_epi32(round(2), round(3)));
    return __m256(_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
};

// The numbers from `first` on.
CUTTPY_INLINE Vector<2> counting(int first) {
  return Vector<2>(_mm256_setr_epi64x(0x0706050403020100, 0x0f0e0d0c0b0a0908, 0x1716151413121110,
                                      0x1f1e1d1c1b1a1918)) +
         u8(first);
}

// Wide is the type of the arithmetic, or void for none.
template <class From, class Wide, class To, bool ByElement>
class Maker {
 public:
  CUTTPY_INLINE Maker(CUTTPY_ISA::Converter::Operands factors, int reversed_bytes)
      : alphas_(static_cast<const char*>(factors.alpha)),
        biases_(static_cast<const char*>(factors.other)),
        order_(__m256i(counting(0) ^ u8(reversed_bytes - 1))) {
    if constexpr (kScales) alpha_ = load<Wide>(alphas_) - Wides(), bias_ = load<Wide>(biases_) - Wides();
  }

  static CUTTPY_INLINE Offset source_of(Offset result_bytes) {
    return From::kBytes >= To::kBytes ? result_bytes * (From::kBytes / To::kBytes)
                                      : result_bytes >> __builtin_ctz(To::kBytes / From::kBytes);
  }

  // The 32 bytes that start `at` bytes into the result of the run at `from`.
  CUTTPY_INLINE __m256 operator()(const char* from, Offset at) const {
    constexpr int kVectors = 4 / To::kBytes;
    __m256 values[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; i++) {
      values[i] = From::decode(from + source_of(at) + 8 * i * From::kBytes, order_);
      const Offset factors_at = at * kVectors + 32 * i;
      if constexpr (ByElement) {
        values[i] =
            __m256(load<Wides>(alphas_ + factors_at) * Wides(values[i]) + load<Wides>(biases_ + factors_at));
      } else if constexpr (kScales) {
        values[i] = __m256(alpha_ * Wides(values[i]) + bias_);
      }
    }
    return To::encode(values);
  }

 private:
  static constexpr bool kScales = !kSameType<Wide, void>;
  typedef typename VectorOf<typename Choose<kScales, Wide, float>::Type, 2>::Type Wides;

  const char *alphas_, *biases_;
  __m256i order_;
  Wides alpha_, bias_;
};

// What is left of a line that a run does not fill.
__attribute__((noinline)) void write_head(char* to, Carry& carry, __m256 first, __m256 second) {
  const __m256 head[2] = {first, second};
  const Offset held = std::uintptr_t(to) % kLineBytes;
  if (held && carry.end == to && carry.bytes == held)
    return stream_joined(to - held, carry, (const char*)head);
  release(carry);
  held ? copy_short(to, (const char*)head, kLineBytes - held) : copy_line_nontemporal(to, (const char*)head);
}

// As stream_stage does.
template <class Maker>
CUTTPY_INLINE void stream_lines(const Maker& make, const char* from, const char* readable, char* to,
                                Offset bytes, Carry& carry, Prefetcher& ahead) {
  auto stream = [&](Offset at, __m256 made) CUTTPY_LAMBDA { _mm256_stream_ps((float*)(to + at), made); };
  const Offset held = std::uintptr_t(to) % kLineBytes;
  if (__builtin_expect(carry.end == to && carry.bytes == held &&
                           (!held || (readable && from - readable >= make.source_of(held))),
                       true)) {
#pragma GCC unroll 2
    for (int at = 0; at < kLineBytes; at += 32) {
      const auto before = load<Vector<2>>((const char*)&carry + kLineBytes - held + at);
      stream(at - held, __m256(counting(at) < u8(held) ? before : Vector<2>(make(from, at - held))));
    }
  } else {
    write_head(to, carry, make(from, 0), make(from, 32));
  }
  Offset at = kLineBytes - held;
  for (Offset pairs = (bytes - kLineBytes) / (2 * kLineBytes); pairs; pairs--, at += 2 * kLineBytes) {
    ahead.worked(2 * kLineBytes);
#pragma GCC unroll 4
    for (int i = 0; i < 2 * kLineBytes; i += 32) stream(at + i, make(from, at + i));
  }
  ahead.worked((bytes - kLineBytes) % (2 * kLineBytes) + kLineBytes);
#pragma GCC unroll 1
  for (; at + kLineBytes <= bytes; at += kLineBytes)
    stream(at, make(from, at)), stream(at + 32, make(from, at + 32));
  store(carry.last_bytes, make(from, bytes - kLineBytes));
  store(carry.last_bytes + 32, make(from, bytes - 32));
  carry.end = to + bytes;
  carry.bytes = bytes - at;
}

// The last store overlaps the one before it.
template <class Maker>
CUTTPY_INLINE void store_lines(const Maker& make, const char* from, char* to, Offset bytes,
                               Prefetcher& ahead) {
  Offset at = 0;
  for (; at + 2 * kLineBytes <= bytes; at += 2 * kLineBytes) {
    ahead.worked(2 * kLineBytes);
#pragma GCC unroll 4
    for (int i = 0; i < 2 * kLineBytes; i += 32) store(to + at + i, make(from, at + i));
  }
  ahead.worked(bytes - at);
#pragma GCC unroll 1
  for (; at < bytes; at += 32) store(to + least(at, bytes - 32), make(from, least(at, bytes - 32)));
}

template <class From, class Wide, class To, bool ByElement>
void write_lines(const LineJob& job, int reversed_bytes, Prefetcher& prefetcher) {
  const Maker<From, Wide, To, ByElement> make(job.piece.factors, reversed_bytes);
  const Offsets *run = job.runs.starts.entries, *const last = run + job.runs.starts.count;
  const Offset bytes = job.runs.bytes;
  Prefetcher ahead = prefetcher;
  if (Carry* carry = job.carries) {
    for (Offset in_chain = 0; run != last; run++) {
      if (job.runs_per_chain == 1) fetch_seams(run, last, job.to, carry);
      stream_lines(make, job.from + run->from, job.readable, job.to + run->to, bytes, *carry, ahead);
      if (++in_chain == job.runs_per_chain) in_chain = 0, carry++;
    }
  } else {
    for (; run != last; run++) store_lines(make, job.from + run->from, job.to + run->to, bytes, ahead);
  }
  prefetcher = ahead;
}

template <class From, class Wide, class To>
void scale_lines(const LineJob& job, int reversed_bytes, Prefetcher& ahead) {
  (job.piece.by_element ? write_lines<From, Wide, To, true>
                        : write_lines<From, Wide, To, false>)(job, reversed_bytes, ahead);
}

template <class From, class To>
constexpr auto kScaled = scale_lines<From, float, To>;
template <class From, class To>
constexpr auto kUnscaled = write_lines<From, void, To, false>;

struct Kernel {
  Format from, to;
  decltype(CUTTPY_ISA::LineWriter::write) scaled, unscaled;
};

// Where multiplying by 1 can change no bit, one kernel serves both.
constexpr Kernel kKernels[] = {
    {Format::uint8, Format::float32, kScaled<Uint8, Whole>, kScaled<Uint8, Whole>},
    {Format::uint8, Format::float16, kScaled<Uint8, Float16>, kScaled<Uint8, Float16>},
    {Format::uint8, Format::bfloat16, kScaled<Uint8, Bfloat16>, kScaled<Uint8, Bfloat16>},
    {Format::int16, Format::float32, kScaled<Int16<true>, Whole>, kScaled<Int16<true>, Whole>},
    {Format::uint16, Format::float32, kScaled<Int16<false>, Whole>, kScaled<Int16<false>, Whole>},
    {Format::float32, Format::uint8, kScaled<Whole, Uint8>, kScaled<Whole, Uint8>},
    {Format::float32, Format::float16, kScaled<Whole, Float16>, kUnscaled<Whole, Float16>},
    {Format::float32, Format::bfloat16, kScaled<Whole, Bfloat16>, kUnscaled<Whole, Bfloat16>},
    {Format::float32, Format::float32, kScaled<Whole, Whole>, nullptr},
    {Format::float64, Format::float64, scale_lines<Whole, double, Whole>, nullptr},
    {Format::float16, Format::float32, nullptr, kUnscaled<Float16, Whole>},
    {Format::bfloat16, Format::float32, nullptr, kUnscaled<Bfloat16, Whole>},
    {Format::float64, Format::float32, nullptr, kUnscaled<Float64, Whole>},
};

}  // namespace
#endif

CUTTPY_ISA::LineWriter CUTTPY_ISA::line_writer_for([[maybe_unused]] const Epilogue& epilogue,
                                                   [[maybe_unused]] const Scaling& scaling,
                                                   [[maybe_unused]] Offset from_bytes) {
#ifdef __AVX2__
  if (epilogue.conjugate || scaling.beta_kind != kZero) return {};
  const Format from = unswapped(epilogue.from);
  const bool complex = from == Format::complex64 || from == Format::complex128 || from == Format::complex256;
  const int part_bytes = int(from_bytes) >> complex;
  if (from == unswapped(epilogue.to) && scaling.changes_nothing())
    return {kUnscaled<Whole, Whole>, epilogue.from == epilogue.to ? 1 : part_bytes};
  for (const Kernel& kernel : kKernels)
    if (kernel.from == from && kernel.to == epilogue.to)
      return {scaling.changes_nothing() ? kernel.unscaled : kernel.scaled,
              is_swapped(epilogue.from) ? part_bytes : 1};
#endif
  return {};
}

}  // namespace cuttpy
