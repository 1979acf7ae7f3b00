// A permutation of an array's runs, as cycles.cu and native/host/cycles.cpp both follow it.
//
// Each run is fetched from its source, that source's place is filled from its own source, and so on round
// a cycle. To share that out, one run of every group is marked, and saved first. A chain then starts at
// each mark, and ends by fetching the saved copy of the next:
//
//   mark <- run <- run <- (saved mark)   mark <- run <- (saved mark)   ...
//
// A cycle with no mark is moved by whoever finds its leader: the run with the least scrambled number.
//
// Its includer supplies the integer names, and plan.cuh.
#pragma once

struct Cycles {
  u64 run_bytes, gap_bytes;
  Divider<u32> row;          // a gap follows every so many runs
  u32 count;                 // of runs; under 2^31
  u32 src_shift, dst_shift;  // how far each side is shifted cyclically towards its start, in runs
  u32 log2_group;            // from 1 to 31
  u32 digit_count;
  struct Digit {
    Divider<u32> below;
    u32 stride;  // folded, as index.cuh explains
  } digits[31];

  CUTTPY_INLINE u64 place_of(u32 run) const { return run * run_bytes + divided(run, row) * gap_bytes; }

  CUTTPY_INLINE u32 source_of(u32 run) const {
    const u32 number = wrapped(run + dst_shift);
    u32 source = 0;
    for (u32 k = 0; k < digit_count; k++) source += divided(number, digits[k].below) * digits[k].stride;
    return wrapped(source + count - src_shift);
  }

  // A last group that is not whole has no mark.
  CUTTPY_INLINE u32 marks() const { return count >> log2_group; }

  // Marks at even steps could all fall in a few of the cycles, because those are as regular as they are.
  CUTTPY_INLINE u32 mark(u32 group) const {
    return (group << log2_group) + (scrambled(group) >> (32 - log2_group));
  }

  CUTTPY_INLINE bool is_marked(u32 run) const {
    return (mark(run >> log2_group) == run) & (run >> log2_group < marks());
  }

  // Whether it leads a cycle that moves and has no mark. Most runs find a lesser one in a few steps.
  CUTTPY_INLINE bool leads(u32 run) const {
    u32 other = source_of(run);
    if (other == run || is_marked(run)) return false;
    for (; other != run; other = source_of(other))
      if (scrambled(other) < scrambled(run) || is_marked(other)) return false;
    return true;
  }

 private:
  CUTTPY_INLINE static u32 divided(u32 number, Divider<u32> by) {
    return u32(u64(2 * number) * by.magic >> 32) >> by.shift;
  }

  CUTTPY_INLINE u32 wrapped(u32 run) const { return run < count ? run : run - count; }

  // No two numbers give the same.
  CUTTPY_INLINE static u32 scrambled(u32 number) {
    number *= 0x9E3779B1u;
    return (number ^ number >> 15) * 0x85EBCA6Bu;
  }
};

// cycles.cu. A block is one warp, and moves one piece of each run that it meets.

CUTTPY_INLINE constexpr u32 lane_words(u32 word_bytes) { return word_bytes == 16 ? 2 : 4; }

struct CyclesPlan {
  Cycles cycles;
  u32 saving;  // the first launch only saves the marks
  u32 pieces;  // in a run
  u32 splits;  // the blocks that look for leaders among the same runs, and share their pieces
};

static_assert(sizeof(Cycles) == 416 && sizeof(CyclesPlan) == 432, "both compilers must lay these out alike");
