// How a thread gets the alpha and the bias of the elements that it stores.
//
// Each class here is one way to do that. Its `apply(offset, values)` scales the values of the word that is
// `offset` bytes past the kernel's pointer to the destination. `prepare(offset)` must come first, and takes
// fewer registers if it comes before the word is loaded. A kernel chooses the cheapest class that suits the
// launch, once, outside its loop of stores:
//
// - ScalarAlpha: there are no factor arrays.
// - CachedFactors: a thread keeps its elements' factors in registers until it meets a word that needs others.
// - WordFactors: the channel changes too often for that, but each word has only one. Two divisions find it.
// - BlockFactors: there is no bias, and no word crosses the edge of a block of alpha's.
// - AnyFactors: it chooses between the first two at each word, and reads factors of any format.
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

  CUTTPY_INLINE void prepare(u64) const {}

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
  return offset - steps_of(first, offset) * (first.has_weight() ? 0 : Index(first.stride));
}

// If a thread's words are whole steps of the repeating level apart, only the levels before that one can
// change their factors. This gives 1 more than the number of those levels, or else 0.
template <class Index>
CUTTPY_INLINE u32 repeating_levels(const Channels& channels, Index spacing) {
  if (!channels.is_periodic) return 0;
  const Channels::Level& level = channels.levels[channels.repeating - 1];
  return steps_of(level, spacing) * Index(level.stride) == spacing ? channels.repeating : 0;
}

// Where one element's alpha and bias are, in global memory or among the kernel's parameters.
template <class Value>
struct FactorPlaces {
  CUTTPY_INLINE explicit FactorPlaces(const Scaling& scaling)
      : at{scaling.alphas.start(), scaling.biases.start()} {}

  CUTTPY_INLINE void step(const Channels::Level& level, u64 steps) {
    for (int k = 0; k < 2; k++) at[k] = advance(at[k], steps, level.weights[k]);
  }

  // This is for factors that have the type of the arithmetic.
  CUTTPY_INLINE void read(const Scaling& scaling, Value& alpha, Value& bias) const {
    alpha = Value::read(static_cast<const typename Value::Wide*>(at[0]), scaling.alpha_kind);
    bias = Value::read(static_cast<const typename Value::Wide*>(at[1]), scaling.bias_kind);
  }

  const void* at[2];
};

// An Index holds any offset in the destination.
template <class Value, class Index>
class WordFactors {
 public:
  // Whether it suits aligned stores of this size, and is worth its cost to a thread that goes `distance`
  // bytes in a few stores. The levels past `count` are zeros.
  static CUTTPY_INLINE bool suits(const Channels& channels, u32 word_bytes, Index distance) {
    const u32 starts = u32(channels.origin) | u32(channels.levels[0].stride) | u32(channels.levels[1].stride);
    return channels.count <= (channels.levels[0].has_weight() ? 1 : 2) && starts % word_bytes == 0 &&
           within_period(channels, distance) >= Index(level_of(channels).stride);
  }

  CUTTPY_INLINE WordFactors(const Scaling& scaling, const char* dst)
      : scaling_(scaling),
        start_(Index(u64(dst) - scaling.channels.origin)),
        period_(scaling.channels.levels[0].has_weight() ? 0 : Index(scaling.channels.levels[0].stride)),
        level_(level_of(scaling.channels)),
        first_(scaling) {}

  CUTTPY_INLINE void prepare(Index) const {}

  template <int Count>
  CUTTPY_INLINE void apply(Index offset, Value (&values)[Count]) const {
    FactorPlaces<Value> places = first_;
    offset += start_;
    places.step(level_,
                steps_of(level_, Index(offset - steps_of(scaling_.channels.levels[0], offset) * period_)));
    Value alpha, bias;
    places.read(scaling_, alpha, bias);
#pragma unroll
    for (Value& value : values) value.scale(scaling_.alpha_kind, alpha.part), value += bias;
  }

 private:
  // The one level that has a weight.
  static CUTTPY_INLINE Channels::Level level_of(const Channels& channels) {
    return channels.levels[channels.count / 2];
  }

  const Scaling& scaling_;
  const Index start_, period_;
  const Channels::Level level_;
  const FactorPlaces<Value> first_;
};

// For aligned words of Count real elements, each of ElementBytes, and an alpha of any format.
template <class Value, class Index, int Count, int ElementBytes>
class BlockFactors {
 public:
  static CUTTPY_INLINE bool suits(const Scaling& scaling) {
    return Value::parts == 1 && !scaling.has_bias &&
           (u32(scaling.channels.origin) | scaling.channels.stride_bits) % (Count * ElementBytes) == 0;
  }

