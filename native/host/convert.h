// The epilogue along one run: a loop for each pair of formats, which the compiler vectorises.
#pragma once

#include "simd.h"

namespace cuttpy {
namespace {

struct Converter {
  void (*run)(const char* from, char* to, Offset count, const Scaling&);
  Offset from_bytes, to_bytes;
};

template <class Op, Factor Alpha, Factor Beta>
CUTTPY_INLINE void convert_each(const char* __restrict from, char* __restrict to, Offset count,
                                const Scaling scaling) {
  typename Op::In in;
  typename Op::Out out = {};
  using InPart = std::remove_extent_t<decltype(in.part)>;
  using OutPart = std::remove_extent_t<decltype(out.part)>;
  for (Offset i = 0; i < count; i++, from += sizeof in, to += sizeof out) {
    for (int p = 0; p < Op::parts; p++) {
      in.part[p] = load<InPart>(from + p * sizeof(InPart));
      if (Beta != kZero) out.part[p] = load<OutPart>(to + p * sizeof(OutPart));
    }
    out = Op::apply(in, out, scaling, Alpha, Beta);
    for (int p = 0; p < Op::parts; p++) store(to + p * sizeof(OutPart), out.part[p]);
  }
}

// Calls body with the kind as a constant. Only complex formats have complex factors.
template <class Op, class Body>
CUTTPY_INLINE void with_factor(Factor kind, Body body) {
  if constexpr (Op::parts == 2)
    if (kind == kComplex) return body(std::integral_constant<Factor, kComplex>{});
  if (kind == kOne) return body(std::integral_constant<Factor, kOne>{});
  body(std::integral_constant<Factor, kReal>{});
}

template <class Op>
void convert_run(const char* from, char* to, Offset count, const Scaling& scaling) {
  with_factor<Op>(scaling.alpha_kind, [&](auto alpha) CUTTPY_LAMBDA {
    constexpr Factor kAlpha = alpha;
    if (scaling.beta_kind == kZero) return convert_each<Op, kAlpha, kZero>(from, to, count, scaling);
    with_factor<Op>(scaling.beta_kind, [&](auto beta) CUTTPY_LAMBDA {
      convert_each<Op, kAlpha, beta>(from, to, count, scaling);
    });
  });
}

template <class From, class To, bool Conjugate = false>
Converter converter() {
  return {convert_run<Convert<From, To, Conjugate>>, sizeof(Number<From>), sizeof(Number<To>)};
}

template <class From>
Converter converter_from(const Epilogue& epilogue) {
  if constexpr (From::parts == 2) {
    const bool single = epilogue.to == Format::complex64;
    if (epilogue.conjugate)
      return single ? converter<From, format::complex64, true>()
                    : converter<From, format::complex128, true>();
    return single ? converter<From, format::complex64>() : converter<From, format::complex128>();
  } else {
    if (epilogue.to == Format::float16) return converter<From, format::float16>();
    if (epilogue.to == Format::bfloat16) return converter<From, format::bfloat16>();
    if (epilogue.to == Format::float32) return converter<From, format::float32>();
    return converter<From, format::float64>();
  }
}

CUTTPY_INLINE Converter converter_for(const Epilogue& epilogue) {
#define CUTTPY_CONVERTER(name) converter_from<format::name>,
  constexpr Converter (*by_format[])(const Epilogue&) = {CUTTPY_FORMATS(CUTTPY_CONVERTER)};
#undef CUTTPY_CONVERTER
  return by_format[int(epilogue.from)](epilogue);
}

}  // namespace
}  // namespace cuttpy
