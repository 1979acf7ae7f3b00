#include "device.h"

#include "driver.h"

namespace cuttpy {
namespace {

constexpr Stream kPerThreadStream = 2;

// Device 0's context, from when this thread pushes it for the runtime until the thread has a context to keep.
thread_local Handle owed_context = nullptr;

void* open(const char* name) {
  if (void* library = dlopen(name, RTLD_NOW)) return library;
  throw DriverError(dlerror());
}

}  // namespace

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
  check(driver_->push(context()));
  return true;
}

void* Device::context() {
  Handle context = driver_->primary;
  if (!context) {
    check(driver_->retain_primary(&context, handle_));
    driver_->primary = context;
  }
  return context;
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
  Handle event;
  check(driver_->create_event(&event, kEventWithoutTiming));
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
  constexpr int kNotReady = 600;
  seconds = 0;
  if (!driver_) return true;
  const Device::RelaxedCapture relaxed(*driver_);
  float milliseconds = 0;
  const int status = driver_->elapsed.call(&milliseconds, events_[0], events_[1]);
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
