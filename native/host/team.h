// What the steps of a transpose in place share: numbered tasks, dealt to a team in batches.
#pragma once

#include <atomic>

#include "../problem.h"
#include "pool.h"

namespace cuttpy {

// A batch is at least this much work.
constexpr Offset kShareBytes = 256 << 10;
// How far to prefetch: what memory delivers to one core while it answers one request.
constexpr Offset kAheadBytes = 4 << 10;

inline void fetch(const char* line) { __builtin_prefetch(line, 0, 2); }

// Batches shrink as the work runs out. Long ones keep the threads from taking neighbouring lines from one
// another, and short ones let them finish together.
struct Supply {
  const Offset count, least_batch, team;
  std::atomic<Offset> dealt{0};
};

// One thread's share of a supply.
class Tasks {
 public:
  explicit Tasks(Supply& supply) : supply_(supply) {}

  bool take(Offset& task) {
    if (next_ == end_) {
      const Offset batch =
          std::max(supply_.least_batch, (supply_.count - supply_.dealt) / (3 * supply_.team));
      end_ = (next_ = supply_.dealt.fetch_add(batch)) + batch;
    }
    return (task = next_++) < supply_.count;
  }

 private:
  Supply& supply_;
  Offset next_ = 0, end_ = 0;
};

// Calls work(Tasks&) on up to `threads` threads.
template <class Work>
void share_tasks(int threads, Offset count, Offset least_batch, Work work) {
  Supply supply = {count, least_batch, std::clamp<Offset>(count / least_batch, 1, threads)};
  const auto serve = [&] {
    Tasks tasks(supply);
    work(tasks);
  };
  supply.team > 1 ? share_work(int(supply.team) - 1, std::ref(serve)) : serve();
}

}  // namespace cuttpy
