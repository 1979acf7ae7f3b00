// The functions of NVIDIA's driver that cuttpy calls.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

#include "device.h"

namespace cuttpy {

using Handle = void*;

// A function of the driver's, looked up by the name that cuda.h gives its current version.
template <class... Parameters>
struct Symbol {
  Symbol(void* library, const char* name) : call(reinterpret_cast<decltype(call)>(dlsym(library, name))) {
    if (!call) throw DriverError(std::string("the driver has no ") + name);
  }
  int operator()(Parameters... arguments) const { return call(arguments...); }

  int (*call)(Parameters...);
};

// The same for a function that we can do without, which is null if the driver lacks it.
template <class... Parameters>
struct OptionalSymbol {
  OptionalSymbol(void* library, std::initializer_list<const char*> names) {
    for (const char* name : names)
      if (!call) call = reinterpret_cast<decltype(call)>(dlsym(library, name));
  }

  int (*call)(Parameters...) = nullptr;
};

constexpr unsigned kEventWithoutTiming = 2;

struct Device::Driver {
  void* library;
  Symbol<unsigned> init{library, "cuInit"};
  Symbol<int, const char**> error_text{library, "cuGetErrorString"};
  Symbol<int*, int> get_device{library, "cuDeviceGet"};
  Symbol<int*> current_device{library, "cuCtxGetDevice"};
  Symbol<Handle*, int> retain_primary{library, "cuDevicePrimaryCtxRetain"};
  Symbol<Handle> push{library, "cuCtxPushCurrent_v2"};
  Symbol<Handle> set_current{library, "cuCtxSetCurrent"};
  Symbol<Handle*> pop{library, "cuCtxPopCurrent_v2"};
  Symbol<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**, void**>
      launch{library, "cuLaunchKernel"};
  Symbol<u64, u64, std::size_t, Stream> copy{library, "cuMemcpyDtoDAsync_v2"};
  Symbol<u64, unsigned char, std::size_t, Stream> fill{library, "cuMemsetD8Async"};
  Symbol<Stream, int*> is_capturing{library, "cuStreamIsCapturing"};
  Symbol<Handle*, unsigned> create_event{library, "cuEventCreate"};
  Symbol<Handle, Stream> record{library, "cuEventRecord"};
  Symbol<Stream, Handle, unsigned> wait{library, "cuStreamWaitEvent"};
  Symbol<Handle> destroy_event{library, "cuEventDestroy_v2"};
  Symbol<Handle> wait_for_event{library, "cuEventSynchronize"};
  Symbol<Stream*, unsigned> create_stream{library, "cuStreamCreate"};
  Symbol<Stream> wait_for_stream{library, "cuStreamSynchronize"};
  Symbol<void**, std::size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Symbol<void*> free_pinned{library, "cuMemFreeHost"};
  Symbol<void*, int, u64> pointer_attribute{library, "cuPointerGetAttribute"};
  Symbol<u64, u64, std::size_t, Stream> upload{library, "cuMemcpyHtoDAsync_v2"};
  Symbol<u64, u64, std::size_t, Stream> download{library, "cuMemcpyDtoHAsync_v2"};
  OptionalSymbol<u64, Handle, u64, Handle, std::size_t, Stream> copy_to_peer{library, {"cuMemcpyPeerAsync"}};
  OptionalSymbol<float*, Handle, Handle> elapsed{library, {"cuEventElapsedTime_v2", "cuEventElapsedTime"}};
  OptionalSymbol<int*> exchange_capture_mode{library, {"cuThreadExchangeStreamCaptureMode"}};
  std::atomic<Handle> primary{nullptr};
  const pid_t process = getpid();
};

// In the default mode, a wait, an allocation or a question about an event would spoil a capture on any other
// stream or thread. While one of these lives, this thread's calls do not.
class Device::RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& driver) : exchange_(driver.exchange_capture_mode.call) {
    if (exchange_ && exchange_(&mode_)) exchange_ = nullptr;
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (exchange_) exchange_(&mode_);
  }

 private:
  static constexpr int kRelaxedMode = 2;
  int (*exchange_)(int*);
  int mode_ = kRelaxedMode;
};

}  // namespace cuttpy
