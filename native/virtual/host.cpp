#include "host.h"

#include <cstdlib>

#include "../host/pool.h"
#include "host/job.h"

namespace cuttpy::pieces {
namespace {

// A thread takes about this much of a job at a time.
constexpr Offset kTaskBytes = 128 << 10;
// A call that needs no more memory than this allocates none.
constexpr Offset kStackBufferBytes = 8 << 10;

}  // namespace

// All the jobs of a plan, and the tasks that they are cut into.
class HostCopies::Schedule {
 public:
  Schedule(const Plan& plan, const Machine& machine, bool adds) : machine_(machine) {
    for (const Group& group : find_groups(plan, machine, adds)) {
      const Job& job = *jobs_.emplace_back(std::make_unique<Job>(plan, group, machine, adds));
      stage_bytes_ = std::max(stage_bytes_, job.stage_bytes);
      buffer_bytes_ = std::max(buffer_bytes_, job.buffer_bytes);
      nontemporal_runs_ = std::max(nontemporal_runs_, job.nontemporal_runs);
      const Offset each =
          ceil_div(std::min(kTaskBytes, machine.bytes_per_thread), std::max(job.box_bytes, kLineBytes));
      for (Offset first = 0; first < job.boxes; first += each)
        tasks_.push_back({&job, first, std::min(each, job.boxes - first)});
    }
  }

  // Whether it serves a call with a beta. A stage and non-temporal stores both write without reading.
  bool can_add() const { return !stage_bytes_ && !nontemporal_runs_; }

  Offset thread_bytes() const {
    return stage_bytes_ + buffer_bytes_ + NontemporalWriter::memory_bytes(nontemporal_runs_);
  }

  void run(const Operands& operands, int threads) const {
    alignas(kLineBytes) char on_stack[kStackBufferBytes];
    const Offset bytes = threads * thread_bytes();
    const std::unique_ptr<char, void (*)(void*)> on_heap(
        bytes <= kStackBufferBytes ? nullptr : static_cast<char*>(std::aligned_alloc(kLineBytes, bytes)),
        std::free);
    if (bytes > kStackBufferBytes && !on_heap) throw std::bad_alloc();
    auto workspace_of = [&](int thread) {
      char* const stage = (on_heap ? on_heap.get() : on_stack) + thread * thread_bytes();
      return Workspace{operands,
                       {machine_, stage + stage_bytes_ + buffer_bytes_, nontemporal_runs_},
                       stage,
                       stage + stage_bytes_};
    };

    if (threads == 1) {
      Workspace workspace = workspace_of(0);
      return run_tasks(workspace, 0, tasks_.size(), 1);
    }
    // All threads work on each large job together. The tasks of the others are then shared out.
    Offset other_bytes = 0;
    for (const auto& job : jobs_) {
      if (job->is_shared(threads)) {
        Workspace workspace = workspace_of(0);
        job->run(workspace, 0, job->boxes, nullptr, threads);
      } else {
        other_bytes += job->boxes * job->box_bytes;
      }
    }
    if (!other_bytes) return;
    parallel_for(std::clamp<Offset>(other_bytes / machine_.bytes_per_thread, 1, threads), tasks_.size(), 1,
                 [&](WorkQueue& queue) {
                   Workspace workspace = workspace_of(queue.thread);
                   for (Offset first, count; queue.take(first, count);)
                     run_tasks(workspace, first, count, threads);
                 });
  }

 private:
  // It skips the jobs that all `threads` have already done together.
  void run_tasks(Workspace& workspace, Offset first, Offset count, int threads) const {
    for (const Job::Task *task = tasks_.data() + first, *const end = task + count; task != end; task++)
      if (threads == 1 || !task->job->is_shared(threads))
        task->job->run(workspace, task->first, task->count, task + 1 == end ? nullptr : task + 1, 1);
  }

  const Machine& machine_;
  std::vector<std::unique_ptr<Job>> jobs_;
  std::vector<Job::Task> tasks_;
  Offset stage_bytes_ = 0, buffer_bytes_ = 0, nontemporal_runs_ = 0;
};

HostCopies::HostCopies(const Plan& plan, const Machine& machine)
    : plan_(plan), machine_(machine), overwriting_(std::make_unique<Schedule>(plan, machine_, false)) {}

HostCopies::~HostCopies() = default;

Offset HostCopies::buffer_bytes() const { return overwriting_->thread_bytes(); }

void HostCopies::run(const Operands& operands, int threads) const {
  const Schedule* schedule = overwriting_.get();
  if (operands.scalings[1]->beta_kind != kZero && !schedule->can_add()) {
    const std::lock_guard lock(adding_mutex_);
    if (!adding_) adding_ = std::make_unique<Schedule>(plan_, machine_, true);
    schedule = adding_.get();
  }
  if (threads > 1) threads = std::clamp<Offset>(plan_.bytes / machine_.bytes_per_thread, 1, threads);
  schedule->run(operands, threads);
}

}  // namespace cuttpy::pieces
