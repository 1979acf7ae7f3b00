// The process-wide thread pool, and the one way to share work among its threads.
//
// The indices of a loop are split into one contiguous range for each thread. A thread takes half of what
// remains of its own range at a time, and when that is empty it steals from the next range in the same way:
//
//   thread 0               thread 1               thread 2
//   [######### | #### |  ] [######### |         ] [                    ]     # is taken
//
// So threads share no counter until the end, and a thread that starts late delays nobody. Thread k is the
// same worker in every call, so it comes back to the pages of a result that it touched first, which the
// system placed in the memory of its own socket.
#pragma once

#include <functional>

#include "../types.h"

namespace cuttpy {

// One thread's access to the indices of a parallel_for.
class WorkQueue {
 public:
  struct Range;

  WorkQueue(Range* ranges, int threads, int thread, Offset grain)
      : thread(thread), ranges_(ranges), threads_(threads), grain_(grain) {}

  // Takes some consecutive indices, or gives false if none is left.
  bool take(Offset& first, Offset& count);

  // Takes a single index. A thread uses only one of the two forms.
  bool take(Offset& index) {
    if (!held_ && !take(next_, held_)) return false;
    index = next_++, held_--;
    return true;
  }

  bool has_taken() const { return has_taken_; }

  const int thread;  // the caller is thread 0

 private:
  Range* ranges_;
  int threads_, emptied_ = 0;
  Offset grain_, next_ = 0, held_ = 0;
  bool has_taken_ = false;
};

void run_on_pool(int threads, Offset count, Offset grain, const std::function<void(WorkQueue&)>& body);

// Calls body(WorkQueue&) once on each of up to `threads` threads, and returns when all of those calls have.
// Each call must take indices until none is left. It gets `grain` or more at a time, except at a range's end.
//
// The calling thread always takes part, and never waits for another caller's work. Every thread is in the
// default floating-point mode. The body may throw only std::bad_alloc. A worker that throws before it has
// taken an index leaves its range to the others, and any other throw reaches the caller.
template <class Body>
void parallel_for(Offset threads, Offset count, Offset grain, Body body) {
  run_on_pool(int(threads), count, grain, std::ref(body));
}

// Gives the calling thread's scratch memory, which starts on a cache line and only ever grows. It throws
// std::bad_alloc if it cannot grow. Use this in place of `thread_local`, for which the C library aborts the
// process when memory is short.
char* thread_scratch(Offset bytes);

}  // namespace cuttpy
