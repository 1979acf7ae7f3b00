// How a thread gets the alpha and the bias of the elements that it stores.
//
// Each class here is one way to do that. Its `apply(offset, values)` scales the values of the word that is
// `offset` bytes past the kernel's pointer to the destination. A kernel chooses the cheapest class that suits
// the launch, once, outside its loop of stores:
//
//   ScalarAlpha     There are no factor arrays.
//   CachedFactors   A thread keeps its elements' factors in registers until it meets a word that needs
//   others. WordFactors     The channel changes too often for that, but each word has only one. Two divisions
//   find it. AnyFactors      It chooses between the first two at each word.
#pragma once

#include "ptx.cuh"

#include "epilogue.cuh"

// A real or complex number in the type of the arithmetic.
template <class Real, int Parts>
struct Value {
  using Wide = Real;
  static constexpr int parts = Parts;

  static CUTTPY_INLINE const Wide* choose(const double* in_double, const float* in_float) {
    if constexpr (sizeof(Wide) == 8) {
      return in_double;
    } else {
      return in_float;
    }
  }

  // A real factor's imaginary part is -0.0, which changes nothing when it is added.
  static CUTTPY_INLINE Value read(const Wide* from, Factor kind) {
    Value value;
    for (int p = 0; p < Parts; p++) value.part[p] = p && kind != kComplex ? negate(Wide(0)) : from[p];
    return value;
  }

  CUTTPY_INLINE void scale(Factor kind, const Wide* by) {
    if constexpr (Parts == 2)
      if (kind == kComplex) return multiply_complex(part, by);
    for (int p = 0; p < Parts; p++) part[p] = multiply(by[0], part[p]);
  }

  CUTTPY_INLINE void operator+=(const Value& other) {
    for (int p = 0; p < Parts; p++) part[p] = add(part[p], other.part[p]);
  }

  Wide part[Parts];
};

class ScalarAlpha {
 public:
  CUTTPY_INLINE explicit ScalarAlpha(const Scaling& scaling) : scaling_(scaling) {}

  template <class Index, class Value, int Count>
  CUTTPY_INLINE void apply(Index, Value (&values)[Count]) const {
    if (scaling_.alpha_kind == kOne) return;
#pragma unroll
    for (Value& value : values)
      value.scale(scaling_.alpha_kind, Value::choose(scaling_.alpha, scaling_.alpha32));
  }

 private:
  const Scaling& scaling_;
};

// The values of one factor array, whether they are in global memory or among the kernel's parameters. Number
// n is channel `first + n * weight`.
template <class Value>
class FactorReader {
 public:
  using Wide = typename Value::Wide;

  CUTTPY_INLINE FactorReader(const FactorValues& array, Factor kind, u64 first, u64 weight)
      : values_(array.address ? reinterpret_cast<const Wide*>(array.address)
                              : Value::choose(array.few64, array.few32)),
        step_(array.step * weight * sizeof(Wide)),
        kind_(kind) {
    values_ += (long long)(first * array.step);
  }

  template <class Index>
  CUTTPY_INLINE Value operator[](Index n) const {
    return Value::read(reinterpret_cast<const Wide*>(advance(values_, n, step_)), kind_);
  }

 private:
  const Wide* values_;
  u64 step_;  // in bytes; it wraps if it is negative
  Factor kind_;
};

// `offset` divided by a level's stride. A level whose fields are 0 gives 0.
CUTTPY_INLINE u32 steps_of(const Channels::Level& level, u32 offset) {
  return u32(high_product(u64(offset + 1), level.magic));
}

CUTTPY_INLINE u64 steps_of(const Channels::Level& level, u64 offset) {
  const u64 nearly = high_product(offset, level.magic);
  return nearly + (offset - nearly * level.stride > level.stride - 1);
}

// What is left of `offset` after all whole periods. The channels repeat at each step of the first level if
// that has no weight, and otherwise never.
template <class Index>
CUTTPY_INLINE Index within_period(const Channels& channels, Index offset) {
  const Channels::Level& first = channels.levels[0];
  return offset - steps_of(first, offset) * (first.weight ? 0 : Index(first.stride));
}

// An Index holds any offset in the destination.
template <class Value, class Index>
class WordFactors {
 public:
  // Whether it suits aligned stores of this size, and is worth its cost to a thread that goes `distance`
  // bytes in a few stores. The levels past `count` are zeros.
  static CUTTPY_INLINE bool suits(const Channels& channels, u32 word_bytes, Index distance) {
    const u32 starts = u32(channels.origin) | u32(channels.levels[0].stride) | u32(channels.levels[1].stride);
    return channels.count <= (channels.levels[0].weight ? 1 : 2) && starts % word_bytes == 0 &&
           within_period(channels, distance) >= Index(level_of(channels).stride);
  }

