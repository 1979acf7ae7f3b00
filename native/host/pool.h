// The process-wide thread pool. A caller always works on its own job, and idle workers join it, so no
// caller ever waits for another's work. Workers start on first need, sleep when idle, and are started
// afresh in the child of a fork.
#pragma once

#include <functional>

namespace cuttpy {

// Calls work() on this thread and on up to `helpers` others, and returns when all have returned. So
// work() must take its tasks from a shared supply until none is left. It must not throw.
void share_work(int helpers, const std::function<void()>& work);

}  // namespace cuttpy