  // `spacing` divides the distance from `offset` to each of the thread's words.
  CUTTPY_INLINE BlockFactors(const Scaling& scaling, const char* dst, Index offset, Index spacing)
      : scaling_(scaling),
        start_(Index(u64(dst) - scaling.channels.origin)),
        levels_(scaling.channels.count),
        values_(scaling.alphas.start()) {
    if (!levels_) return;
    const Channels::Level& last = scaling.channels.levels[levels_ - 1];
    step_ = last.stride == ElementBytes ? last.weights[0] : 0;
    // A thread that walks down a column stays at one step of the last level.
    if (levels_ < 2 || repeating_levels(scaling.channels, spacing) != levels_ - 1) return;
    const Channels::Level& rows = scaling.channels.levels[levels_ -= 2];
    offset += start_;
    offset -= steps_of(rows, offset) * Index(rows.stride);
    values_ = advance(values_, steps_of(last, offset), last.weights[0]);
  }

  CUTTPY_INLINE void prepare(Index offset) {
    if (Index(offset - first_) >= count_) look_up(offset);
  }

  CUTTPY_INLINE void apply(Index, Value (&values)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i++) values[i].scale(kReal, &alpha_[i]);
  }

 private:
  using Wide = typename Value::Wide;

  CUTTPY_INLINE void look_up(Index offset) {
    const void* from = values_;
    first_ = offset;
    count_ = ~Index(0);
    offset += start_;
#pragma unroll 1
    for (u32 k = 0; k < levels_; k++) {
      const Channels::Level level = scaling_.channels.levels[k];
      const Index steps = steps_of(level, offset);
      from = advance(from, steps, level.weights[0]);
      offset -= steps * Index(level.stride);
      const Index left = Index(level.stride) - offset;
      count_ = count_ < left ? count_ : left;
    }
    visit_format<Wide>(scaling_.alphas.format, [&](auto instance) {
      using Format = decltype(instance);
      auto read = [&](int i) {
        const char* const at = static_cast<const char*>(from) + i * (long long)step_;
        const Wide value = decode_factor<Wide, Format>(*reinterpret_cast<const typename Format::Stored*>(at));
        // Without the product, the compiler would hold every format's alphas as integers, and move them at
        // each use.
        return kSameType<Format, format::float8_e8m0fnu> ? multiply(value, Wide(1)) : value;
      };
      alpha_[0] = read(0);
      if (step_) {
#pragma unroll
        for (int i = 1; i < Count; i++) alpha_[i] = read(i);
      } else {
#pragma unroll
        for (int i = 1; i < Count; i++) alpha_[i] = alpha_[0];
      }
    });
  }

  const Scaling& scaling_;
  const Index start_;
  u32 levels_;  // those that a look-up divides by
  const void* values_;
  u64 step_ = 0;                 // from each element's alpha to the next one's
  Index first_ = 0, count_ = 0;  // the offsets at which a word has these alphas
  Wide alpha_[Count] = {};
};

// For words of Count elements, each of ElementBytes. Without AnyFormat, the factors must have the type of the
// arithmetic.
template <class Value, class Index, int Count, int ElementBytes, bool AnyFormat>
class CachedFactors {
 public:
  // `spacing` divides the distance between any two of the thread's words.
  CUTTPY_INLINE CachedFactors(const Scaling& scaling, const char* dst, Index spacing = ElementBytes)
      : scaling_(scaling),
        start_(Index(u64(dst) - scaling.channels.origin)),
        repeating_(repeating_levels(scaling.channels, spacing)),
        first_places_(scaling) {}

  // Whether the word at this offset has the factors that were prepared last.
  CUTTPY_INLINE bool holds(Index offset) const { return Index(offset - first_) < count_; }

  CUTTPY_INLINE void prepare(Index offset) {
    if (!holds(offset)) look_up(offset);
  }

