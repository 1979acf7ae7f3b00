// A problem and a choice of box, laid out as the tables that the kernels read.
#pragma once

#include <memory_resource>
#include <vector>

#include "../prefetch_list.h"
#include "plan/choice.h"
#include "plan/micro_kernels.h"

namespace cuttpy {

inline Offset whole_lines(Offset bytes) { return ceil_div(bytes, kLineBytes) * kLineBytes; }

class Program {
 public:
  Program() = default;
  Program(const Program&) = delete;

  // Gives false if the choice does not suit the problem, or needs too much memory. Any choice is safe to try.
  bool lay_out(const Problem&, const Choice&, const Machine&);

  // The same for 4-bit values, as bytes of which those `pair_stride` apart in the result exchange nibbles.
  // The choice must be a staged one, with that loop whole.
  bool lay_out_nibbles(const Problem&, const Choice&, const Machine&, Offset pair_stride);
  void lay_out_gather(const NibbleGather&, const Machine&);

  // Takes the addresses of each side's first item. Throws std::bad_alloc before it writes anything.
  void run(Call call, int threads) const;

  // Takes the memory that this thread needs to run it, so that `run` cannot throw there.
  void reserve() const;

  Offset bytes() const { return bytes_; }
  bool shares() const { return bytes_ >= 2 * bytes_per_thread_; }
  Offset scratch_bytes() const;  // for each thread
  const Recipe& recipe() const { return recipe_; }

  // Adds what run() reads of a small program.
  void trace(PrefetchList&) const;

 private:
  bool lay_out_lines(const Problem&, const Choice&, const Machine&);
  bool lay_out_boxes(const Problem&, const Choice&, const Machine&);
  void lay_out_box(Box&, const Problem&, const Choice&, const Extents&, const Machine&);
  void lay_out_stage(Box&, const Problem&, const BoxLoops&, const Machine&);
  void lay_out_moves(Box&, const BoxLoops&, Offset unit_bytes, Offset stage_bytes, const Machine&);
  void set_move(Move&, const MovePlan&, const Machine&);
  bool is_nontemporal_throughout() const;
  void plan_sweeps(Offset reach, const Machine&);
  Table table(const BoxLoops&, const BoxExtents& pieces = {});

  // Takes memory that lasts until the next layout.
  template <class T>
  T* take(Offset count) {
    taken_bytes_ += count * sizeof(T);
    return static_cast<T*>(memory_.allocate(count * sizeof(T), alignof(T)));
  }

  RunTasks* run_tasks_;
  Offset src_start_, dst_start_, bytes_, bytes_per_thread_, tasks_, most_entries_;
  bool fits_;
  Recipe recipe_;
  std::vector<Outer> outer_;
  // A small program's tables are a part of it, and so cost no allocation.
  char room_[2048];
  Offset taken_bytes_;
  std::pmr::monotonic_buffer_resource memory_{room_, sizeof room_};
};

}  // namespace cuttpy
