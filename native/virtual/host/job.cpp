// Moves some consecutive boxes of a job.
#include "job.h"

namespace cuttpy::pieces {

// Gives the first index of a box on each loop.
Extents Job::starts_of(Offset number) const {
  Extents starts;
  for (int i = 0; number; i++) {
    const Offset across = ceil_div(lengths_[i], box_[i]);
    starts.push(number % across * box_[i]);
    number /= across;
  }
  while (starts.size() < box_.size()) starts.push(0);
  return starts;
}

// Gives null if the copy has nothing in the box. Otherwise `starts` says where its share starts within it.
const Mover* Job::find_mover(const Placed& placed, const Extents& box_starts, Extents& starts) const {
  Extents share;
  starts.truncate(0);
  for (int i = 0; i < box_.size(); i++) {
    const Offset first = box_starts[i] - placed.copy.low[i];
    starts.push(std::max<Offset>(first, 0));
    share.push(std::min(first + box_[i], placed.copy.loops[i].length) - starts[i]);
    if (share[i] <= 0) return nullptr;
  }
  return std::find_if(placed.movers.begin(), placed.movers.end() - 1,
                      [&](auto& each) { return each->moves(share); })
      ->get();
}

// Whether the box before this one has left the same padding, or other broadcast items, in the same place.
bool Job::is_still_in_stage(const Placed& placed, const Extents& box_starts) const {
  if (placed.kind->factors != kNone || placed.copy.ends[kTo].place.operand != kStage) return false;
  int i = 0;
  while (i < box_.size() && box_[i] == lengths_[i]) i++;
  return i < box_.size() && !placed.copy.loops[i].stride[kFrom] &&
         box_starts[i] - box_[i] >= placed.copy.low[i];
}

// Tells the writer what to prefetch of the box's source. It gives the box's work, in the Prefetcher's unit.
Offset Job::prefetch(Workspace& workspace, const Extents& box_starts) const {
  Extents starts;
  Offset work_bytes = 1;
  for (const Placed& placed : placed_) {
    if (const Mover* mover = find_mover(placed, box_starts, starts);
        mover && !is_still_in_stage(placed, box_starts)) {
      mover->prefetch(workspace, starts);
      work_bytes += mover->work_bytes();
    }
  }
  return work_bytes;
}

void Job::run(Workspace& workspace, Offset first, Offset count, const Task* next, int threads) const {
  Extents box_starts = starts_of(first), starts;
  // Most pieces of a small call are one box.
  if (boxes == 1 && placed_.size() == 1 && !nontemporal_runs)
    return placed_[0].movers[0]->run(workspace, box_starts, threads);
  for (Offset number = first; number < first + count; number++) {
    Extents following = box_starts;
    for (int i = 0; i < box_.size() && (following[i] += box_[i]) >= lengths_[i]; i++) following[i] = 0;
    if (nontemporal_runs) {
      // The next box's work stands in for this one's, which is about the same.
      Offset work_bytes = 1;
      if (number + 1 < first + count) {
        work_bytes = prefetch(workspace, following);
      } else if (next) {
        work_bytes = next->job->prefetch(workspace, next->job->starts_of(next->first));
      }
      workspace.writer.start_box(work_bytes);
    }
    if (stage_bytes) {
      workspace.stage_origin = Offset(workspace.stage);
      for (int i = 0; i < box_.size(); i++)
        workspace.stage_origin -= box_starts[i] * placed_.back().copy.loops[i].stride[kFrom];
    }
    const bool continues = workspace.next_job == this && workspace.next_box == number;
    for (const Placed& placed : placed_)
      if (const Mover* mover = find_mover(placed, box_starts, starts);
          mover && !(continues && is_still_in_stage(placed, box_starts)))
        mover->run(workspace, starts, threads);
    workspace.next_job = this, workspace.next_box = number + 1;
    box_starts = following;
  }
}

}  // namespace cuttpy::pieces
