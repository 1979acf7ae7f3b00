// Permutes an array's runs in place, along the chains and cycles that cycles.cuh describes.
//
// A thread keeps to the same words of every run, so no thread waits for another. It reads several runs ahead
// of those that it writes, because their numbers depend on no load. The first blocks take a chain each, and
// the others test a warp's worth of runs for leaders.
//
// Compile with CUTTPY_OP (Bits of a size that divides the runs and the array's address).
#include "element.cuh"
#include "index.cuh"

#include "cycles.cuh"

using Word = Pack<CUTTPY_OP::In, 1>;
using Plan = CyclesPlan;

constexpr int kWords = lane_words(sizeof(Word)), kAhead = 4;
constexpr u32 kWarpBytes = kWarp * sizeof(Word), kPieceBytes = kWords * kWarpBytes;

struct Words {
  Word word[kWords];
};

// The words that this thread moves in one piece of each run.
struct Column {
  u64 offset;
  int words = 0;

  CUTTPY_INLINE Column(const Cycles& cycles, u32 piece)
      : offset(u64(piece) * kPieceBytes + threadIdx.x * sizeof(Word)) {
#pragma unroll
    for (int i = 0; i < kWords; i++) words += offset + i * kWarpBytes < cycles.run_bytes;
  }

  CUTTPY_INLINE void read(Words& values, const char* run) const {
#pragma unroll
    for (int i = 0; i < kWords; i++)
      if (i < words) values.word[i] = *reinterpret_cast<const Word*>(run + offset + i * kWarpBytes);
  }

  CUTTPY_INLINE void write(const Words& values, char* run) const {
#pragma unroll
    for (int i = 0; i < kWords; i++)
      if (i < words) *reinterpret_cast<Word*>(run + offset + i * kWarpBytes) = values.word[i];
  }
};

// Fills `run` from its source, that from its own, and so on, until a source is the last. It returns the place
// that is still to be filled, and leaves that last source in `run`.
template <class IsLast>
CUTTPY_INLINE char* follow(const Cycles& cycles, const Column& column, char* array, u32& run,
                           IsLast is_last) {
  char* places[kAhead + 1];
  places[kAhead] = array + cycles.place_of(run);
  for (;;) {
    Words values[kAhead];
    char* unfilled = places[0] = places[kAhead];
    int fetched = 0;
#pragma unroll
    for (int i = 0; i < kAhead; i++) {
      run = cycles.source_of(run);
      if (is_last(run)) break;
      column.read(values[i], unfilled = places[i + 1] = array + cycles.place_of(run));
      fetched = i + 1;
    }
#pragma unroll
    for (int i = 0; i < kAhead; i++)
      if (i < fetched) column.write(values[i], places[i]);
    if (fetched < kAhead) return unfilled;
  }
}

// In the launch that saves the marks, `src` is the array and `dst` is the scratch. In the next, they change
// places.
extern "C" __global__ void __launch_bounds__(kWarp)
    cycles(const char* src, char* dst, const __grid_constant__ Plan plan) {
  const Cycles& cycles = plan.cycles;
  const u32 chain_blocks = cycles.marks() * plan.pieces;
  Words values = {};
  if (blockIdx.x < chain_blocks) {
    const u32 group = blockIdx.x / plan.pieces;
    const Column column(cycles, blockIdx.x - group * plan.pieces);
    u32 run = cycles.mark(group);
    if (plan.saving) {
      column.read(values, src + cycles.place_of(run));
      return column.write(values, dst + group * cycles.run_bytes);
    }
    char* const end = follow(cycles, column, dst, run, [&](u32 source) { return cycles.is_marked(source); });
    column.read(values, src + (run >> cycles.log2_group) * cycles.run_bytes);
    return column.write(values, end);
  }

  const u32 block = blockIdx.x - chain_blocks, first = block / plan.splits * kWarp;
  const u32 own = first + threadIdx.x;
  shared_at<u32>(shared_base() + 4 * threadIdx.x) = own < cycles.count && cycles.leads(own);
  __syncthreads();
#pragma unroll 1
  for (u32 lane = 0; lane < kWarp; lane++) {
    if (!shared_at<u32>(shared_base() + 4 * lane)) continue;
    const u32 leader = first + lane;
    for (u32 piece = block % plan.splits; piece < plan.pieces; piece += plan.splits) {
      const Column column(cycles, piece);
      u32 run = leader;
      column.read(values, dst + cycles.place_of(run));
      column.write(values, follow(cycles, column, dst, run, [&](u32 source) { return source == leader; }));
    }
  }
}
