#include "tile.h"

#include <numeric>
#include <optional>

#include "../../box.h"
#include "../../cuda/digits.h"
#include "layout.h"

namespace cuttpy::pieces {
namespace {

using Axis = ThreadMapping::Axis;

// A tile reads about this many bytes, and writes no more than twice as many. That pays for finding its
// places. Tiles are smaller where a call would have too few of them, or an SM would hold too few.
constexpr Offset kTileBytes = 32 << 10, kLeastTileBytes = 8 << 10, kLeastTiles = 256, kLeastResident = 5;
// A block stays within the shared memory that needs no opting in.
constexpr Offset kMostSharedBytes = 48 << 10;
constexpr Offset kSectorBytes = 32, kWarps = kPieceThreads / kWarp;
// A loop with a lookup cannot be divided between lanes and steps, so a tile takes no more of it than this.
constexpr Offset kMostLookedUp = 128;

Offset aligned(Offset bytes, Offset to) { return ceil_div(bytes, to) * to; }
u16 magic_for(Offset divisor) { return u16(ceil_div(1 << 16, divisor) - 1); }

// Moves the widest element that divides the kept run, every stride and every address. It gives that size.
Offset widen(const Copy& copy, std::vector<CopyLoop>& loops, Offset size, const TileKey& key) {
  Offset run_bytes = size, bits = 0;
  if (!loops.empty() && loops[0].is_plain() && loops[0].stride[kFrom] == size &&
      loops[0].stride[kTo] == size) {
    run_bytes *= loops[0].length;
    loops.erase(loops.begin());
  }
  for (int end : {kFrom, kTo}) {
    bits |= key.alignments[end].start | key.alignments[end].lookups;
    for (const CopyLoop& loop : loops) bits |= copy.apparent_stride(loop, end);
  }
  bits |= run_bytes;
  size = bits & -bits;
  if (run_bytes > size) loops.insert(loops.begin(), {run_bytes / size, {size, size}, {kNone, kNone}, 0});
  return size;
}

// Writes one end of a piece.
class EndWriter {
 public:
  EndWriter(Tile& tile, const TileEnd& end, const ThreadMapping& mapping, const SharedLayout& layout)
      : tile_(tile),
        end_(end),
        loops_(end.loops),
        mapping_(mapping),
        layout_(layout),
        record_(tile.piece.ends[end.end]) {}

  // False if the counters do not fit their word.
  bool write(const End& own) {
    if (!lay_out_counters()) return false;
    record_.lanes = u32(mapping_.lanes);
    record_.lane_magic = magic_for(mapping_.lanes);
    record_.steps = u32(mapping_.steps);
    record_.groups = u32(mapping_.groups());
    record_.edge_teams = u8(mapping_.edge_teams());
    record_.lookup_count = u8(own.lookups.size());
    auto stride_for = [&](int lookup) {
      return [=](int i) { return loops_[i].lookup[end_.end] == lookup ? loops_[i].stride[end_.end] : 0; };
    };
    record_.sum = write_sum(stride_for(kNone), word_bytes(), true);
    record_.walk_stride = walk_stride(stride_for(kNone));
    write_run();
    for (int number = 0; number < record_.lookup_count; number++) {
      PieceLookup& lookup = tile_.lookups[end_.end].emplace_back();
      lookup.position = write_sum(stride_for(number), 0, false);
      for (const Axis& axis : mapping_.axes)
        lookup.is_in_lanes |= axis.lanes > 1 && loops_[axis.loop].lookup[end_.end] == number;
    }
    return true;
  }

  // Where `out` is an ordinary array, the factors were laid out for its own strides.
  PieceFactors factors(const Copy& copy, bool is_apart) {
    auto stride = [&](int i) { return loops_[i].at; };
    PieceFactors factors = {copy.at, walk_stride(stride), 0, {}, is_apart};
    if (is_apart) factors.sum = write_sum(stride, word_bytes(), false);
    for (int k = 0; k < mapping_.axes.size(); k++)
      if (const Axis& axis = mapping_.axes[k]; axis.rest() > 1)
        factors.spacing =
            std::gcd(factors.spacing, axis.lanes * (mapping_.is_run(k) ? word_bytes() : stride(axis.loop)));
    return factors;
  }

 private:
  Offset word_bytes() const { return mapping_.width * end_.size; }

  // The elements of the run in one index of its last loop.
  Offset inner_elements() const { return std::abs(loops_[mapping_.run.back()].stride[end_.end]) / end_.size; }

