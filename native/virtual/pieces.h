// Lowers virtual arrays to strided copies. It needs no Python and no GPU.
//
// A virtual array is a list of pieces. A piece is a box of its indices that lies in one member, or in
// padding. Padding reads a constant with stride 0. With 8 items padded to 12, and then rolled by 5:
//
//   index    0  1  2  3  4  5  6  7  8  9 10 11
//   holds    7  .  .  .  .  0  1  2  3  4  5  6         three pieces
//
// A pattern may split an axis into parts, and then an interval of it is a few boxes of those. As 3 x 4, the
// last piece is the box [1, 2) x [1, 4) and the box [2, 3) x [0, 4).
//
// A take, or a stack of members with one layout, gives an axis a lookup in place of a stride. Lookups are
// followed only when the copy runs, so neither the indices nor the members' addresses are part of a plan.
//
// A copy is what a box of the input has in common with a box of `out`.
#pragma once

#include <vector>

#include "../problem.h"

namespace cuttpy::pieces {

constexpr Offset kMostPieces = 1 << 18;

// An operand is an array that each call brings, by its number. These stand in for one.
constexpr int kConstants = -1, kResult = -2, kMemberTable = -3;
constexpr int kNone = -1;

// The nodes of cuttpy/_request/virtual.py.
enum class Node { pad, roll, take, stack, concatenate };

// One array of indices, as a piece uses it. The piece has only the positions whose index is in [low, high).
// Such an index plus `shift` is the position for the next step, or else for the end of the lookup.
struct Step {
  int take, next;
  Offset low, high, shift;
  bool is_partial;    // Other pieces have some of the indices.
  bool takes_strays;  // Of those pieces, this one reads a zero where an index is out of range.
};

// From a position to an offset: through the steps, and then times a stride or into the table of members.
struct Lookup {
  Offset start = 0;  // the position of index 0
  Offset stride = 0;
  int step = kNone;
  bool ends_in_members = false;
  // A take from several members, laid end to end, also adds the address of the one that has the position.
  // These are their places in the table of members.
  Span shards = {};

  bool is_plain() const { return step == kNone && !ends_in_members; }
};

struct Place {
  int operand;
  Offset offset;
};

struct Piece {
  struct Axis {
    Offset low, length;
    Lookup lookup;
  };

  Place place;
  int kind;  // of its items; see Plan::kinds
  std::vector<Axis> axes;
};

// A virtual array, or a plain one.
struct Array {
  std::vector<Offset> shape;
  std::vector<Piece> pieces;
};

// An array of indices into an axis of this length.
struct Take {
  int operand;
  Offset count, stride, item_bytes, length;
  bool is_signed, on_host, for_writing;
};

// The two ends of a copy are numbered.
constexpr int kFrom = 0, kTo = 1;

struct CopyLoop {
  Offset length;
  Offset stride[2];  // in bytes, or in positions of the lookup
  int lookup[2];     // a number among the end's lookups, or kNone
  Offset at;         // the stride in the result that the factors were laid out for

  bool is_plain() const { return lookup[kFrom] == kNone && lookup[kTo] == kNone; }
};

struct End {
  Place place;
  std::vector<Lookup> lookups;
};

struct Copy {
  End ends[2];
  Offset at;
  int kind;
  std::vector<CopyLoop> loops;  // in the destination's order, and none of length 1
  // These are the same elements, with one loop for each of the Arrangement's parts, and the first index of
  // each. `at` is always set in `parts`, but in `loops` only if the factors vary.
  std::vector<CopyLoop> parts;
  std::vector<Offset> low;

  // The loop's stride in bytes if a lookup's positions stood for themselves. Members count as far apart.
  Offset apparent_stride(const CopyLoop&, int end) const;
  Offset elements() const;
};

// How an Arrangement of Python's splits the input and merges the result.
struct Arrangement {
  std::vector<Offset> parts, splits, axes, merges;
};

// What happens to the items of some pieces.
struct Kind {
  Items items;
  int factors;  // a number among the call's Scalings, or kNone for padding, which no factor touches
};

struct Plan {
  std::vector<Kind> kinds;
  std::vector<Take> takes;
  std::vector<Step> steps;
  std::vector<Place> members;
  std::vector<Offset> shard_ends;  // For each of those that is a shard, the position after its last.
  std::vector<char> constants;
  std::vector<Copy> copies;
  Offset bytes = 0;                   // of the result
  Offset most_members = PTRDIFF_MAX;  // in one lookup
  bool factors_vary = false;          // They depend on an element's place.
  bool has_virtual_out = false;

  // These build arrays. `fill` is an array of the padded shape, with one piece.
  Array strided(Place, int kind, const std::vector<Offset>& shape, const std::vector<Offset>& strides) const;
  Array pad(Array, const std::vector<Offset>& widths, const Array* fill) const;
  Array roll(Array, const std::vector<Offset>& shifts) const;
  Array take(Array, int axis, const Take&);
  Array concatenate(std::vector<Array>, int axis, bool is_new_axis);

  // Makes one piece of neighbours along `axis` that differ only in their members and their lengths.
  void join_shards(Array&, int axis);

  // Lists the copies. `at_strides` are the result's, as the factors see it.
  void join(const Array& x, const Array& out, const Arrangement&, const std::vector<Offset>& at_strides);
};

// What one call brings.
struct Operands {
  const Offset* addresses;
  Offset result;
  const Scaling* scalings[3];  // by Kind::factors plus 1. There is one for each precision of arithmetic.
  // For each take, the address of its indices. The host's have been checked, and are Offsets from 0 up.
  std::vector<Offset> indices;

  // A place that is no array's counts from 0, unless it is among the constants.
  Offset address(const Place& place, Offset constants = 0) const {
    const int operand = place.operand;
    return place.offset + (operand >= 0            ? addresses[operand]
                           : operand == kResult    ? result
                           : operand == kConstants ? constants
                                                   : 0);
  }
};

// Appends a take's indices, counted from 0. False if one is out of range, or repeats where it is written.
bool read_indices(const Take&, Offset address, std::vector<Offset>& values);

}  // namespace cuttpy::pieces
