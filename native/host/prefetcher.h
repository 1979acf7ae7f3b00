// Prefetches a box into the L2 cache, run by run, at the pace of other work. A box's runs are too many and
// too short for the hardware's prefetchers, and a burst of prefetches would stall as the loads do.
#pragma once

#include "recipe.h"

namespace cuttpy {

// Every member is inlined, so all instruction sets can share this one type.
class Prefetcher {
 public:
  CUTTPY_INLINE Prefetcher() {}

  // Asks for every line of `runs` over the next `work_bytes` bytes of work.
  CUTTPY_INLINE Prefetcher(const char* origin, const Runs& runs, Offset Offsets::* side, Offset work_bytes)
      : origin_(origin),
        next_(&(runs.starts.entries->*side)),
        runs_left_(runs.starts.count - 1),
        run_bytes_(runs.bytes),
        rate_((runs.starts.count * ((runs.bytes + kLineBytes - 1) / kLineBytes) * kOneLine - 1) / work_bytes +
              1),
        at_(origin + *next_),
        end_(at_ + run_bytes_) {}

  CUTTPY_INLINE bool busy() const { return rate_; }

  // A run takes the same prefetches however it is aligned, and a dense box's rate is a power of two. So these
  // branches repeat in a short pattern, which the processor learns.
  CUTTPY_INLINE void worked(Offset bytes) {
    for (credit_ += bytes * rate_; credit_ > 0; credit_ -= kOneLine) {
      __builtin_prefetch(at_, 0, 2);
      if (__builtin_expect((at_ += kLineBytes) < end_, true)) continue;
      __builtin_prefetch(end_ - 1, 0, 2);
      if (!runs_left_--) {
        rate_ = credit_ = 0;
        break;
      }
      next_ += sizeof(Offsets) / sizeof(Offset);
      at_ = origin_ + *next_;
      end_ = at_ + run_bytes_;
    }
  }

 private:
  static constexpr Offset kOneLine = 1 << 20;  // credit is in fixed point

  const char* origin_ = nullptr;
  const Offset* next_ = nullptr;
  Offset runs_left_ = 0, run_bytes_ = 0, rate_ = 0, credit_ = 0;
  const char *at_ = nullptr, *end_ = nullptr;
};

}  // namespace cuttpy
