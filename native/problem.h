// A strided copy, and the passes that simplify it. No pass changes which byte goes where.
//
// They are here, and not with the planner that calls them, because a shape's first call and each block of
// a batch have about a microsecond for them.
#pragma once

#include <complex>
#include <string_view>

#include "list.h"
#include "types.h"

namespace cuttpy {

constexpr Offset kWidestElementBytes = 16;

using Loops = List<Loop, kMaxLoops>;
using Numbers = List<int, kMaxLoops>;     // of some loops
using Extents = List<Offset, kMaxLoops>;  // a box: one for each loop

inline Offset ceil_div(Offset a, Offset b) { return (a + b - 1) / b; }

// Some bytes, counted from an array's first item: the lowest, and past the highest.
struct Span {
  Offset low, high;

  Offset bytes() const { return high - low; }
  Span at(Offset address) const { return {low + address, high + address}; }
  bool meets(const Span& other) const { return std::max(low, other.low) < std::min(high, other.high); }
  void stretch(Offset length, Offset stride) { (stride < 0 ? low : high) += (length - 1) * stride; }
};

// What one item is on each side.
struct Items {
  Offset src_size, dst_size;
  Epilogue epilogue;
};

// Copy an element for every index of `loops`. The starts count from each array's first item.
struct Problem : Items {
  Offset src_start = 0, dst_start = 0;
  Loops loops;

  // Unless an epilogue needs whole items, an item is the first loop, over its bytes. Add the others.
  explicit Problem(const Items&);

  Offset size(Side side) const { return side == kSrc ? src_size : dst_size; }
  Offset elements() const;
  Offset bytes() const { return elements() * std::max(src_size, dst_size); }
  Offset kept_run() const;  // how many elements stay together on both sides
  bool is_copy() const { return !epilogue.present && kept_run() == elements(); }
  Span span(Side) const;
};

constexpr int kPasses = 6;

// The loops come out in the destination's order. `alignment` divides both arrays' addresses.
void simplify(Problem&, Offset alignment = kWidestElementBytes, int passes = kPasses);

// Loop numbers by source stride. Broadcast loops come last: they read nothing new.
template <int Capacity>
Numbers source_order(const List<Loop, Capacity>& loops) {
  Numbers order;
  for (int i = 0; i < loops.size(); i++) order.push(i);
  order.sort_by([&](int i) { return u64(std::abs(loops[i].from)) - 1; });
  return order;
}

template <int Capacity>
Numbers result_order(const List<Loop, Capacity>& loops) {
  Numbers order;
  for (int i = 0; i < loops.size(); i++) order.push(i);
  return order;
}

// The leading loops of `order` that form one contiguous run of `size`-byte elements.
template <int Capacity>
Numbers chain(const List<Loop, Capacity>& loops, const Numbers& order, Side side, Offset size) {
  Numbers run;
  for (int i : order) {
    if (loops[i].*side != size) break;
    run.push(i);
    size *= loops[i].length;
  }
  return run;
}

template <int Capacity>
Offset count(const List<Loop, Capacity>& loops) {
  Offset product = 1;
  for (const Loop& loop : loops) product *= loop.length;
  return product;
}

// These take NumPy's names.
Format format_named(std::string_view);
Offset size_of(Format);

Scaling make_scaling(std::complex<double> alpha, std::complex<double> beta);

}  // namespace cuttpy
