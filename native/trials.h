// Decides which variant of a plan each call runs while a key is being autotuned, and which one wins.
// It only does arithmetic: the caller launches, times and reports (native/binding/tuner.cpp).
//
// Variant 0 is the plan in use, A. Another variant, B, is compared with it in turns of consecutive calls:
//
//   its first turn   A* B* A*         * marks a timed call
//   later turns      A* B  B* A  A*   an untimed call leaves the caches as that variant would keep them
//
// A turn's ratio is B's time over the shorter of A's two. So neither a drifting clock nor an interruption
// of A can flatter B. Times may be reported a thousand calls late and in any order, as a GPU's are.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace cuttpy {

class Trials {
 public:
  static constexpr double kBudget = 0.02;  // the share of a key's time that trials may add to it
  static constexpr int kMostCalls = 2000;  // no turn starts after this many calls of the key
  static constexpr int kUntimed = -1;

  struct Costs {
    double call_seconds;     // a low guess for one call, which serves until a call has been timed
    double listing_seconds;  // what it took to list the variants
    double timing_seconds;   // what timing adds to a call
  };

  struct Step {
    int variant = 0;
    int sample = kUntimed;  // the number to report its time under
  };

  // The key has had `calls` calls already.
  Trials(int variants, int calls, const Costs&);

  // Only calls with equal `conditions`, such as their number of threads, are compared with one another.
  Step next(std::int64_t conditions);

  // A time that is not positive means that the call could not be timed.
  void report(int sample, double seconds);

  // The variant could not run at all.
  void drop(int variant);

  bool over() const;

  // The fastest variant that has won, or else 0.
  int winner() const;

  // A variant's time, as a share of variant 0's: the median of its turns, which ignores an interrupted call.
  double ratio(int variant) const;

 private:
  enum class State { untried, screening, running, dropped, won };

  struct Variant {
    State state = State::untried;
    int turns = 0, runs = 0;     // that have begun
    std::vector<double> ratios;  // of its turns, in ascending order
  };

  struct Turn {
    int variant;
    bool first;
    std::int64_t conditions;
    double seconds[3] = {};
    int steps = 0, reports = 0;
    bool closed = false;
  };

  bool begin_turn(std::int64_t conditions);
  double cost_in_calls(int next_variant) const;
  void close(Turn&, bool lost);
  State judge(int variant) const;

  std::vector<Variant> variants_;
  std::vector<Turn> turns_;
  Costs costs_;
  int calls_, open_turns_ = 0;
  int resume_at_ = 0;   // no turn begins before this call
  int stepped_at_ = 0;  // the call that took the latest step of a turn
  bool in_turn_ = false, has_timed_ = false;
  std::minstd_rand random_;
};

}  // namespace cuttpy