  // What so many indices of an axis add in shared memory.
  u32 shared_distance(int axis, Offset times) const {
    const Offset stride = layout_.strides[mapping_.axes[axis].loop];
    if (!mapping_.is_run(axis)) return u32(times * stride);
    return u32(end_.end == kFrom ? times * word_bytes() : times * mapping_.width / inner_elements() * stride);
  }

  template <class Stride>
  Offset walk_stride(Stride stride) const {
    if (mapping_.walk == kNone) return 0;
    const Axis& axis = mapping_.axes[mapping_.walk];
    return axis.lanes * (mapping_.is_run(mapping_.walk) ? word_bytes() : stride(axis.loop));
  }

  // The run and the walk always have a field, because a thread reads their lengths there.
  bool lay_out_counters() {
    u32 shift = 0;
    for (std::size_t i = 0; i < loops_.size(); i++) ones_.push(0);
    for (int k = 0; k < mapping_.axes.size(); k++) {
      const Axis& axis = mapping_.axes[k];
      const bool is_run = mapping_.is_run(k);
      const Offset unit = is_run ? inner_elements() : 1, extent = end_.box[axis.loop] * unit;
      // A lane's word may start almost a word late, and its counter is that of its last element.
      const Offset reach =
          is_run ? (axis.rest() * axis.lanes + 2) * mapping_.width : axis.rest() * axis.lanes;
      if (reach == extent && loops_[axis.loop].length % extent == 0 && k != mapping_.walk) continue;
      const u32 bits = 64 - __builtin_clzll(reach - 1);
      if (shift + bits >= kCounterBits) return false;
      ones_[axis.loop] = unit << shift;
      record_.bias += u32((1 << bits) - extent) << shift;
      record_.guards |= 1u << (shift + bits);
      const u32 field = ((2u << bits) - 1) << shift;
      if (is_run) record_.run_field = field;
      if (k == mapping_.walk) {
        record_.walk_field = field, record_.walk_guard = 1u << (shift + bits);
        record_.walk_shared = shared_distance(k, axis.lanes);
        record_.walk_counters = u32(axis.lanes * (is_run ? mapping_.width : 1)) << shift;
      }
      shift += bits + 1;
    }
    // These give one turn.
    if (mapping_.walk == kNone) record_.walk_guard = record_.walk_counters = 1;
    return true;
  }

  // `stride` gives each loop's weight, and `word_weight` is that of a run's word. Only the sum of an address
  // has the other two parts of a place.
  template <class Stride>
  Sum write_sum(Stride stride, Offset word_weight, bool is_place) {
    List<GridTerm, kMaxLoops> grid;
    auto is_empty = [](const GridTerm& term) { return !term.stride && !term.last_counters; };
    for (int i = 0; i < int(loops_.size()); i++) {
      const Offset extent = end_.box[i], length = loops_[i].length, tiles = ceil_div(length, extent);
      const GridTerm term = {stride(i) * extent, u32(tiles),
                             u32(is_place * ones_[i] * (tiles * extent - length))};
      if (tiles == 1) continue;
      if (is_empty(term) && !grid.empty() && is_empty(grid.back())) {
        grid.back().tiles *= term.tiles;
      } else {
        grid.push(term);
      }
    }
    if (!grid.empty() && is_empty(grid.back())) grid.truncate(grid.size() - 1);
    Sum sum = {append(tile_.terms, grid.begin(), grid.size()), u8(grid.size()), 0, 0};

    for (const bool is_lane : {true, false}) {
      ::Place<u64> last = {};
      Offset below = 1, last_extent = 0;
      for (int k = 0; k < mapping_.axes.size(); k++) {
        const Axis& axis = mapping_.axes[k];
        const Offset extent = is_lane ? axis.lanes : k == mapping_.walk ? 1 : axis.rest();
        if (extent == 1) continue;
        const Offset times = is_lane ? 1 : axis.lanes;
        ::Place<u64> weight = {u64(times * (mapping_.is_run(k) ? word_weight : stride(axis.loop))), 0, 0};
        if (is_place) {
          // A lane finds its own columns of the destination's run.
          weight.shared = is_lane && mapping_.is_run(k) && end_.end == kTo ? 0 : shared_distance(k, times);
          weight.counters = u32(times * (mapping_.is_run(k) ? mapping_.width : ones_[axis.loop]));
        }
        const ::Place<u64> folded = advanced(weight, -last_extent, last);
        const DigitTerm term = {Offset(folded.global), folded.counters, u16(folded.shared), magic_for(below)};
        if (term.stride || term.counters || term.shared)
          append(tile_.terms, &term), (is_lane ? sum.lane_terms : sum.step_terms)++;
        last = weight, below *= last_extent = extent;
      }
    }
    return sum;
  }

