// The usual epilogues, in registers: decode, scale and encode one cache line of the result at a time.
//
// A chain of steps works in the cache while memory waits, and then waits for memory. Here the arithmetic
// hides behind the stores. The bits are the chain's. Only AVX2 has these kernels.
#pragma once

#include "converter.h"
#include "prefetch.h"

namespace cuttpy::CUTTPY_ISA {

// Some runs with the same factors. Each is a line long at least, and its items are aligned.
struct LineJob {
  Runs runs;
  Offset runs_per_chain;
  const char* from;
  char* to;
  Carry* carries;          // null for plain stores
  const char* readable;    // from here to each run's start, the source may be read; or null
  Converter::Piece piece;  // its count is not looked at
};

struct LineWriter {
  void (*write)(const LineJob&, int reversed_bytes, Prefetcher&);  // null if the chain must do the work
  int reversed_bytes;                                              // of each part of the source, or 1
};

LineWriter line_writer_for(const Epilogue&, const Scaling&, Offset from_bytes);

}  // namespace cuttpy::CUTTPY_ISA
