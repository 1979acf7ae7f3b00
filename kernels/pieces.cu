// Moves all the pieces of a virtual array in one launch. A block moves one tile of one piece, through shared
// memory: it reads the tile in the source's order, and writes it in the destination's.
//
// On each end, a tile's fastest loops are numbered by lanes and the others by steps, so that an element's
// address is the sum of two parts:
//
//              lane 0   lane 1   ...            A thread keeps one lane, whose part is in its registers.
//   step 0     s0 + l0  s0 + l1                 Each step's part is found once, by one thread, and is
//   step 1     s1 + l0  s1 + l1                 kept in shared memory.
//
// All loops of one lookup are on the same side of that sum. So a member's address or an index is read once
// for a whole row or column of the tile, and the loops that move the data are the same for every piece.
//
// Compile with CUTTPY_PARAMETER_BYTES, and CUTTPY_OPS: the epilogues of the pieces, each with a comma first.
#include "element.cuh"
#include "index.cuh"

#include "pieces.cuh"

using Plan = PiecesPlan<CUTTPY_PARAMETER_BYTES>;
using Index = CUTTPY_INDEX;

constexpr int kFrom = 0, kTo = 1;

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

// Calls visit(loop, index) for each digit of a lane's or a step's number.
template <class Visit>
CUTTPY_INLINE void for_each_digit(const Block& block, const PieceEnd& end, bool is_lane, u32 number,
                                  Visit visit) {
  const TileDigit* digit = block.at<TileDigit>(end.digits_at) + (is_lane ? 0 : end.lane_digits);
#pragma unroll 1
  for (u32 left = is_lane ? end.lane_digits : end.step_digits; left; left--, digit++) {
    const TileDigit own = *digit;
    const u32 quotient = number * own.magic >> 16;
    visit(*block.at<PieceLoop>(own.loop_at), (number - quotient * own.extent) * own.weight);
    number = quotient;
  }
}

// Calls visit(loop, index) with the tile's first index on each loop.
template <class Visit>
CUTTPY_INLINE void for_each_start(const Block& block, Visit visit) {
  const PieceLoop* loop = block.at<PieceLoop>(block.piece.loops_at);
  u32 number = block.number;
#pragma unroll 1
  for (u32 left = block.piece.loop_count; left; left--, loop++) {
    const u32 quotient = loop->boxes == 1 ? number : number / loop->boxes;
    visit(*loop, u64(number - quotient * loop->boxes) * loop->extent);
    number = quotient;
  }
}

CUTTPY_INLINE long long read_index(const Block& block, const PieceStep& step, long long position) {
  // The host's indices are in range, and those in the table have 2 or 4 bytes.
  if (step.is_in_table)
    return step.item_bytes == 2 ? block.at<u16>(u32(step.indices))[u32(position)]
                                : block.at<u32>(u32(step.indices))[u32(position)];
  // Being volatile keeps these loads apart from those, so that each has one address space.
  const u64 address = step.indices + position * step.stride;
  const u64 bits = step.item_bytes == 8   ? *reinterpret_cast<const volatile u64*>(address)
                   : step.item_bytes == 4 ? *reinterpret_cast<const volatile u32*>(address)
                   : step.item_bytes == 2 ? *reinterpret_cast<const volatile u16*>(address)
                                          : *reinterpret_cast<const volatile u8*>(address);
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
  if (!lookup.member_count) return address += position * lookup.stride, 0;
  if (position >= lookup.member_count) return kSkipped;
  return address += block.at<u64>(lookup.members_at)[position], 0;
}

// A step's part includes the tile's own place.
template <int End, bool IsLane>
CUTTPY_INLINE Spot locate(const Block& block, u32 number, Index& at) {
  const PieceEnd& end = block.piece.ends[End];
  Spot spot = {0, 0, 0};
  at = 0;
  auto move_along = [&](const PieceLoop& loop, u64 index) {
    if (loop.lookup[End] < 0) spot.address += index * loop.stride[End];
    at += Index(index) * Index(loop.at);
  };
  for_each_digit(block, end, IsLane, number, [&](const PieceLoop& loop, u32 index) {
    move_along(loop, index);
    spot.shared += index * loop.shared_bytes;
    spot.counters += index * loop.counter_one;
  });
  if constexpr (!IsLane) {
    spot.address += end.address;
    spot.shared += shared_base() + kTileStart;
    at += Index(block.piece.at);
    for_each_start(block, [&](const PieceLoop& loop, u64 index) {
      move_along(loop, index);
      const u64 left = loop.length - index;
      spot.counters += loop.counter_guard - (left < loop.extent ? u32(left) : loop.extent) * loop.counter_one;
    });
  }
  u32 reasons = 0;
#pragma unroll 1
  for (int k = 0; k < end.lookup_count; k++) {
    const PieceLookup& lookup = block.at<PieceLookup>(end.lookups_at)[k];
    if (lookup.is_in_lanes != IsLane) continue;
    long long position = lookup.start;
    auto add = [&](const PieceLoop& loop, u64 index) {
      if (loop.lookup[End] == k) position += index * loop.stride[End];
    };
    for_each_digit(block, end, IsLane, number, add);
    for_each_start(block, add);
    reasons |= follow(block, lookup, position, spot.address);
  }
  spot.counters += reasons;
  return spot;
}

CUTTPY_INLINE Spot& step_spot(int end, u32 step) {
  return shared_at<Spot>(shared_base() + end * kStepTableBytes + step * kStepBytes);
}

CUTTPY_INLINE Index& step_at(u32 step) {
  return shared_at<Index>(shared_base() + 2 * kStepTableBytes + step * 8);
}

// A thread's share of one end: its lane, and every `groups`th step from `first_step` on.
struct Share {
  Spot lane;
  Index at;
  u32 first_step, steps, groups;

