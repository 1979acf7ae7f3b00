// Runs the copies of a virtual array on the host. Each step of that has a file in host/:
//
//   groups       finds the copies that share cache lines, and so should move together
//   margins      finds the padding that a copy can write along with its own rows
//   job          cuts a copy or a group into boxes, which threads take a few at a time
//   mover        moves one copy's share of a box, with an ordinary Program
//   factors      lets that Program find its alpha and bias when it writes to a buffer
//   transfer     gathers a box into a buffer, and scatters it from one
//   nontemporal  writes a scatter with non-temporal stores, and prefetches the next box meanwhile
#pragma once

#include <memory>
#include <mutex>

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

  bool shares() const { return plan_.bytes >= 2 * machine_.bytes_per_thread; }
  Offset buffer_bytes() const;  // for each thread

 private:
  class Schedule;

  const Plan& plan_;
  const Machine machine_;
  const std::unique_ptr<Schedule> overwriting_;
  // A call with a beta must read the result, so the first such call may need a schedule of its own.
  mutable std::unique_ptr<Schedule> adding_;
  mutable std::mutex adding_mutex_;
};

}  // namespace cuttpy::pieces
