// Finds the places of a tile's elements, for pieces.cu. On each end, an element's place is the sum of three
// parts:
//
//   lane   A thread keeps one lane, which stands for an index of the tile's fastest loops.
//   step   The slower loops are numbered by steps. Each step's part is found once, by one thread, and is kept
//          in shared memory. It includes the tile's own place.
//   walk   At each step, a thread walks along one loop that has a plain stride.
//
// With 32 lanes, a tile of 64 members with 128 floats each has a step for each member, and a walk of 4 turns.
// All loops of one lookup are among the lanes, or all among the steps. So a member's address or an index is
// read once for a whole row or column of the tile, and the loops that move the data are the same for every
// piece.
#pragma once

#include "element.cuh"
#include "index.cuh"

#include "pieces.cuh"

using Plan = PiecesPlan<CUTTPY_PARAMETER_BYTES>;
using Index = CUTTPY_INDEX;

constexpr int kFrom = 0, kTo = 1;

// Calls visit(the Op that moves elements of this size).
template <class Visit>
CUTTPY_INLINE void with_bits(u32 bytes, Visit visit) {
  if (bytes == 16) return visit(Bits<16>());
  if (bytes == 8) return visit(Bits<8>());
  if (bytes == 4) return visit(Bits<4>());
  bytes == 2 ? visit(Bits<2>()) : visit(Bits<1>());
}

// A lane's or a step's part of an element's place.
struct alignas(kStepBytes) Spot {
  u64 address;
  u32 shared, counters;
};

// What a block knows of its work.
struct Block {
  const PieceCopy& piece;
  const char* data;  // the table after its pieces
  u32 number;        // within the piece

  template <class T>
  CUTTPY_INLINE const T* at(u32 bytes) const {
    return reinterpret_cast<const T*>(data + bytes);
  }

  template <class T>
  CUTTPY_INLINE const T* terms(const Sum& sum, u32 skipped) const {
    return at<T>(piece.terms_at + sum.start + skipped * u32(sizeof(DigitTerm)));
  }

  CUTTPY_INLINE const PieceFactors& factors() const { return *at<PieceFactors>(piece.terms_at); }

  // The table of steps of one end. The factors' offsets follow the second.
  CUTTPY_INLINE u32 step_table(int end) const {
    const u32 before = (end > kFrom ? piece.ends[kFrom].steps : 0) + (end > kTo ? piece.ends[kTo].steps : 0);
    return shared_base() + before * kStepBytes;
  }
};

CUTTPY_INLINE Block find_block(const Plan& plan) {
  const PieceCopy* const pieces = reinterpret_cast<const PieceCopy*>(plan.table);
  u32 low = 0, number;
  if (plan.take_turns) {
    number = blockIdx.x / plan.piece_count;
    low = blockIdx.x - number * plan.piece_count;
  } else {
#pragma unroll 1
    for (u32 count = plan.piece_count; count > 1; count -= count / 2)
      if (pieces[low + count / 2].first_block <= blockIdx.x) low += count / 2;
    number = blockIdx.x - pieces[low].first_block;
  }
  return {pieces[low], plan.table + plan.piece_count * u32(sizeof(PieceCopy)), number};
}

CUTTPY_INLINE u32 small_quotient(u32 number, u32 magic) { return (number * magic + number) >> 16; }

// Adds the terms of a lane's or a step's number.
template <bool IsLane>
CUTTPY_INLINE void add_digits(const Block& block, const Sum& sum, u32 number, Spot& spot) {
  const DigitTerm* term = block.terms<DigitTerm>(sum, sum.grid_terms + (IsLane ? 0 : sum.lane_terms));
#pragma unroll 1
  for (u32 left = IsLane ? sum.lane_terms : sum.step_terms; left; left--, term++) {
    const DigitTerm own = *term;
    const u32 quotient = small_quotient(number, own.magic);
    spot.address += u64(quotient) * own.stride;
    spot.shared += quotient * own.shared;
    spot.counters += quotient * own.counters;
  }
}

