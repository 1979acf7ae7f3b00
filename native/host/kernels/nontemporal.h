// Writes a run with non-temporal stores.
//
// A plain store first reads its cache line, and a non-temporal store of a whole line does not. Runs seldom
// end where a line does. So a run's last bytes wait in a Carry for the run that continues it, which is
// usually in the next box:
//
//   [ last 64 bytes of one run | first 64 bytes of the next ]
//                   [ one aligned line ]
#pragma once

#include "prefetch.h"

namespace cuttpy {
namespace {

// Copies less than a line. A call to memcpy would spill the caller's registers.
template <int Piece = 32>
CUTTPY_INLINE void copy_short(char* to, const char* from, Offset bytes) {
  if (bytes >= Piece) {
    std::memcpy(to, from, Piece);
    std::memcpy(to + bytes - Piece, from + bytes - Piece, Piece);
  } else if constexpr (Piece > 1) {
    copy_short<Piece / 2>(to, from, bytes);
  }
}

// The bytes of an address's cache line that lie before it.
CUTTPY_INLINE Offset phase_of(const char* address) { return std::uintptr_t(address) % kLineBytes; }

// Writes a carry that no run will continue, with plain stores.
CUTTPY_INLINE void release(Carry& carry) {
  if (carry.bytes)
    copy_short(carry.end - carry.bytes, carry.last_bytes + kLineBytes - carry.bytes, carry.bytes);
  carry.bytes = 0;
}

// Writes a run of a line or more. make(offset) gives the line that starts so far into the run. Lines that
// are quick to make go in groups, to spend less on pacing the prefetches.
template <int Group, class Make>
CUTTPY_INLINE void write_nontemporal(Make make, char* to, Offset bytes, Carry& carry, Prefetcher& ahead) {
  constexpr Offset kGroupBytes = Group * kLineBytes;
  const Offset held = phase_of(to);
  const Line head = make(0);
  if (__builtin_expect(carry.end == to && carry.bytes == held, true)) {
    store_nontemporal(to - held, join(load_line(carry.last_bytes), head, held));
  } else {
    release(carry);
    store_line(carry.last_bytes, head);
    held ? copy_short(to, carry.last_bytes, kLineBytes - held) : store_nontemporal(to, head);
  }
  // This loop's count does not depend on the run's alignment, so the processor learns it.
  const Offset groups = (bytes - kLineBytes) / kGroupBytes;
  Offset at = kLineBytes - held;
#pragma GCC unroll 1
  for (Offset left = groups; left; left--) {
    ahead.worked(kGroupBytes);
#pragma GCC unroll 2
    for (int i = 0; i < Group; i++, at += kLineBytes) store_nontemporal(to + at, make(at));
  }
  ahead.worked(bytes - groups * kGroupBytes);
#pragma GCC unroll 1
  for (; at + kLineBytes <= bytes; at += kLineBytes) store_nontemporal(to + at, make(at));
  if (at < bytes) store_line(carry.last_bytes, make(bytes - kLineBytes));
  carry.end = to + bytes;
  carry.bytes = bytes - at;
}

// A run that does not continue its carry takes plain stores, which would hold up all the others. So their
// lines are prefetched so many runs before.
constexpr Offset kRunsAhead = 4;

CUTTPY_INLINE void fetch_partial_lines(const char* to, const Carry& carry) {
  if (carry.end == to) return;
  if (carry.bytes) __builtin_prefetch(carry.end, 1);
  if (phase_of(to)) __builtin_prefetch(to, 1);
}

// Calls write(from, to, carry, prefetcher) for each run. With no carries, it passes one that is not used.
template <class Write>
CUTTPY_INLINE void for_each_run(const Output& output, Prefetcher& prefetcher, Write write) {
  const auto [runs, per_chain, from, to, carries, later_runs] = output;
  const Offsets *run = runs.starts.entries, *const last = run + runs.starts.count;
  Carry unused, *carry = carries ? carries : &unused;
  Prefetcher ahead = prefetcher;
  for (Offset in_chain = 0; run != last; run++) {
    if (carries && per_chain == 1) {
      if (last - run + later_runs > kRunsAhead)
        fetch_partial_lines(to + run[kRunsAhead].to, carry[kRunsAhead]);
      __builtin_prefetch(carry + 4 * kRunsAhead);
    }
    write(from + run->from, to + run->to, *carry, ahead);
    if (carries && ++in_chain == per_chain) in_chain = 0, carry++;
  }
  prefetcher = ahead;
}

}  // namespace
}  // namespace cuttpy
