#include "cuda.h"

#include "../box.h"

#include "../../kernels/batch.cuh"
#include "../../kernels/pieces.cuh"

namespace cuttpy::pieces {
namespace {

using Narrow = PiecesPlan<kNarrowParameterBytes>;
using Wide = PiecesPlan<kWideParameterBytes>;
static_assert(sizeof(Narrow) + 16 <= kNarrowParameterBytes && sizeof(Wide) + 16 <= kWideParameterBytes &&
              offsetof(Narrow, table) == offsetof(Wide, table));

// A tile has about this many bytes or this many elements, whichever is less, and source runs of this length.
constexpr Offset kTileBytes = 32 << 10, kTileElements = 8 << 10, kRunBytes = 256;
// With its tables, a block then stays within the shared memory that needs no opting in.
constexpr Offset kMostTileBytes = (48 << 10) - kTileStart;
constexpr Offset kSectorBytes = 32, kBankRowBytes = 128, kBankBytes = 4, kWarpLanes = 32;
// A loop with a lookup cannot be divided between lanes and steps, so a tile takes no more of it than this.
constexpr Offset kMostLookedUp = 128;
// Finding one step's place takes as long as this many threads' share of a turn through the data.
constexpr Offset kStepCost = 8;

Offset capacity(bool wide) { return wide ? sizeof(Wide::table) : sizeof(Narrow::table); }
Offset aligned(Offset bytes, Offset to) { return ceil_div(bytes, to) * to; }
u32 magic_for(Offset divisor) { return (1 << 16) / divisor + 1; }

// The host's indices travel in the fewest bytes that hold them.
Offset index_bytes(const Take& take) {
  return take.length <= 1 << 16 ? 2 : take.length <= Offset(1) << 32 ? 4 : 8;
}

// The positions in the table of members that a lookup can reach.
Span members_reached(const Plan& plan, const Copy& copy, int end, int number) {
  const Lookup& lookup = copy.ends[end].lookups[number];
  Span span = Span{0, 1}.at(lookup.start);
  for (const CopyLoop& loop : copy.loops)
    if (loop.lookup[end] == number) span.stretch(loop.length, loop.stride[end]);
  for (int k = lookup.step; k != kNone; k = plan.steps[k].next)
    span = Span{plan.steps[k].low, plan.steps[k].high}.at(plan.steps[k].shift);
  return span;
}

Offset most_table_bytes(const Plan& plan, const Copy& copy) {
  const Offset loops = copy.loops.size() + 1;
  Offset bytes = sizeof(PieceCopy) + loops * sizeof(PieceLoop) + 2 * (loops + 1) * sizeof(TileDigit);
  for (int end : {kFrom, kTo}) {
    for (std::size_t k = 0; k < copy.ends[end].lookups.size(); k++) {
      const Lookup& lookup = copy.ends[end].lookups[k];
      bytes += sizeof(PieceLookup);
      if (lookup.ends_in_members) bytes += sizeof(u64) * members_reached(plan, copy, end, k).bytes();
      for (int step = lookup.step; step != kNone; step = plan.steps[step].next) bytes += sizeof(PieceStep);
    }
  }
  return bytes;
}

// How the threads cover a tile on one end: `whole` loops of the order, and `split` indices of the next, are
// lanes.
struct Cover {
  std::vector<int> order;
  int whole;
  Offset split, lanes, steps;

  Offset cost() const { return ceil_div(steps, kPieceThreads / lanes) * kPieceThreads + steps * kStepCost; }
};

}  // namespace

// A copy's tile, for addresses of one alignment.
struct GpuCopies::Tile {
  void choose(const Plan& plan, const Copy& copy, Offset given_alignment) {
    alignment = given_alignment;
    const Items& items = plan.kinds[copy.kind].items;
    loops = copy.loops;
    size = items.src_size;
    if (!items.epilogue.present) widen(copy);
    for (const Lookup& lookup : copy.ends[kFrom].lookups)
      has_marks |= lookup.step != kNone && plan.steps[lookup.step].is_partial;

    Loops seen;
    for (const CopyLoop& loop : loops)
      seen.push({loop.is_plain() ? loop.length : std::min(loop.length, kMostLookedUp),
                 copy.apparent_stride(loop, kFrom), copy.apparent_stride(loop, kTo)});
    const Grower grower = {seen, source_order(seen), result_order(seen), kSectorBytes};
    // A tile of one element always fits.
    for (Offset elements = std::min(kTileBytes / size, kTileElements);; elements /= 2) {
      const Extents grown = grower.grow(kSrc, std::min(elements, kRunBytes / size), elements);
      box.assign(grown.begin(), grown.end());
      if (find_cover(kFrom, grower.src_order) && find_cover(kTo, grower.dst_order) && lay_out()) return;
    }
  }

