// Moves the boxes of one copy that have one shape. An ordinary Program does the reordering and the epilogue.
//
// Lookups mostly just say where a box starts. But one loop with a lookup may lie inside the box, as the
// columns of a matrix must. A large box's Program can often follow that loop's table by itself. Any other
// such box goes through a thread's buffers, which stay in the cache:
//
//   members --gather--> buffer --Program--> buffer --scatter--> members
//
// An end with no such loop needs no buffer, and a box that keeps its order needs no Program.
#pragma once

#include <memory>

#include "transfer.h"

namespace cuttpy::pieces {

class Job;

// The operand that stands for a job's stage; see job.h.
constexpr int kStage = -4;

// What a thread has during one call.
struct Workspace {
  const Operands& operands;
  NontemporalWriter writer;
  char *stage, *buffers;
  Offset stage_origin = 0;  // the address of kStage, such that the current box falls in `stage`
  // The box that follows the one which this thread moved last.
  const Job* next_job = nullptr;
  Offset next_box = 0;
};

// How all the boxes of a copy move.
struct Method {
  int entry_loop = kNone;    // the one loop with a lookup that is inside the box
  bool is_buffered[2] = {};  // for each end
  bool program_follows_table = false;
  bool needs_lines = false;       // The entries are too short for that Program to take one at a time.
  bool is_cached = false;         // Other work on the box's lines comes just before it or just after.
  bool is_prefetched = false;     // Its source is in the cache, and its work paces the next prefetches.
  bool is_nontemporal = false;    // Its scatter has such stores, or its Program if it has no scatter.
  bool scatter_converts = false;  // The scatter has the epilogue, in place of the Program.
  Offset gap_bytes = 0;  // A shorter gap in its source is prefetched too, since other copies read it.
  const Margins* margins = nullptr;
};

// Whether some entries of the loop belong to other copies.
bool skips_entries(const Plan&, const Copy&, int loop);

class Mover {
 public:
  // The plan, the copy and its kind must outlive this.
  Mover(const Plan&, const Copy&, const Kind&, const Method&, const Extents& box);

  // It gives false only if the Program is to follow a table, and cannot.
  bool lay_out(const Machine&);

  // `starts` has the box's first index on each of the copy's loops.
  void run(Workspace&, const Extents& starts, int threads) const;
  void prefetch(Workspace&, const Extents& starts) const;

  bool moves(const Extents& box) const { return std::equal(box.begin(), box.end(), box_.begin()); }
  bool shares() const { return program_ && program_->shares(); }
  Offset buffer_bytes() const { return room_[kFrom] + room_[kTo]; }
  Offset nontemporal_runs() const;
  Offset work_bytes() const;  // the sum of what one box reports to Prefetcher::worked

 private:
  bool has_table(int end) const {
    return method_.entry_loop != kNone && copy_.loops[method_.entry_loop].lookup[end] != kNone;
  }
  bool only_fills() const { return method_.margins && is_constant(copy_); }
  Offset entry_bytes(int end) const { return whole_lines(entry_counts_[end] * sizeof(Offset)); }

  bool moves_entry_by_entry(int end, const Extents& box) const;
  void lay_out_buffers(const Extents& box, Extents (&strides)[2], const Machine&);
  void lay_out_prefetch(const Extents& box, const Extents& strides);
  bool lay_out_with_table(const Problem&, const Machine&);

  bool locate(const Workspace&, int end, const Extents& starts, Offset* addresses) const;
  void run_with_table(const Workspace&, const Extents& starts, const Scaling*, int threads) const;

  const Plan& plan_;
  const Copy& copy_;
  const Kind& kind_;
  const Method method_;
  const Items items_;  // the Program's. They are only moved if the scatter converts them.
  const std::vector<Offset> box_;

  Offset entry_counts_[2];
  Transfer transfers_[2];
  Offset room_[2] = {};                // for each end's entries and its buffer
  int straight_ = kNone;               // This end's transfer has no buffer, but does the Program's work too.
  std::unique_ptr<Program> gatherer_;  // It gathers an entry of many short runs faster than a Transfer does.
  bool has_table_in_columns_ =
      false;  // The Program takes the `lines` route, and the entries are its columns.
  bool moves_factors_ = false;
  std::vector<Loop> factor_loops_;  // as factors.h wants them
  Span source_run_;                 // Each entry has a run like this to prefetch at each of those starts.
  std::vector<Offsets> source_starts_;
  std::unique_ptr<Program> program_;
};

}  // namespace cuttpy::pieces