  // This must follow the sum of the address.
  void write_run() {
    const Numbers& run = mapping_.run;
    if (run.empty()) return;
    if (end_.end == kFrom) {
      // One more index of a reversed last loop cancels all but the run's length.
      for (int i : run)
        if (const Offset stride = loops_[i].stride[kFrom]; stride < 0)
          record_.run_start += int(stride * (i == run.back() ? -1 : end_.box[i] - 1));
      record_.run_sign = loops_[run.back()].stride[kFrom] < 0 ? -end_.size : 0;
      return;
    }
    List<ColumnTerm, 16> columns;
    Offset below = 1, covered = 0;
    for (int i : run) {
      columns.push({small_divider(below), u32(layout_.strides[i] - covered)});
      below *= end_.box[i], covered = end_.box[i] * layout_.strides[i];
    }
    append(tile_.terms, columns.begin(), record_.column_terms = u8(columns.size()));
  }

  Tile& tile_;
  const TileEnd& end_;
  const std::vector<CopyLoop>& loops_;
  const ThreadMapping& mapping_;
  const SharedLayout& layout_;
  PieceEnd& record_;
  Extents ones_;  // what an index of each loop adds to the counters
};

class Chooser {
 public:
  Chooser(const Plan& plan, const Copy& copy, const Kind& kind, const TileKey& key, const Channels* channels)
      : plan_(plan), copy_(copy), key_(key), loops_(copy.loops) {
    converts_ = kind.items.epilogue.present;
    channels_ = converts_ && plan.factors_vary && kind.factors != kNone ? channels : nullptr;
    sizes_[kFrom] = converts_ ? kind.items.src_size : widen(copy, loops_, kind.items.src_size, key);
    sizes_[kTo] = converts_ ? kind.items.dst_size : sizes_[kFrom];
    for (const Lookup& lookup : copy.ends[kFrom].lookups)
      has_marks_ |= lookup.step != kNone && plan.steps[lookup.step].is_partial;
  }

  Tile choose(Offset bytes) const {
    Loops seen;
    for (const CopyLoop& loop : loops_)
      seen.push({loop.is_plain() ? loop.length : std::min(loop.length, kMostLookedUp),
                 copy_.apparent_stride(loop, kFrom), copy_.apparent_stride(loop, kTo)});
    const Grower grower = {seen, source_order(seen), result_order(seen), kSectorBytes};

    // An end that has a step for each row needs the longer runs, to walk along.
    const bool favours_dst = copy_.ends[kFrom].lookups.empty() && !copy_.ends[kTo].lookups.empty();
    const bool has_rows = !copy_.ends[favours_dst].lookups.empty();
    const Offset size = sizes_[favours_dst], run = size > 4 ? 64 : size < 4 && has_rows ? 256 : 128;
    // A tile of one element always fits.
    for (Offset elements = std::min(bytes / sizes_[kFrom] >> has_marks_, 2 * bytes / sizes_[kTo]);;
         elements = elements * 3 / 4) {
      const Extents box = grower.grow(favours_dst ? kDst : kSrc, std::min(elements, run), elements);
      if (std::optional<Tile> tile = with_box(box, grower.src_order, grower.dst_order))
        return std::move(*tile);
    }
  }

  // The tile has all the fields of some rows. It is smaller than others, because its loads hold registers.
  Tile choose_for_fields(Offset bytes) const {
    const Offset count = loops_[0].length, rows = loops_[1].length;
    for (Offset most = kFieldRows * std::max<Offset>(1, bytes / 2 / (count * sizes_[kTo] * kFieldRows)); most;
         most /= 2) {
      const Extents box = {count, std::min(most, rows), 1};
      std::optional<Tile> tile = with_box(box, {1, 0}, {0, 1});
      if (!tile) continue;
      const Offset band_rows = aligned(ceil_div(box[1] * std::gcd(count, kWarps), kWarps), kFieldRows);
      tile->fields = {u64(rows),
                      {loops_[1].at, loops_[2].at},
                      u32(ceil_div(rows, box[1])),
                      u32(box[1]),
                      u32(band_rows),
                      u32(count),
                      magic_for(count),
                      tile->fields.field_shared};
      tile->piece.ends[kFrom].steps = 0;
      return std::move(*tile);
    }
    throw std::logic_error("one row of fields must fit a tile");
  }

