// The workers form a tree with the calling thread at its root. Each thread wakes its four children, does its
// own part, and then waits for those children that joined in. So 64 threads are awake after three wake-ups
// in a row, and no lock is shared by all of them. Workers start on first need, and sleep when idle.
#include "pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>

#include "../float_mode.h"

namespace cuttpy {

// Some processors fetch cache lines in pairs, and others have lines of this size.
constexpr std::size_t kPrivateBytes = 128;

struct alignas(kPrivateBytes) WorkQueue::Range {
  std::atomic<Offset> next;
  Offset end;
};

bool WorkQueue::take(Offset& first, Offset& count) {
  for (; emptied_ < threads_; emptied_++) {
    Range& range = ranges_[(thread + emptied_) % threads_];
    for (Offset next = range.next; next < range.end;) {
      const Offset left = range.end - next;
      const Offset taken = threads_ == 1 ? left : std::min(left, std::max(grain_, left / 2));
      if (!range.next.compare_exchange_weak(next, next + taken)) continue;
      first = next, count = taken;
      return has_taken_ = true;
    }
  }
  return false;
}

namespace {

constexpr int kChildren = 4;
// The system's usual 8 MiB would take half a gigabyte of address space for 64 workers.
constexpr std::size_t kStackBytes = 1 << 20;
// Waking a sleeping thread costs tens of microseconds, so a thread spins for about that long first.
constexpr std::chrono::microseconds kSpinTime(50);

template <class Condition>
bool spin_until(Condition holds) {
  for (const auto deadline = std::chrono::steady_clock::now() + kSpinTime; !holds();) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

// Unlike `new`, this reports failure without an exception. The items need no destructor.
template <class T>
T* try_allocate(int count) {
  T* const items = static_cast<T*>(std::aligned_alloc(alignof(T), count * sizeof(T)));
  if (items) std::uninitialized_default_construct_n(items, count);
  return items;
}

// A thread's first exception allocates the C++ runtime's thread-local data, and the process aborts if that
// fails. So a worker allocates the data at its start, and only if there is memory to spare.
bool prepare_for_exceptions() {
  void* volatile spare = std::malloc(kStackBytes / 16);
  if (!spare) return false;
  std::free(spare);
  const volatile int in_flight = std::uncaught_exceptions();
  return in_flight == 0;
}

struct Job {
  const std::function<void(WorkQueue&)>& body;
  WorkQueue::Range* ranges;
  int threads;
  Offset grain;
  std::atomic<bool> failed{false};
};

// A request that a worker join a job. It lives on the stack of the worker's parent.
struct Task {
  Job* job;
  int thread;
  Task* next_pending;
  std::atomic<bool> done{false};
};

class alignas(kPrivateBytes) Worker {
 public:
  // Where the system has no thread to spare, the task stays pending until it is withdrawn.
  void post(Task& task) {
    std::unique_lock lock(mutex_);
    task.next_pending = pending_;
    pending_ = &task;
    started_ = started_ || spawn();
    lock.unlock();
    posted_.notify_one();
  }

  void withdraw_or_wait(Task& task) {
    auto is_done = [&] { return task.done.load(); };
    if (is_done() || withdraw(task) || spin_until(is_done)) return;
    std::unique_lock lock(mutex_);
    finished_.wait(lock, is_done);
  }

  // Does one thread's part of a job. `children` may be null, and then the other threads steal their ranges.
  static void work_on(Job& job, int thread, Worker* children) {
    Task tasks[kChildren];
    const int count = children ? std::clamp(job.threads - first_child(thread), 0, kChildren) : 0;
    for (int i = 0; i < count; i++) {
      tasks[i].job = &job, tasks[i].thread = first_child(thread) + i;
      children[i].post(tasks[i]);
    }
    WorkQueue queue(job.ranges, job.threads, thread, job.grain);
    try {
      job.body(queue);
    } catch (const std::bad_alloc&) {
      if (thread == 0 || queue.has_taken()) job.failed = true;
    }
    for (int i = 0; i < count; i++) children[i].withdraw_or_wait(tasks[i]);
  }

 private:
  static int first_child(int thread) { return kChildren * thread + 1; }

  bool spawn() {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    auto start = [](void* self) -> void* { return static_cast<Worker*>(self)->serve(), nullptr; };
    pthread_t thread;
    const int error = pthread_create(&thread, &attributes, start, this);
    pthread_attr_destroy(&attributes);
    return !error;
  }

  bool withdraw(Task& task) {
    const std::lock_guard lock(mutex_);
    Task *before = nullptr, *found = pending_;
    for (; found && found != &task; found = found->next_pending) before = found;
    if (found && before) before->next_pending = task.next_pending;
    if (found && !before) pending_ = task.next_pending;
    return found;
  }

  void serve() {
    if (!prepare_for_exceptions()) {
      const std::lock_guard lock(mutex_);
      started_ = false;
      return;
    }
    // A new thread inherits the mode of the thread that started it.
    const DefaultFloatMode mode;
    auto has_task = [&] { return pending_ != nullptr; };
    for (Worker* children = nullptr;;) {
      spin_until(has_task);
      std::unique_lock lock(mutex_);
      posted_.wait(lock, has_task);
      Task& task = *pending_;
      pending_ = task.next_pending;
      lock.unlock();
      if (!children && first_child(task.thread) < task.job->threads)
        children = try_allocate<Worker>(kChildren);
      work_on(*task.job, task.thread, children);
      lock.lock();
      task.done = true;
      lock.unlock();
      finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_, finished_;
  std::atomic<Task*> pending_{nullptr};  // a list, with a task from each job that is waiting for this worker
  bool started_ = false;
};

// Workers are never destroyed: they outlive main(), and after a fork their locks may be held by threads that
// no longer exist.
Worker* first_workers = [] {
  pthread_atfork(nullptr, nullptr, [] { first_workers = try_allocate<Worker>(kChildren); });
  return try_allocate<Worker>(kChildren);
}();

const pthread_key_t scratch_key = [] {
  pthread_key_t key;
  pthread_key_create(&key, std::free);
  return key;
}();

}  // namespace

void run_on_pool(int threads, Offset count, Offset grain, const std::function<void(WorkQueue&)>& body) {
  const DefaultFloatMode mode;
  threads = int(std::min<Offset>(threads, (count + grain - 1) / grain));
  const std::unique_ptr<WorkQueue::Range[], void (*)(void*)> ranges(
      threads > 1 ? try_allocate<WorkQueue::Range>(threads) : nullptr, std::free);
  if (!ranges) {
    WorkQueue::Range everything = {0, count};
    WorkQueue queue(&everything, 1, 0, grain);
    return body(queue);
  }
  for (int i = 0; i < threads; i++) {
    ranges[i].next.store(count * i / threads, std::memory_order_relaxed);
    ranges[i].end = count * (i + 1) / threads;
  }
  Job job = {body, ranges.get(), threads, grain};
  Worker::work_on(job, 0, first_workers);
  if (job.failed) throw std::bad_alloc();
}

char* thread_scratch(Offset bytes) {
  // The memory starts with its own capacity.
  struct alignas(kPrivateBytes) Block {
    Offset capacity;
  };
  Block* block = static_cast<Block*>(pthread_getspecific(scratch_key));
  if (!block || block->capacity < bytes) {
    Block* const larger = try_allocate<Block>(int(2 + bytes / sizeof(Block)));
    if (!larger || pthread_setspecific(scratch_key, larger)) std::free(larger), throw std::bad_alloc();
    std::free(block);
    (block = larger)->capacity = bytes;
  }
  return reinterpret_cast<char*>(block + 1);
}

}  // namespace cuttpy
