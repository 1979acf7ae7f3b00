// Counts the bank conflicts of a sample of the tiled kernel's reads of shared memory. The planner asks this
// for dozens of paddings of each layout, which would take it milliseconds in Python.
#pragma once

#include <vector>

#include "digits.h"

namespace cuttpy {

constexpr Offset kBankBytes = 4, kWavefrontBytes = 128;

// One digit of a thread's number, or of a column's, and what each unit of it adds.
struct ReadDigit {
  Offset length;
  Offset shared;        // bytes within a row
  Offset column, dst;   // for a thread: to its first column, and to its run's address
  Offset row, src_gap;  // for a column: to its row's number, and to that row's address
};

// How a block reads, as cuttpy/_planner/cuda/banks.py gives it, by these names.
#define CUTTPY_READING_NUMBERS(X) \
  X(src_size)                     \
  X(dst_size) X(width) X(warp_lanes) X(store_threads) X(rotation_mask) X(picks) X(back) X(src_align) X(step)

struct Reading {
#define CUTTPY_MEMBER(name) Offset name;
  CUTTPY_READING_NUMBERS(CUTTPY_MEMBER)
#undef CUTTPY_MEMBER
  std::vector<ReadDigit> threads, columns;
};

class SampledReads {
 public:
  explicit SampledReads(const Reading&);

  // The mean for one column of a warp's step, or for all four if it picks bytes from words.
  double wavefronts(u32 pitch, u32 group_shift, u32 group_pad) const;

 private:
  // A bank's word, or a wider element.
  struct Cell {
    u32 row, offset;
    bool operator==(const Cell& other) const { return row == other.row && offset == other.offset; }
  };
  using Cells = List<Cell, kWarp>;

  void sample_warp(const Reading&, int sample);
  void add(const Cells& lanes);

  u32 cell_bytes_;
  int samples_ = 0;
  std::vector<Cells> reads_;  // each has the different cells of the lanes that one wavefront could serve
};

}  // namespace cuttpy