 private:
  TileEnd describe(int end, const Extents& box, const Numbers& order) const {
    const Offset size = sizes_[end];
    TileEnd made = {
        loops_, box, end, {}, size, 1, key_.alignments[end], nullptr, 5, size < kPackedBytes ? 20 : 5};
    // What the source repeats is loaded once.
    for (int i : order)
      if (box[i] > 1 && (end == kTo || loops_[i].stride[end])) made.order.push(i);
    if (end == kTo) {
      made.width = key_.stores_singly ? 1 : packed_elements(sizes_[kFrom], size, converts_);
      made.channels = channels_;
      made.word_cost = converts_ ? 32 : 4 + 3 * made.width;
      made.element_cost = !converts_                             ? (size < kPackedBytes ? 10 : 6)
                          : made.width > 1 || key_.stores_singly ? 25
                                                                 : 14;
    } else if (!key_.is_in_table && copy_.kind != kNone) {
      made.width = packed_elements(size, size, false);
    }
    if (has_marks_) made.width = 1;
    return made;
  }

  std::optional<Tile> with_box(const Extents& box, const Numbers& src_order, const Numbers& dst_order) const {
    if (count(box) >= 1 << 16) return {};
    const TileEnd ends[] = {describe(kFrom, box, src_order), describe(kTo, box, dst_order)};
    const ThreadMapping mappings[] = {map_threads(ends[kFrom]), map_threads(ends[kTo])};
    if (!mappings[kFrom].exists() || !mappings[kTo].exists()) return {};
    Offset blocks = 1;
    for (int i = 0; i < box.size(); i++) blocks *= ceil_div(loops_[i].length, box[i]);
    const SharedLayout layout = lay_out_shared(ends, mappings, !converts_, blocks);

    Tile tile = {key_, blocks, 0, {}, std::vector<char>(converts_ * sizeof(PieceFactors)), {}, {}};
    const Offset tables = (mappings[kFrom].steps + mappings[kTo].steps) * kStepBytes +
                          converts_ * mappings[kTo].steps * kStepOffsetBytes;
    const Offset origin = aligned(tables - layout.span.low, kWidestElementBytes);
    // The tile's skew is less than a word.
    const Offset end = aligned(origin + layout.span.high + kPackedBytes - 1, kWidestElementBytes);
    tile.shared_bytes = end + has_marks_ * (end - origin);
    if (tile.shared_bytes > kMostSharedBytes) return {};

    EndWriter source(tile, ends[kFrom], mappings[kFrom], layout),
        target(tile, ends[kTo], mappings[kTo], layout);
    if (!source.write(copy_.ends[kFrom]) || !target.write(copy_.ends[kTo])) return {};
    if (converts_) {
      const PieceFactors factors = target.factors(copy_, plan_.has_virtual_out && channels_);
      std::memcpy(tile.terms.data(), &factors, sizeof factors);
    }
    if (!loops_.empty()) tile.fields.field_shared = u32(layout.strides[0]);
    tile.piece.origin = u16(origin);
    tile.piece.marks = u16(has_marks_ * (end - origin));
    tile.piece.rotation_mask = u8(layout.rotation_mask);
    tile.piece.element_bytes = u8(sizes_[kFrom]);
    tile.piece.is_in_table = key_.is_in_table;
    return tile;
  }

  const Plan& plan_;
  const Copy& copy_;
  const TileKey& key_;
  std::vector<CopyLoop> loops_;
  Offset sizes_[2];
  const Channels* channels_;
  bool converts_, has_marks_ = false;
};

}  // namespace

Offset tile_bytes(const Plan& plan, Offset sm_bytes) {
  Offset bytes = kTileBytes;
  while (bytes > kLeastTileBytes && (bytes * kLeastTiles > plan.bytes || bytes * kLeastResident > sm_bytes))
    bytes /= 2;
  return bytes;
}

Tile choose_tile(const Plan& plan, const Copy& copy, const TileKey& key, const Channels& channels,
                 Offset bytes) {
  return Chooser(plan, copy, plan.kinds[copy.kind], key, &channels).choose(bytes);
}

Tile choose_tile(const Plan& plan, const FieldGroup& group, const TileKey& key, Offset bytes) {
  const Offset size = group.rows.loops[0].stride[kTo];
  return Chooser(plan, group.rows, {{size, size, {}}, kNone}, key, nullptr).choose_for_fields(bytes);
}

}  // namespace cuttpy::pieces
