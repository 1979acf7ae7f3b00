// A recipe made ready to run: its loops expanded into tables of offsets.
#pragma once

#include <vector>

#include "recipe.h"

namespace cuttpy {

class Program {
 public:
  // `words` is what cuttpy/_backends/cpu_format.py writes. It comes from the planner alone, never from
  // a file or a user, and is trusted.
  Program(const std::vector<Offset>& words, RunBoxes* run_boxes);
  Program(const Program&) = delete;

  // Takes the addresses of each side's first item. Throws std::bad_alloc before it writes anything.
  void run(Call call, int threads) const;

  Offset bytes() const { return bytes_; }

 private:
  class Reader;
  Box read_box(Reader&);
  Table read_table(Reader&);
  const char* channel_masks(const Box&);
  const char* block_masks(const Box&);

  RunBoxes* run_boxes_;
  Recipe recipe_{};
  Offset src_start_, dst_start_, bytes_, bytes_per_thread_, sweeps_ = 1;
  std::vector<std::vector<Step>> tables_;
  std::vector<std::vector<char>> masks_;
};

}  // namespace cuttpy
