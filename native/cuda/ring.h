// What a transfer to or from one GPU needs of the driver: a ring of pinned buffers, and a stream for copies.
//
// The host fills or empties one buffer while the copy engine works on another. Each buffer has an event that
// follows its last copy, and the buffer is given out again only after that event. So a ring may pass to the
// next transfer, on any thread, while its copies are still running.
//
// One thread at a time uses a ring, with its device current. A ring is never destroyed.
#pragma once

#include "device.h"

namespace cuttpy {

enum class Direction { up, down, across };

class Ring {
 public:
  static constexpr int kBuffers = 4;

  explicit Ring(Device& device) : device_(device) {}
  Ring(const Ring&) = delete;

  // Waits until the next buffer is free, and gives its number. It then holds at least `bytes`. If it has to
  // grow for that, it grows to no more than `most_bytes`.
  int take(Offset bytes, Offset most_bytes);
  Offset address(int buffer) const { return Offset(buffers_[buffer].memory); }

  // Starts a copy between this device and the host, or from this device to that of `target`.
  void copy(Direction, Offset to, Offset from, Offset bytes, Stream, Ring& target);

  // The buffer is in use until the stream has finished its work so far.
  void hold(int buffer, Stream);
  void wait(int buffer);

  // The ring's own stream, on which copies overlap the kernels of another.
  Stream copies();
  void wait_for_copies();

  // Makes the ring's stream and `work` each wait for what the other has been given so far. `work` is a
  // stream of the device of `owner`, which may be this ring.
  void meet(Ring& owner, Stream work);

  // Whether the driver has pinned these bytes, all in one range.
  bool is_pinned(Span) const;

  // Whether work on the stream would go into a CUDA graph, or would spoil the capture of one.
  static bool meets_capture(Device&, Stream);

 private:
  struct Buffer {
    void* memory = nullptr;
    Offset bytes = 0;
    void* event = nullptr;
    bool held = false;
  };

  void record(void*& event, Stream);

  Device& device_;
  Buffer buffers_[kBuffers];
  int next_ = 0;
  Stream copies_ = 0;
  void *after_copies_ = nullptr, *after_work_ = nullptr;
};

}  // namespace cuttpy
