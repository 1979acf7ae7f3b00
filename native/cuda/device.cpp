#include "device.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

namespace cuttpy {
namespace {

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

// The same for a function that only autotuning needs, which is null if the driver lacks it.
template <class... Parameters>
struct OptionalSymbol {
  OptionalSymbol(void* library, std::initializer_list<const char*> names) {
    for (const char* name : names)
      if (!call) call = reinterpret_cast<decltype(call)>(dlsym(library, name));
  }

  int (*call)(Parameters...) = nullptr;
};

constexpr Stream kPerThreadStream = 2;

// Device 0's context, from when this thread pushes it for the runtime until the thread has a context to keep.
thread_local Handle owed_context = nullptr;

void* open(const char* name) {
  if (void* library = dlopen(name, RTLD_NOW)) return library;
  throw DriverError(dlerror());
}

}  // namespace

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
  OptionalSymbol<float*, Handle, Handle> elapsed{library, {"cuEventElapsedTime_v2", "cuEventElapsedTime"}};
  OptionalSymbol<int*> exchange_capture_mode{library, {"cuThreadExchangeStreamCaptureMode"}};
  std::atomic<Handle> primary{nullptr};
  const pid_t process = getpid();
};

Device::Device(const char* library, int number) : driver_(new Driver{open(library)}), is_default_(!number) {
  check(driver_->init(0));
  check(driver_->get_device(&handle_, number));
}

Device::~Device() = default;

void Device::check(int status) const {
  if (!status) return;
  const char* text = nullptr;
  driver_->error_text(status, &text);
  throw DriverError(text ? text : "CUDA error " + std::to_string(status));
}

bool Device::enter() {
  if (int current; !driver_->current_device(&current) && current == handle_) return false;
  Handle context = driver_->primary;
  if (!context) {
    check(driver_->retain_primary(&context, handle_));
    driver_->primary = context;
  }
  check(driver_->push(context));
  return true;
}

void Device::leave() {
  Handle context;
  driver_->pop(&context);
}

bool Device::enter_for_runtime() {
  const bool entered = enter();
  if (entered && is_default_) owed_context = driver_->primary;
  return entered;
}

void Device::leave_for_runtime() {
  leave();
  if (int current; owed_context && driver_->current_device(&current))
    driver_->set_current(std::exchange(owed_context, nullptr));
}

void Device::run(const Launch& launch, Offset src, Offset dst, const Scaling& scaling, Stream stream) const {
  src += launch.src_low;
  dst += launch.dst_low;
  if (launch.copied_bytes) return check(driver_->copy(dst, src, launch.copied_bytes, stream));
  alignas(16) char plan[Launch::kMostPlanBytes];
  launch.write_plan(plan, scaling);
  void* arguments[] = {&src, &dst, plan};
  start(launch.function, launch.blocks, launch.threads, launch.shared_bytes, arguments, stream);
}

void Device::start(void* function, Offset blocks, Offset threads, Offset shared_bytes, void** arguments,
                   Stream stream) const {
  check(driver_->launch(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments, nullptr));
}

void Device::zero(Offset address, Offset bytes, Stream stream) const {
  check(driver_->fill(address, 0, bytes, stream));
}

void Device::order(Stream first, Stream then) const {
  if (std::max<Stream>(first, 1) == std::max<Stream>(then, 1)) return;
  constexpr unsigned kNoTiming = 2;
  Handle event;
  check(driver_->create_event(&event, kNoTiming));
  int status = driver_->record(event, first);
  if (!status) status = driver_->wait(then, event, 0);
  driver_->destroy_event(event);  // the driver keeps it until it has happened
  check(status);
}

bool Device::captures(Stream stream) {
  int status = 0;
  auto ask = [&] { status = driver_->is_capturing(stream, &status) ? 0 : status; };
  // The legacy stream cannot capture, and each device has a per-thread stream of its own under one handle.
  if (stream == kPerThreadStream) within(ask);
  if (stream > kPerThreadStream) ask();
  return status;
}

Stopwatch& Stopwatch::operator=(Stopwatch&& other) noexcept {
  std::swap(driver_, other.driver_);
  std::swap(events_, other.events_);
  return *this;
}

void Stopwatch::start(const Device& device, Stream stream) {
  if (!device.driver_->elapsed.call) return;
  driver_ = device.driver_.get();
  if (driver_->create_event(&events_[0], 0) || driver_->create_event(&events_[1], 0) ||
      driver_->record(events_[0], stream))
    reset();
}

void Stopwatch::stop(Stream stream) {
  if (driver_ && driver_->record(events_[1], stream)) reset();
}

bool Stopwatch::read(double& seconds) {
  constexpr int kNotReady = 600, kRelaxedMode = 2;
  seconds = 0;
  if (!driver_) return true;
  // In the default mode, asking about an event would spoil a capture on any other stream or thread.
  int mode = kRelaxedMode;
  const auto exchange = driver_->exchange_capture_mode.call;
  const bool relaxed = exchange && !exchange(&mode);
  float milliseconds = 0;
  const int status = driver_->elapsed.call(&milliseconds, events_[0], events_[1]);
  if (relaxed) exchange(&mode);
  if (status == kNotReady) return false;
  if (!status) seconds = milliseconds / 1e3;
  reset();
  return true;
}

void Stopwatch::reset() {
  // A forked child must not call the driver that it inherited.
  const bool ours = driver_ && driver_->process == getpid();
  for (Handle& event : events_)
    if (Handle made = std::exchange(event, nullptr); made && ours) driver_->destroy_event(made);
  driver_ = nullptr;
}

}  // namespace cuttpy
