// Writes runs to the destination, through the epilogue if there is one.
#pragma once

#include "converter.h"
#include "fused.h"

namespace cuttpy {
inline namespace CUTTPY_ISA {

// One serves a thread's share of a call.
class Writer {
 public:
  CUTTPY_INLINE Writer(const Recipe& recipe, const Scaling* scaling, Carry* carries)
      : adds(recipe.epilogue.present && scaling->beta_kind != kZero),
        nontemporal(recipe.nontemporal && !adds),
        converter_(recipe.epilogue, scaling),
        scaling_(scaling),
        carries_(carries),
        carry_count_(nontemporal ? recipe.carries : 0) {
    for (Offset i = 0; i < carry_count_; i++) carries[i].end = nullptr, carries[i].bytes = 0;
    if (converter_) choose_kernels(recipe.epilogue, recipe.find_fused);
  }

  // The caller looks after these carries.
  CUTTPY_INLINE explicit Writer(const Scattered& runs)
      : adds(false), nontemporal(true), converter_(runs.epilogue, runs.scaling), scaling_(runs.scaling) {
    if (converter_) choose_kernels(runs.epilogue, runs.find_fused);
  }

  // `dst_ahead` advances only where the destination is read.
  void write(Output, Prefetcher& src_ahead, Prefetcher& dst_ahead);

  void write_with_margins(const Output&, const Margins&, Prefetcher&);

  // Whether a fused kernel gives the same result wherever an element goes, as `convert_plainly` needs.
  CUTTPY_INLINE bool can_convert_plainly() const { return fused_.write && !scaling_->has_factor_arrays(); }

  // Converts runs of a line or more into scratch memory.
  CUTTPY_INLINE void convert_plainly(const Output& output, Prefetcher& ahead) {
    fused_.write(output, converter_.first_piece(output.to, 1), fused_.reversed_bytes, ahead);
  }

  // Writes what the carries still hold.
  CUTTPY_INLINE void finish() {
    if (nontemporal) release_carries();
  }

  const bool adds, nontemporal;
  // Where a beta only adds floats of one format with real factors, this is the size of a real part.
  int added_part_bytes = 0;

 private:
  void choose_kernels(const Epilogue&, FindFused*);
  void release_carries();
  void convert(const char* from, char* to, Offset count, Carry&, Prefetcher& src_ahead,
               Prefetcher& dst_ahead);
  void write_fused(const Output&, Prefetcher&);

  Converter converter_;  // false for a plain copy
  Fused fused_ = {};
  const Scaling* scaling_;
  Carry* carries_ = nullptr;
  Offset carry_count_ = 0;
};

}  // namespace CUTTPY_ISA
}  // namespace cuttpy
