// The loops that converter.cpp links together. The compiler vectorises those that are written on single
// values.
#pragma once

#include "converter.h"
#include "numbers.h"

namespace cuttpy {
namespace {

// Calls make(part, its number) for each part.
template <class In, class Make>
CUTTPY_INLINE void map(const char* __restrict from, char* __restrict to, Offset count, Make make) {
  using Out = decltype(make(In(), 0));
  for (Offset i = 0; i < count; i++) store(to + i * sizeof(Out), make(load<In>(from + i * sizeof(In)), i));
}

template <class T>
CUTTPY_INLINE T item(const void* items, Offset i) {
  return load<T>(static_cast<const char*>(items) + i * sizeof(T));
}

// Calls at(i) for each Width of `count`, which is no less. The last call overlaps the one before.
template <Offset Width, class At>
CUTTPY_INLINE void cover(Offset count, At at) {
#pragma GCC unroll 4
  for (Offset i = 0; i + Width < count; i += Width) at(i);
  at(count - Width);
}

void copy_bytes(const char* from, char* to, Offset count, Operands) { std::memcpy(to, from, count); }

template <int Bytes, int... I>
CUTTPY_INLINE Register reverse_parts(Register vector, std::integer_sequence<int, I...>) {
  return __builtin_shufflevector(vector, vector, (I ^ (Bytes - 1))...);
}

template <int Bytes>
void reverse(const char* from, char* to, Offset count, Operands) {
  auto at = [&](Offset i) CUTTPY_LAMBDA {
    store(to + i,
          reverse_parts<Bytes>(load<Register>(from + i), std::make_integer_sequence<int, kVectorBytes>{}));
  };
  const Offset bytes = count * Bytes;
  if (bytes < kVectorBytes) {
    for (Offset i = 0; i < bytes; i++) to[i] = from[i ^ (Bytes - 1)];
    return;
  }
  cover<kVectorBytes>(bytes, at);
}

enum class Factors { none, uniform, by_element };

template <class Format, class Wide, Factors Kind>
void decode(const char* from, char* to, Offset count, Operands by) {
  using Stored = typename Format::Stored;
  constexpr bool kUniform = Kind == Factors::uniform;
  const Wide alpha = kUniform ? load<Wide>(by.alpha) : 0, bias = kUniform ? load<Wide>(by.other) : 0;
  map<Stored>(from, to, count, [=](Stored stored, Offset i) CUTTPY_LAMBDA {
    const Wide value = Format::decode(stored);
    if (Kind == Factors::by_element) return item<Wide>(by.alpha, i) * value + item<Wide>(by.other, i);
    return kUniform ? alpha * value + bias : value;
  });
}

template <class Integer>
void decode_to_odd(const char* from, char* to, Offset count, Operands) {
  map<Integer>(from, to, count,
               [](Integer value, Offset) CUTTPY_LAMBDA { return double(shorten_to_odd(value)); });
}

template <class Format>
void encode(const char* from, char* to, Offset count, Operands) {
  map<float>(from, to, count, [](float value, Offset) CUTTPY_LAMBDA { return Format::encode(value); });
}

template <bool ToOdd>
void narrow_each(const char* from, char* to, Offset count, Operands) {
  map<double>(from, to, count, [](double value, Offset) CUTTPY_LAMBDA {
    return ToOdd ? narrow_to_odd(value) : narrow(value);
  });
}

#ifdef CUTTPY_HAS_NUMBERS
template <>
void decode<format::float16, float, Factors::none>(const char* from, char* to, Offset count, Operands) {
  if (count < kVectorFloats)
    return map<u16>(from, to, count, [](u16 half, Offset) CUTTPY_LAMBDA {
      return from_halves(Register(Shorts{short(half)}))[0];
    });
  cover<kVectorFloats>(
      count, [&](Offset i) CUTTPY_LAMBDA { store(to + 4 * i, from_halves(load_half(from + 2 * i))); });
}

template <>
void encode<format::float16>(const char* from, char* to, Offset count, Operands) {
  if (count < kVectorFloats)
    return map<float>(from, to, count, [](float value, Offset) CUTTPY_LAMBDA {
      return Shorts(to_halves(Floats{value}, Floats{}))[0];
    });
  cover<kVectorFloats>(count, [&](Offset i) CUTTPY_LAMBDA {
    const Register halves = to_halves(load<Floats>(from + 4 * i), Floats{});
    std::memcpy(to + 2 * i, &halves, kVectorBytes / 2);
  });
}
#endif

template <class Wide>
void make_complex(const char* __restrict from, char* __restrict to, Offset count, Operands) {
  for (Offset i = 0; i < count; i++) {
    store(to + 2 * i * sizeof(Wide), item<Wide>(from, i));
    store(to + (2 * i + 1) * sizeof(Wide), Wide(0));
  }
}

// Calls change(the two parts, the first's number) on each complex number.
template <class Wide, class Change>
CUTTPY_INLINE void map_complex(const char* __restrict from, char* __restrict to, Offset count,
                               Change change) {
  for (Offset i = 0; i < count; i += 2) {
    Wide value[2] = {item<Wide>(from, i), item<Wide>(from, i + 1)};
    change(value, i);
    for (int p = 0; p < 2; p++) store(to + (i + p) * sizeof(Wide), value[p]);
  }
}

template <class Wide>
void conjugate(const char* from, char* to, Offset count, Operands) {
  map_complex<Wide>(from, to, count, [](Wide* value, Offset) CUTTPY_LAMBDA { value[1] = -value[1]; });
}

template <class Wide>
void scale_complex(const char* from, char* to, Offset count, Operands by) {
  const Wide alpha[2] = {item<Wide>(by.alpha, 0), item<Wide>(by.alpha, 1)};
  map_complex<Wide>(from, to, count,
                    [&](Wide* value, Offset) CUTTPY_LAMBDA { multiply_complex(value, alpha); });
}

template <class Wide>
void scale_complex_by_element(const char* from, char* to, Offset count, Operands by) {
  map_complex<Wide>(from, to, count, [=](Wide* value, Offset i) CUTTPY_LAMBDA {
    const Wide alpha[2] = {item<Wide>(by.alpha, i), item<Wide>(by.alpha, i + 1)};
    multiply_complex(value, alpha);
    for (int p = 0; p < 2; p++) value[p] += item<Wide>(by.other, i + p);
  });
}

// to = alpha * from + beta * to, with a real alpha. Multiplying by 1 changes nothing that the addition would
// not.
template <class Wide>
void accumulate(const char* __restrict from, char* __restrict to, Offset count, Operands by) {
  const Wide alpha = load<Wide>(by.alpha), beta = load<Wide>(by.other);
#pragma GCC unroll 2
  for (Offset i = 0; i < count; i++)
    store(to + i * sizeof(Wide), alpha * item<Wide>(from, i) + beta * item<Wide>(to, i));
}

template <class Wide>
void accumulate_complex(const char* __restrict from, char* __restrict to, Offset count, Operands by) {
  const Wide alpha = load<Wide>(by.alpha), beta[2] = {item<Wide>(by.other, 0), item<Wide>(by.other, 1)};
  for (Offset i = 0; i < count; i += 2) {
    Wide old[2] = {item<Wide>(to, i), item<Wide>(to, i + 1)};
    multiply_complex(old, beta);
    for (int p = 0; p < 2; p++) store(to + (i + p) * sizeof(Wide), alpha * item<Wide>(from, i + p) + old[p]);
  }
}

}  // namespace
}  // namespace cuttpy
