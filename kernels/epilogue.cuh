// The epilogue, out = alpha * op(x) + bias + beta * out. This is what both back ends know of it. A GPU
// computes it a word at a time (convert.cuh), and the host a run at a time
// (native/host/kernels/converter.cpp).
//
// Arithmetic is in the wider of the two formats' Wide types, with no fused multiply-add, and its result is
// rounded once to the destination's format.
#pragma once

#include "formats.cuh"

// How a factor acts. A real one scales the two parts of a complex number separately, so that an infinity
// does not meet a zero.
enum Factor : u32 { kZero, kOne, kReal, kComplex };

constexpr int kMostLevels = 12, kFewFactorBytes = 64;

// Finds an element's alpha and bias from its address in the destination, so that no planner need know of
// them. The offset is divided by each level's stride in turn, and each quotient adds its level's weights to
// the places of the two factors. A channel is all the elements that have the same two places.
//
// A (256, 256) matrix of bytes, with a float alpha for each block of 128 x 128, has these levels:
//
//   stride    alpha's weight
//   32768     8                 the blocks down
//   256       0                 the rows of a block, at each of which the channels repeat
//   128       4                 the blocks across
//
// cuttpy/_request/channels.py finds the levels.
struct Channels {
  struct Level {
    u64 stride, magic;  // magic is (2^64 - 1) / stride
    u64 weights[2];     // alpha's and the bias's, in bytes. Sums wrap, so a weight may be negative.

    CUTTPY_INLINE bool has_weight() const { return weights[0] | weights[1]; }
  };

  u64 origin;  // the destination's lowest byte
  u32 count;
  u32 repeating;    // The last level with no weight is the last of so many, or this is 0.
  u16 is_periodic;  // That level's stride divides those before it.
  u16 stride_bits;  // all strides joined by `or`, but that of a last level which steps at each element
  u32 cycle;        // the elements in one step of that level, if they leave no gaps; or else 0
  Level levels[kMostLevels];  // zeros past `count`

  CUTTPY_INLINE void add(u64 stride, u64 alpha_weight, u64 bias_weight, u64 element_bytes) {
    if (stride != element_bytes) stride_bits |= u16(stride);
    levels[count++] = {stride, ~u64(0) / stride, {alpha_weight, bias_weight}};
    if (levels[count - 1].has_weight()) return;
    repeating = count, is_periodic = true;
    for (u32 k = 0; k < count; k++) is_periodic &= levels[k].stride % stride == 0;
  }
};

// A factor is read where it lies if it has one of these formats, or the type of the arithmetic.
// clang-format off
#define CUTTPY_FACTOR_FORMATS(X) \
  X(float32) X(bfloat16) X(float8_e8m0fnu) X(float16) X(float8_e4m3fn) X(float8_e5m2) X(float64)
// clang-format on

enum class FactorFormat : u32 {
  arithmetic,
#define CUTTPY_ENUMERATOR(name) name,
  CUTTPY_FACTOR_FORMATS(CUTTPY_ENUMERATOR)
#undef CUTTPY_ENUMERATOR
};

// Calls visit(an instance of the format).
template <class Wide, class Visit>
CUTTPY_INLINE void visit_format(FactorFormat given, Visit visit) {
  using Own = format::Plain<Wide, Wide>;
#define CUTTPY_VISIT(name)                     \
  if constexpr (!kSameType<format::name, Own>) \
    if (given == FactorFormat::name) return visit(format::name());
  if (given != FactorFormat::arithmetic) {
    CUTTPY_FACTOR_FORMATS(CUTTPY_VISIT)
  }
#undef CUTTPY_VISIT
  visit(Own());
}

template <class Wide, class Format>
CUTTPY_INLINE Wide decode_factor(typename Format::Stored stored) {
  if constexpr (sizeof(typename Format::Wide) == sizeof(Wide)) {
    return Format::decode(stored);
  } else if constexpr (sizeof(Wide) == 8) {
    return widen(Format::decode(stored));
  } else {
    return narrow(Format::decode(stored));
  }
}

// Where a factor's values are. A complex factor has the type of the arithmetic.
struct FactorValues {
  u64 first;   // the address of the value for the destination's lowest byte, or its offset in this struct's
               // own
  u32 is_far;  // The values are not in this struct.
  FactorFormat format;
  union {
    float few32[kFewFactorBytes / 4];
    double few64[kFewFactorBytes / 8];
  };

  // This chooses between integers, because NVRTC 12.4 and 13.0 can crash on a choice between a pointer to a
  // kernel's parameter and another.
  CUTTPY_INLINE const char* start() const {
    return reinterpret_cast<const char*>((is_far ? 0 : u64(few64)) + first);
  }
};

struct Scaling {
  double alpha[2], beta[2];
  float alpha32[2], beta32[2];
  Factor alpha_kind, beta_kind, bias_kind;
  u32 has_bias;
  // If there is a bias, or alpha is an array, these hold both. A bias of -0.0 changes nothing.
  FactorValues alphas, biases;
  Channels channels;

  CUTTPY_INLINE bool has_factor_arrays() const { return bias_kind != kZero; }
  CUTTPY_INLINE bool converts_factors() const { return u32(alphas.format) | u32(biases.format); }
  CUTTPY_INLINE bool changes_nothing() const { return alpha_kind == kOne && beta_kind == kZero; }
};

template <class Wide>
CUTTPY_INLINE void multiply_complex(Wide* value, const Wide* by) {
  const Wide a = value[0], b = value[1];
  value[0] = add(multiply(by[0], a), negate(multiply(by[1], b)));
  value[1] = add(multiply(by[0], b), multiply(by[1], a));
}
