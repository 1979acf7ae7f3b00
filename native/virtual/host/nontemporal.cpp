#include "nontemporal.h"

#include "../../float_mode.h"

namespace cuttpy::pieces {
namespace {

// Each range is prefetched as whole chunks, so longer chunks would waste more on the short ranges.
constexpr Offset kMostChunkBytes = 1 << 10;

}  // namespace

Offset NontemporalWriter::memory_bytes(Offset runs) {
  return runs ? whole_lines(kMostRanges * (sizeof(Span) + sizeof(Offsets)) +
                            runs * (sizeof(Offsets) + sizeof(Carry)))
              : 0;
}

NontemporalWriter::NontemporalWriter(const InstructionSet& kernels, char* memory, Offset runs)
    : kernels_(kernels),
      ranges_(reinterpret_cast<Span*>(memory)),
      chunks_(reinterpret_cast<Offsets*>(ranges_ + (runs ? kMostRanges : 0))),
      table_(chunks_ + (runs ? kMostRanges : 0)),
      carries_(reinterpret_cast<Carry*>(table_ + runs)),
      carry_count_(runs) {
  for (Offset i = 0; i < runs; i++) carries_[i].end = nullptr, carries_[i].bytes = 0;
}

NontemporalWriter::~NontemporalWriter() {
  if (carry_count_) kernels_.finish_scatter(carries_, carry_count_);
}

void NontemporalWriter::prefetch(Offset address, Offset bytes) {
  const Span range = {address & -kLineBytes, whole_lines(address + bytes)};
  if (Span* const last = ranges_ + range_count_ - (range_count_ > 0);
      range_count_ && range.low <= last->high && last->low <= range.high) {
    *last = {std::min(last->low, range.low), std::max(last->high, range.high)};
  } else if (range_count_ < kMostRanges) {
    ranges_[range_count_++] = range;
  }
}

// A Prefetcher takes runs of one length, so the ranges are cut into chunks of their mean length.
void NontemporalWriter::start_box(Offset work_bytes) {
  Offset bytes = 0, count = 0;
  for (Offset i = 0; i < range_count_; i++) bytes += ranges_[i].bytes();
  const Offset chunk = bytes ? std::min(whole_lines(bytes / range_count_), kMostChunkBytes) : 0;
  for (const Span* range = ranges_; range != ranges_ + range_count_; range++)
    for (Offset at = range->low; at < range->high && count < kMostRanges; at += chunk)
      chunks_[count++].from = std::max(range->low, std::min(at, range->high - chunk)) - ranges_->low;
  prefetcher_ = count ? Prefetcher(reinterpret_cast<const char*>(ranges_->low), {{chunks_, count}, chunk},
                                   &Offsets::from, work_bytes)
                      : Prefetcher();
  range_count_ = next_carry_ = 0;
}

void NontemporalWriter::write(Scattered runs) {
  const DefaultFloatMode mode;
  runs.output.carries = carries_ + next_carry_;
  runs.find_fused = kernels_.find_fused;
  kernels_.scatter(runs, prefetcher_);
  next_carry_ += runs.output.runs.starts.count / runs.output.runs_per_chain;
}

}  // namespace cuttpy::pieces