// Adds the terms of the tile's own place.
CUTTPY_INLINE void add_grid(const Block& block, const Sum& sum, Spot& spot) {
  const GridTerm* term = block.terms<GridTerm>(sum, 0);
  u32 number = block.number;
#pragma unroll 1
  for (u32 left = sum.grid_terms; left; left--, term++) {
    const GridTerm own = *term;
    const u32 quotient = number / own.tiles, index = number - quotient * own.tiles;
    spot.address += u64(index) * own.stride;
    if (index + 1 == own.tiles) spot.counters += own.last_counters;
    number = quotient;
  }
}

CUTTPY_INLINE long long read_index(const Block& block, const PieceStep& step, long long position) {
  // The host's indices are in range, and those in the table have 2 or 4 bytes.
  if (step.is_in_table)
    return step.item_bytes == 2 ? block.at<u16>(u32(step.indices))[u32(position)]
                                : block.at<u32>(u32(step.indices))[u32(position)];
  const u64 address = step.indices + position * step.stride;
  const u64 bits = step.item_bytes == 8   ? load_global<u64>(address)
                   : step.item_bytes == 4 ? load_global<u32>(address)
                   : step.item_bytes == 2 ? load_global<u16>(address)
                                          : load_global<u8>(address);
  const u32 spare = 64 - 8 * step.item_bytes;
  const long long with_sign = (long long)(bits << spare) >> spare;
  return step.is_signed && with_sign < 0 ? with_sign + step.length : (long long)bits;
}

// Adds the offset at a lookup's position, or gives a reason why there is none. A position is past the end of
// its table only in the part of a tile that is clipped.
CUTTPY_INLINE u32 follow(const Block& block, const PieceLookup& lookup, long long position, u64& address) {
  const PieceStep* step = block.at<PieceStep>(lookup.steps_at);
#pragma unroll 1
  for (u32 left = lookup.step_count; left; left--, step++) {
    if (position >= step->count) return kSkipped;
    const long long index = read_index(block, *step, position);
    if (u64(index) >= u64(step->length)) return step->takes_strays ? kStray : kSkipped;
    if (index < step->low || index >= step->high) return kSkipped;
    position = index + step->shift;
  }
  const long long* const members = block.at<long long>(lookup.members_at);
  if (lookup.has_shards) {
    u32 low = 0;
#pragma unroll 1
    for (u32 count = lookup.member_count; count > 1; count -= count / 2)
      if (members[lookup.member_count + low + count / 2 - 1] <= position) low += count / 2;
    address += members[low];
  } else if (lookup.member_count) {
    return position < lookup.member_count ? address += members[position], 0 : kSkipped;
  }
  return address += position * lookup.stride, 0;
}

template <int End, bool IsLane>
CUTTPY_INLINE Spot locate(const Block& block, u32 number) {
  const PieceEnd& end = block.piece.ends[End];
  Spot spot = {0, 0, 0};
  if constexpr (!IsLane) {
    spot = {end.address, shared_base() + block.piece.origin, end.bias};
    add_grid(block, end.sum, spot);
  }
  add_digits<IsLane>(block, end.sum, number, spot);
  u32 reasons = 0;
  const PieceLookup* lookup = block.at<PieceLookup>(end.lookups_at);
#pragma unroll 1
  for (u32 left = end.lookup_count; left; left--, lookup++) {
    if (lookup->is_in_lanes != IsLane) continue;
    Spot position = {u64(lookup->start), 0, 0};
    add_grid(block, lookup->position, position);
    add_digits<IsLane>(block, lookup->position, number, position);
    reasons |= follow(block, *lookup, (long long)position.address, spot.address);
  }
  spot.counters += reasons;
  return spot;
}

// A lane's or a step's part of an element's offset in the result that the factors were laid out for.
template <bool IsLane>
CUTTPY_INLINE Index locate_factors(const Block& block, u32 number, const Spot& spot, const char* dst) {
  const PieceFactors& factors = block.factors();
  if (!factors.is_apart) return Index(spot.address - (IsLane ? 0 : u64(dst)));
  Spot offset = {IsLane ? 0 : u64(factors.at), 0, 0};
  if constexpr (!IsLane) add_grid(block, factors.sum, offset);
  add_digits<IsLane>(block, factors.sum, number, offset);
  return Index(offset.address);
}

