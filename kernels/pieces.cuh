// The plan of pieces.cu: the copies of a virtual array, in a table that travels by value. So a launch needs
// no upload, and can be captured in a graph. native/virtual/cuda.cpp fills it in.
//
//   table:  [ piece 0 | piece 1 | ... | constants and host indices | terms, lookups and members ]
//
// A field whose name ends in `_at` counts bytes from the end of the pieces.
//
// Its includer supplies the integer names, and epilogue.cuh.
#pragma once

constexpr int kPieceThreads = 128, kMostTileSteps = 256;

// An element has a word of counters, which is the sum of its lane's and its step's. A loop that can be
// clipped has a field there, with a guard bit above it that is set where the element is past the loop's end.
constexpr u32 kCounterBits = 28;
// A lookup adds one of these to the counters. Each has room for two.
constexpr u32 kStray = 1u << 28, kSkipped = 1u << 30, kStrayBits = 3 * kStray, kSkippedBits = 3 * kSkipped;

// Shared memory starts with a table of steps for each end, and then the steps' offsets for the factors.
constexpr u32 kStepBytes = 16, kStepOffsetBytes = 8;

// The fewest bytes that a thread loads or stores at once, wherever the layout allows.
constexpr int kPackedBytes = 4;

// The number of neighbours that a thread stores as one word. Narrow elements that are converted go in fours,
// because each word has to check its factors.
CUTTPY_INLINE constexpr int packed_elements(int src_bytes, int dst_bytes, bool converts) {
  if (converts) return dst_bytes <= 4 && (src_bytes < 4 || dst_bytes < 4) ? 4 : 1;
  return src_bytes < kPackedBytes ? kPackedBytes / src_bytes : 1;
}

// A loop along which a piece has several tiles.
struct alignas(16) GridTerm {
  long long stride;  // from one tile to the next
  u32 tiles;
  u32 last_counters;  // These are added at its last tile, which may be short.
};

// One digit of a lane's or a step's number, which is less than 256. Its weights are folded, as index.cuh
// explains.
struct alignas(16) DigitTerm {
  long long stride;
  u32 counters;
  u16 shared;  // modulo 2^16
  u16 magic;   // The number's quotient by the digits below this one is number * (magic + 1) >> 16.
};

// One digit of a column's number, folded too.
struct alignas(8) ColumnTerm {
  u32 magic, shared;
};

// Something that is linear in the piece's indices: an address, a lookup's position, or an offset for the
// factors. Its terms are those of the grid, then the lanes', and then the steps'.
struct Sum {
  u16 start;  // in bytes from the piece's `terms_at`
  u8 grid_terms, lane_terms, step_terms;
};

// The fields are those of a Step and a Take in native/virtual/pieces.h.
struct PieceStep {
  u64 indices;
  long long stride, count, length, low, high, shift;
  u8 item_bytes, is_signed, is_in_table, takes_strays;
};

struct PieceLookup {
  long long start, stride;
  u16 member_count;  // 0 unless it adds a member's address
  u16 members_at, steps_at;
  Sum position;
  u8 step_count, is_in_lanes;
  u8 has_shards;  // The members are shards, and their ends follow their addresses.
};

// How the threads cover a tile on one end. What every thread needs has whole words, which take no conversion.
struct alignas(16) PieceEnd {
  u64 address;
  long long walk_stride;
  u32 walk_shared;
  u32 walk_counters, walk_guard,
      walk_field;  // a turn's counters; and the walk's guard bit, and all of its bits
  u32 guards;
  u32 run_field;  // The counters' lowest bits count a run's elements. This is 0 if the end is not packed.
  // A run's lowest byte is so far from its first element, plus `run_sign` times its length.
  int run_start, run_sign;
  u32 lanes, lane_magic;  // threadIdx.x / lanes is found as for a DigitTerm
  u32 steps, groups;
  u32 bias;  // the counters of a whole tile
  Sum sum;
  u16 lookups_at;
  u8 lookup_count;
  u8 edge_teams;    // A run's lanes share its walk's heads and tails in so many teams.
  u8 column_terms;  // They follow the terms of the sum.
};

// The terms of a piece that has an epilogue start with this.
struct alignas(16) PieceFactors {
  long long at, walk_stride;  // in the result that the factors were laid out for
  long long spacing;          // divides the distance there between any two words of a thread
  Sum sum;
  u8 is_apart;  // `out` is virtual, so an element's offset for the factors does not follow from its address.
};

// A warp has the loads of so many rows of a field in flight.
constexpr int kFieldRows = 256;

struct alignas(16) PieceField {
  u64 address;
  long long strides[2], at;  // as in native/virtual/cuda/fields.h
  u32 op, is_in_table;       // as in a PieceCopy
};

// The source of a piece that is made of fields, which follow this.
struct alignas(16) PieceFields {
  u64 rows;
  long long at_strides[2];
  u32 tiles, tile_rows, band_rows;  // A tile's rows are cut into bands, so that each warp has as much to do.
  u32 count, count_magic;
  u32 field_shared;  // from one field to the next in shared memory, where its rows are neighbours
};

struct alignas(16) PieceCopy {
  PieceEnd ends[2];
  u32 first_block;
  u16 terms_at;
  u16 fields_at;  // 0 unless the piece is made of fields
  u16 origin;     // of the tile's first element in shared memory, before its skew
  u16 marks;      // If the source's lookups leave elements out, each has a mark so many bytes after it.
  u8 rotation_mask;
  u8 is_in_table;    // The source is among the constants.
  u8 element_bytes;  // in the source
  u8 op;             // which epilogue, counted from 1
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
static_assert(sizeof(GridTerm) == 16 && sizeof(DigitTerm) == 16 && sizeof(PieceStep) == 64);
static_assert(sizeof(PieceLookup) == 32 && sizeof(PieceEnd) == 80 && sizeof(PieceFactors) == 32);
static_assert(sizeof(PieceField) == 48 && sizeof(PieceFields) == 48 && sizeof(PieceCopy) == 176);
