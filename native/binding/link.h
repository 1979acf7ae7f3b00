// Copies between two devices, for cuttpy/_arrays/link, which says how a transfer works.
#pragma once

#include "../cuda/ring.h"
#include "bound.h"

namespace cuttpy {

// A transfer between the host and a GPU that fits in one pinned buffer. Nothing in it could overlap, so all
// of it goes on the GPU's own stream.
//
//   up      x -> on_host -> buffer -> copy -> scratch -> on_gpu -> result
//   down    x -> on_gpu -> scratch -> copy -> buffer -> on_host -> result
struct SmallTransfer {
  // The work on one device, between its array and the bytes that cross.
  struct Stage {
    nb::object bound, input;  // the Bound has an `out`, and `input` stands for its `x`
    bool converts;
    bool is_plain_copy;  // The array's own bytes could cross instead.
  };

  nb::object run(const Bound& whole, const Arguments&) const;

  bool is_up;
  nb::object gpu;
  const Library* gpu_library;
  Stage on_host, on_gpu;
  Span span;          // of the bytes that cross, from their first item
  Offset most_bytes;  // of a buffer
  nb::object allocate_scratch;
};

void bind_link(nb::module_&);

}  // namespace cuttpy
