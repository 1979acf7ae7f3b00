#include "terms.h"

#include <numeric>

#include "../../cuda/digits.h"

namespace cuttpy::pieces {
namespace {

using Axis = ThreadMapping::Axis;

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

}  // namespace

bool write_terms(Tile& tile, const Copy& copy, const TileEnd (&ends)[2], const ThreadMapping (&mappings)[2],
                 const SharedLayout& layout, bool converts, bool factors_are_apart) {
  tile.terms.resize(converts * sizeof(PieceFactors));
  EndWriter source(tile, ends[kFrom], mappings[kFrom], layout),
      target(tile, ends[kTo], mappings[kTo], layout);
  if (!source.write(copy.ends[kFrom]) || !target.write(copy.ends[kTo])) return false;
  if (converts) {
    const PieceFactors factors = target.factors(copy, factors_are_apart);
    std::memcpy(tile.terms.data(), &factors, sizeof factors);
  }
  return true;
}

}  // namespace cuttpy::pieces
