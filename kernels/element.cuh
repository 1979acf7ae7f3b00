// What a kernel does to an element: nothing (Bits), or the epilogue (Convert).
#pragma once

#include "convert.cuh"

// Holds any offset in the destination.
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
  template <class Index, int Count>
  struct Recent {};
};

template <class Op>
constexpr bool kOnlyMoves = false;
template <int Bytes>
constexpr bool kOnlyMoves<Bits<Bytes>> = true;

template <class Op, int Count>
using Recent = typename Op::template Recent<CUTTPY_INDEX, Count>;

// Writes Count elements with one aligned store. A thread that makes many keeps one `recent` for them all.
template <class Op, Needs Most, int Count>
CUTTPY_INLINE void put(char* to, const Pack<typename Op::In, Count>& in, const Scaling& scaling,
                       Recent<Op, Count>& recent) {
  auto& target = *reinterpret_cast<Pack<typename Op::Out, Count>*>(to);
  if constexpr (kOnlyMoves<Op>) {
    target = in;
  } else {
    // Moving the pack as integers keeps the load and the store one instruction each.
    using Word = typename Bits<sizeof target>::In;
    union {
      Word word;
      Pack<typename Op::Out, Count> pack;
    } out = {};
    if (Most != Needs::alpha && scaling.beta_kind != kZero) out.word = *reinterpret_cast<const Word*>(to);
    Op::template apply<Most, CUTTPY_INDEX>(to, in.item, out.pack.item, scaling, recent);
    *reinterpret_cast<Word*>(to) = out.word;
  }
}

template <class Op, Needs Most = Needs::tables, int Count>
CUTTPY_INLINE void put(char* to, const Pack<typename Op::In, Count>& in, const Scaling& scaling) {
  Recent<Op, Count> none;
  put<Op, Most>(to, in, scaling, none);
}
