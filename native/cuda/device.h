// One GPU, through NVIDIA's driver. The library is found at run time, so building needs nothing of CUDA's.
// Nothing here waits for the device.
#pragma once

#include <memory>
#include <stdexcept>
#include <utility>

#include "launch.h"

namespace cuttpy {

struct DriverError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A CUstream. Both 0 and 1 are the legacy default stream, even if a library takes 0 for the per-thread one.
using Stream = std::uintptr_t;

class Device {
 public:
  Device(const char* library, int number);
  ~Device();

  // Makes the device current on this thread, unless it is. True if that must be undone with leave().
  // The runtime's cudaSetDevice is not used, because switching back with it creates a context on device 0.
  bool enter();
  void leave();

  // The same pair, for work by a library that uses CUDA's runtime. CuPy checks once in each thread that the
  // runtime's current device has a context there, and then relies on it. So a thread that had no context
  // keeps that of device 0, the runtime's default, once it has been inside that device.
  bool enter_for_runtime();
  void leave_for_runtime();

  template <class Work>
  void within(Work work) {
    struct Guard {
      Device* entered;
      ~Guard() {
        if (entered) entered->leave();
      }
    } guard{enter() ? this : nullptr};
    work();
  }

  // These need the device to be current.
  void run(const Launch&, Offset src, Offset dst, const Scaling&, Stream) const;
  void start(void* function, Offset blocks, Offset threads, Offset shared_bytes, void** arguments,
             Stream) const;
  void zero(Offset address, Offset bytes, Stream) const;
  void order(Stream first, Stream then) const;

  // Whether work on the stream would go into a CUDA graph. Any device may be current.
  bool captures(Stream);

 private:
  friend class Ring;
  friend class Stopwatch;
  struct Driver;
  class RelaxedCapture;
  void* context();
  void check(int status) const;

  std::unique_ptr<Driver> driver_;
  int handle_;
  bool is_default_;
};

// Two events around some work on a stream. It never waits and never throws: after an error it reads 0.
// Its device must be current for each method.
class Stopwatch {
 public:
  Stopwatch() = default;
  Stopwatch(Stopwatch&& other) noexcept { *this = std::move(other); }
  Stopwatch& operator=(Stopwatch&&) noexcept;
  ~Stopwatch() { reset(); }

  void start(const Device&, Stream);
  void stop(Stream);

  // False while the work has not finished.
  bool read(double& seconds);

 private:
  void reset();

  const Device::Driver* driver_ = nullptr;  // null unless it has been started
  void* events_[2] = {};
};

}  // namespace cuttpy
