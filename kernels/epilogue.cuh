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

constexpr int kMostLevels = 8, kFewFactorBytes = 64;

// Tells an element's channel from its address in the destination, so that no planner need know of channels.
// The offset is divided by each level's stride in turn, and each quotient adds its level's weight.
// cuttpy/_request/channels.py finds the levels.
struct Channels {
  struct Level {
    u64 stride, magic, weight;  // magic is (2^64 - 1) / stride; sums wrap, so a weight may be negative
  };

  u64 origin;  // the destination's lowest byte
  u64 first;   // the channel there
  u32 count;
  u32 cycle;  // the elements in one step of the last level with no weight, if they leave no gaps; or else 0
  Level levels[kMostLevels];  // zeros past `count`
};

// A factor's value for each channel, in the type of the arithmetic.
struct FactorValues {
  u64 address;  // 0 if the values are in this struct
  u64 step;     // in real parts; 0 for a single value
  union {
    float few32[kFewFactorBytes / 4];
    double few64[kFewFactorBytes / 8];
  };
};

struct Scaling {
  double alpha[2], beta[2];
  float alpha32[2], beta32[2];
  Factor alpha_kind, beta_kind, bias_kind;
  // If there is a bias, or alpha is an array, these hold both. A bias of -0.0 changes nothing.
  FactorValues alphas, biases;
  Channels channels;

  CUTTPY_INLINE bool has_factor_arrays() const { return bias_kind != kZero; }
  CUTTPY_INLINE bool changes_nothing() const { return alpha_kind == kOne && beta_kind == kZero; }
};

template <class Wide>
CUTTPY_INLINE void multiply_complex(Wide* value, const Wide* by) {
  const Wide a = value[0], b = value[1];
  value[0] = add(multiply(by[0], a), negate(multiply(by[1], b)));
  value[1] = add(multiply(by[0], b), multiply(by[1], a));
}
