// Computes any epilogue along one run, as a few passes through buffers that stay in the L1 cache:
//
//   x    --reverse bytes--decode--alpha and bias--+--encode--reverse bytes-->  out
//   out  --reverse bytes--decode--beta------------'
//
// A call takes only the passes that it needs, and most take one. Each format adds a loop or two to the build,
// however many formats it converts to.
#pragma once

#include "../../types.h"

namespace cuttpy {

// What a pass multiplies by, and its bias or beta.
struct Operands {
  const void *alpha, *other;
};

// Neighbours in the result, with their alpha and bias. They share one of each, or have one for each part.
struct Piece {
  Offset count;
  Operands factors;
  bool by_element;
};

inline namespace CUTTPY_ISA {

class Converter {
 public:
  // Does nothing unless the epilogue is present.
  CUTTPY_INLINE Converter(const Epilogue& epilogue, const Scaling* scaling) : scaling_(scaling) {
    if (epilogue.present) link(epilogue);
  }
  Converter(const Converter&) = delete;

  CUTTPY_INLINE explicit operator bool() const { return length_; }

  // Converts the `count` elements that belong at `to`, and writes them to `out`. That must be `to` itself if
  // there is a beta.
  void run(const char* from, const char* to, char* out, Offset count);

  Offset from_bytes = 0, to_bytes = 0;

  // `count` is in real parts of the input.
  using Loop = void(const char* from, char* to, Offset count, Operands);

  // Gives the first piece of the `count` elements that belong at `to`. Its factors last until the next call.
  CUTTPY_INLINE Piece first_piece(const char* to, Offset count) {
    return scaling_->has_factor_arrays() ? find_piece(to, count) : Piece{count, factors_, false};
  }

 private:
  static constexpr Offset kBufferBytes = 2176, kMostCycleBytes = 2048;
  static constexpr int kMostPasses = 12;

  // A pass reads and writes these places, of which the last three are the buffers.
  enum Place { kSource, kOut, kBuffers, kPlaces = kBuffers + 3 };

  struct Pass {
    Loop *loop, *by_element;  // In the pass that scales, the second takes an operand for each part.
    int from, to, parts;
    Operands operands;
  };

  void link(const Epilogue&);
  template <class Wide>
  void link_arithmetic(const Epilogue&);
  template <class Wide>
  int link_reading(Format, int place, bool rounds_again);
  template <class Wide>
  void link_scaling(Format source, int& place);
  int append(Loop*, int from, int parts, Operands = {});

  Piece find_piece(const char* to, Offset count);
  template <class Wide>
  Piece piece_by_channel(u64 offset, Offset count);
  template <class Wide>
  void expand_factors(u64 offset, Offset count);

  const Scaling* scaling_;
  Operands factors_;  // for a call with no factor arrays
  int length_ = 0, parts_, held_, scales_at_, cycle_level_;
  bool in_double_;
  u64 cycle_channel_;      // The cycle of factors that is written out starts at this channel,
  Offset cycle_expanded_;  // and has so many elements.
  Offset most_;            // elements at a time
  Pass passes_[kMostPasses];
  alignas(64) char buffers_[kPlaces - kBuffers][kBufferBytes];
  alignas(64) char alphas_[kMostCycleBytes + kBufferBytes], biases_[kMostCycleBytes + kBufferBytes];
};

}  // namespace CUTTPY_ISA
}  // namespace cuttpy
