// Runs the copies of a virtual array on the host.
//
// A copy is cut into boxes, and an ordinary Program moves each. Lookups mostly just say where a box starts.
// A loop with a lookup may also have to lie inside the box, as the columns of a matrix do. A large box's
// Program can often follow that loop's table by itself. Any other such box goes through a thread's buffers,
// which stay in the cache:
//
//   members --gather--> buffer --Program--> buffer --scatter--> members
//
// An end with no such loop needs no buffer.
#pragma once

#include <memory>

#include "../host/machine.h"
#include "pieces.h"

namespace cuttpy::pieces {

class HostCopies {
 public:
  // The plan must outlive this.
  HostCopies(const Plan&, const Machine&);
  ~HostCopies();

  // It is safe to call from several threads at once.
  void run(const Operands&, int threads) const;

  bool shares() const { return plan_.bytes >= 2 * bytes_per_thread_; }
  Offset buffer_bytes() const { return buffer_bytes_; }  // for each thread

 private:
  class Job;

  // Some consecutive boxes of one job.
  struct Task {
    const Job* job;
    Offset first, count;
  };

  const Plan& plan_;
  std::vector<std::unique_ptr<Job>> jobs_;
  std::vector<Task> tasks_;
  Offset bytes_per_thread_, buffer_bytes_ = 0;
};

}  // namespace cuttpy::pieces