  CUTTPY_INLINE WordFactors(const Scaling& scaling, const char* dst)
      : scaling_(scaling),
        start_(Index(u64(dst) - scaling.channels.origin)),
        level_(level_of(scaling.channels)),
        alphas_(scaling.alphas, scaling.alpha_kind, scaling.channels.first, level_.weight),
        biases_(scaling.biases, scaling.bias_kind, scaling.channels.first, level_.weight) {}

  template <int Count>
  CUTTPY_INLINE void apply(Index offset, Value (&values)[Count]) const {
    const Index n = steps_of(level_, within_period(scaling_.channels, Index(start_ + offset)));
    const Value alpha = alphas_[n], bias = biases_[n];
#pragma unroll
    for (Value& value : values) value.scale(scaling_.alpha_kind, alpha.part), value += bias;
  }

 private:
  // The one level that has a weight.
  static CUTTPY_INLINE Channels::Level level_of(const Channels& channels) {
    return channels.levels[channels.count / 2];
  }

  const Scaling& scaling_;
  const Index start_;
  const Channels::Level level_;
  const FactorReader<Value> alphas_, biases_;
};

// For words of Count elements, each of ElementBytes.
template <class Value, class Index, int Count, int ElementBytes>
class CachedFactors {
 public:
  // `spacing` divides the distance between any two of the thread's words.
  CUTTPY_INLINE CachedFactors(const Scaling& scaling, const char* dst, Index spacing = ElementBytes)
      : scaling_(scaling),
        start_(Index(u64(dst) - scaling.channels.origin)),
        never_change_(within_period(scaling.channels, spacing) == 0),
        alphas_(scaling.alphas, scaling.alpha_kind, 0, 1),
        biases_(scaling.biases, scaling.bias_kind, 0, 1) {}

  CUTTPY_INLINE void apply(Index offset, Value (&values)[Count]) {
    if (Index(offset - first_) >= count_) look_up(offset);
#pragma unroll
    for (int i = 0; i < Count; i++)
      values[i].scale(scaling_.alpha_kind, alpha_[i].part), values[i] += bias_[i];
  }

 protected:
  const Scaling& scaling_;

 private:
  // `room` is how many bytes from `offset` on are sure to have the same channel.
  CUTTPY_INLINE Index find_channel(Index offset, Index& room) const {
    const Channels& channels = scaling_.channels;
    Index channel = Index(channels.first);
    offset += start_;
    room = ~Index(0);
#pragma unroll 1
    for (u32 k = 0; k < channels.count; k++) {
      const Channels::Level& level = channels.levels[k];
      const Index steps = steps_of(level, offset);
      channel += steps * Index(level.weight);
      offset -= steps * Index(level.stride);
      const Index left = Index(level.stride) - offset;
      room = room < left ? room : left;
    }
    return channel;
  }

  // Whether the channels are the destination's fastest axis, as those of packed pixels are.
  CUTTPY_INLINE bool are_interleaved() const {
    const Channels& channels = scaling_.channels;
    return channels.count == 2 && channels.cycle && channels.levels[1].stride == ElementBytes &&
           channels.levels[1].weight == 1;
  }

  CUTTPY_INLINE void look_up(Index offset) {
    constexpr Index kLast = (Count - 1) * ElementBytes;
    Index room, channel = find_channel(offset, room);
    auto read = [&](int i) { alpha_[i] = alphas_[channel], bias_[i] = biases_[channel]; };
    first_ = offset;
    count_ = never_change_ ? ~Index(0) : room > kLast ? room - kLast : 1;
    read(0);
    if (room > kLast) {
#pragma unroll
      for (int i = 1; i < Count; i++) alpha_[i] = alpha_[0], bias_[i] = bias_[0];
    } else if (are_interleaved()) {
#pragma unroll
      for (int i = 1; i < Count; i++) {
        channel = channel + 1 == scaling_.channels.cycle ? 0 : channel + 1;
        read(i);
      }
    } else {
#pragma unroll
      for (int i = 1; i < Count; i++) {
        channel = find_channel(offset += ElementBytes, room);
        read(i);
      }
    }
  }

  const Index start_;
  const bool never_change_;
  const FactorReader<Value> alphas_, biases_;
  Index first_ = 0, count_ = 0;  // the offsets at which a word has the factors below
  Value alpha_[Count] = {}, bias_[Count] = {};
};

template <class Value, class Index, int Count, int ElementBytes>
class AnyFactors : public CachedFactors<Value, Index, Count, ElementBytes> {
 public:
  using Cached = CachedFactors<Value, Index, Count, ElementBytes>;
  using Cached::Cached;

  CUTTPY_INLINE void apply(Index offset, Value (&values)[Count]) {
    this->scaling_.has_factor_arrays() ? Cached::apply(offset, values)
                                       : ScalarAlpha(this->scaling_).apply(offset, values);
  }
};
