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
  // The Program, Launch or Tuner for these addresses, or null if there are no bytes. It may call Python.
  static nb::object ready(nb::handle self, const Site&, Offset src, Offset dst);

  // Runs what ready() gave. It calls no Python but the library's hook for its number of threads.
  static void run(nb::handle ready, const Site&, Offset src, Offset dst, const Scaling&);

  bool empty = false;
  bool cached = false;  // the LRU holds it
  u64 used_at = 0;      // the number of its latest memo hit, or 0 once the LRU has been told of that

  // What runs for one alignment of the two addresses. It starts as a provisional plan or as a full one. A
  // full plan of a large array is then autotuned, and after that nothing changes.
  struct Prepared {
    nb::object ready, tuner;
    Offset calls_left = kForGood;  // until a provisional plan is replaced, or a full one is autotuned
    bool provisional = false;
  };
  static constexpr Offset kForGood = -1;
  std::vector<Prepared> prepared;
};

inline Executable& executable_of(nb::handle self) { return *nb::inst_ptr<Executable>(self); }

// Counts a hit in the memo. Python updates the LRU's order from these notes when it next uses the LRU.
void note_use(nb::handle executable);

// For fewer bytes, giving up the GIL and taking it back costs more than the copy.
constexpr Offset kReleaseGilBytes = 64 << 10;

}  // namespace cuttpy
