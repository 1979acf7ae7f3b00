// Runs a batch on the host. The threads get about equal bytes, and one thread runs each block whole.
#pragma once

#include <memory>

#include "../host/program.h"
#include "blocks.h"

namespace cuttpy::batch {

// The programs of a BatchPlan, which are laid out once. Blocks with the same layouts share one.
class Programs {
 public:
  Programs(const Blocks&, const std::vector<Offset>& numbers, const Items&, const Machine&);

  const Program& operator[](Offset block) const { return *by_block_[block]; }

 private:
  std::vector<std::unique_ptr<Program>> distinct_;
  std::vector<const Program*> by_block_;
};

// The programs for blocks that only move, and for those with an epilogue. Where one is null, each thread lays
// out its blocks as it goes.
struct Held {
  const Programs *plain, *converted;
};

void run_on_host(const Blocks&, const Work&, Held, const Machine&, int threads);

}  // namespace cuttpy::batch
