#include "ring.h"

#include "driver.h"

namespace cuttpy {
namespace {

// Freeing pinned memory waits for the whole device, so a buffer grows in a few large steps.
constexpr Offset kFirstBufferBytes = 32 << 10, kGrowth = 16;

}  // namespace

int Ring::take(Offset bytes, Offset most_bytes) {
  constexpr unsigned kPortable = 1;
  const int number = std::exchange(next_, (next_ + 1) % kBuffers);
  Buffer& buffer = buffers_[number];
  wait(number);
  if (buffer.bytes >= bytes) return number;

  Offset grown = kFirstBufferBytes;
  while (grown < bytes) grown *= kGrowth;
  grown = std::max(bytes, std::min(grown, most_bytes));
  const Device::RelaxedCapture relaxed(*device_.driver_);
  if (std::exchange(buffer.bytes, 0)) device_.check(device_.driver_->free_pinned(buffer.memory));
  device_.check(device_.driver_->allocate_pinned(&buffer.memory, grown, kPortable));
  buffer.bytes = grown;
  return number;
}

void Ring::copy(Direction direction, Offset to, Offset from, Offset bytes, Stream stream, Ring& target) {
  const Device::Driver& driver = *device_.driver_;
  if (direction == Direction::up) return device_.check(driver.upload(to, from, bytes, stream));
  if (direction == Direction::down) return device_.check(driver.download(to, from, bytes, stream));
  // A plain copy between two devices fails for memory from a stream-ordered pool, unless they are peers.
  const auto to_peer = driver.copy_to_peer.call;
  device_.check(to_peer ? to_peer(to, target.device_.context(), from, device_.context(), bytes, stream)
                        : driver.copy(to, from, bytes, stream));
}

void Ring::record(void*& event, Stream stream) {
  if (!event) device_.check(device_.driver_->create_event(&event, kEventWithoutTiming));
  device_.check(device_.driver_->record(event, stream));
}

void Ring::hold(int buffer, Stream stream) {
  try {
    record(buffers_[buffer].event, stream);
  } catch (const DriverError&) {
    // No event will tell when the copy has finished.
    const Device::RelaxedCapture relaxed(*device_.driver_);
    device_.driver_->wait_for_stream(stream);
    throw;
  }
  buffers_[buffer].held = true;
}

void Ring::wait(int buffer) {
  if (!buffers_[buffer].held) return;
  const Device::RelaxedCapture relaxed(*device_.driver_);
  device_.check(device_.driver_->wait_for_event(buffers_[buffer].event));
  buffers_[buffer].held = false;
}

Stream Ring::copies() {
  constexpr unsigned kNonBlocking = 1;
  if (!copies_) device_.check(device_.driver_->create_stream(&copies_, kNonBlocking));
  return copies_;
}

void Ring::wait_for_copies() {
  const Device::RelaxedCapture relaxed(*device_.driver_);
  device_.check(device_.driver_->wait_for_stream(copies()));
}

void Ring::meet(Ring& owner, Stream work) {
  record(after_copies_, copies());
  owner.device_.within([&] {
    owner.record(owner.after_work_, work);
    device_.check(device_.driver_->wait(work, after_copies_, 0));
  });
  device_.check(device_.driver_->wait(copies_, owner.after_work_, 0));
}

bool Ring::is_pinned(Span span) const {
  constexpr int kMemoryType = 2, kRangeStart = 11, kHostMemory = 1;
  // The driver refuses any question about pageable memory, and then the answer stays 0.
  auto ask = [&](int attribute, Offset address) {
    u64 answer = 0;
    device_.driver_->pointer_attribute(&answer, attribute, address);
    return answer;
  };
  const Offset last = span.high - 1;
  return ask(kMemoryType, span.low) == kHostMemory && ask(kMemoryType, last) == kHostMemory &&
         ask(kRangeStart, span.low) == ask(kRangeStart, last);
}

bool Ring::meets_capture(Device& device, Stream stream) {
  // This is the answer for the legacy stream while a stream that it would wait for is being captured.
  constexpr int kImplicitCapture = 906;
  int capturing = 0;
  const int status = device.driver_->is_capturing(stream, &capturing);
  return status ? status == kImplicitCapture : capturing;
}

}  // namespace cuttpy