  Offset alignment = 0, size, blocks, bytes;
  bool has_marks = false;
  u32 guards;
  std::vector<CopyLoop> loops;
  std::vector<PieceLoop> records;
  Cover covers[2];

 private:
  // Moves the widest element that divides the kept run, every stride and every address.
  void widen(const Copy& copy) {
    Offset run_bytes = size, bits = alignment;
    if (!loops.empty() && loops[0].is_plain() && loops[0].stride[kFrom] == size &&
        loops[0].stride[kTo] == size) {
      run_bytes *= loops[0].length;
      loops.erase(loops.begin());
    }
    for (const CopyLoop& loop : loops)
      bits |= copy.apparent_stride(loop, kFrom) | copy.apparent_stride(loop, kTo);
    bits |= run_bytes;
    size = bits & -bits;
    if (run_bytes > size) loops.insert(loops.begin(), {run_bytes / size, {size, size}, {kNone, kNone}, 0});
  }

  bool find_cover(int end, const Numbers& all) {
    Cover cover = {{}, 0, 1, 1, 1};
    std::copy_if(all.begin(), all.end(), std::back_inserter(cover.order), [&](int i) { return box[i] > 1; });
    const int count = cover.order.size();
    bool found = false;
    for (Offset whole_lanes = 1; whole_lanes <= kPieceThreads;
         whole_lanes *= box[cover.order[cover.whole++]]) {
      const auto boundary = cover.order.begin() + cover.whole;
      const bool divides_a_lookup = std::any_of(cover.order.begin(), boundary, [&](int i) {
        const int lookup = loops[i].lookup[end];
        return lookup != kNone && std::any_of(boundary, cover.order.end(),
                                              [&](int k) { return loops[k].lookup[end] == lookup; });
      });
      const Offset next = cover.whole < count ? box[*boundary] : 1;
      const bool may_split = cover.whole < count && loops[*boundary].lookup[end] == kNone;
      Offset later = 1;
      for (int k = cover.whole + 1; k < count; k++) later *= box[cover.order[k]];
      for (Offset room = kPieceThreads / whole_lanes; !divides_a_lookup && room; room /= 2) {
        cover.split = may_split && room < next ? room : 1;
        cover.lanes = whole_lanes * cover.split;
        cover.steps = ceil_div(next, cover.split) * later;
        if (cover.steps <= kMostTileSteps && (!found || cover.cost() < covers[end].cost()))
          covers[end] = cover, found = true;
      }
      if (cover.whole == count) break;
    }
    return found;
  }

  // Shared memory has the source's order. The loop at which the destination's order parts from that gets a
  // stride that puts a warp's loads into different banks.
  bool lay_out() {
    const std::vector<int>&from = covers[kFrom].order, &to = covers[kTo].order;
    const auto parting = std::mismatch(to.begin(), to.end(), from.begin()).first;
    Offset kept_bytes = size;
    for (auto i = to.begin(); i != parting; i++) kept_bytes *= box[*i];
    records.assign(loops.size(), {});
    bytes = size;
    for (int i : from) {
      if (parting != to.end() && i == *parting && kept_bytes < kBankRowBytes && bytes >= kBankRowBytes / 2) {
        const Offset wanted =
            aligned(kept_bytes * ceil_div(kWarpLanes * size, kept_bytes * box[i]), kBankBytes);
        bytes += ((wanted - bytes) % kBankRowBytes + kBankRowBytes) % kBankRowBytes;
      }
      records[i].shared_bytes = u16(bytes);
      bytes *= box[i];
    }
    bytes = aligned(bytes, kWidestElementBytes);

    u32 shift = 0;
    blocks = 1, guards = kPastLastStep;
    for (std::size_t i = 0; i < loops.size(); i++) {
      const CopyLoop& loop = loops[i];
      PieceLoop& record = records[i];
      record = {{loop.stride[kFrom], loop.stride[kTo]},
                loop.at,
                loop.length,
                u32(ceil_div(loop.length, box[i])),
                0,
                0,
                u16(box[i]),
                record.shared_bytes,
                {(signed char)loop.lookup[kFrom], (signed char)loop.lookup[kTo]}};
      blocks *= ceil_div(loop.length, box[i]);
      Offset reach = box[i];
      for (const Cover& cover : covers)
        if (cover.split > 1 && cover.order[cover.whole] == int(i))
          reach = std::max(reach, aligned(box[i], cover.split));
      if (reach == box[i] && loop.length % box[i] == 0) continue;
      const u32 width = 64 - __builtin_clzll(reach - 1);
      if (shift + width >= kCounterBits) return false;
      record.counter_one = 1u << shift;
      guards |= record.counter_guard = 1u << (shift + width);
      shift += width + 1;
    }
    return bytes * (1 + has_marks) <= kMostTileBytes;
  }

