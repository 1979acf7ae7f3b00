// Writes a box's runs to the destination, through the epilogue if there is one.
//
// A plain store first reads its cache line; a streaming store of a whole line does not. Runs seldom end
// on a line, so a run's last bytes wait in a Carry for the run that continues it, which is usually in
// the next box:
//
//   window:  [ last 64 bytes of one run | first 64 bytes of the next ]
//                            [ one aligned line ]
#pragma once

#include "prefetch.h"
#include "seams.h"
#include "steps.h"

namespace cuttpy {
namespace {

CUTTPY_INLINE void stream_run(const char* from, char* to, Offset bytes, Carry& carry, Prefetcher& ahead) {
  if (carry.end != to || bytes < kLineBytes) release(carry);
  if (bytes < kLineBytes) {
    std::memcpy(to, from, bytes);
    return;
  }
  Offset at = -std::uintptr_t(to) % kLineBytes;
  if (carry.bytes) {
    stream_joined(to - carry.bytes, carry, from);
  } else if (at) {
    std::memcpy(to, from, at);
  }
  ahead.worked(at + (bytes - at) % (2 * kLineBytes));
  for (; at + 2 * kLineBytes <= bytes; at += 2 * kLineBytes) {
    ahead.worked(2 * kLineBytes);
    stream_line(to + at, from + at);
    stream_line(to + at + kLineBytes, from + at + kLineBytes);
  }
  if (at + kLineBytes <= bytes) {
    stream_line(to + at, from + at);
    at += kLineBytes;
  }
  copy_line(carry.last_bytes, from + bytes - kLineBytes);
  carry.end = to + bytes;
  carry.bytes = bytes - at;
}

// Calls write(from, to, carry, prefetcher) for each run of the box.
template <class Write>
CUTTPY_INLINE void for_each_run(const Box& box, const char* from, char* to, Carry* carry, int carries_apart,
                                Prefetcher& prefetcher, Write write) {
  const Table runs = box.flushed.starts;
  const Offset per_chain = box.runs_per_chain;
  Prefetcher ahead = prefetcher;
  for (const Step* run = runs.steps; run != runs.steps + runs.count; carry += carries_apart)
    for (const Step* end = run + per_chain; run != end; run++)
      write(from + run->from, to + run->to, *carry, ahead);
  prefetcher = ahead;
}

struct Flusher {
  Flusher(bool stream, const Epilogue& epilogue, const Scaling* scaling)
      : stream(stream), converter(epilogue, scaling) {}

  const bool stream;
  CUTTPY_ISA::Chain converter;  // false for a plain copy

  // Small enough to stay in the L1 cache, and to keep the prefetches evenly spaced.
  static constexpr Offset kChunkBytes = 1024;

  void operator()(const Box& box, const char* origin, char* target, Carry* carries, Prefetcher& prefetcher,
                  Prefetcher& dst_ahead) {
    const Offset bytes = box.flushed.bytes;
    Carry unused;
    auto each = [&](auto write) CUTTPY_LAMBDA {
      for_each_run(box, origin, target, stream ? carries : &unused, stream, prefetcher, write);
    };
    if (converter) {
      const Offset count = bytes / converter.to_bytes, most = kChunkBytes / converter.to_bytes;
      each([&](const char* from, char* to, Carry& carry, Prefetcher& ahead) CUTTPY_LAMBDA {
        alignas(kLineBytes) char chunk[kChunkBytes + kLineBytes];
        for (Offset done = 0, now; done < count; done += now) {
          now = (count - done) * converter.to_bytes <= Offset(sizeof chunk) ? count - done : most;
          char* const out = to + done * converter.to_bytes;
          converter.run(from + done * converter.from_bytes, out, stream ? chunk : out, now);
          if (stream) {
            stream_run(chunk, out, now * converter.to_bytes, carry, ahead);
          } else {
            ahead.worked(now * converter.to_bytes);
            dst_ahead.worked(now * converter.to_bytes);
          }
        }
      });
    } else if (stream) {
      each([&](const char* from, char* to, Carry& carry, Prefetcher& ahead)
               CUTTPY_LAMBDA { stream_run(from, to, bytes, carry, ahead); });
    } else {
      each([&](const char* from, char* to, Carry&, Prefetcher& ahead) CUTTPY_LAMBDA {
        ahead.worked(bytes);
        std::memcpy(to, from, bytes);
      });
    }
  }
};

}  // namespace
}  // namespace cuttpy
