// The epilogue on a GPU, for the elements of one word of the destination. It works in registers.
#pragma once

#include "factors.cuh"

template <class From, class To, bool Conjugate>
struct Convert {
  using In = Number<From>;
  using Out = Number<To>;
  static constexpr int parts = To::parts;
  static constexpr bool in_double = sizeof(typename From::Wide) == 8 || sizeof(typename To::Wide) == 8;
  using Wide = typename Choose<in_double, double, float>::Type;
  using Value = ::Value<Wide, parts>;

  // Converts neighbours that will be stored at `offset`. With `adds`, `out` holds what is there now.
  // `factors` is of a class in factors.cuh.
  template <class Index, int Count, class Factors>
  static CUTTPY_INLINE void apply(Index offset, const In (&in)[Count], Out (&out)[Count], bool adds,
                                  const Scaling& scaling, Factors& factors) {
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
      factors.apply(offset, values);
      if (adds) {
#pragma unroll
        for (int i = 0; i < Count; i++) {
          Value old = decode(out[i], scaling);
          old.scale(scaling.beta_kind, Value::choose(scaling.beta, scaling.beta32));
          values[i] += old;
        }
      }
      encode(values, out);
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
  static CUTTPY_INLINE typename Format::Wide decode_part(typename Format::Stored stored) {
#ifdef CUTTPY_HAS_FLOAT8
    if constexpr (kSameType<Format, format::float8_e4m3fn>) return half_to_float(u16(e4m3_to_halves(stored)));
#endif
    return Format::decode(stored);
  }

  template <class Format>
  static CUTTPY_INLINE Value decode(Number<Format> number, const Scaling& scaling) {
    Value value = {};
    for (int p = 0; p < Format::parts; p++) {
      auto stored = reorder<Format::swapped>(number.part[p]);
      if constexpr (kWiderThanDouble<Format> && sizeof(typename To::Wide) == 4)
        if (scaling.changes_nothing()) stored = shorten_to_odd(stored);
      if constexpr (sizeof(typename Format::Wide) == sizeof(Wide)) {
        value.part[p] = decode_part<Format>(stored);
      } else {
        value.part[p] = widen(decode_part<Format>(stored));
      }
    }
    return value;
  }

  // The value in the type that the destination's format encodes from. Rounding to odd keeps the format's own
  // rounding, which follows, from being a second one.
  static CUTTPY_INLINE typename To::Wide narrowed(Wide value) {
    if constexpr (sizeof(typename To::Wide) == sizeof(Wide)) {
      return value;
    } else {
      return sizeof(typename To::Stored) == 4 ? narrow(value) : narrow_to_odd(value);
    }
  }

  template <int Count>
  static CUTTPY_INLINE void encode(const Value (&values)[Count], Out (&out)[Count]) {
#ifdef CUTTPY_HAS_FLOAT8
    constexpr bool kE4m3 = kSameType<To, format::float8_e4m3fn>;
    if constexpr (kE4m3 || kSameType<To, format::float8_e5m2>) {
#pragma unroll
      for (int i = 0; i < Count; i += 2) {
        const float a = narrowed(values[i].part[0]),
                    b = Count > 1 ? narrowed(values[(i + 1) % Count].part[0]) : 0;
        const u16 pair = kE4m3 ? floats_to_e4m3(a, b) : floats_to_e5m2(a, b);
        memcpy(out + i, &pair, Count > 1 ? 2 : 1);
      }
      return;
    }
#endif
#ifdef CUTTPY_HAS_BFLOAT16
    if constexpr (kSameType<To, format::bfloat16> && Count > 1) {
#pragma unroll
      for (int i = 0; i < Count; i += 2) {
        const u32 pair = floats_to_bfloat16(narrowed(values[i].part[0]), narrowed(values[i + 1].part[0]));
        memcpy(out + i, &pair, sizeof pair);
      }
      return;
    }
#endif
#pragma unroll
    for (int i = 0; i < Count; i++)
      for (int p = 0; p < parts; p++)
        out[i].part[p] = reorder<To::swapped>(To::encode(narrowed(values[i].part[p])));
  }
};
