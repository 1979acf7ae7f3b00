// The memory that a call will read. Among thousands of shapes, each link of the chain from a key to its
// tables is a cache miss, and together they take longer than a small copy. Asked for at once, they overlap.
#pragma once

#include <cstdint>

#include "list.h"

namespace cuttpy {

// Nothing is read through it, so it may outlive what it points to.
class PrefetchList {
 public:
  void add(const void* first, const void* end) {
    stretches_.push({std::uintptr_t(first) & -kLine, std::uintptr_t(end)});
  }

  void prefetch() const {
    for (const auto& [first, end] : stretches_)
      for (std::uintptr_t at = first; at < end; at += kLine)
        __builtin_prefetch(reinterpret_cast<const void*>(at));
  }

 private:
  static constexpr std::uintptr_t kLine = 64;

  struct Stretch {
    std::uintptr_t first, end;
  };
  List<Stretch, 10> stretches_;
};

}  // namespace cuttpy
