// Runs blocks on the host. The threads share them by bytes, and each block is one thread's.
#pragma once

#include <memory>

#include "../host/program.h"
#include "blocks.h"

namespace cuttpy::batch {

// A held plan lays its programs out once. Blocks that are alike share one.
class Programs {
 public:
  Programs(const Blocks&, const std::vector<Offset>& numbers, const Items&, const Machine&);

  const Program& operator[](Offset block) const { return *by_block_[block]; }

 private:
  std::vector<std::unique_ptr<Program>> distinct_;
  std::vector<const Program*> by_block_;
};

// For blocks that only move, and for those with an epilogue. Where one is null, each thread lays out its
// blocks as it goes.
struct Held {
  const Programs *plain, *converted;
};

void run_on_host(const Blocks&, const Work&, Held, const Machine&, int threads);

}  // namespace cuttpy::batch