  std::vector<Offset> box;
};

// Builds one launch's table. The data that its pieces point to is collected separately, and appended last.
class GpuCopies::Table {
 public:
  Table(const GpuCopies& owner, const Operands& operands, const std::vector<char>& values, Offset uploaded)
      : owner_(owner), plan_(owner.plan_), operands_(operands), uploaded_(uploaded) {
    if (!owner.needs_upload) data_ = values;
  }

  bool empty() const { return pieces_.empty(); }

  bool has_room_for(const Copy& copy, const Tile& tile) const {
    return used_bytes() + most_table_bytes(plan_, copy) <= capacity(owner_.wide_) &&
           blocks_ + tile.blocks <= INT32_MAX;
  }

  // The addresses that a copy starts from, and the strides of its lookups, as one number for their alignment.
  Offset address_bits(const Copy& copy, int end) const {
    const End& own = copy.ends[end];
    Offset bits = address(own.place);
    for (std::size_t k = 0; k < own.lookups.size(); k++) {
      bits |= own.lookups[k].stride;
      const Span reached = own.lookups[k].ends_in_members ? members_reached(plan_, copy, end, k) : Span{};
      for (Offset i = reached.low; i < reached.high; i++) bits |= address(plan_.members[i]);
    }
    return bits;
  }

  void add(const Copy& copy, const Tile& tile, int op) {
    PieceCopy piece = {};
    piece.at = copy.at;
    piece.first_block = u32(blocks_);
    piece.guards = tile.guards;
    piece.loops_at = append(tile.records.data(), tile.records.size());
    piece.loop_count = u16(tile.records.size());
    piece.skips_start = u16(tile.has_marks ? tile.bytes : 0);
    piece.moved_bytes = u8(op == kNone ? tile.size : 0);
    piece.op = u8(op);
    for (int end : {kFrom, kTo}) piece.ends[end] = describe(copy, tile, end, piece.loops_at);
    have_equal_blocks_ &= empty() || tile.blocks * Offset(pieces_.size()) == blocks_;
    pieces_.push_back(piece);
    blocks_ += tile.blocks;
    tile_bytes_ = std::max(tile_bytes_, tile.bytes * (1 + tile.has_marks));
  }

  Launch finish(int group, const Scaling& scaling) {
    const bool narrow = used_bytes() <= capacity(false);
    std::vector<char> bytes(narrow ? sizeof(Narrow) : sizeof(Wide));
    Narrow& plan = *reinterpret_cast<Narrow*>(bytes.data());
    plan.scaling = scaling;
    plan.piece_count = u32(pieces_.size());
    // The fields of a record share their sectors, which the L2 cache then reads and writes once.
    plan.take_turns = have_equal_blocks_ && pieces_.size() > 1 && owner_.groups[group].size() > 1;
    char* const table = bytes.data() + offsetof(Narrow, table);
    std::memcpy(table, pieces_.data(), pieces_.size() * sizeof(PieceCopy));
    std::copy(data_.begin(), data_.end(), table + pieces_.size() * sizeof(PieceCopy));
    return {group,
            narrow ? kNarrowParameterBytes : kWideParameterBytes,
            blocks_,
            kPieceThreads,
            kTileStart + tile_bytes_,
            std::move(bytes)};
  }