  // Any step past the last is the entry that follows it in the table.
  CUTTPY_INLINE Spot spot(int end, u32 step) const {
    const Spot own = step_spot(end, min(step, steps));
    return {lane.address + own.address, lane.shared + own.shared, lane.counters + own.counters};
  }
};

// This also fills in the end's table of steps.
template <int End>
CUTTPY_INLINE Share find_share(const Block& block) {
  const PieceEnd& end = block.piece.ends[End];
  Share share;
  share.steps = end.steps, share.groups = end.groups;
  // The two ends' steps go to different warps where there are few.
  if (const u32 step = (threadIdx.x + End * kPieceThreads / 2) % kPieceThreads; step < share.steps) {
    step_spot(End, step) = locate<End, false>(block, step, share.at);
    if (End == kTo) step_at(step) = share.at;
    if (!step) step_spot(End, share.steps) = {0, 0, kPastLastStep};
  }
  const u32 group = threadIdx.x * end.lane_magic >> 16;
  share.first_step = group < share.groups ? group : share.steps;
  share.lane = locate<End, true>(block, threadIdx.x - group * end.lanes, share.at);
  return share;
}

template <class Op>
CUTTPY_INLINE void move_tile(const Block& block, const Share& from, const Share& to, const Scaling& scaling,
                             char* dst) {
  using Value = Pack<typename Op::In, 1>;
  const PieceCopy& piece = block.piece;
  // A thread starts so many loads before it waits for one.
  constexpr int kEach = sizeof(Value) > 4 ? 4 : 8;
  const u32 guards = piece.guards, marks = piece.skips_start;
  const bool is_constant = kOnlyMoves<Op> && piece.ends[kFrom].is_in_table;
  if (is_constant) {
#pragma unroll 1
    for (u32 step = from.first_step; step < from.steps; step += from.groups) {
      const Spot spot = from.spot(kFrom, step);
      if (spot.counters & guards) continue;
      const bool has_value = !(spot.counters & (kStrayBits | kSkippedBits));
      shared_at<Value>(spot.shared) = has_value ? *block.at<Value>(u32(spot.address)) : Value{};
      if (marks) shared_at<u8>(spot.shared + marks) = spot.counters >> 30;
    }
  }
#pragma unroll 1
  for (u32 step = is_constant ? from.steps : from.first_step; step < from.steps;
       step += kEach * from.groups) {
    Value values[kEach] = {};
    Spot spots[kEach];
#pragma unroll
    for (int i = 0; i < kEach; i++) {
      spots[i] = from.spot(kFrom, step + i * from.groups);
      if (!(spots[i].counters & (guards | kStrayBits | kSkippedBits)))
        values[i] = *reinterpret_cast<const Value*>(spots[i].address);
    }
#pragma unroll
    for (int i = 0; i < kEach; i++)
      if (!(spots[i].counters & guards)) shared_at<Value>(spots[i].shared) = values[i];
    if (!marks) continue;
#pragma unroll
    for (int i = 0; i < kEach; i++)
      if (!(spots[i].counters & guards)) shared_at<u8>(spots[i].shared + marks) = spots[i].counters >> 30;
  }
  __syncthreads();

  FactorsOf<Op, 1> factors(scaling, dst);
  auto store = [&](u32 step, bool has_marks) {
    const Spot spot = to.spot(kTo, step);
    if (spot.counters & (guards | kStrayBits | kSkippedBits)) return;
    if (has_marks && shared_at<u8>(spot.shared + marks)) return;
    const Index at = kOnlyMoves<Op> ? 0 : to.at + step_at(step);
    put<Op, true>(reinterpret_cast<char*>(spot.address - at), at, shared_at<Value>(spot.shared), scaling,
                  factors);
  };
  if (marks || !kOnlyMoves<Op>) {
#pragma unroll 1
    for (u32 step = to.first_step; step < to.steps; step += to.groups) store(step, marks);
  } else {
#pragma unroll 1
    for (u32 step = to.first_step; step < to.steps; step += 4 * to.groups) {
#pragma unroll
      for (int i = 0; i < 4; i++) store(step + i * to.groups, false);
    }
  }
}

// The first of Ops only stands before the commas.
template <class, class... Ops>
CUTTPY_INLINE void convert_tile([[maybe_unused]] const Block& block, [[maybe_unused]] const Share& from,
                                [[maybe_unused]] const Share& to, [[maybe_unused]] const Scaling& scaling,
                                [[maybe_unused]] char* dst) {
  [[maybe_unused]] u32 op = 0;
  ((block.piece.op == op++ ? move_tile<Ops>(block, from, to, scaling, dst) : void()), ...);
}

// Every address is in the plan. `dst` is the result that the factors were laid out for.
extern "C" __global__ void __launch_bounds__(kPieceThreads)
    pieces(const char*, char* dst, const __grid_constant__ Plan plan) {
  const Block block = find_block(plan);
  const Share from = find_share<kFrom>(block), to = find_share<kTo>(block);
  __syncthreads();
  const PieceCopy& piece = block.piece;
  if (piece.moved_bytes == 16) return move_tile<Bits<16>>(block, from, to, plan.scaling, dst);
  if (piece.moved_bytes == 8) return move_tile<Bits<8>>(block, from, to, plan.scaling, dst);
  if (piece.moved_bytes == 4) return move_tile<Bits<4>>(block, from, to, plan.scaling, dst);
  if (piece.moved_bytes == 2) return move_tile<Bits<2>>(block, from, to, plan.scaling, dst);
  if (piece.moved_bytes == 1) return move_tile<Bits<1>>(block, from, to, plan.scaling, dst);
  convert_tile<void CUTTPY_OPS>(block, from, to, plan.scaling, dst);
}
