// One GPU, through NVIDIA's driver. The library is found at run time, so building needs nothing of CUDA's.
// Nothing here waits for the device.
#pragma once

#include <memory>
#include <stdexcept>

#include "launch.h"

namespace cuttpy {

struct DriverError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A CUstream. 0 is the legacy default stream, as 1 is, whatever any library has been told to mean by it.
using Stream = std::uintptr_t;

class Device {
 public:
  Device(const char* library, int number);
  ~Device();

  // Makes the device current on this thread, unless it is. True if that must be undone with leave().
  // The runtime's cudaSetDevice would do too, but going back with it makes a context on the other device.
  bool enter();
  void leave();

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
  bool captures(Stream) const;

 private:
  struct Driver;
  void check(int status) const;

  std::unique_ptr<Driver> driver_;
  int handle_;
};

}  // namespace cuttpy