 private:
  Offset used_bytes() const { return pieces_.size() * sizeof(PieceCopy) + data_.size(); }

  Offset address(const Place& place) const {
    const int operand = place.operand;
    return place.offset + (operand >= 0            ? operands_.addresses[operand]
                           : operand == kResult    ? operands_.result
                           : operand == kConstants ? uploaded_
                                                   : 0);
  }

  template <class T>
  u16 append(const T* items, std::size_t count) {
    static_assert(sizeof(T) % 8 == 0);
    const std::size_t at = data_.size();
    const char* const bytes = reinterpret_cast<const char*>(items);
    data_.insert(data_.end(), bytes, bytes + count * sizeof(T));
    return u16(at);
  }

  PieceEnd describe(const Copy& copy, const Tile& tile, int end, u16 loops_at) {
    const Cover& cover = tile.covers[end];
    const End& own = copy.ends[end];
    List<TileDigit, kMaxLoops + 1> digits;
    auto add_digit = [&](int i, Offset extent, Offset weight) {
      digits.push({u16(extent), u16(magic_for(extent)), u16(loops_at + i * sizeof(PieceLoop)), u16(weight)});
    };
    for (int k = 0; k < int(cover.order.size()); k++) {
      const int i = cover.order[k];
      const Offset split = k == cover.whole ? cover.split : 1;
      if (split > 1) add_digit(i, split, 1);
      add_digit(i, ceil_div(tile.records[i].extent, split), split);
    }
    List<PieceLookup, kMaxRank> lookups;
    for (int k = 0; k < int(own.lookups.size()); k++) {
      lookups.push(describe_lookup(copy, end, k));
      lookups.back().is_in_lanes = std::any_of(cover.order.begin(), cover.order.begin() + cover.whole,
                                               [&](int i) { return tile.loops[i].lookup[end] == k; });
    }
    PieceEnd made = {u64(address(own.place)),
                     magic_for(cover.lanes),
                     u16(cover.lanes),
                     u16(cover.steps),
                     u16(kPieceThreads / cover.lanes),
                     0,
                     0,
                     0,
                     0,
                     0,
                     0};
    made.digits_at = append(digits.begin(), digits.size());
    made.lookups_at = append(lookups.begin(), lookups.size());
    made.lane_digits = u8(cover.whole + (cover.split > 1));
    made.step_digits = u8(digits.size() - made.lane_digits);
    made.lookup_count = u8(lookups.size());
    made.is_in_table = own.place.operand == kConstants && !owner_.needs_upload;
    return made;
  }

  // The table has only the members that the lookup reaches, so their positions count from the first of those.
  PieceLookup describe_lookup(const Copy& copy, int end, int number) {
    const Lookup& lookup = copy.ends[end].lookups[number];
    const Span reached = lookup.ends_in_members ? members_reached(plan_, copy, end, number) : Span{};
    PieceLookup made = {lookup.start - (lookup.step == kNone ? reached.low : 0),
                        lookup.stride,
                        u32(reached.bytes()),
                        u16(data_.size()),
                        0,
                        0,
                        0};
    for (Offset i = reached.low; i < reached.high; i++) {
      const Offset member = address(plan_.members[i]);
      append(&member, 1);
    }
    made.steps_at = u16(data_.size());
    for (int k = lookup.step; k != kNone; k = plan_.steps[k].next, made.step_count++) {
      const Step& step = plan_.steps[k];
      const Take& take = plan_.takes[step.take];
      PieceStep record = {u64(operands_.indices[step.take]),
                          take.stride,
                          take.count,
                          take.length,
                          step.low,
                          step.high,
                          step.shift - (step.next == kNone ? reached.low : 0),
                          u8(take.item_bytes),
                          take.is_signed,
                          false,
                          step.takes_strays};
      if (take.on_host) {
        record.indices = uploaded_ + owner_.values_at_[step.take];
        record.stride = record.item_bytes = u8(index_bytes(take));
        record.is_signed = false;
        record.is_in_table = !owner_.needs_upload;
      }
      append(&record, 1);
    }
    return made;
  }

