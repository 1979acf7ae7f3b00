#include "trials.h"

#include <algorithm>

namespace cuttpy {
namespace {

// A variant is dropped after its first turn if it was this slow. That turn met caches in A's state.
constexpr double kSlowAtFirst = 1.3;
// Then it is dropped if its median is this slow, and from the fourth turn on if its median is no gain.
constexpr double kSlowEarly = 1.1;
constexpr int kTurnsForMedian = 4;
// The budget assumes this of a variant until its first turn has been reported.
constexpr double kUnknownRatio = 2;
// It wins if its median ratio is this low, and it was the faster in this share of enough turns. Noise alone
// wins a third of the turns, and so passes this test about once in 500 times.
constexpr double kWinningRatio = 0.97, kWinningShare = 0.8;
constexpr int kLeastTurns = 9, kMostTurns = 15;
// The cost of the trials is itself an estimate, so they stop short of the budget.
constexpr double kSpentShare = 0.9;
// A turn is given up if this many calls pass without one that has its conditions.
constexpr int kMostStalledCalls = 64;
// The driver queues about a thousand launches, so a time may come that many calls late.
constexpr int kMostLateCalls = 1200;
// Turns are a random number of calls apart, so that they cannot fall in step with a program's own period.
constexpr int kMostGapCalls = 4;

struct Move {
  bool challenger;
  int sample;
};
constexpr int kNone = Trials::kUntimed;
constexpr Move kFirstTurn[] = {{false, 0}, {true, 1}, {false, 2}};
constexpr Move kLaterTurn[] = {{false, 0}, {true, kNone}, {true, 1}, {false, kNone}, {false, 2}};

}  // namespace

Trials::Trials(int variants, int calls, const Costs& costs)
    : variants_(variants), costs_(costs), calls_(calls) {
  variants_.at(0) = {State::dropped, 0, 0, {1}};
}

Trials::Step Trials::next(std::int64_t conditions) {
  calls_++;
  if (in_turn_ && calls_ - stepped_at_ > kMostStalledCalls) {
    in_turn_ = false;
    close(turns_.back(), true);
  }
  if (!in_turn_ && !(in_turn_ = begin_turn(conditions))) return {};
  Turn& turn = turns_.back();
  if (turn.conditions != conditions) return {};
  stepped_at_ = calls_;
  const Move move = (turn.first ? kFirstTurn : kLaterTurn)[turn.steps++];
  if (move.sample == 2) {
    in_turn_ = false;
    resume_at_ = calls_ + 1 + int(random_() % kMostGapCalls);
  }
  const int sample = move.sample == kNone ? kNone : 3 * (int(turns_.size()) - 1) + move.sample;
  return {move.challenger ? turn.variant : 0, sample};
}

bool Trials::begin_turn(std::int64_t conditions) {
  if (calls_ < resume_at_ || calls_ > kMostCalls) return false;
  // Of the variants that the budget can pay for, the one with the fewest turns goes next.
  int chosen = 0;
  for (int i = 1; i < int(variants_.size()); i++) {
    const Variant& each = variants_[i];
    const bool waits =
        each.state == State::untried || (each.state == State::running && each.turns < kMostTurns);
    if (waits && (!chosen || each.turns < variants_[chosen].turns) &&
        cost_in_calls(i) <= kSpentShare * kBudget * calls_)
      chosen = i;
  }
  if (!chosen) {
    resume_at_ = calls_ + 1 + int(random_() % (2 * kMostGapCalls));
    return false;
  }
  Variant& variant = variants_[chosen];
  const bool first = variant.state == State::untried;
  if (first) variant.state = State::screening;
  variant.turns++;
  variant.runs += first ? 1 : 2;
  turns_.push_back({chosen, first, conditions});
  open_turns_++;
  return true;
}

// What the trials will have cost after one more turn of that variant, in calls of variant 0.
double Trials::cost_in_calls(int next_variant) const {
  const double overhead = costs_.listing_seconds + 3 * (turns_.size() + 1) * costs_.timing_seconds;
  double cost = overhead / costs_.call_seconds;
  for (int i = 1; i < int(variants_.size()); i++) {
    const int more_runs = i != next_variant ? 0 : variants_[i].state == State::untried ? 1 : 2;
    cost += (variants_[i].runs + more_runs) * std::max(0., ratio(i) - 1);
  }
  return cost;
}

void Trials::report(int sample, double seconds) {
  Turn& turn = turns_.at(sample / 3);
  if (!(seconds > 0)) return close(turn, true);
  turn.seconds[sample % 3] = seconds;
  if (++turn.reports == 3) close(turn, false);
}

void Trials::drop(int variant) {
  for (Turn& turn : turns_)
    if (turn.variant == variant) close(turn, true);
  if (in_turn_ && turns_.back().variant == variant) in_turn_ = false;
  variants_.at(variant).state = State::dropped;
}

void Trials::close(Turn& turn, bool lost) {
  if (turn.closed) return;
  turn.closed = true;
  open_turns_--;
  Variant& variant = variants_[turn.variant];
  if (lost) {
    variant.turns--;
    if (turn.first) variant.state = State::untried;
    return;
  }
  const double base = std::min(turn.seconds[0], turn.seconds[2]), ratio = turn.seconds[1] / base;
  costs_.call_seconds = has_timed_ ? std::min(costs_.call_seconds, base) : base;
  has_timed_ = true;
  if (variant.state != State::screening && variant.state != State::running) return;
  variant.ratios.insert(std::upper_bound(variant.ratios.begin(), variant.ratios.end(), ratio), ratio);
  variant.state = judge(turn.variant);
}

Trials::State Trials::judge(int variant) const {
  const std::vector<double>& ratios = variants_[variant].ratios;
  const int turns = int(ratios.size());
  const double median = ratio(variant);
  const auto wins = std::lower_bound(ratios.begin(), ratios.end(), 1.) - ratios.begin();
  if (turns >= kLeastTurns && median <= kWinningRatio && wins >= kWinningShare * turns) return State::won;
  const bool slow = median > (turns == 1 ? kSlowAtFirst : turns < kTurnsForMedian ? kSlowEarly : 1);
  return slow || turns >= kMostTurns ? State::dropped : State::running;
}

bool Trials::over() const {
  if (calls_ > kMostCalls && (!open_turns_ || calls_ > kMostCalls + kMostLateCalls)) return true;
  return std::all_of(variants_.begin(), variants_.end(), [](const Variant& each) {
    return each.state == State::dropped || each.state == State::won;
  });
}

int Trials::winner() const {
  int best = 0;
  for (int i = 1; i < int(variants_.size()); i++)
    if (variants_[i].state == State::won && ratio(i) < ratio(best)) best = i;
  return best;
}

double Trials::ratio(int variant) const {
  const Variant& each = variants_[variant];
  return each.ratios.empty() ? kUnknownRatio : each.ratios[(each.ratios.size() - 1) / 2];
}

}  // namespace cuttpy
