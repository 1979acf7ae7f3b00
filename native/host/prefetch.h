// Brings a box into the L2 cache, run by run, at the pace of other work. A box's runs are too many and
// too short for the hardware's prefetchers, and a burst of prefetches would stall like the loads do.
#pragma once

#include "simd.h"

namespace cuttpy {
inline namespace CUTTPY_ISA {

class Prefetcher {
 public:
  Prefetcher() = default;

  // Asks for every line of `runs` over the next `work_bytes` bytes of work.
  Prefetcher(const char* origin, const Runs& runs, Offset Step::* side, Offset work_bytes)
      : origin_(origin),
        next_(runs.starts.steps),
        last_(next_ + runs.starts.count),
        side_(side),
        run_bytes_(runs.bytes),
        rate_(runs.starts.count * (runs.bytes + kLineBytes) * (kOneLine / kLineBytes) / work_bytes + 1) {}

  bool busy() const { return rate_; }

  CUTTPY_INLINE void worked(Offset bytes) {
    Offset credit = credit_ + bytes * rate_;
    for (std::uintptr_t at = at_; credit > 0; credit -= kOneLine) {
      if (at >= end_) {
        if (next_ == last_) {
          rate_ = credit = 0;
          break;
        }
        at = std::uintptr_t(origin_ + next_++->*side_);
        end_ = at + run_bytes_;
        at &= -kLineBytes;
      }
      __builtin_prefetch((const void*)at, 0, 2);
      at_ = at += kLineBytes;
    }
    credit_ = credit;
  }

 private:
  static constexpr Offset kOneLine = 1 << 20;  // credit is in fixed point

  const char* origin_ = nullptr;
  const Step *next_ = nullptr, *last_ = nullptr;
  Offset Step::* side_ = nullptr;
  Offset run_bytes_ = 0, rate_ = 0, credit_ = 0;
  std::uintptr_t at_ = 0, end_ = 0;
};

}  // namespace CUTTPY_ISA
}  // namespace cuttpy
