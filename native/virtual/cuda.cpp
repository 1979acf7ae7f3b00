#include "cuda.h"

#include <utility>

#include "../../kernels/batch.cuh"

namespace cuttpy::pieces {
namespace {

using Narrow = PiecesPlan<kNarrowParameterBytes>;
using Wide = PiecesPlan<kWideParameterBytes>;
static_assert(sizeof(Narrow) + 16 <= kNarrowParameterBytes && sizeof(Wide) + 16 <= kWideParameterBytes &&
              offsetof(Narrow, table) == offsetof(Wide, table));

Offset capacity(bool wide) { return wide ? sizeof(Wide::table) : sizeof(Narrow::table); }

// The host's indices travel in the fewest bytes that hold them.
Offset index_bytes(const Take& take) {
  return take.length <= 1 << 16 ? 2 : take.length <= Offset(1) << 32 ? 4 : 8;
}

// The positions in the table of members that a lookup can reach.
Span members_reached(const Plan& plan, const Copy& copy, int end, int number) {
  const Lookup& lookup = copy.ends[end].lookups[number];
  if (!lookup.ends_in_members) return lookup.shards;
  Span span = Span{0, 1}.at(lookup.start);
  for (const CopyLoop& loop : copy.loops)
    if (loop.lookup[end] == number) span.stretch(loop.length, loop.stride[end]);
  for (int k = lookup.step; k != kNone; k = plan.steps[k].next)
    span = Span{plan.steps[k].low, plan.steps[k].high}.at(plan.steps[k].shift);
  return span;
}

// A piece's sums are those of its two ends, its factors and its lookups.
Offset most_table_bytes(const Plan& plan, const Copy& copy) {
  // The lanes and the steps each have at most 8 digits, and a run has at most 16.
  const Offset loops = copy.loops.size() + 1, digits = std::min<Offset>(2 * loops, 16);
  Offset bytes = sizeof(PieceCopy) + sizeof(PieceFactors), terms = 3 * (loops + digits) + 8;
  for (int end : {kFrom, kTo}) {
    // Each loop of a lookup gives it at most two terms of the grid and two digits.
    for (const CopyLoop& loop : copy.loops) terms += 4 * (loop.lookup[end] != kNone);
    for (std::size_t k = 0; k < copy.ends[end].lookups.size(); k++) {
      const Lookup& lookup = copy.ends[end].lookups[k];
      bytes += sizeof(PieceLookup);
      bytes += sizeof(u64) * (members_reached(plan, copy, end, k).bytes() + lookup.shards.bytes() + 1);
      for (int step = lookup.step; step != kNone; step = plan.steps[step].next) bytes += sizeof(PieceStep);
    }
  }
  return bytes + terms * sizeof(DigitTerm);
}

Offset alignment_of(Offset bits) { return Offset(1) << __builtin_ctzll(bits | kWidestElementBytes); }

void check_aligned(const Copy& copy, const Items& items, const TileKey& key) {
  if (!items.epilogue.present) return;
  for (int end : {kFrom, kTo}) {
    Offset bits = key.alignments[end].start | key.alignments[end].lookups;
    for (const CopyLoop& loop : copy.loops) bits |= copy.apparent_stride(loop, end);
    if (bits % (end == kFrom ? items.src_size : items.dst_size))
      throw std::invalid_argument(
          "to scale or convert on a GPU, the addresses and strides of every member "
          "and of out must be multiples of their item sizes");
  }
}

}  // namespace

// Builds one launch's table. The data that its pieces point to is collected separately, and appended last.
class GpuCopies::Table {
 public:
  Table(const GpuCopies& owner, int group, const Operands& operands, const std::vector<char>& values,
        Offset uploaded)
      : owner_(owner), plan_(owner.plan_), group_(group), operands_(operands), uploaded_(uploaded) {
    if (!owner.needs_upload) data_ = values;
  }

  bool empty() const { return pieces_.empty(); }

  TileKey key(const Copy& copy, const Scaling& scaling) const {
    const bool converts = copy.kind != kNone && plan_.kinds[copy.kind].items.epilogue.present;
    return {{alignment(copy, kFrom), alignment(copy, kTo)},
            is_in_table(copy.ends[kFrom].place),
            converts && (scaling.beta_kind != kZero || scaling.converts_factors())};
  }

  // A field is moved whole, so even a plain move must be aligned to its item size.
  bool are_aligned(const FieldGroup& group) const {
    return address(group.rows.ends[kTo].place) % group.rows.loops[0].stride[kTo] == 0 &&
           std::all_of(group.fields.begin(), group.fields.end(), [&](const FieldGroup::Field& field) {
             const Offset bits = address(field.place) | field.strides[0] | field.strides[1];
             return bits % plan_.kinds[field.kind].items.src_size == 0;
           });
  }

