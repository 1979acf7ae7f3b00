// Programs for 4-bit values. kernels/nibbles.cpp explains how the staged route moves them.
#include "../../nibbles.h"

#include "../program.h"

namespace cuttpy {
namespace {

constexpr Offset kGatherTaskBytes = 4096;

void run_gather(const Recipe& recipe, const Call& call, const Scratch&, Offset first_task, Offset tasks) {
  const NibbleGather& gather = *recipe.nibble_gather;
  const u64 end = std::min<u64>(gather.bytes, (first_task + tasks) * kGatherTaskBytes);
  for (u64 number = first_task * kGatherTaskBytes; number < end; number++)
    gather.write_byte(call.src, call.dst, number);
}

// The stage is a list of the result's runs, so the pairs are either inside each run or pairs of runs.
bool find_exchange(NibbleExchange& exchange, const Runs& runs, Offset pair_stride) {
  const Offsets *const starts = runs.starts.entries, *const end = starts + runs.starts.count;
  const Offset apart = std::abs(pair_stride), pitch = runs.starts.count > 1 ? starts[1].from : runs.bytes;
  if (apart < runs.bytes) {
    exchange = {runs.starts.count, pitch, runs.bytes, apart, pair_stride < 0};
    return runs.bytes % (2 * apart) == 0;
  }
  const Offsets* const second =
      std::find_if(starts, end, [&](const Offsets& start) { return std::abs(start.to) == apart; });
  if (second == end) return false;
  exchange = {1, 0, runs.starts.count * pitch, second->from, second->to != pair_stride};
  return true;
}

}  // namespace

bool Program::lay_out_nibbles(const Problem& problem, const Choice& choice, const Machine& machine,
                              Offset pair_stride) {
  if (choice.route != Route::staged || !lay_out(problem, choice, machine)) return false;
  int edges = 0;
  for (const Outer& outer : outer_) edges |= outer.edge;
  NibbleExchange* const exchanges = take<NibbleExchange>(edges + 1);
  recipe_.nibble_exchanges = exchanges;
  for (int box = 0; box <= edges; box++)
    if (!find_exchange(exchanges[box], recipe_.boxes[box].flushed, pair_stride)) return false;
  return true;
}

void Program::lay_out_gather(const NibbleGather& gather, const Machine& machine) {
  // A gathered byte takes about as long as this many that are moved in vectors.
  constexpr Offset kSlowdown = 32;
  recipe_ = {};
  recipe_.nibble_gather = new (take<NibbleGather>(1)) NibbleGather(gather);
  run_tasks_ = run_gather;
  src_start_ = dst_start_ = taken_bytes_ = 0;
  bytes_ = gather.bytes;
  bytes_per_thread_ = machine.bytes_per_thread / kSlowdown + 1;
  tasks_ = ceil_div(bytes_, kGatherTaskBytes);
}

}  // namespace cuttpy