CUTTPY_INLINE Index& step_offset(const Block& block, u32 step) {
  return shared_at<Index>(block.step_table(kTo + 1) + step * kStepOffsetBytes);
}

// The two ends' steps go to different warps where there are few. A barrier must follow.
template <int End>
CUTTPY_INLINE void write_steps(const Block& block, const char* dst) {
#pragma unroll 1
  for (u32 step = (threadIdx.x + End * kPieceThreads / 2) % kPieceThreads; step < block.piece.ends[End].steps;
       step += kPieceThreads) {
    const Spot spot = locate<End, false>(block, step);
    shared_at<Spot>(block.step_table(End) + step * kStepBytes) = spot;
    if (End == kTo && block.piece.op)
      step_offset(block, step) = locate_factors<false>(block, step, spot, dst);
  }
}

// Where a thread is, or how far it goes at each turn of its walk.
struct Cursor {
  u64 address;
  u32 shared;
  Index at;  // for the factors

  CUTTPY_INLINE void advance(const Cursor& by, u32 times = 1) {
    address += by.address * times, shared += by.shared * times, at += by.at * times;
  }
};

template <int Count>
struct Unroll {
  static constexpr int count = Count;
};

// A thread's share of one end: its lane, at every `groups`th step from its first on.
template <int End>
class Share {
 public:
  CUTTPY_INLINE explicit Share(const Block& block)
      : block_(block), end_(block.piece.ends[End]), table_(kept(block.step_table(End))) {
    const u32 group = small_quotient(threadIdx.x, end_.lane_magic);
    first_step_ = group < end_.groups ? group : kMostTileSteps;
    number_ = threadIdx.x - group * end_.lanes;
    const Spot lane = locate<End, true>(block, number_), tile = shared_at<Spot>(table_);
    lane_ = {lane.address, lane.shared, 0};
    turn_ = {u64(end_.walk_stride), end_.walk_shared, 0};
    turn_counters_ = end_.walk_counters;
    counters_ = lane.counters;
    // The first step has the tile's own place.
    tile_address_ = u32(tile.address), tile_counters_ = tile.counters;
    // Packed runs of the source keep their skew in shared memory, so that their words are aligned there too.
    if (block.piece.ends[kFrom].run_field)
      lane_.shared += (End == kFrom ? tile_address_ : shared_at<u32>(shared_base())) % kPackedBytes;
  }

  CUTTPY_INLINE void find_factors(const char* dst) {
    lane_.at = locate_factors<true>(block_, number_, {lane_.address, 0, 0}, dst);
    turn_.at = Index(block_.factors().walk_stride);
  }

  CUTTPY_INLINE bool is_idle() const { return first_step_ == kMostTileSteps; }
  CUTTPY_INLINE bool is_packed() const { return end_.run_field; }

  // A packed end's lanes start `width` elements apart in a run. Every step and turn is a whole number of
  // words, so all of a thread's runs have the same head and the same tail:
  //
  //   run     | head | word | word | word | tail |
  //   lanes            0      1      2
  struct Run {
    u32 width, bytes;  // of a word in elements, and of an element
    u32 column;        // the lane's, were there no head
    u32 length, head;
    int start;  // its lowest byte

    CUTTPY_INLINE bool has_edges() const { return (head | length) & (width - 1); }
  };

  CUTTPY_INLINE Run run(u32 width, u32 bytes) const {
    const u32 field = end_.run_field, length = field / 2 + 1 - (tile_counters_ & field);
    // Only the source's runs may hold reversed loops.
    const int start = End == kFrom ? end_.run_start + end_.run_sign * int(length) : 0;
    const u32 head = -(u32(lane_.address) + tile_address_ + start) / bytes & (width - 1);
    return {width, bytes, counters_ & field, length, head, start};
  }

  // The thread's word of each run. A word is inside the piece if its last element is.
  CUTTPY_INLINE Share words(const Run& run) const {
    Share words = *this;
    words.go_to(run, run.column + run.head);
    words.counters_ += run.width - 1;
    return words;
  }

