// A checked request, joined to its executable. Given arrays of the layouts that were checked, it allocates
// the result and launches. cuttpy/_engine/binding.py makes it.
#pragma once

#include <memory>

#include "executable.h"
#include "tables.h"

namespace cuttpy {

// What differs from one call of a Bound to the next.
struct Arguments {
  nb::handle x, out, stream;  // the last two may be None
  Offset src, dst;
  const Scaling& scaling;
  nb::handle alpha = {}, bias = {};  // as they were given, for a Bound with tables
};

struct Bound {
  struct Copy {
    nb::object executable;
    Offset src_offset, dst_offset;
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

  nb::object producers;  // (x, out) -> the other streams to order this call with
  nb::object through;    // (x, (bound, address, alpha, bias)) -> the result, in place of run()
  nb::object context;    // for `through`
  bool counted = true;   // each use is a hit in the plan cache

  std::unique_ptr<Tables> tables;  // for a bias, or a factor that is an array
  Extents shape;                   // of a fresh result. It is last, because it is mostly spare room.

  template <class Visit>
  void for_each_executable(Visit visit) const {
    if (copy.executable) visit(copy.executable);
    for (const Copy& spread : spreads) visit(spread.executable);
  }

  nb::object run(const Arguments&) const;

  // Adds what run() reads.
  void trace(Trail&) const;

 private:
  nb::object allocate(const Arguments&, Offset& address) const;
  void zero(const Site&, Offset address) const;
};

}  // namespace cuttpy
