#include "host.h"

#include <string_view>
#include <unordered_map>

#include "../host/pool.h"

namespace cuttpy::batch {
namespace {

// Starting a block takes as long as moving this much.
constexpr Offset kStartBytes = 4 << 10;

class Runner {
 public:
  Runner(const Blocks& blocks, const Work& work, Held held, const Machine& machine)
      : blocks_(blocks), work_(work), held_(held), machine_(machine) {}

  void run(Offset first, Offset last) {
    for (Offset k = first; k < last; k++) {
      const Offset i = work_.numbers[k];
      if (laid_out_ < 0 || !same_bits(work_.alpha(i), alpha_))
        scaling_ = make_scaling(alpha_ = work_.alpha(i), work_.beta);
      program(i).run(
          {reinterpret_cast<const char*>(work_.src[i]), reinterpret_cast<char*>(work_.dst[i]), &scaling_}, 1);
      laid_out_ = i;
    }
  }

 private:
  const Program& program(Offset i) {
    const bool scales = work_.scales(i);
    if (const Programs* held = scales ? held_.converted : held_.plain) return (*held)[i];
    if (laid_out_ < 0 || scales != work_.scales(laid_out_) || !blocks_.alike(i, laid_out_))
      lay_out_by_rule(own_, blocks_.problem(i, work_.items(i)), machine_);
    return own_;
  }

  const Blocks& blocks_;
  const Work& work_;
  const Held held_;
  const Machine& machine_;
  Program own_;
  Offset laid_out_ = -1;
  std::complex<double> alpha_;
  Scaling scaling_;
};

}  // namespace

Programs::Programs(const Blocks& blocks, const std::vector<Offset>& numbers, const Items& items,
                   const Machine& machine)
    : by_block_(blocks.size()) {
  std::unordered_map<std::string, const Program*> known;
  for (Offset i : numbers) {
    const Problem problem = blocks.problem(i, items);
    const Offset head[] = {problem.src_size, problem.src_start, problem.dst_start};
    std::string key(reinterpret_cast<const char*>(head), sizeof head);
    key.append(reinterpret_cast<const char*>(problem.loops.begin()), problem.loops.size() * sizeof(Loop));
    const Program*& program = known[key];
    if (!program) {
      lay_out_by_rule(*distinct_.emplace_back(std::make_unique<Program>()), problem, machine);
      program = distinct_.back().get();
    }
    by_block_[i] = program;
  }
}

void run_on_host(const Blocks& blocks, const Work& work, Held held, const Machine& machine, int threads) {
  // Threads take blocks in groups of about this size.
  const Offset group_bytes = machine.bytes_per_thread / 2;
  std::vector<Offset> group_starts = {0};
  Offset total_bytes = 0;
  for (Offset k = 0, count = work.numbers.size(), grouped_bytes = 0; k < count; k++) {
    total_bytes += blocks.bytes[work.numbers[k]] + kStartBytes;
    if (total_bytes - grouped_bytes < group_bytes && k + 1 < count) continue;
    group_starts.push_back(k + 1);
    grouped_bytes = total_bytes;
  }
  const Offset useful_threads = std::min<Offset>(threads, total_bytes / machine.bytes_per_thread);
  parallel_for(useful_threads, group_starts.size() - 1, 1, [&](WorkQueue& queue) {
    Runner runner(blocks, work, held, machine);
    for (Offset first, count; queue.take(first, count);)
      runner.run(group_starts[first], group_starts[first + count]);
  });
}

}  // namespace cuttpy::batch
