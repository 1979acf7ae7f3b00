// The epilogue along one run, as a short chain of loops through buffers that stay in the L1 cache:
//
//   x    --reverse bytes--decode--alpha and bias--+--encode--reverse bytes-->  out
//   out  --reverse bytes--decode--beta------------'
//
// A call takes only the steps that it needs, and most take one. Each format adds a loop or two to the build,
// however many it converts to.
#pragma once

#include "../../types.h"

namespace cuttpy {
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

  // What a step multiplies by, and its bias or beta.
  struct Operands {
    const void *alpha, *other;
  };
  // `count` is in real parts of the input.
  using Loop = void(const char* from, char* to, Offset count, Operands);

  // Neighbours in the result, and their alpha and bias: one of each, or one for each part.
  struct Piece {
    Offset count;
    Operands factors;
    bool by_element;
  };

  // Of the `count` elements that belong at `to`. Its factors last until the next is asked for.
  CUTTPY_INLINE Piece first_piece(const char* to, Offset count) {
    return scaling_->has_tables() ? find_piece(to, count) : Piece{count, factors_, false};
  }

 private:
  static constexpr Offset kBufferBytes = 2176, kMostCycleBytes = 2048;
  static constexpr int kMostSteps = 12;

  // Where a step reads or writes. The buffers follow.
  enum Place { kSource, kOut, kBuffers, kPlaces = kBuffers + 3 };

  struct Step {
    Loop *loop, *by_element;  // the second takes an operand for each part, if this is the step that scales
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
  void spell_out(u64 offset, Offset count);

  const Scaling* scaling_;
  Operands factors_;  // where there are no tables
  int length_ = 0, parts_, held_, scales_at_, cycle_level_;
  bool in_double_;
  u64 cycle_channel_;     // of the start of the cycle that is spelled out
  Offset cycle_spelled_;  // for so many elements
  Offset most_;           // elements at a time
  Step steps_[kMostSteps];
  alignas(64) char buffers_[kPlaces - kBuffers][kBufferBytes];
  alignas(64) char alphas_[kMostCycleBytes + kBufferBytes], biases_[kMostCycleBytes + kBufferBytes];
};

}  // namespace CUTTPY_ISA
}  // namespace cuttpy
