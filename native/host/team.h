// Numbered tasks, dealt to a team in batches.
#pragma once

#include <atomic>

#include "../problem.h"
#include "pool.h"

namespace cuttpy {

// One thread's supply.
class Tasks {
 public:
  Tasks(std::atomic<Offset>& dealt, Offset count, Offset batch)
      : dealt_(dealt), count_(count), batch_(batch) {}

  bool take(Offset& task) {
    if (next_ == end_) end_ = (next_ = dealt_.fetch_add(batch_)) + batch_;
    return (task = next_++) < count_;
  }

 private:
  std::atomic<Offset>& dealt_;
  Offset count_, batch_, next_ = 0, end_ = 0;
};

// Calls work(Tasks&) on up to `threads` threads.
template <class Work>
void share_tasks(int threads, Offset count, Offset batch, Work work) {
  std::atomic<Offset> dealt{0};
  const auto serve = [&] {
    Tasks tasks(dealt, count, batch);
    work(tasks);
  };
  const Offset team = std::min<Offset>(threads, ceil_div(count, batch));
  team > 1 ? share_work(int(team) - 1, std::ref(serve)) : serve();
}

}  // namespace cuttpy
