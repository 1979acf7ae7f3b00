// Runs the calls of a key that is being autotuned: it launches the variant that Trials asks for, and times
// it. The GIL guards its state, so any number of threads may share one, and a forked child finds no lock
// held.
#pragma once

#include "../trials.h"
#include "executable.h"

namespace cuttpy {

class Tuner {
 public:
  // Each variant is a Program, or a Launch whose kernel is loaded. The first is the plan in use.
  Tuner(nb::list variants, int calls, const Trials::Costs&);
  Tuner(const Tuner&) = delete;

  // It never waits for a GPU, calls no Python, and fails only where the plan in use would fail.
  void run(const Site&, Offset src, Offset dst, const Scaling&);

  nb::handle variant(int number) const { return variants_[number]; }

  Trials trials;

 private:
  struct Pending {
    int sample;
    Stopwatch stopwatch;
    double seconds = 0;
  };

  void run_on_host(const Site&, Offset src, Offset dst, const Scaling&);
  void run_on_gpu(const Site&, Offset src, Offset dst, const Scaling&);

  std::vector<nb::object> variants_;
  nb::object gpu_;                // it outlives the stopwatches
  std::vector<Pending> pending_;  // timed launches that may not have finished, the oldest first
  unsigned launches_ = 0;
};

void bind_tuner(nb::module_&);

}  // namespace cuttpy