  // False if there is no room for it. `group` is null for an ordinary copy.
  bool add(const Copy& copy, const Tile& tile, const FieldGroup* group) {
    const std::size_t had = data_.size();
    PieceCopy piece = tile.piece;
    piece.first_block = u32(blocks_);
    piece.terms_at = append(data_, tile.terms.data(), tile.terms.size());
    piece.op = group ? 0 : op_of(copy.kind);
    if (group) {
      piece.fields_at = append(data_, &tile.fields);
      for (const FieldGroup::Field& own : group->fields) {
        const PieceField field = {u64(address(own.place)),
                                  {own.strides[0], own.strides[1]},
                                  own.at,
                                  op_of(own.kind),
                                  is_in_table(own.place)};
        append(data_, &field);
      }
    }
    for (int end : {kFrom, kTo}) {
      List<PieceLookup, kMaxRank> lookups;
      for (const PieceLookup& lookup : tile.lookups[end])
        lookups.push(describe_lookup(lookup, copy, end, lookups.size()));
      piece.ends[end].lookups_at = append(data_, lookups.begin(), lookups.size());
      piece.ends[end].address = first_address(copy, end);
    }
    if (used_bytes() + Offset(sizeof piece) > capacity(owner_.wide_) || blocks_ + tile.blocks > INT32_MAX) {
      if (empty()) throw std::length_error("a piece of this virtual array is too large for one launch");
      return data_.resize(had), false;
    }
    have_equal_blocks_ &= empty() || tile.blocks * Offset(pieces_.size()) == blocks_;
    pieces_.push_back(piece);
    blocks_ += tile.blocks;
    shared_bytes_ = std::max(shared_bytes_, tile.shared_bytes);
    return true;
  }

  // The table is then empty again.
  Launch finish(const Scaling& scaling) {
    const bool narrow = used_bytes() <= capacity(false);
    std::vector<char> bytes(narrow ? sizeof(Narrow) : sizeof(Wide));
    Narrow& plan = *reinterpret_cast<Narrow*>(bytes.data());
    plan.scaling = scaling;
    plan.piece_count = u32(pieces_.size());
    // Fields that could not become one piece share their sectors, which the L2 cache then reads and writes
    // once.
    plan.take_turns = have_equal_blocks_ && pieces_.size() > 1 && owner_.groups[group_].size() > 1;
    char* const table = bytes.data() + offsetof(Narrow, table);
    std::memcpy(table, pieces_.data(), pieces_.size() * sizeof(PieceCopy));
    std::copy(data_.begin(), data_.end(), table + pieces_.size() * sizeof(PieceCopy));
    data_.resize(owner_.needs_upload ? 0 : owner_.value_bytes_), pieces_.clear(), have_equal_blocks_ = true;
    return {group_,
            narrow ? kNarrowParameterBytes : kWideParameterBytes,
            std::exchange(blocks_, 0),
            kPieceThreads,
            std::exchange(shared_bytes_, 0),
            std::move(bytes)};
  }

 private:
  Offset used_bytes() const { return pieces_.size() * sizeof(PieceCopy) + data_.size(); }

  bool is_in_table(const Place& place) const { return place.operand == kConstants && !owner_.needs_upload; }

  // It counts from 1 among the launch's epilogues, and is 0 for a plain move.
  u8 op_of(int kind) const {
    const std::vector<int>& kinds = owner_.groups[group_];
    const auto found = std::find(kinds.begin(), kinds.end(), kind);
    return found == kinds.end() ? 0 : u8(found - kinds.begin() + 1);
  }

  Offset address(const Place& place) const { return operands_.address(place, uploaded_); }

  // It includes the first member that a lookup reaches. The table has the others' distances from that one.
  Offset first_address(const Copy& copy, int end) const {
    const End& own = copy.ends[end];
    Offset first = address(own.place);
    for (std::size_t k = 0; k < own.lookups.size(); k++)
      if (const Span reached = members_reached(plan_, copy, end, k); reached.bytes())
        first += address(plan_.members[reached.low]);
    return first;
  }

  Alignment alignment(const Copy& copy, int end) const {
    const End& own = copy.ends[end];
    Offset bits = 0;
    for (std::size_t k = 0; k < own.lookups.size(); k++) {
      bits |= own.lookups[k].stride;
      const Span reached = members_reached(plan_, copy, end, k);
      for (Offset i = reached.low; i < reached.high; i++)
        bits |= address(plan_.members[i]) - address(plan_.members[reached.low]);
    }
    return {alignment_of(first_address(copy, end)), alignment_of(bits)};
  }