  CUTTPY_INLINE void apply(Index, Value (&values)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i++)
      values[i].scale(scaling_.alpha_kind, alpha_[i].part), values[i] += bias_[i];
  }

 protected:
  const Scaling& scaling_;

 private:
  using Wide = typename Value::Wide;
  static constexpr Index kLast = (Count - 1) * ElementBytes;

  // Each room is a number of bytes from the element on.
  struct Spot {
    FactorPlaces<Value> places;
    Index steps;     // of the last level
    Index room;      // No level takes a step in these,
    Index run_room;  // only the last does in these,
    Index kept;      // and in these the thread's words all have the same factors.
  };

  CUTTPY_INLINE Spot find(Index offset) const {
    const Channels& channels = scaling_.channels;
    Spot spot = {first_places_, 0, ~Index(0), ~Index(0), 0};
    offset += start_;
#pragma unroll 1
    for (u32 k = 0; k < channels.count; k++) {
      const Channels::Level& level = channels.levels[k];
      spot.run_room = spot.room;
      if (k + 1 == repeating_) spot.kept = spot.room;
      spot.places.step(level, spot.steps = steps_of(level, offset));
      offset -= spot.steps * Index(level.stride);
      const Index left = Index(level.stride) - offset;
      spot.room = spot.room < left ? spot.room : left;
    }
    if (!repeating_) spot.kept = spot.room;
    return spot;
  }

  static CUTTPY_INLINE Value read(const FactorValues& array, Factor kind, const void* from) {
    Value value;
    visit_format<Wide>(AnyFormat ? array.format : FactorFormat::arithmetic, [&](auto instance) {
      using Format = decltype(instance);
      const auto* const stored = static_cast<const typename Format::Stored*>(from);
      if constexpr (kSameType<typename Format::Stored, Wide>) {
        value = Value::read(stored, kind);
      } else {
        const Wide real = decode_factor<Wide, Format>(*stored);
        value = Value::read(&real, kReal);
      }
    });
    return value;
  }

  // Each element's factors enter at the top, and move down. An unrolled loop would run out of registers.
  CUTTPY_INLINE void read_in_turn(Index offset, Spot spot) {
    const Channels& channels = scaling_.channels;
    const bool are_alike = spot.room > kLast;
#pragma unroll 1
    for (int left = Count;;) {
#pragma unroll
      for (int i = 1; i < Count; i++) alpha_[i - 1] = alpha_[i], bias_[i - 1] = bias_[i];
      alpha_[Count - 1] = read(scaling_.alphas, scaling_.alpha_kind, spot.places.at[0]);
      bias_[Count - 1] = read(scaling_.biases, scaling_.bias_kind, spot.places.at[1]);
      if (are_alike || !--left) break;
      offset += ElementBytes;
      const Channels::Level& last = channels.levels[channels.count - 1];
      if (last.stride == ElementBytes && spot.run_room > ElementBytes) {
        spot.places.step(last, 1);
        spot.run_room -= ElementBytes;
      } else {
        spot = find(offset);
      }
    }
    if (!are_alike) return;
#pragma unroll
    for (int i = 0; i < Count - 1; i++) alpha_[i] = alpha_[Count - 1], bias_[i] = bias_[Count - 1];
  }

  CUTTPY_INLINE void look_up(Index offset) {
    const Channels& channels = scaling_.channels;
    Spot spot = find(offset);
    first_ = offset;
    count_ = spot.kept > kLast ? spot.kept - kLast : 1;
    if constexpr (!AnyFormat) {
      if (spot.room > kLast) {
        spot.places.read(scaling_, alpha_[0], bias_[0]);
#pragma unroll
        for (int i = 1; i < Count; i++) alpha_[i] = alpha_[0], bias_[i] = bias_[0];
        return;
      }
      // The channels may be the destination's fastest axis, as those of packed pixels are.
      const Channels::Level last = channels.levels[1];
      const u32 cycle = channels.cycle;
      if (channels.count == 2 && cycle && last.stride == ElementBytes) {
        u32 channel = u32(spot.steps);
#pragma unroll
        for (int i = 0; i < Count; i++, channel = channel + 1 == cycle ? 0 : channel + 1) {
          FactorPlaces<Value> places = first_places_;
          places.step(last, channel);
          places.read(scaling_, alpha_[i], bias_[i]);
        }
        return;
      }
    }
    read_in_turn(offset, spot);
  }

  const Index start_;
  const u32 repeating_;
  const FactorPlaces<Value> first_places_;
  Index first_ = 0, count_ = 0;  // the offsets at which a word has the factors below
  Value alpha_[Count] = {}, bias_[Count] = {};
};

template <class Value, class Index, int Count, int ElementBytes>
class AnyFactors : public CachedFactors<Value, Index, Count, ElementBytes, true> {
 public:
  using Base = CachedFactors<Value, Index, Count, ElementBytes, true>;
  using Cached = CachedFactors<Value, Index, Count, ElementBytes, false>;
  using Base::Base;

  CUTTPY_INLINE void prepare(Index offset) {
    if (this->scaling_.has_factor_arrays()) Base::prepare(offset);
  }

  CUTTPY_INLINE void apply(Index offset, Value (&values)[Count]) {
    this->scaling_.has_factor_arrays() ? Base::apply(offset, values)
                                       : ScalarAlpha(this->scaling_).apply(offset, values);
  }
};
