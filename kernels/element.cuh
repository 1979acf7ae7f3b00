// What a kernel does to an element: nothing (Bits), or the epilogue (Convert).
#pragma once

#include "convert.cuh"

// The integer type that holds any offset in the destination.
#ifndef CUTTPY_INDEX
#define CUTTPY_INDEX u32
#endif

template <class T, int Count>
struct alignas(sizeof(T) * Count) Pack {
  T item[Count];
};

template <int Bytes>
struct Bits {
  using Narrow = typename Choose<Bytes == 1, u8, u16>::Type;
  using In = typename Choose<(Bytes < 4), Narrow, Pack<u32, (Bytes + 3) / 4>>::Type;
  using Out = In;
  using Value = ::Value<float, 1>;  // never made; it lets a kernel name the classes of factors.cuh
};

template <class Op>
constexpr bool kOnlyMoves = false;
template <int Bytes>
constexpr bool kOnlyMoves<Bits<Bytes>> = true;

// For a thread that stores Count elements at a time.
template <class Op, int Count>
using FactorsOf = AnyFactors<typename Op::Value, CUTTPY_INDEX, Count, sizeof(typename Op::Out)>;

// Writes Count elements with one aligned store. Without MayAdd, the caller knows that beta is 0. With
// IsPrepared, it has called `factors.prepare`.
template <class Op, bool MayAdd, bool IsPrepared = false, class Index, int Count, class Factors>
CUTTPY_INLINE void put(char* dst, Index offset, const Pack<typename Op::In, Count>& in,
                       const Scaling& scaling, Factors&& factors) {
  char* const to = dst + offset;
  auto& target = *reinterpret_cast<Pack<typename Op::Out, Count>*>(to);
  if constexpr (kOnlyMoves<Op>) {
    target = in;
  } else {
    if constexpr (!IsPrepared) factors.prepare(offset);
    // Moving the pack as integers keeps the load and the store one instruction each.
    using Word = typename Bits<sizeof target>::In;
    union {
      Word word;
      Pack<typename Op::Out, Count> pack;
    } out = {};
    const bool adds = MayAdd && scaling.beta_kind != kZero;
    if (adds) out.word = *reinterpret_cast<const Word*>(to);
    Op::apply(offset, in.item, out.pack.item, adds, scaling, factors);
    *reinterpret_cast<Word*>(to) = out.word;
  }
}