  const GpuCopies& owner_;
  const Plan& plan_;
  const Operands& operands_;
  const Offset uploaded_;
  Offset blocks_ = 0, tile_bytes_ = 0;
  bool have_equal_blocks_ = true;
  std::vector<PieceCopy> pieces_;
  std::vector<char> data_;
};

Offset GpuCopies::most_members(bool wide) { return wide ? 1024 : 64; }

GpuCopies::GpuCopies(const Plan& plan, bool wide) : plan_(plan), wide_(wide), tiles_(plan.copies.size()) {
  for (int factors : {0, 1, kNone}) {
    std::vector<int> kinds;
    for (int k = 0; k < int(plan.kinds.size()); k++)
      if (plan.kinds[k].factors == factors && plan.kinds[k].items.epilogue.present) kinds.push_back(k);
    if (!kinds.empty()) groups.push_back(kinds);
  }
  if (groups.empty()) groups.emplace_back();

  value_bytes_ = aligned(plan.constants.size(), 8);
  for (const Take& take : plan.takes) {
    values_at_.push_back(value_bytes_);
    if (take.on_host) value_bytes_ += aligned(take.count * index_bytes(take), 8);
  }
  Offset largest = 0;
  const bool has_wide_indices = std::any_of(plan.takes.begin(), plan.takes.end(), [](const Take& take) {
    return take.on_host && index_bytes(take) > 4;
  });
  for (const Copy& copy : plan.copies) largest = std::max(largest, most_table_bytes(plan, copy));
  if (largest > capacity(wide))
    throw std::length_error(
        "a piece of this virtual array has too many axes and takes for a kernel's parameters");
  needs_upload = largest && (has_wide_indices || largest + value_bytes_ > capacity(wide));
}

GpuCopies::~GpuCopies() = default;

std::vector<char> GpuCopies::host_values(const Operands& operands) const {
  std::vector<char> values = plan_.constants;
  values.resize(value_bytes_);
  for (std::size_t k = 0; k < plan_.takes.size(); k++) {
    const Take& take = plan_.takes[k];
    const Offset* const indices = reinterpret_cast<const Offset*>(operands.indices[k]);
    auto write = [&](auto zero) {
      for (Offset i = 0; i < take.count; i++)
        store(&values[values_at_[k] + i * sizeof zero], decltype(zero)(indices[i]));
    };
    if (take.on_host)
      index_bytes(take) == 2 ? write(u16()) : index_bytes(take) == 4 ? write(u32()) : write(u64());
  }
  return values;
}

std::vector<Launch> GpuCopies::pack(const Operands& operands, const std::vector<char>& values,
                                    Offset uploaded) {
  std::vector<Launch> launches;
  for (int group = 0; group < int(groups.size()); group++) {
    const std::vector<int>& kinds = groups[group];
    const Scaling& scaling = *operands.scalings[kinds.empty() ? 0 : plan_.kinds[kinds[0]].factors + 1];
    for (std::size_t next = 0; next < tiles_.size();) {
      Table table(*this, operands, values, uploaded);
      for (; next < tiles_.size(); next++) {
        const Copy& copy = plan_.copies[next];
        const Items& items = plan_.kinds[copy.kind].items;
        const auto found = std::find(kinds.begin(), kinds.end(), copy.kind);
        if (items.epilogue.present ? found == kinds.end() : group > 0) continue;

        Offset bits[2] = {table.address_bits(copy, kFrom), table.address_bits(copy, kTo)};
        const Offset both = bits[kFrom] | bits[kTo] | kWidestElementBytes;
        for (int end : {kFrom, kTo})
          for (const CopyLoop& loop : copy.loops) bits[end] |= copy.apparent_stride(loop, end);
        if (items.epilogue.present && (bits[kFrom] % items.src_size || bits[kTo] % items.dst_size))
          throw std::invalid_argument(
              "to scale or convert on a GPU, the addresses and strides of every member "
              "and of out must be multiples of their item sizes");
        Tile& tile = tiles_[next];
        if (tile.alignment != (both & -both)) tile.choose(plan_, copy, both & -both);
        if (tile.blocks > INT32_MAX)
          throw std::length_error("a piece of this virtual array is too large for one launch");
        if (!table.has_room_for(copy, tile)) break;
        table.add(copy, tile, items.epilogue.present ? int(found - kinds.begin()) : kNone);
      }
      if (!table.empty()) launches.push_back(table.finish(group, scaling));
    }
  }
  return launches;
}

}  // namespace cuttpy::pieces
