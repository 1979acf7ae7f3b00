// The plans that travel to the kernels by value. This is their one definition: the extension includes it
// too, and fills them in by name (native/cuda/). Each kernel is compiled with assertions that NVRTC lays
// them out as the extension's compiler did.
//
// The file that includes this one must first define u32 and u64, and include epilogue.cuh.
#pragma once

constexpr int kWarp = 32, kWordBytes = 16;

// The constants that divide a number under 2^31, or under 2^63, by any divisor; see quotient() in index.cuh.
template <class Index>
struct Divider {
  Index magic, shift;
};

// One digit of a number that picks an element, or a box, on both sides. index.cuh explains the strides.
template <class Index>
struct alignas(16) Radix {
  Divider<Index> below;
  Index src, dst;
};

// generic.cu

constexpr int kGenericThreads = 256, kGenericEach = 4;
// Most problems have few loops, and a smaller parameter launches faster.
constexpr int kFewLoops = 8, kManyLoops = 40;

template <class Index, int Capacity>
struct GenericPlan {
  Index elements, src_origin, dst_origin, loop_count;
  Radix<Index> loops[Capacity];
  Scaling scaling;
};

// tiled.cu

enum class StoreMode { aligned, shifted, ragged, walking };

constexpr int kMostThreads = 512, kMostSteps = 64, kMostOuter = 24, kMostDigits = 12;

// A thread takes this many steps in each iteration of its loop, so the list of steps is padded to a multiple.
CUTTPY_INLINE constexpr int unroll(StoreMode store, int word_bytes) {
  return store == StoreMode::aligned && word_bytes > 4 ? 2 : 4;
}

// The lowest counter counts columns, in this many bits.
constexpr u32 kColumnBits = 16;
// This is added to the counters of a thread or a step that stores nothing. It and the next bit are guard
// bits.
constexpr u32 kIdle = 1u << 30;
// A column is packed as skew << kSkewShift | row << kRowShift | row * pitch + offset in the row.
constexpr u32 kSkewShift = 28, kRowShift = 16;

// A position in a box: its offsets in the destination and in shared memory, and the packed counters that tell
// whether it is inside the array.
template <class Index>
struct Place {
  Index global;
  u32 shared, counters;
};

// The digits of a number under 2^16, for which a multiplication divides exactly, with no shift.
template <class Weight>
struct Digits {
  struct alignas(16) Digit {
    Weight weight;
    u32 magic;
  } digit[kMostDigits];
  u32 count;  // at least 1
};

// The grouped block order cuts the grid's first loop into strips, and finishes each strip before it starts
// the next. With 5 x 3 boxes and strips 2 wide, the boxes go to these blocks:
//
//   0  1 |  6  7 | 12
//   2  3 |  8  9 | 13
//   4  5 | 10 11 | 14
struct Strips {
  struct Width {
    u32 boxes;
    Divider<u32> divider;
  };

  u32 blocks, last;  // the blocks of a full strip, and the number of the last strip
  Divider<u32> by_blocks;
  Width full_width, last_width;
};

// All that a block needs to load a box that no edge clips, if the grid has at most three loops and the box's
// rows are whole aligned words with one stride, and no stride is negative. The fields are paired so that few
// constant loads fetch them.
template <class Index>
struct alignas(16) AlignedLoads {
  // The 64-bit product of a number and `magic` has the quotient by the loop's length in its high half. Its
  // low half grows with the remainder, and reaches `clipped` at a last box that an edge clips.
  struct GridLoop {
    u32 magic, clipped;
  };

  GridLoop loops[2];
  u32 block_bytes, box_bytes;  // a word for each thread, and the whole box, which is no smaller
  u32 row_magic, group_pad;    // row_magic divides by a row's bytes, and is 0 for a single row
  u32 shared_gap;
  Index src_gap;     // from the end of one row to the start of the next
  Index strides[3];  // folded, as index.cuh explains
};

// The bits of TiledPlan::flags. The five below them repeat group_shift, which saves aligned loads from
// fetching it.
constexpr u32 kHasStrips = 32, kLoadsByRows = 64;

template <class Index>
struct TiledPlan {
  // The box's size, which is smaller where it is the last along one of the two cut loops.
  struct alignas(16) Size {
    u32 src_rows, src_run_bytes, dst_run, bias;
    u32 src_back;                  // from a row's lowest byte to its first element
    u32 tile_start;                // of the first row in shared memory
    Index safe_first, safe_count;  // the origins at which every aligned word is inside the array
  };
  struct alignas(16) StoreStep : Place<Index> {};

  u32 group_shift, group_pad, flags;
  AlignedLoads<Index> aligned_loads;
  Strips strips;
  Index src_bytes, src_origin, dst_origin;
  Index step_spacing;                          // divides the offset of every step in the destination
  u32 outer_count, first_count, second_count;  // an edge can clip a box only along the first two outer loops
  u32 pitch;
  u32 row_lanes, row_lanes_magic, rows_at_once;
  u32 warp_lanes, store_threads, store_columns, last_column, guard, step_count, walk, rotation_mask, dst_rows;
  Size sizes[4];
  Radix<Index> outer[kMostOuter];
  Digits<Index> src_rows;
  Digits<Place<Index>> threads;  // the lowest counter is the thread's first column
  Digits<u32> columns;
  Digits<Place<Index>> dst_runs;  // finds each destination run, for its head and tail
  StoreStep steps[kMostSteps];
  Scaling scaling;
};
