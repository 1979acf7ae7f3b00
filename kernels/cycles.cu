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

// This thread's share of one piece.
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

// Fills `run`, its source, and so on, until a source is `last`. Gives that one, and leaves `run` unfilled.
template <class IsLast>
CUTTPY_INLINE u32 follow(const Cycles& cycles, const Column& column, char* array, u32& run, IsLast is_last) {
  u32 source = cycles.source_of(run);
  while (!is_last(source)) {
    Words values[kAhead];
    u32 targets[kAhead];
    int fetched = 0;
#pragma unroll
    for (int i = 0; i < kAhead; i++) {
      if (i && is_last(source)) break;
      column.read(values[i], array + cycles.place_of(source));
      targets[i] = run;
      run = source;
      source = cycles.source_of(run);
      fetched = i + 1;
    }
#pragma unroll
    for (int i = 0; i < kAhead; i++)
      if (i < fetched) column.write(values[i], array + cycles.place_of(targets[i]));
  }
  return source;
}

// When it saves the marks, `src` is the array and `dst` the scratch. After that, the reverse.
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
    const u32 last = follow(cycles, column, dst, run, [&](u32 source) { return cycles.is_marked(source); });
    column.read(values, src + (last >> cycles.group_shift) * cycles.run_bytes);
    return column.write(values, dst + cycles.place_of(run));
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
      follow(cycles, column, dst, run, [&](u32 source) { return source == leader; });
      column.write(values, dst + cycles.place_of(run));
    }
  }
}
