// The plan of pieces.cu: the copies of a virtual array, in a table that travels by value. So a launch needs
// no upload, and can be captured in a graph. native/virtual/cuda.cpp fills it in.
//
//   table:  [ piece 0 | piece 1 | ... | constants and host indices | loops, digits, lookups and members ]
//
// A field whose name ends in `_at` counts bytes from the end of the pieces.
//
// Its includer supplies the integer names, and epilogue.cuh.
#pragma once

constexpr int kPieceThreads = 256, kMostTileSteps = 256;

// An element has a word of counters, which is the sum of its lane's and its step's. A loop that can be
// clipped has a field there, with a guard bit above it that is set where the element is past the loop's end.
constexpr u32 kCounterBits = 27, kPastLastStep = 1u << kCounterBits;
// A lookup adds one of these to the counters. Each has room for two.
constexpr u32 kStray = 1u << 28, kSkipped = 1u << 30, kStrayBits = 3 * kStray, kSkippedBits = 3 * kSkipped;

// Shared memory starts with a table of steps for each end, and then the steps' offsets for the factors.
constexpr u32 kStepBytes = 16, kStepTableBytes = (kMostTileSteps + 1) * kStepBytes;
constexpr u32 kTileStart = 2 * kStepTableBytes + (kMostTileSteps + 2) * 8;

struct PieceLoop {
  long long stride[2], at;  // as in native/virtual/pieces.h
  long long length;
  u32 boxes;
  u32 counter_one, counter_guard;  // both 0 if it has no field
  u16 extent, shared_bytes;        // in a tile, and its stride in shared memory
  signed char lookup[2];
};

// One digit of a lane's or a step's number, which is less than 256.
struct alignas(8) TileDigit {
  u16 extent, magic;  // n / extent is n * magic >> 16
  u16 loop_at, weight;
};

// The fields are those of a Step and a Take in native/virtual/pieces.h.
struct PieceStep {
  u64 indices;
  long long stride, count, length, low, high, shift;
  u8 item_bytes, is_signed, is_in_table, takes_strays;
};

struct PieceLookup {
  long long start, stride;
  u32 member_count;  // 0 unless it ends in the members' addresses
  u16 members_at, steps_at, step_count;
  u8 is_in_lanes;
};

// How the threads cover a tile on one end.
struct PieceEnd {
  u64 address;
  u32 lane_magic;  // threadIdx.x / lanes is threadIdx.x * lane_magic >> 16
  u16 lanes, steps, groups;
  u16 digits_at, lookups_at;
  u8 lane_digits, step_digits, lookup_count, is_in_table;
};

struct alignas(16) PieceCopy {
  PieceEnd ends[2];
  long long at;
  u32 first_block, guards;
  u16 loops_at, loop_count;
  u16 skips_start;  // If the source's lookups leave elements out, shared memory has marks from here on.
  u8 moved_bytes;   // the size of an element that is only moved, or 0 for an epilogue
  u8 op;            // which epilogue
};

template <int ParameterBytes>
struct PiecesPlan {
  static constexpr int kTableBytes = ParameterBytes - int(sizeof(Scaling)) - 48;

  Scaling scaling;
  u32 piece_count;
  u32 take_turns;  // All pieces have as many blocks, and block b belongs to piece b % piece_count.
  alignas(16) char table[kTableBytes / 16 * 16];
};

// Both compilers check these, so they agree.
static_assert(sizeof(PieceLoop) == 56 && sizeof(TileDigit) == 8 && sizeof(PieceStep) == 64);
static_assert(sizeof(PieceLookup) == 32 && sizeof(PieceEnd) == 32 && sizeof(PieceCopy) == 96);
