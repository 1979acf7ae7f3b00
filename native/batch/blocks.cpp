#include "blocks.h"

namespace cuttpy::batch {
namespace {

// Results that share an allocation share no cache line, so that no two threads write to the same one.
constexpr Offset kResultAlignment = 64;

Offset times(Offset a, Offset b) {
  Offset product;
  if (__builtin_mul_overflow(a, b, &product) || product > PTRDIFF_MAX / 4) throw std::bad_alloc();
  return product;
}

}  // namespace

Blocks::Blocks(Layouts given, Offset result_item_bytes)
    : sources(std::move(given)), results(result_item_bytes) {}

void Blocks::permute_next(const Extents& axes) {
  const Layout source = sources[results.size()];
  Extents shape, strides;
  shape.truncate(source.rank);
  strides.truncate(source.rank);
  Offset elements = 1;
  for (int i = source.rank; i--;) {
    shape[i] = source.axes[axes[i]].length;
    strides[i] = times(elements, results.item_bytes);
    elements = times(elements, shape[i]);
  }
  starts_.push_back(axes_.size());
  axes_.insert(axes_.end(), axes.begin(), axes.end());
  bytes.push_back(times(elements, std::max(source.item_bytes, results.item_bytes)));
  results.add(fresh_bytes, shape, strides);
  fresh_bytes =
      times(ceil_div(fresh_bytes + elements * results.item_bytes, kResultAlignment), kResultAlignment);
}

Extents Blocks::axes(Offset i) const {
  Extents axes;
  for (int k = 0; k < sources[i].rank; k++) axes.push(axes_[starts_[i] + k]);
  return axes;
}

bool Blocks::alike(Offset i, Offset j) const {
  const u8 *ours = axes_.data() + starts_[i], *theirs = axes_.data() + starts_[j];
  return sources[i] == sources[j] && results[i] == results[j] &&
         std::equal(ours, ours + sources[i].rank, theirs);
}

Problem Blocks::problem(Offset i, const Items& items, Offset alignment) const {
  const Layout source = sources[i], result = results[i];
  Problem problem(items);
  for (int k = result.rank; k--;) {
    const Axis from = source.axes[axes_[starts_[i] + k]];
    problem.loops.push({from.length, from.stride, result.axes[k].stride});
  }
  simplify(problem, alignment);
  return problem;
}

}  // namespace cuttpy::batch
