#include "transfer.h"

#include <utility>

namespace cuttpy::pieces {
namespace {

// A transfer prefetches this far ahead among its entries, or so many runs ahead within its only one.
constexpr Offset kAheadBytes = 2 << 10, kRunsAhead = 8;
// It moves no more than this between the prefetches that it paces.
constexpr Offset kPacedBytes = 1 << 10;

}  // namespace

BufferLayout lay_out_buffer(const Extents& box, const Numbers& order, int across, Offset item_bytes,
                            const Machine& machine) {
  Extents strides = box;
  Offset bytes = item_bytes;
  for (int i : order) {
    if (i == across && box[i] > kCacheWays / 2 && bytes % machine.conflict_stride_bytes == 0)
      bytes += kLineBytes;
    strides[i] = bytes;
    bytes *= box[i];
  }
  return {strides, whole_lines(bytes)};
}

Transfer::Transfer(const Extents& box, const Numbers& order, int entry_loop, Strided in_memory,
                   Strided in_buffer)
    : run_bytes_(in_memory.item_bytes), repeats_{{0, 0}} {
  bool is_first = true;
  for (int i : order) {
    const Loop loop = {box[i], in_memory.strides[i], in_buffer.strides[i]};
    if (loop.length == 1) continue;
    if (i == entry_loop) {
      entry_pitch_ = loop.to;
      entries_are_fastest_ = is_first && i != order.back() && run_bytes_ < kLineBytes;
    } else if (loop.from == run_bytes_ &&
               loop.to * in_memory.item_bytes == run_bytes_ * in_buffer.item_bytes) {
      run_bytes_ *= loop.length;
    } else if (std::exchange(is_first, false)) {
      inner_ = loop;
    } else if (repeats_.size() == 1 && loop.from == inner_.length * inner_.from &&
               loop.to == inner_.length * inner_.to) {
      inner_.length *= loop.length;
    } else {
      const Offset below = repeats_.size();
      for (Offset k = below; k < below * loop.length; k++)
        repeats_.push_back({repeats_[k - below].from + loop.from, repeats_[k - below].to + loop.to});
    }
  }
  entries_are_fastest_ |= runs_per_entry() == 1 && run_bytes_ <= kWidestElementBytes;
}

template <bool Gathers, int Bytes>
void Transfer::copy_sized(Entries entries, char* buffer, Prefetcher* paced) const {
  const auto [addresses, count] = entries;
  const Offset bytes = Bytes ? Bytes : run_bytes_, pitch = entry_pitch_;
  const Loop loop = inner_;
  auto move = [](Offset address, char* held, Offset bytes) {
    char* const memory = reinterpret_cast<char*>(address);
    std::memcpy(Gathers ? held : memory, Gathers ? memory : held, Bytes ? Bytes : bytes);
  };
  if (entries_are_fastest_) {
    for (const Offsets repeat : repeats_) {
      for (Offset i = 0; i < loop.length; i++) {
        char* const row = buffer + repeat.to + i * loop.to;
        if (paced) paced->worked(count * std::max(bytes, kLeastRunWork));
#pragma GCC unroll 4
        for (Offset e = 0; e < count; e++)
          if (addresses[e] != kSkipped)
            move(addresses[e] + repeat.from + i * loop.from, row + e * pitch, bytes);
      }
    }
    return;
  }
  // A core drops many of the paced prefetches for short, scattered entries, so those are prefetched again.
  const bool prefetches = !paced || (count > 1 && bytes < kPacedBytes);
  const Offset fetched_bytes = !Bytes && prefetches ? std::min(bytes + kLineBytes - 1, kAheadBytes) : 0;
  const Offset ahead = fetched_bytes ? ceil_div(kAheadBytes, whole_lines(bytes) * runs_per_entry()) : 0;
  for (Offset e = 0; e < count; e++) {
    const Offset entry = addresses[e];
    if (entry == kSkipped) continue;
    const Offset later =
        count == 1 ? entry + kRunsAhead * loop.from : addresses[std::min(e + ahead, count - 1)];
    for (const Offsets repeat : repeats_) {
      char* const row = buffer + repeat.to + e * pitch;
      if (paced && Bytes) paced->worked(loop.length * std::max(bytes, kLeastRunWork));
#pragma GCC unroll 4
      for (Offset i = 0; i < loop.length; i++) {
        const Offset within = repeat.from + i * loop.from;
        for (Offset at = 0; at < fetched_bytes; at += kLineBytes)
          __builtin_prefetch(reinterpret_cast<const char*>(later + within + at), !Gathers);
        if (Bytes || !paced) {
          move(entry + within, row + i * loop.to, bytes);
          continue;
        }
        for (Offset at = 0, now; at < bytes; at += now) {
          paced->worked(now = std::min(kPacedBytes, bytes - at));
          move(entry + within + at, row + i * loop.to + at, now);
        }
      }
    }
  }
}

template <bool Gathers>
void Transfer::copy(Entries entries, char* buffer, Prefetcher* paced) const {
  switch (run_bytes_) {
    case 1:
      return copy_sized<Gathers, 1>(entries, buffer, paced);
    case 2:
      return copy_sized<Gathers, 2>(entries, buffer, paced);
    case 4:
      return copy_sized<Gathers, 4>(entries, buffer, paced);
    case 8:
      return copy_sized<Gathers, 8>(entries, buffer, paced);
    case 16:
      return copy_sized<Gathers, 16>(entries, buffer, paced);
    default:
      return copy_sized<Gathers, 0>(entries, buffer, paced);
  }
}

void Transfer::gather(Entries entries, char* buffer, Prefetcher* paced) const {
  copy<true>(entries, buffer, paced);
}

void Transfer::scatter(Entries entries, const char* buffer, Prefetcher* paced) const {
  copy<false>(entries, const_cast<char*>(buffer), paced);
}

void Transfer::scatter(Entries entries, const char* buffer, const Epilogue& epilogue, const Scaling* scaling,
                       const Margins* margins, NontemporalWriter& writer) const {
  Offsets* const table = writer.table();
  Offset runs = 0, first = kSkipped;
  for (Offset e = 0; e < entries.count; e++) {
    const Offset entry = entries.addresses[e];
    if (entry == kSkipped) continue;
    if (!runs) first = entry;
    for (const Offsets repeat : repeats_)
      for (Offset i = 0; i < inner_.length; i++)
        table[runs++] = {e * entry_pitch_ + repeat.to + i * inner_.to,
                         entry - first + repeat.from + i * inner_.from};
  }
  const bool are_chained = inner_.from == run_bytes_ + (margins ? margins->before + margins->after : 0);
  const Offset runs_per_chain = are_chained ? inner_.length : 1;
  const Output output = {
      {{table, runs}, run_bytes_}, runs_per_chain, buffer, reinterpret_cast<char*>(first), nullptr};
  writer.write({output, epilogue, scaling, nullptr, margins});
}

}  // namespace cuttpy::pieces
