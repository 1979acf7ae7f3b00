// Permutes runs in place in three phases: save the marked runs, move the chain that starts at each mark, and
// move the cycles that have no mark.
#include "inplace.h"

namespace cuttpy {
namespace {

// Longer runs move in pieces, so that threads can share a few huge ones, and a piece fits on a small stack.
constexpr Offset kMostPieceBytes = 8 << 10;

// Does copies in the order given, but a few behind, so that each source is prefetched during an earlier copy.
class Pipeline {
 public:
  explicit Pipeline(Offset bytes) : ahead_(std::min<Offset>(ceil_div(kInplaceAheadBytes, bytes), kDepth)) {}
  ~Pipeline() {
    while (done_ < given_) finish();
  }

  void copy(char* to, const char* from, Offset bytes) {
    moves_[given_++ % kRoom] = {to, from, bytes};
    // A run far from the last is in a page that the TLB does not know, and that takes longest to find.
    prefetch_to_l2(from);
    prefetch_to_l2(from + bytes - 1);
    if (given_ - done_ > kDepth) finish();
  }

 private:
  void finish() {
    const auto [unused, next, next_bytes] = moves_[std::min(done_ + ahead_, given_ - 1) % kRoom];
    const auto [to, from, bytes] = moves_[done_++ % kRoom];
    Offset at = 0;
    for (const Offset both = std::min(bytes, next_bytes); at + kLineBytes <= both; at += kLineBytes) {
      prefetch_to_l2(next + at);
      std::memcpy(to + at, from + at, kLineBytes);
    }
    prefetch_to_l2(next + std::min(at, next_bytes - 1));
    if (at < bytes) std::memcpy(to + at, from + at, bytes - at);
  }

  static constexpr u64 kDepth = 15, kRoom = kDepth + 1;
  struct {
    char* to;
    const char* from;
    Offset bytes;
  } moves_[kRoom];
  u64 ahead_, given_ = 0, done_ = 0;
};

}  // namespace

void move_cycles(const Cycles& cycles, char* array, char* scratch, int threads) {
  const Offset run_bytes = cycles.run_bytes, marks = cycles.marks(), count = cycles.count;
  const Offset piece_bytes = std::min(run_bytes, kMostPieceBytes), pieces = ceil_div(run_bytes, piece_bytes);
  const Offset grain = ceil_div(kInplaceGrainBytes, piece_bytes);
  threads = int(std::min<Offset>(threads, ceil_div(count * run_bytes, kInplaceGrainBytes)));
  auto length = [&](Offset offset) { return std::min(piece_bytes, run_bytes - offset); };

  // Testing every run for a leader would cost as much as moving it, so the chains flag the runs that they
  // move.
  char* const moved = scratch + marks * run_bytes;
  const Offset group_runs = Offset(1) << cycles.log2_group;
  std::memset(moved + marks * group_runs, false, count - marks * group_runs);
  parallel_for(threads, marks, ceil_div(kInplaceGrainBytes, run_bytes + group_runs), [&](WorkQueue& queue) {
    for (Offset group; queue.take(group);) {
      std::memset(moved + group * group_runs, false, group_runs);
      std::memcpy(scratch + group * run_bytes, array + cycles.place_of(cycles.mark(group)), run_bytes);
    }
  });

  parallel_for(threads, marks * pieces, 1 + (grain >> cycles.log2_group), [&](WorkQueue& queue) {
    Pipeline pipeline(piece_bytes);
    for (Offset task; queue.take(task);) {
      const Offset offset = task % pieces * piece_bytes, bytes = length(offset);
      auto at = [&](u32 run) { return array + cycles.place_of(run) + offset; };
      u32 run = cycles.mark(task / pieces), source;
      for (; !cycles.is_marked(source = cycles.source_of(run)); run = source) {
        if (!offset) moved[source] = true;
        pipeline.copy(at(run), at(source), bytes);
      }
      pipeline.copy(at(run), scratch + (source >> cycles.log2_group) * run_bytes + offset, bytes);
    }
  });

  parallel_for(threads, count * pieces, grain, [&](WorkQueue& queue) {
    alignas(kLineBytes) char held[kMostPieceBytes];
    Pipeline pipeline(piece_bytes);
    for (Offset task; queue.take(task);) {
      const u32 leader = u32(pieces == 1 ? task : task / pieces);
      if (moved[leader] || !cycles.leads(leader)) continue;
      const Offset offset = (task - leader * pieces) * piece_bytes, bytes = length(offset);
      auto at = [&](u32 run) { return array + cycles.place_of(run) + offset; };
      pipeline.copy(held, at(leader), bytes);
      u32 run = leader;
      for (u32 source; (source = cycles.source_of(run)) != leader; run = source)
        pipeline.copy(at(run), at(source), bytes);
      pipeline.copy(at(run), held, bytes);
    }
  });
}

}  // namespace cuttpy