  // Leaves the thread one element of each head or tail, and gives its column. A team has a word's worth of
  // lanes for either. Its counter becomes that of the run's last element, so that no step or turn can move
  // along the run.
  CUTTPY_INLINE void keep_edges(const Run& run, u32& column) {
    const u32 width = run.width, lane = run.column / width, head = min(run.head, run.length);
    const u32 slot = lane % width, is_tail = lane / width % 2, team = lane / width / 2,
              teams = end_.edge_teams;
    if (team >= teams || slot >= (is_tail ? (run.length - head) % width : head)) first_step_ = kMostTileSteps;
    go_to(run, column = is_tail ? run.length - 1 - slot : slot);
    lane_.advance(turn_, team);
    counters_ += run.length - 1 - column + team * turn_counters_;
    turn_.advance(Cursor(turn_), teams - 1);
    turn_counters_ *= teams;
  }

  // At each step that is inside the piece, this calls visit(the reasons of its lookups, walk). That may call
  // walk(unroll, visit_turns), which gives visit_turns an array of so many cursors at a time, or of one.
  template <bool WithFactors = false, class Visit>
  CUTTPY_INLINE void for_each_step(Visit visit) const {
    const int length = kept(end_.walk_guard - ((counters_ + tile_counters_) & end_.walk_field));
    const int turn = turn_counters_;
    const u32 guards = kept(end_.guards), stride = kept(end_.groups * kStepBytes);
    const u32 end = kept(table_ + end_.steps * kStepBytes);
#pragma unroll 1
    for (u32 entry = table_ + first_step_ * kStepBytes; entry < end; entry += stride) {
      const Spot own = shared_at<Spot>(entry);
      const u32 counters = counters_ + own.counters;
      if (counters & guards) continue;
      visit(counters & (kStrayBits | kSkippedBits), [&](auto unroll, auto visit_turns) {
        constexpr int kCount = decltype(unroll)::count;
        Cursor cursor = {lane_.address + own.address, (lane_.shared + own.shared) % (1 << 16), lane_.at};
        if constexpr (WithFactors)
          cursor.at += shared_at<Index>(end + (entry - table_) / kStepBytes * kStepOffsetBytes);
        int left = length;
#pragma unroll 1
        for (; kCount > 1 && left > (kCount - 1) * turn; left -= kCount * turn) {
          Cursor turns[kCount];
#pragma unroll
          for (Cursor& each : turns) each = cursor, cursor.advance(turn_);
          visit_turns(turns);
        }
#pragma unroll 1
        for (; left > 0; left -= turn, cursor.advance(turn_)) {
          const Cursor turns[] = {cursor};
          visit_turns(turns);
        }
      });
    }
  }

 private:
  // The destination's columns lie anywhere in shared memory, so the caller finds them there.
  CUTTPY_INLINE void go_to(const Run& run, u32 column) {
    const int columns = column - run.column, distance = run.start + columns * int(run.bytes);
    counters_ += columns;
    lane_.advance({u64(distance), End == kFrom ? u32(distance) : 0, Index(distance)});
  }

  const Block& block_;
  const PieceEnd& end_;
  u32 table_, first_step_, number_;
  Cursor lane_, turn_;
  u32 counters_, turn_counters_, tile_address_, tile_counters_;
};

// Turns the numbers of some columns of the destination's run into offsets in shared memory.
template <int Count>
CUTTPY_INLINE void find_columns(const Block& block, u32 (&columns)[Count]) {
  const Sum& sum = block.piece.ends[kTo].sum;
  const ColumnTerm* term = block.terms<ColumnTerm>(sum, sum.grid_terms + sum.lane_terms + sum.step_terms);
  u32 offsets[Count];
#pragma unroll
  for (int j = 0; j < Count; j++) offsets[j] = columns[j] * term->shared;
#pragma unroll 1
  for (u32 left = block.piece.ends[kTo].column_terms; --left;) {
    const ColumnTerm own = *++term;
#pragma unroll
    for (int j = 0; j < Count; j++) offsets[j] += __umulhi(columns[j], own.magic) * own.shared;
  }
#pragma unroll
  for (int j = 0; j < Count; j++) columns[j] = offsets[j];
}