  // The table has only the members that the lookup reaches, so their positions count from the first of those.
  PieceLookup describe_lookup(PieceLookup made, const Copy& copy, int end, int number) {
    const Lookup& lookup = copy.ends[end].lookups[number];
    const Span reached = members_reached(plan_, copy, end, number);
    const Offset first = lookup.ends_in_members ? reached.low : 0;
    made.start = lookup.start - (lookup.step == kNone ? first : 0);
    made.stride = lookup.stride;
    made.member_count = u16(reached.bytes());
    std::vector<Offset> distances(reached.bytes());
    for (Offset i = reached.low; i < reached.high; i++)
      distances[i - reached.low] = address(plan_.members[i]) - address(plan_.members[reached.low]);
    if ((made.has_shards = lookup.shards.bytes() > 0))
      distances.insert(distances.end(), plan_.shard_ends.begin() + reached.low,
                       plan_.shard_ends.begin() + reached.high);
    made.members_at = append(data_, distances.data(), distances.size());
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
                          step.shift - (step.next == kNone ? first : 0),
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
      append(data_, &record);
    }
    return made;
  }

  const GpuCopies& owner_;
  const Plan& plan_;
  const int group_;
  const Operands& operands_;
  const Offset uploaded_;
  Offset blocks_ = 0, shared_bytes_ = 0;
  bool have_equal_blocks_ = true;
  std::vector<PieceCopy> pieces_;
  std::vector<char> data_;
};

Offset GpuCopies::most_members(bool wide) { return wide ? 1024 : 64; }

GpuCopies::GpuCopies(const Plan& plan, bool wide, Offset sm_bytes)
    : plan_(plan), wide_(wide), tile_bytes_(tile_bytes(plan, sm_bytes)) {
  for (int factors : {0, 1, kNone}) {
    std::vector<int> kinds;
    for (int k = 0; k < int(plan.kinds.size()); k++)
      if (plan.kinds[k].factors == factors && plan.kinds[k].items.epilogue.present) kinds.push_back(k);
    if (!kinds.empty()) groups.push_back(kinds);
  }
  if (groups.empty()) groups.emplace_back();
  if (groups.size() == 1) field_groups_ = find_fields(plan);
  tiles_.resize(plan.copies.size() + field_groups_.size());

  value_bytes_ = aligned(plan.constants.size(), 16);
  for (const Take& take : plan.takes) {
    values_at_.push_back(value_bytes_);
    if (take.on_host) value_bytes_ += aligned(take.count * index_bytes(take), 16);
  }
  Offset largest = 0;
  const bool has_wide_indices = std::any_of(plan.takes.begin(), plan.takes.end(), [](const Take& take) {
    return take.on_host && index_bytes(take) > 4;
  });
  for (const Copy& copy : plan.copies) largest = std::max(largest, most_table_bytes(plan, copy));
  for (const FieldGroup& group : field_groups_)
    largest = std::max<Offset>(largest, most_table_bytes(plan, group.rows) + sizeof(PieceFields) +
                                            group.fields.size() * sizeof(PieceField));
  if (largest > capacity(wide))
    throw std::length_error(
        "a piece of this virtual array has too many axes and takes for a kernel's parameters");
  needs_upload = largest && (has_wide_indices || largest + value_bytes_ > capacity(wide));
}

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
    Table table(*this, group, operands, values, uploaded);
    // `number` counts the copies, and then the groups of fields.
    auto add = [&](std::size_t number, const Copy& copy, const FieldGroup* fields) {
      const TileKey key = table.key(copy, scaling);
      std::optional<Tile>& tile = tiles_[number];
      if (!tile || !(tile->key == key)) {
        if (!fields) check_aligned(copy, plan_.kinds[copy.kind].items, key);
        tile = fields ? choose_tile(plan_, *fields, key, tile_bytes_)
                      : choose_tile(plan_, copy, key, scaling.channels, tile_bytes_);
      }
      while (!table.add(copy, *tile, fields)) launches.push_back(table.finish(scaling));
    };
    // A field is converted before the old result is at hand.
    std::vector<bool> is_field(plan_.copies.size());
    for (std::size_t k = 0; k < field_groups_.size() && scaling.beta_kind == kZero; k++) {
      const FieldGroup& fields = field_groups_[k];
      if (!table.are_aligned(fields)) continue;
      add(plan_.copies.size() + k, fields.rows, &fields);
      for (int number : fields.copies) is_field[number] = true;
    }
    for (std::size_t number = 0; number < plan_.copies.size(); number++) {
      const Copy& copy = plan_.copies[number];
      const bool converts = plan_.kinds[copy.kind].items.epilogue.present;
      if (!is_field[number] && (converts ? std::count(kinds.begin(), kinds.end(), copy.kind) : group == 0))
        add(number, copy, nullptr);
    }
    if (!table.empty()) launches.push_back(table.finish(scaling));
  }
  return launches;
}

}  // namespace cuttpy::pieces
