// Gives the alpha and the bias of neighbours in the result, in the type of the arithmetic.
//
// Many neighbours that share their factors get one of each. Otherwise the factors are written out for each
// element, into a window that stays in the L1 cache. The window is kept for as long as later runs need the
// same values, as all the rows of one block of scales do.
#pragma once

#include "../../types.h"

namespace cuttpy {

// What a pass multiplies by, and its bias or beta.
struct Operands {
  const void *alpha, *other;
};

// Where a result of bytes has the same factors throughout each aligned 128-bit block, a fused kernel can take
// one of each for a block.
constexpr int kBlockShift = 4;

enum class Sharing { all, by_element, by_block };

// Neighbours in the result, with their alpha and bias. By element, there is one of each for every part.
struct Piece {
  Offset count;
  Operands factors;
  Sharing sharing;
};

// The runs that have the factors of a given one start `stride` bytes apart, or anywhere after it if that is
// 0, and no later than `last`.
struct LikeRuns {
  Offset stride;
  const char* last;
};

inline namespace CUTTPY_ISA {

class FactorWindow {
 public:
  // An element has `parts` floats or doubles in the arithmetic, and `element_bytes` in the result.
  void open(const Scaling&, bool in_double, int parts, Offset element_bytes);

  // No piece that has factors for each element is longer than this, in the arithmetic.
  static constexpr Offset kMostPieceBytes = 2176;

  // Gives the first piece of the `count` elements that belong at `to`. Its factors last until the next call.
  // With `by_block`, which `has_blocks` must allow, the elements are whole aligned blocks.
  Piece first_piece(const char* to, Offset count, bool by_block);
  CUTTPY_INLINE bool has_blocks() const { return has_blocks_; }

  LikeRuns runs_like(const char* to, Offset bytes) const;

  // Values `step` bytes apart, of which the first serves `first` elements and each other one `each`.
  struct Steps {
    const char* from;
    Offset step, first, each;
  };
  // It may write a vector past the end.
  using Expand = void(Steps, Factor, bool is_bias, char* to, Offset count);

 private:
  static constexpr Offset kMostCycleBytes = 2048, kWindowBytes = kMostCycleBytes + kMostPieceBytes;
  static constexpr Offset kSpareBytes = 64;

  // An offset in the result, as far as the first few levels decide its factors.
  struct Spot {
    Offset places[2];
    u64 rest;
    u64 room;  // the bytes from here on in which none of those levels takes a step
  };

  Spot find(int levels, u64 offset) const;
  Offset elements_within(u64 bytes, Offset most) const;
  void expand(u64 offset, Offset at, Offset count);
  // These put the factors of `count` elements in the window, and give the first one's place there.
  Offset place_cycle(u64 offset, Offset& count);
  Offset place_part(u64 offset, Offset count);

  const Channels* channels_;
  Expand* expand_[2];
  const char* values_[2];
  Factor kinds_[2];
  bool varies_[2], is_uniform_, has_blocks_, by_block_;
  int element_shift_, wide_shift_;  // While the window is by block, a block is its element.
  Offset cycle_;

  // The window starts at this spot, and has so many elements. A factor that never varies has `constants_`.
  Spot start_;
  Offset length_, constants_;
  alignas(64) char singles_[2][kSpareBytes], windows_[2][kWindowBytes + kSpareBytes];
};

}  // namespace CUTTPY_ISA
}  // namespace cuttpy
