// Facts about the loops of a copy, which all the files of this folder use.
#pragma once

#include "../../box.h"
#include "../../host/program.h"
#include "../pieces.h"

namespace cuttpy::pieces {

using Copies = std::vector<const Copy*>;

// A smaller copy takes longer to start than to move.
constexpr Offset kLeastElements = 512;
// A box that goes through a buffer should have runs of this length in its members.
constexpr Offset kGatheredRunBytes = 512;

inline Offset item_bytes(const Items& items, int end) {
  return end == kFrom ? items.src_size : items.dst_size;
}

inline Offset widest(const Items& items) { return std::max(items.src_size, items.dst_size); }

// Whether the alpha or the bias of these items depends on an element's place.
inline bool factors_vary(const Plan& plan, const Kind& kind) {
  return plan.factors_vary && kind.factors != kNone;
}

// Whether it reads a fill that the plan holds.
inline bool is_constant(const Copy& copy) { return copy.ends[kFrom].place.operand == kConstants; }

inline Extents lengths_of(const Copy& copy) {
  Extents lengths;
  for (const CopyLoop& loop : copy.loops) lengths.push(loop.length);
  return lengths;
}

inline Extents strides_of(const Copy& copy, int end) {
  Extents strides;
  for (const CopyLoop& loop : copy.loops) strides.push(copy.apparent_stride(loop, end));
  return strides;
}

// The parts' strides in the result.
inline Extents at_strides_of(const Copy& copy) {
  Extents strides;
  for (const CopyLoop& part : copy.parts) strides.push(part.at);
  return strides;
}

// Loop numbers, the fastest first. Broadcast loops come last, since they read nothing new.
inline Numbers by_stride(const Extents& strides) {
  Numbers order;
  for (int i = 0; i < strides.size(); i++) order.push(i);
  order.sort_by([&](int i) { return u64(std::abs(strides[i])) - 1; });
  return order;
}

// The length of a box's contiguous runs, if the indices of each take counted up.
inline Offset run_bytes(const Extents& box, const Extents& strides, Offset item_bytes) {
  for (int i : by_stride(strides))
    if (std::abs(strides[i]) == item_bytes) item_bytes *= box[i];
  return item_bytes;
}

// Whether the result is too large to stay in the cache, and may be written without being read.
inline bool is_nontemporal(const Plan& plan, const Machine& machine, bool adds) {
  return plan.bytes > machine.cached_bytes && !adds;
}

}  // namespace cuttpy::pieces
