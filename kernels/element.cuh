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

// The word that Count neighbours become. Being integers keeps its load and its store one instruction each.
template <class Op, int Count>
using WordOf = typename Bits<Count * sizeof(typename Op::Out)>::In;

// Gives the word that is to replace the one at `old`. `offset` is its place for the factors, which the caller
// has prepared. Without MayAdd, the caller knows that beta is 0.
template <class Op, bool MayAdd, class Index, int Count, class Factors>
CUTTPY_INLINE WordOf<Op, Count> make_word(const char* old, Index offset,
                                          const Pack<typename Op::In, Count>& in, const Scaling& scaling,
                                          Factors&& factors) {
  union {
    WordOf<Op, Count> word;
    Pack<typename Op::Out, Count> pack;
  } out = {};
  if constexpr (kOnlyMoves<Op>) {
    out.pack = in;
  } else {
    const bool adds = MayAdd && scaling.beta_kind != kZero;
    if (adds) out.word = *reinterpret_cast<const WordOf<Op, Count>*>(old);
    Op::apply(offset, in.item, out.pack.item, adds, scaling, factors);
  }
  return out.word;
}

// Writes Count elements with one aligned store. With IsPrepared, the caller has called `factors.prepare`.
template <class Op, bool MayAdd, bool IsPrepared = false, class Index, int Count, class Factors>
CUTTPY_INLINE void put(char* dst, Index offset, const Pack<typename Op::In, Count>& in,
                       const Scaling& scaling, Factors&& factors) {
  char* const to = dst + offset;
  if constexpr (kOnlyMoves<Op>) {
    *reinterpret_cast<Pack<typename Op::Out, Count>*>(to) = in;
  } else {
    if constexpr (!IsPrepared) factors.prepare(offset);
    *reinterpret_cast<WordOf<Op, Count>*>(to) = make_word<Op, MayAdd>(to, offset, in, scaling, factors);
  }
}
