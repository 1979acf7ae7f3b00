// A checked request, joined to its executable. Given arrays of the layouts that were checked, it allocates
// the result and launches. cuttpy/_engine/binding.py makes it.
#pragma once

#include <memory>

#include "executable.h"
#include "factors.h"

namespace cuttpy {

// The factor of a term of a sum. Unlike std::complex, it costs nothing to leave unset.
struct Weight {
  double real, imag;

  std::complex<double> value() const { return {real, imag}; }
};

// What differs from one call of a Bound to the next.
struct Arguments {
  nb::handle x, out, stream;  // `x` is the first input, and the others may be None.
  const Offset* inputs;       // the address of each
  Offset dst;
  const Scaling& scaling;
  nb::handle alpha = {}, bias = {};  // as they were given, for a Bound with factor arrays
  const Weight* weights = nullptr;   // the copy's, and then one for each of `terms`
};

struct Bound {
  struct Copy {
    nb::object executable;
    Offset src_offset, dst_offset;
  };

  // After the copy, each of these adds an input, times its weight, to the result.
  struct Term {
    nb::object executable;
    int input;
    Span span;
  };

  const Library* library;
  nb::object gpu;
  int threads;
  Copy copy;  // its executable is null for a view

  // For a fresh result: (x, stream) -> (the result, its address); or NumPy's dtype; or None for the input's.
  nb::object allocator;
  Offset result_bytes = 0;

  // For an `out`.
  const Library* out_library = nullptr;
  Span src_span = {}, dst_span = {};

  // Before the copy, this many bytes are zeroed from the result's first item, and then spread over the
  // rest of a strided result by copies within it.
  Offset zeroed_bytes = 0;
  std::vector<Copy> spreads;
  std::vector<Term> terms;
  // A VirtualCopy (virtual.cpp) runs in place of the copy, whose executable then only keeps the Bound cached.
  nb::object virtual_copy;

  nb::object transfer;  // a SmallTransfer (link.h), which then runs in place of the copy

  // A call that names no GPU's number is bound for the one that was current. This asks which is current now.
  nb::object current_gpu;
  Offset bound_for_gpu = 0;

  // A call goes back to Python if the address of its first input, or of `out`, has one of these bits.
  Offset src_misalignment = 0, dst_misalignment = 0;

  nb::object other_streams;   // (x, out, the work's stream) -> the streams to order this call with
  nb::object autograd_apply;  // (x, (bound, address, alpha, bias)) -> the result. It calls run().
  nb::object node;            // what `autograd_apply` needs for the backward pass
  bool counted = true;        // each use is a hit in the plan cache

  std::unique_ptr<FactorArrays> factors;  // for a bias, or a factor that is an array
  Extents shape;                          // of a fresh result. It is last, because it is mostly spare room.

  template <class Visit>
  void for_each_executable(Visit visit) const {
    if (copy.executable) visit(copy.executable);
    for (const Copy& spread : spreads) visit(spread.executable);
    for (const Term& term : terms) visit(term.executable);
  }

  // Whether only Python can tell if `out` overlaps an input.
  bool may_overlap(const Offset* inputs, Offset out) const {
    if (virtual_copy) return virtual_may_overlap(inputs, out);
    const Span written = dst_span.at(out);
    for (const Term& term : terms)
      if (term.span.at(inputs[term.input]).meets(written)) return true;
    return src_span.at(inputs[0]).meets(written);
  }

  // This runs the Bound inside its autograd node, if it has one.
  static nb::object call(nb::handle self, const Arguments& arguments) {
    const Bound& bound = *nb::inst_ptr<Bound>(self);
    if (!bound.autograd_apply) return bound.run(arguments);
    return invoke(bound.autograd_apply, arguments.x,
                  nb::make_tuple(self, arguments.inputs[0], arguments.alpha, arguments.bias));
  }

  nb::object run(const Arguments&) const;

  // About how much memory the VirtualCopy takes.
  Offset virtual_bytes() const;

  // Adds what run() reads.
  void trace(PrefetchList&) const;

 private:
  friend struct SmallTransfer;
  nb::object allocate(const Arguments&, Offset& address) const;
  void zero(const Site&, Offset address) const;

  friend class VirtualCopy;
  nb::object run_virtual(const Arguments&) const;
  bool virtual_may_overlap(const Offset* inputs, Offset out) const;
};

}  // namespace cuttpy
