// Cuts a copy, or a group of them, into boxes.
//
// The copies of a group are cut by one grid, and take turns on each of its boxes while that is in the cache.
// If they share lines of the result, they write the box to a thread's buffer, called the stage. One more copy
// then writes the stage to the result, in whole lines:
//
//   RGB  --Program--> | R R R . . |
//                     | G G G . . |  --Program--> RGBA RGBA RGBA
//                     | B B B . . |
//   fill --Program--> | A A A . . |
//
// A stage usually has the result's order. But where each copy has only a few bytes at a time, as here, it is
// planar: it keeps each copy's elements together, so that every Program can use vectors.
#pragma once

#include "groups.h"
#include "mover.h"

namespace cuttpy::pieces {

class Job {
 public:
  // The plan must outlive this. `adds` says that the call has a beta.
  Job(const Plan&, const Group&, const Machine&, bool adds);

  // Some consecutive boxes.
  struct Task {
    const Job* job;
    Offset first, count;
  };

  // `next` is what the thread will do afterwards, or null.
  void run(Workspace&, Offset first, Offset count, const Task* next, int threads) const;

  // Whether all threads should work on each box together.
  bool is_shared(int threads) const { return threads >= sharing_threads_; }

  Offset boxes = 1, box_bytes = 0;
  Offset stage_bytes = 0, buffer_bytes = 0, nontemporal_runs = 0;  // for each thread

 private:
  // A copy whose loops are those of the job. Its `low` counts from the job's first indices.
  struct Placed {
    Copy copy;
    const Kind* kind;
    std::vector<std::unique_ptr<Mover>> movers;  // one for each shape that the grid cuts from it
  };

  void place(const Group&);
  bool follow_table_in_program(const Machine&);
  void cut_alone(const Machine&, bool adds);
  void cut_together(const Group&, const Machine&, bool adds);
  bool can_convert_last() const;
  void add_stage(bool is_planar, const Extents& from, const Machine&);
  void limit_factor_levels();
  // A Program finds its factors from an address in the result, which says nothing within a virtual `out`.
  bool needs_buffer_for_factors(const Placed& placed) const {
    return plan_.has_virtual_out && factors_vary(plan_, *placed.kind);
  }
  Extents largest_share(const Placed&) const;
  Method choose_buffers(const Placed&, int entry_loop) const;
  bool choose_stores(const Placed&, Method&, const Machine&, bool adds) const;
  bool lay_out(Placed&, const Method&, const Machine&);

  Extents starts_of(Offset number) const;
  const Mover* find_mover(const Placed&, const Extents& box_starts, Extents& starts) const;
  bool is_still_in_stage(const Placed&, const Extents& box_starts) const;
  Offset prefetch(Workspace&, const Extents& box_starts) const;

  Offset sharing_threads_ = PTRDIFF_MAX;  // With so many threads or more, they work on each box together.
  const Plan& plan_;
  std::optional<Margins> margins_;
  Kind stage_kind_;             // a plain move of the stage's items
  std::vector<Placed> placed_;  // With a stage, the last one writes that to the result.
  Extents lengths_, box_;
};

}  // namespace cuttpy::pieces
