// The plan of batch.cu: a table of many small arrays, which travels by value. So a launch needs no upload,
// and can be captured in a graph. native/batch/cuda.cpp fills it in.
//
//   table:  [ array 0 | array 1 | ... | the loops and alphas that they point to | unused ]
//
// The file that includes this one must first define the integer names, and include epilogue.cuh.
#pragma once

constexpr int kBatchThreads = 256, kBatchEach = 4;
// What every driver takes as a kernel's parameters, and what CUDA 12.1 does from sm_70 on.
constexpr int kNarrowParameterBytes = 4096, kWideParameterBytes = 32752;

struct BatchLoop {
  u32 length;
  int src, dst;
};

struct BatchFactor {
  double value[2];
  float value32[2];
  Factor kind;
};

struct BatchArray {
  long long src, dst;  // its first element, from the kernel's pointers
  u32 first_block, elements;
  u16 loops_at, loop_count, alpha_at;  // bytes into the table
  u16 moved_bytes;                     // the size of an element that is only moved, or 0 for the epilogue
};

template <int ParameterBytes>
struct BatchPlan {
  static constexpr int kTableBytes = ParameterBytes - 64;

  BatchFactor beta;
  u32 array_count;
  alignas(8) char table[kTableBytes];
};

// Both compilers check these, so they agree.
static_assert(sizeof(BatchLoop) == 12 && sizeof(BatchFactor) == 32 && sizeof(BatchArray) == 32);
static_assert(sizeof(BatchPlan<kNarrowParameterBytes>) == kNarrowParameterBytes - 24);
static_assert(sizeof(BatchPlan<kWideParameterBytes>) == kWideParameterBytes - 24);
