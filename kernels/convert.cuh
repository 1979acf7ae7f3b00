// The epilogue on a GPU, for the elements of one word of the destination. It works in registers.
#pragma once

#include "ptx.cuh"

#include "epilogue.cuh"

// The most that a caller knows an epilogue to need. Code for anything more is left out.
enum class Needs { alpha, beta, tables };

template <class From, class To, bool Conjugate>
struct Convert {
  using In = Number<From>;
  using Out = Number<To>;
  static constexpr int parts = To::parts;
  static constexpr bool in_double = sizeof(typename From::Wide) == 8 || sizeof(typename To::Wide) == 8;
  using Wide = typename Choose<in_double, double, float>::Type;

  struct Value {
    Wide part[parts];
  };

  // The factors that a thread last looked up, and the offsets at which a word has the same.
  template <class Index, int Count>
  struct Recent {
    Index first = 0, count = 0;
    Value alpha[Count] = {}, bias[Count] = {};
  };

  // For neighbours that will be stored at `address`. `out` is read only if beta_kind is not kZero. An Index
  // holds any offset in the destination.
  template <Needs Most, class Index, int Count>
  static CUTTPY_INLINE void apply(const void* address, const In (&in)[Count], Out (&out)[Count],
                                  const Scaling& scaling, Recent<Index, Count>& recent) {
    if constexpr (kSameType<From, format::Swapped<To>> || kSameType<format::Swapped<From>, To>) {
      if (!To::encodes || (!Conjugate && scaling.changes_nothing())) {
#pragma unroll
        for (int i = 0; i < Count; i++)
          for (int p = 0; p < parts; p++) out[i].part[p] = reorder<true>(in[i].part[p]);
        return;
      }
    }
    if constexpr (To::encodes) {
      Value values[Count];
#pragma unroll
      for (int i = 0; i < Count; i++) {
        values[i] = decode(in[i], scaling);
        if constexpr (Conjugate) values[i].part[1] = negate(values[i].part[1]);
      }
      if (Most == Needs::tables && scaling.has_tables()) {
        scale_by_channel(Index(u64(address) - scaling.channels.origin), values, scaling, recent);
      } else if (scaling.alpha_kind != kOne) {
#pragma unroll
        for (int i = 0; i < Count; i++)
          scale(values[i], scaling.alpha_kind, choose(scaling.alpha, scaling.alpha32));
      }
      if (Most != Needs::alpha && scaling.beta_kind != kZero) {
#pragma unroll
        for (int i = 0; i < Count; i++) {
          Value old = decode(out[i], scaling);
          scale(old, scaling.beta_kind, choose(scaling.beta, scaling.beta32));
          for (int p = 0; p < parts; p++) values[i].part[p] = add(values[i].part[p], old.part[p]);
        }
      }
#pragma unroll
      for (int i = 0; i < Count; i++)
        for (int p = 0; p < parts; p++) out[i].part[p] = reorder<To::swapped>(encode(values[i].part[p]));
    }
  }

 private:
  template <bool Reverse, class Stored>
  static CUTTPY_INLINE Stored reorder(Stored stored) {
    if constexpr (Reverse) {
      union {
        Stored stored;
        typename Choose<sizeof(Stored) == 2, u16, typename Choose<sizeof(Stored) == 4, u32, u64>::Type>::Type
            bits;
      } both = {stored};
      both.bits = reverse_bytes(both.bits);
      stored = both.stored;
    }
    return stored;
  }

  template <class Format>
  static CUTTPY_INLINE Value decode(Number<Format> number, const Scaling& scaling) {
    Value value = {};
    for (int p = 0; p < Format::parts; p++) {
      auto stored = reorder<Format::swapped>(number.part[p]);
      if constexpr (kWiderThanDouble<Format> && sizeof(typename To::Wide) == 4)
        if (scaling.changes_nothing()) stored = shorten_to_odd(stored);
      if constexpr (sizeof(typename Format::Wide) == sizeof(Wide)) {
        value.part[p] = Format::decode(stored);
      } else {
        value.part[p] = widen(Format::decode(stored));
      }
    }
    return value;
  }

  static CUTTPY_INLINE typename To::Stored encode(Wide value) {
    if constexpr (sizeof(typename To::Wide) == sizeof(Wide)) {
      return To::encode(value);
    } else {
      return To::encode(sizeof(typename To::Stored) == 4 ? narrow(value) : narrow_to_odd(value));
    }
  }

