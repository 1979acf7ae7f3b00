#include "box.h"

namespace cuttpy {
namespace {

// Gives an extent near `room` that leaves the loop's last box nearly full.
Offset cut(Offset length, Offset room, Offset stride, Offset align_bytes) {
  if (2 * length < 3 * room) return length;
  const Offset pieces = (2 * length + room) / (2 * room), extent = ceil_div(length, pieces);
  Offset quantum = align_bytes >> __builtin_ctzll(align_bytes | stride);
  while (2 * quantum > extent && quantum > 1 && quantum != extent) quantum /= 2;
  return std::min(length, (extent + (pieces < 16 ? quantum - 1 : quantum / 2)) & -quantum);
}

// Extends one side until the box has about `elements`. Gives true if that side runs out of loops first.
bool extend(Extents& box, const Grower& grower, Side side, Offset elements) {
  Offset size = count(box);
  for (int i : side == kSrc ? grower.src_order : grower.dst_order) {
    const Loop& loop = grower.loops[i];
    size /= box[i];
    const Offset room = std::max<Offset>(1, elements / size);
    box[i] = std::max(box[i], cut(loop.length, room, loop.*side, grower.align_bytes));
    if (box[i] < loop.length) return false;
    size *= loop.length;
  }
  return true;
}

}  // namespace

Extents Grower::grow(Side side, Offset run_elements, Offset box_elements) const {
  Extents box;
  for (int i = 0; i < loops.size(); i++) box.push(1);
  extend(box, *this, side, run_elements);
  if (extend(box, *this, side == kSrc ? kDst : kSrc, box_elements)) extend(box, *this, side, box_elements);
  return box;
}

Extents whole_box(const Loops& loops) {
  Extents box;
  for (const Loop& loop : loops) box.push(loop.length);
  return box;
}

Offset count(const Extents& box) {
  Offset product = 1;
  for (Offset extent : box) product *= extent;
  return product;
}

}  // namespace cuttpy
