// Computes any epilogue along one run, as a few passes through buffers that stay in the L1 cache:
//
//   x    --reverse bytes--decode--alpha and bias--+--encode--reverse bytes-->  out
//   out  --reverse bytes--decode--beta------------'
//
// A call takes only the passes that it needs, and most take one. Each format adds a loop or two to the build,
// however many formats it converts to.
#pragma once

#include "factors.h"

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

  // `count` is in real parts of the input.
  using Loop = void(const char* from, char* to, Offset count, Operands);

  // Gives the first piece of the `count` elements that belong at `to`. Its factors last until the next call.
  CUTTPY_INLINE Piece first_piece(const char* to, Offset count, bool by_block = false) {
    return scaling_->has_factor_arrays() ? window_.first_piece(to, count, by_block)
                                         : Piece{count, factors_, Sharing::all};
  }

  // These are only for a call with factor arrays.
  CUTTPY_INLINE bool has_blocks() const { return window_.has_blocks(); }
  CUTTPY_INLINE LikeRuns runs_like(const char* to, Offset bytes) const {
    return window_.runs_like(to, bytes);
  }

 private:
  static constexpr Offset kBufferBytes = FactorWindow::kMostPieceBytes;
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

  const Scaling* scaling_;
  Operands factors_;  // for a call with no factor arrays
  int length_ = 0, parts_, held_, scales_at_;
  bool in_double_;
  Offset most_;  // elements at a time
  Pass passes_[kMostPasses];
  alignas(64) char buffers_[kPlaces - kBuffers][kBufferBytes];
  FactorWindow window_;
};

}  // namespace CUTTPY_ISA
}  // namespace cuttpy
