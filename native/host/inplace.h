// The two steps of a transpose in place that are not strided copies. cuttpy/_planner/inplace chooses them.
#pragma once

#include <optional>
#include <utility>

#include "../cycles.h"
#include "pool.h"
#include "program.h"

namespace cuttpy {

// A thread takes at least this much work at a time.
constexpr Offset kInplaceGrainBytes = 256 << 10;
// Prefetches run this far ahead, which is about what memory delivers to a core while it answers one request.
constexpr Offset kInplaceAheadBytes = 4 << 10;

inline void prefetch_to_l2(const char* line) { __builtin_prefetch(line, 0, 2); }

// Permutes an array's runs along the chains and cycles that kernels/cycles.cuh describes. `scratch` holds the
// marked runs, and then a flag for each run.
void move_cycles(const Cycles&, char* array, char* scratch, int threads);

// A box's runs, in pieces that are short enough to prefetch a few ahead.
struct Footprint {
  // `from` steps through the array, and `to` through the buffer.
  Footprint(Offset run_bytes, const Loops&);

  struct Piece {
    Offset in_array, in_buffer, bytes;
  };
  std::vector<Piece> pieces;
  std::size_t pieces_ahead;
};

// A visit reads the box at `in`. Meanwhile it writes the box that the visit before read, transposed, to
// `out`.
struct Visit {
  char *in, *out;
};

// A square box whose items have 1, 2, 4, 8 or 16 bytes, and whose rows are a multiple of 64 bytes long.
struct Square {
  Offset item_bytes, side, row_stride_bytes;

  // `buffer` has room for two boxes, `flipped` alternates from visit to visit, and `next` is prefetched.
  void visit(char* buffer, bool flipped, Visit now, Visit next) const;
};

// Exchanges pairs of boxes (A, B). Each thread takes whole pairs, and holds one box in its buffer at a time:
//
//   reads    A1   B1    A2    B2    A3
//   writes        B1    A1    B2    A2    ...
//
// A box that is its own partner has one visit. A square is transposed in registers during its visit. Any
// other box enters and leaves the buffer as whole runs, and a program transposes it between two visits.
struct Exchange {
  Footprint first_runs, second_runs;
  const Program *there, *back;  // from a first box's layout in the buffer to a second's, and the reverse
  std::optional<Square> square;
  Loops grid;  // `from` steps the first box, and `to` the second
  Offset buffer_bytes;

  // Allocates what the calling thread needs, or throws std::bad_alloc.
  void reserve() const;

  // `scratch` has two buffers for each thread. If `first` equals `second`, the grid lists each pair twice.
  void run(char* first, char* second, char* scratch, int threads) const;
};

}  // namespace cuttpy
