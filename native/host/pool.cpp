#include "pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace cuttpy {
namespace {

// Waking a sleeping thread costs tens of microseconds, so a thread looks for about that long first.
constexpr std::chrono::microseconds kLookFor(50);

template <class Condition>
void look_briefly(Condition holds) {
  const auto until = std::chrono::steady_clock::now() + kLookFor;
  while (!holds() && std::chrono::steady_clock::now() < until) std::this_thread::yield();
}

struct Job {
  const std::function<void()>& work;
  std::atomic<int> helping{0};
};

class Pool {
 public:
  void share(int helpers, const std::function<void()>& work) {
    Job job{work};
    std::unique_lock lock(mutex_);
    hire(helpers);
    seats_.insert(seats_.end(), helpers, &job);
    open_ = true;
    lock.unlock();
    for (int i = 0; i < helpers; i++) posted_.notify_one();

    work();

    lock.lock();
    seats_.erase(std::remove(seats_.begin(), seats_.end(), &job), seats_.end());
    open_ = !seats_.empty();
    lock.unlock();
    auto done = [&] { return job.helping == 0; };
    look_briefly(done);
    lock.lock();
    left_.wait(lock, done);
  }

 private:
  void hire(int wanted) {
    try {
      for (; workers_ < wanted; workers_++) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The system has no thread to spare. The job still gets done, by those that there are.
    }
  }

  void serve() {
    for (;;) {
      look_briefly([&] { return open_.load(); });
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return !seats_.empty(); });
      Job& job = *seats_.back();
      seats_.pop_back();
      open_ = !seats_.empty();
      job.helping++;
      lock.unlock();
      job.work();
      lock.lock();
      if (--job.helping == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_, left_;
  std::vector<Job*> seats_;  // one entry for each helper that a job can still take
  std::atomic<bool> open_{false};
  int workers_ = 0;
};

// A pool is never destroyed: its workers outlive main(), and after a fork its lock may be held by a
// thread that no longer exists.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

void share_work(int helpers, const std::function<void()>& work) { pool->share(helpers, work); }

}  // namespace cuttpy