  static CUTTPY_INLINE const Wide* choose(const double* by64, const float* by32) {
    if constexpr (in_double) {
      return by64;
    } else {
      return by32;
    }
  }

  static CUTTPY_INLINE void scale(Value& value, Factor kind, const Wide* by) {
    if constexpr (parts == 2)
      if (kind == kComplex) return multiply_complex(value.part, by);
    for (int p = 0; p < parts; p++) value.part[p] = multiply(by[0], value.part[p]);
  }

  // Leaves the remainder in `offset`.
  template <class Index>
  static CUTTPY_INLINE Index divide(Index& offset, const Channels::Level& level) {
    const Index stride = Index(level.stride), magic = Index(level.magic >> (64 - 8 * sizeof(Index)));
    Index quotient = high_product(offset, magic);
    offset -= quotient * stride;
    if (offset >= stride) offset -= stride, quotient++;
    return quotient;
  }

  // `room` is how many bytes from `offset` on are sure to have the same channel.
  template <class Index>
  static CUTTPY_INLINE Index find_channel(const Channels& channels, Index offset, Index& room) {
    Index channel = Index(channels.first);
    room = ~Index(0);
#pragma unroll 1
    for (u32 k = 0; k < channels.count; k++) {
      const Channels::Level& level = channels.levels[k];
      channel += divide(offset, level) * Index(level.weight);
      const Index left = Index(level.stride) - offset;
      room = room < left ? room : left;
    }
    return channel;
  }

  template <class Index>
  static CUTTPY_INLINE Value look_up(const FactorTable& table, Factor kind, Index channel) {
    Value value;
    for (int p = 0; p < parts; p++) {
      if (p && kind != kComplex) {
        value.part[p] = negate(Wide(0));
      } else if (table.address) {
        value.part[p] =
            load_constant(reinterpret_cast<const Wide*>(table.address) + channel * table.step + p);
      } else {
        value.part[p] = choose(table.few64, table.few32)[u32(channel) * u32(table.step) + p];
      }
    }
    return value;
  }

  // Whether the channels are the destination's fastest axis, and simply take turns.
  static CUTTPY_INLINE bool take_turns(const Channels& channels) {
    return channels.count == 2 && channels.cycle && channels.levels[1].stride == sizeof(Out) &&
           channels.levels[1].weight == 1;
  }

  template <class Index, int Count>
  static CUTTPY_INLINE void look_up_word(Index offset, const Scaling& scaling, Recent<Index, Count>& recent) {
    constexpr Index kLast = (Count - 1) * sizeof(Out);
    const Channels& channels = scaling.channels;
    Index room, channel = find_channel(channels, offset, room);
    auto look = [&](int i) {
      recent.alpha[i] = look_up(scaling.alphas, scaling.alpha_kind, channel);
      recent.bias[i] = look_up(scaling.biases, scaling.bias_kind, channel);
    };
    recent.first = offset;
    recent.count = room > kLast ? room - kLast : 1;
    look(0);
    if (room > kLast) {
#pragma unroll
      for (int i = 1; i < Count; i++) recent.alpha[i] = recent.alpha[0], recent.bias[i] = recent.bias[0];
    } else if (take_turns(channels)) {
#pragma unroll
      for (int i = 1; i < Count; i++) {
        channel = channel + 1 == channels.cycle ? 0 : channel + 1;
        look(i);
      }
    } else {
#pragma unroll
      for (int i = 1; i < Count; i++) {
        channel = find_channel(channels, offset += sizeof(Out), room);
        look(i);
      }
    }
  }

  template <class Index, int Count>
  static CUTTPY_INLINE void scale_by_channel(Index offset, Value (&values)[Count], const Scaling& scaling,
                                             Recent<Index, Count>& recent) {
    if (offset - recent.first >= recent.count) {
      // Every turn has the factors of the first.
      if (take_turns(scaling.channels)) divide(offset, scaling.channels.levels[0]);
      if (offset - recent.first >= recent.count) look_up_word(offset, scaling, recent);
    }
#pragma unroll
    for (int i = 0; i < Count; i++) {
      scale(values[i], scaling.alpha_kind, recent.alpha[i].part);
      for (int p = 0; p < parts; p++) values[i].part[p] = add(values[i].part[p], recent.bias[i].part[p]);
    }
  }
};
