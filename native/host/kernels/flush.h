// Writes a box's runs to the destination, through the epilogue if there is one.
//
// A plain store first reads its cache line; a streaming store of a whole line does not. Runs seldom end
// on a line, so a run's last bytes wait in a Carry for the run that continues it, which is usually in
// the next box:
//
//   window:  [ last 64 bytes of one run | first 64 bytes of the next ]
//                            [ one aligned line ]
#pragma once

#include "fused.h"
#include "nontemporal.h"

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
    copy_line_nontemporal(to + at, from + at);
    copy_line_nontemporal(to + at + kLineBytes, from + at + kLineBytes);
  }
  if (at + kLineBytes <= bytes) {
    copy_line_nontemporal(to + at, from + at);
    at += kLineBytes;
  }
  copy_line(carry.last_bytes, from + bytes - kLineBytes);
  carry.end = to + bytes;
  carry.bytes = bytes - at;
}

// memcpy takes `rep movsb` for a long run, which on Zen 3 is 15 times slower if the target is just past the
// source's place in a page.
CUTTPY_INLINE void copy_run(char* to, const char* from, Offset bytes) {
  constexpr Offset kPageBytes = 4096;
  const Offset past = (std::uintptr_t(to) - std::uintptr_t(from)) % kPageBytes;
  if (bytes < kLineBytes || !past || past >= kLineBytes / 2) return void(std::memcpy(to, from, bytes));
  for (Offset at = 0; at < bytes - kLineBytes; at += kLineBytes) {
    copy_line(to + at, from + at);
    asm("");  // Or the compiler would make this loop a memcpy.
  }
  copy_line(to + bytes - kLineBytes, from + bytes - kLineBytes);
}

// Calls write(from, to, carry, prefetcher) for each run of the box.
template <class Write>
CUTTPY_INLINE void for_each_run(const Box& box, const char* from, char* to, Carry* carry, int carries_apart,
                                Prefetcher& prefetcher, Write write) {
  const Table runs = box.flushed.starts;
  const Offset per_chain = box.runs_per_chain;
  Prefetcher ahead = prefetcher;
  for (const Offsets* run = runs.entries; run != runs.entries + runs.count; carry += carries_apart)
    for (const Offsets* end = run + per_chain; run != end; run++)
      write(from + run->from, to + run->to, *carry, ahead);
  prefetcher = ahead;
}

class Flusher {
 public:
  Flusher(bool nontemporal, const Epilogue& epilogue, const Scaling* scaling)
      : nontemporal(nontemporal), converter_(epilogue, scaling) {
    if (converter_) lines_ = CUTTPY_ISA::line_writer_for(epilogue, *scaling, converter_.from_bytes);
    has_tables_ = converter_ && scaling->has_tables();
  }

  const bool nontemporal;

  void operator()(const Box& box, const char* origin, char* target, Carry* carries, Prefetcher& prefetcher,
                  Prefetcher& dst_ahead) {
    const Offset bytes = box.flushed.bytes;
    Carry unused;
    if (!nontemporal) carries = &unused;
    if (lines_.write && bytes >= kLineBytes && is_aligned(box, target))
      return by_lines(box, origin, target, carries, prefetcher);
    auto each = [&](auto write) CUTTPY_LAMBDA {
      for_each_run(box, origin, target, carries, nontemporal, prefetcher, write);
    };
    if (converter_) {
      const Offset count = bytes / converter_.to_bytes;
      each([&](const char* from, char* to, Carry& carry, Prefetcher& ahead)
               CUTTPY_LAMBDA { convert(from, to, count, carry, ahead, dst_ahead); });
    } else if (nontemporal) {
      each([&](const char* from, char* to, Carry& carry, Prefetcher& ahead)
               CUTTPY_LAMBDA { stream_run(from, to, bytes, carry, ahead); });
    } else {
      each([&](const char* from, char* to, Carry&, Prefetcher& ahead) CUTTPY_LAMBDA {
        ahead.worked(bytes);
        copy_run(to, from, bytes);
      });
    }
  }

 private:
  // Small enough to stay in the L1 cache, and to keep the prefetches evenly spaced.
  static constexpr Offset kChunkBytes = 1024;

  CUTTPY_INLINE void convert(const char* from, char* to, Offset count, Carry& carry, Prefetcher& ahead,
                             Prefetcher& dst_ahead) {
    alignas(kLineBytes) char chunk[kChunkBytes + kLineBytes];
    const int shift = __builtin_ctzll(converter_.to_bytes);
    for (Offset now; count; count -= now, from += now * converter_.from_bytes, to += now << shift) {
      now = count << shift <= Offset(sizeof chunk) ? count : kChunkBytes >> shift;
      converter_.run(from, to, nontemporal ? chunk : to, now);
      if (nontemporal) {
        stream_run(chunk, to, now << shift, carry, ahead);
      } else {
        ahead.worked(now << shift);
        dst_ahead.worked(now << shift);
      }
    }
  }

  bool is_aligned(const Box& box, char* target) const {
    Offset bits = Offset(target);
    for (Offset i = 0; i < box.flushed.starts.count; i++) bits |= box.flushed.starts.entries[i].to;
    return !(bits & (converter_.to_bytes - 1));
  }

  void by_lines(const Box& box, const char* origin, char* target, Carry* carries, Prefetcher& prefetcher) {
    // A stage has a spare line before it.
    const char* const stage = box.move.kernel != MicroKernel::none ? origin - kLineBytes : nullptr;
    if (!has_tables_) {
      const CUTTPY_ISA::LineJob job = {box.flushed,
                                       box.runs_per_chain,
                                       origin,
                                       target,
                                       nontemporal ? carries : nullptr,
                                       stage,
                                       converter_.first_piece(target, 1)};
      return lines_.write(job, lines_.reversed_bytes, prefetcher);
    }
    const int shift = __builtin_ctzll(converter_.to_bytes);
    auto write = [&](const char* from, char* to, Carry& carry, Prefetcher& ahead) CUTTPY_LAMBDA {
      const char* const readable = stage ? stage : from;
      for (Offset left = box.flushed.bytes, now; left;
           left -= now, from += (now >> shift) * converter_.from_bytes, to += now) {
        const CUTTPY_ISA::Converter::Piece piece = converter_.first_piece(to, left >> shift);
        now = piece.count << shift;
        if (now < kLineBytes) {
          Prefetcher none;
          convert(from, to, piece.count, carry, ahead, none);
          continue;
        }
        // There are no factors from before such a piece, with which to finish a line that the last began.
        if (piece.by_element && now < left && now >= 2 * kLineBytes)
          now -= std::uintptr_t(to + now) % kLineBytes;
        static constexpr Offsets kOnce = {0, 0};
        const CUTTPY_ISA::LineJob job = {{{&kOnce, 1}, now},
                                         1,
                                         from,
                                         to,
                                         nontemporal ? &carry : nullptr,
                                         piece.by_element ? nullptr : readable,
                                         piece};
        lines_.write(job, lines_.reversed_bytes, ahead);
      }
    };
    for_each_run(box, origin, target, carries, nontemporal, prefetcher, write);
  }

  CUTTPY_ISA::LineWriter lines_ = {};
  bool has_tables_;
  CUTTPY_ISA::Converter converter_;  // false for a plain copy
};

}  // namespace
}  // namespace cuttpy
