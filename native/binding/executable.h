// What the plan cache holds for one key: a host program, or a launch for each alignment of two addresses.
// Python's subclass (cuttpy/_backends/executable.py) chooses them when they are first needed.
#pragma once

#include <vector>

#include "../host/program.h"
#include "library.h"

namespace cuttpy {

// Where work runs, as one call sees it.
struct Site {
  nb::handle gpu;  // a Gpu, or None for the host
  const Library* library;
  int threads;  // 0 for the library's default
  Stream stream = 0;
};

struct Gpu : Device {
  Gpu(const char* library, int number) : Device(library, number), number(number) {}

  int number;
};

// Does `work` with the device current, and without the GIL: the driver waits when its queue is full.
template <class Work>
void on_gpu(nb::handle gpu, Work work) {
  Device& device = *nb::inst_ptr<Gpu>(gpu);
  without_gil([&] { device.within([&] { work(device); }); });
}

// Sets cuttpy.BackendError as Python's current error.
void raise_backend_error(const DriverError&);

class Executable {
 public:
  // The Program or the Launch for these addresses, or null if there are no bytes. It may call Python.
  static nb::object ready(nb::handle self, const Site&, Offset src, Offset dst);

  // Runs what ready() gave.
  static void run(nb::handle ready, const Site&, Offset src, Offset dst, const Scaling&);

  bool empty = false;
  bool cached = false;  // the LRU holds it
  u64 used_at = 0;      // 0 if Python knows of its last use

  struct Variant {
    nb::object ready;
    Offset patience = -1;  // the calls left before it has earned a full plan, or -1 if it has one
  };
  std::vector<Variant> variants;
};

inline Executable& executable_of(nb::handle self) { return *nb::inst_ptr<Executable>(self); }

// Counts a cache hit, and notes it for Python, which settles the LRU's order when it next needs it.
void note_use(nb::handle executable);

// Below this, giving up the GIL and taking it back costs more than the copy.
constexpr Offset kReleaseGilBytes = 64 << 10;

}  // namespace cuttpy
