// The cache lines that two streamed runs share.
#pragma once

#include "prefetch.h"

namespace cuttpy {
namespace {

// Less than a line, with no call, which would spill the caller's registers.
template <int Piece = 32>
CUTTPY_INLINE void copy_short(char* to, const char* from, Offset bytes) {
  if (bytes >= Piece) {
    std::memcpy(to, from, Piece);
    std::memcpy(to + bytes - Piece, from + bytes - Piece, Piece);
  } else if constexpr (Piece > 1) {
    copy_short<Piece / 2>(to, from, bytes);
  }
}

CUTTPY_INLINE void release(Carry& carry) {
  if (carry.bytes)
    copy_short(carry.end - carry.bytes, carry.last_bytes + kLineBytes - carry.bytes, carry.bytes);
  carry.bytes = 0;
}

// Streams the line that starts with a carry and ends with the first bytes of `from`. No load spans two
// recent stores, for it would wait until every streaming store before them had left the core.
CUTTPY_INLINE void stream_joined(char* line, const Carry& carry, const char* from) {
  using Words = VectorOf<u64, 1>::Type;
  using Bits = unsigned __int128;
  const char* const end = carry.last_bytes + kLineBytes;
  const Offset held = carry.bytes, shift = 8 * (held % 16);
  const Bits both = load<Bits>(end - 16) >> 1 >> (127 - shift) | load<Bits>(from) << shift;
  const Words straddling = {u64(both), u64(both >> 64)};
#pragma GCC unroll 4
  for (Offset at = 0; at < kLineBytes; at += 16) {
    const char* block = (at < held ? end : from) + (at - held);
    if (at == (held & -16)) block = reinterpret_cast<const char*>(&straddling);
    store_nontemporal(line + at, load<Block>(block));
  }
}

// A run that does not continue its carry takes plain stores, which would hold up all the others. So their
// lines are asked for a few runs before.
CUTTPY_INLINE void fetch_seams(const Offsets* run, const Offsets* last, char* target, const Carry* carry) {
  constexpr Offset kRunsAhead = 4;
  if (last - run > kRunsAhead && carry[kRunsAhead].end != target + run[kRunsAhead].to) {
    if (carry[kRunsAhead].bytes) __builtin_prefetch(carry[kRunsAhead].end, 1);
    if (std::uintptr_t(target + run[kRunsAhead].to) % kLineBytes)
      __builtin_prefetch(target + run[kRunsAhead].to, 1);
  }
  __builtin_prefetch(carry + 4 * kRunsAhead);
}

// Streams a stage as it is. There is a spare line before a stage and after the carries, so a joined line can
// be a blend of two whole loads.
[[maybe_unused]] __attribute__((noinline)) void stream_stage(const Box& box, const char* stage, char* target,
                                                             Carry* carry, Prefetcher& prefetcher) {
  using Wide = Vector<kBlocks>;
  constexpr Offset kPairBytes = 2 * kLineBytes;
  static constexpr u64 kHeld[2 * kLineBytes / 8] = {~0ull, ~0ull, ~0ull, ~0ull, ~0ull, ~0ull, ~0ull, ~0ull};
  const Table runs = box.flushed.starts;
  const Offset bytes = box.flushed.bytes, pairs = (bytes - kLineBytes) / kPairBytes;
  const Offset per_chain = box.runs_per_chain;
  Offset in_chain = 0;
  Prefetcher ahead = prefetcher;
  for (const Offsets *run = runs.entries, *last = run + runs.count; run != last; run++) {
    if (per_chain == 1) fetch_seams(run, last, target, carry);
    const Offset held = std::uintptr_t(target + run->to) % kLineBytes;
    const char *from = stage + run->from - held, *const end = stage + run->from + bytes;
    char* to = target + run->to - held;
    if (__builtin_expect(carry->end == to + held && carry->bytes == held, true)) {
      for (Offset at = 0; at < kLineBytes; at += sizeof(Wide)) {
        const Wide mask = load<Wide>((const char*)kHeld + kLineBytes - held + at);
        const Wide before = load<Wide>((const char*)carry + kLineBytes - held + at);
        store_nontemporal(to + at, (before & mask) | (load<Wide>(from + at) & ~mask));
      }
    } else {
      release(*carry);
      held ? copy_short(to + held, from + held, kLineBytes - held) : copy_line_nontemporal(to, from);
    }
    from += kLineBytes, to += kLineBytes;
    for (Offset left = pairs; left; left--, from += kPairBytes, to += kPairBytes) {
      ahead.worked(kPairBytes);
      copy_line_nontemporal(to, from);
      copy_line_nontemporal(to + kLineBytes, from + kLineBytes);
    }
    ahead.worked(bytes - pairs * kPairBytes);
    for (; end - from >= kLineBytes; from += kLineBytes, to += kLineBytes) copy_line_nontemporal(to, from);
    copy_line(carry->last_bytes, end - kLineBytes);
    carry->end = to + (end - from);
    carry->bytes = end - from;
    if (++in_chain == per_chain) in_chain = 0, carry++;
  }
  prefetcher = ahead;
}

}  // namespace
}  // namespace cuttpy
