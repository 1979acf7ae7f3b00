// Where the items of many arrays are, in one flat table. Dimensions are in NumPy's order.
#pragma once

#include <new>
#include <vector>

#include "../problem.h"

namespace cuttpy::batch {

struct Axis {
  Offset length, stride;
};

// One row of the table.
struct Layout {
  const Axis* axes;
  int rank;
  Offset item_bytes;

  const Axis* begin() const { return axes; }
  const Axis* end() const { return axes + rank; }

  bool empty() const {
    return !item_bytes || std::any_of(begin(), end(), [](Axis axis) { return !axis.length; });
  }

  Span span() const {
    if (empty()) return {0, 0};
    Span span{0, item_bytes};
    for (Axis axis : *this) span.stretch(axis.length, axis.stride);
    return span;
  }

  // Strides that no index ever multiplies do not count.
  bool operator==(const Layout& other) const {
    return std::equal(begin(), end(), other.begin(), other.end(), [&](Axis ours, Axis theirs) {
      return ours.length == theirs.length && (ours.stride == theirs.stride || ours.length == 1 || empty());
    });
  }
};

// The address of each array's first item.
struct Addresses {
  std::vector<Offset> values;
};

class Layouts {
 public:
  explicit Layouts(Offset item_bytes) : item_bytes(item_bytes) {}

  Offset size() const { return addresses.size(); }
  Layout operator[](Offset i) const {
    return {axes_.data() + starts_[i], int(starts_[i + 1] - starts_[i]), item_bytes};
  }

  void add(Offset address, const Extents& shape, const Extents& strides, Offset stride_bytes = 1) {
    for (int i = 0; i < shape.size(); i++) axes_.push_back({shape[i], strides[i] * stride_bytes});
    starts_.push_back(axes_.size());
    addresses.push_back(address);
  }

  Offset item_bytes;
  std::vector<Offset> addresses;  // of each one's first item

 private:
  std::vector<Axis> axes_;
  std::vector<Offset> starts_ = {0};
};

}  // namespace cuttpy::batch
