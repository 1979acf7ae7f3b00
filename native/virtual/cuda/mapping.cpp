#include "mapping.h"

#include <numeric>
#include <utility>

namespace cuttpy::pieces {
namespace {

using Axis = ThreadMapping::Axis;

// These count a warp's instructions, and about five for each cycle of the L1 cache.
constexpr Offset kStepCost = 25, kEdgesCost = 60, kFactorsCost = 60, kSegmentCost = 2;
// A block that leaves warps idle takes longer, so each mapping is charged for so many more.
constexpr Offset kSpareWarps = 2;
// A run of whole words ends at this length even if it is not aligned, so that shared memory can pad it.
constexpr Offset kLongRunBytes = 64;

class Search {
 public:
  explicit Search(const TileEnd& tile) : tile_(tile), loops_(tile.loops) {}

  ThreadMapping best() {
    if (tile_.width > 1) try_packed();
    Offset elements = 1;
    for (int i : tile_.order) elements *= tile_.box[i];
    if (best_.cost > elements * tile_.element_cost / kWarp) try_lanes(with_axes({}));
    return best_;
  }

 private:
  Offset stride(int loop) const { return loops_[loop].stride[tile_.end]; }
  int lookup(int loop) const { return loops_[loop].lookup[tile_.end]; }
  Offset word_bytes() const { return tile_.width * tile_.size; }

  // From one index of an axis to the next, in the result that the factors were laid out for.
  Offset factor_stride(const ThreadMapping& mapping, int k) const {
    return mapping.is_run(k) ? word_bytes() : std::abs(loops_[mapping.axes[k].loop].at);
  }

  bool changes_factors(Offset distance) const {
    for (u32 k = 0; tile_.channels && k < tile_.channels->count; k++) {
      const Channels::Level& level = tile_.channels->levels[k];
      if (u64(distance) < level.stride) continue;
      if (level.has_weight()) return true;
      distance %= level.stride;
    }
    return false;
  }

  // The run grows by one loop at a time, until its words are whole.
  void try_packed() {
    for (int i : tile_.order)
      if (lookup(i) != kNone && tile_.alignment.lookups < word_bytes()) return;
    Numbers run;
    Offset bytes = tile_.size;
    for (int i : tile_.order) {
      if (lookup(i) != kNone || (tile_.end == kFrom ? std::abs(stride(i)) : stride(i)) != bytes) return;
      if (tile_.channels && loops_[i].at != bytes) return;
      run.push(i);
      bytes *= tile_.box[i];
      const ThreadMapping mapping = with_axes(run);
      try_lanes(mapping);
      const bool is_whole_words = bytes % word_bytes() == 0;
      if (tile_.box[i] < loops_[i].length || !mapping.is_skewed || (is_whole_words && bytes >= kLongRunBytes))
        return;
    }
  }

  // Whether runs may start or end inside a word, even if no edge of the piece clips the tile.
  bool is_skewed(const Numbers& run) const {
    Offset bits = tile_.alignment.start | tile_.alignment.lookups;
    for (int i = 0; i < int(loops_.size()); i++) {
      if (run.has(i) && stride(i) < 0) return true;
      if (!run.has(i) && lookup(i) == kNone) bits |= stride(i);
    }
    return (bits | stride(run.back()) * tile_.box[run.back()]) % word_bytes();
  }

  // Each axis has the fewest lanes that it can.
  ThreadMapping with_axes(const Numbers& run) const {
    ThreadMapping mapping;
    Offset least_run_lanes = 1;
    if (!run.empty()) {
      mapping.run = run;
      mapping.width = tile_.width;
      mapping.is_skewed = is_skewed(run);
      mapping.has_edges = mapping.is_skewed || stride(run.back()) * loops_[run.back()].length % word_bytes();
      least_run_lanes = mapping.has_edges ? 2 * tile_.width : 1;
      const Offset inner = std::abs(stride(run.back())) / tile_.size;
      // A move along the destination's run has one stride in shared memory only if it spans the inner loops.
      mapping.axes.push({run.back(), std::max(inner * tile_.box[run.back()] / tile_.width, least_run_lanes),
                         1, tile_.end == kTo ? inner / std::gcd(inner, tile_.width) : 1});
    }
    for (int k = run.size(); k < tile_.order.size(); k++) {
      const int i = tile_.order[k];
      const bool keeps_skew = !run.empty() && lookup(i) == kNone;
      mapping.axes.push(
          {i, tile_.box[i], 1, keeps_skew ? word_bytes() / std::gcd(word_bytes(), stride(i)) : 1});
    }
    for (int k = 0; k < mapping.axes.size(); k++) {
      Axis& axis = mapping.axes[k];
      // A thread keeps its factors if it moves by whole pixels.
      if (const Offset each = factor_stride(mapping, k);
          changes_factors(each) && tile_.channels->cycle && lookup(axis.loop) == kNone) {
        const Offset cycle_bytes = tile_.channels->cycle * tile_.size;
        const Offset quantum = std::lcm(axis.quantum, cycle_bytes / std::gcd(cycle_bytes, each));
        if (quantum <= (k ? kWarp / 4 : kWarp)) axis.quantum = quantum;
      }
      axis.lanes = std::min(axis.extent, ceil_div(k ? 1 : least_run_lanes, axis.quantum) * axis.quantum);
      mapping.lanes *= axis.lanes;
    }
    return mapping;
  }

  // Gives the fastest axes about a warp's worth of lanes, or those of 2 or 4 warps.
  void try_lanes(const ThreadMapping& least) {
    if (least.lanes > kPieceThreads) return;
    Offset tried = 0;
    for (Offset wanted = kWarp; wanted <= kPieceThreads; wanted *= 2) {
      for (const bool evenly : {false, true}) {
        ThreadMapping mapping = least;
        Offset leading = 1;
        for (Axis& axis : mapping.axes) {
          mapping.lanes /= axis.lanes;
          const Offset room = std::min(wanted / leading, kPieceThreads / mapping.lanes);
          if (axis.extent <= room) {
            axis.lanes = axis.extent;
          } else if (room && lookup(axis.loop) == kNone) {
            const Offset even = ceil_div(ceil_div(axis.extent, ceil_div(axis.extent, room)), axis.quantum);
            axis.lanes =
                std::max(axis.lanes, std::min(room / axis.quantum, evenly ? even : room) * axis.quantum);
          }
          mapping.lanes *= axis.lanes;
          leading *= axis.lanes;
          if (axis.lanes < axis.extent) break;
        }
        if (std::exchange(tried, leading) != leading && !divides_a_lookup(mapping))
          try_walks(mapping, leading);
      }
    }
  }

  bool divides_a_lookup(const ThreadMapping& mapping) const {
    for (const Axis& a : mapping.axes)
      for (const Axis& b : mapping.axes)
        if (lookup(a.loop) != kNone && lookup(a.loop) == lookup(b.loop) && a.lanes > 1 && b.lanes < b.extent)
          return true;
    return false;
  }

  // `leading` lanes are neighbours in memory, as far as the strides allow.
  void try_walks(const ThreadMapping& mapping, Offset leading) {
    bool has_walk = false;
    for (int k = 0; k < mapping.axes.size(); k++)
      if (const Axis& axis = mapping.axes[k]; axis.lanes < axis.extent && lookup(axis.loop) == kNone)
        rate(mapping, k, leading), has_walk = true;
    if (!has_walk || tile_.channels) rate(mapping, kNone, leading);
  }

  void rate(ThreadMapping mapping, int walk, Offset leading) {
    bool steps_change_factors = false;
    for (int k = 0; k < mapping.axes.size(); k++) {
      const Axis& axis = mapping.axes[k];
      if (k == walk || axis.lanes == axis.extent) continue;
      mapping.steps *= axis.rest();
      steps_change_factors |= changes_factors(factor_stride(mapping, k) * axis.lanes);
    }
    if (mapping.steps > kMostTileSteps) return;

    const Offset unit_bytes = mapping.width * tile_.size;
    Offset turns = 1, turn_cost = mapping.run.empty() ? tile_.element_cost : tile_.word_cost;
    turn_cost += kSegmentCost * (ceil_div(kWarp, leading) - 1 + (leading * unit_bytes % kSectorBytes > 0));
    if ((mapping.walk = walk) != kNone) {
      // Threads for which there is no step share the walk.
      Axis& axis = mapping.axes[walk];
      const Offset spare = std::max<Offset>(1, kPieceThreads / (mapping.lanes * mapping.steps));
      mapping.lanes /= axis.lanes;
      mapping.lanes *= axis.lanes = std::min(axis.extent, axis.lanes * spare);
      turns = axis.rest();
      if (turns > 1 && changes_factors(factor_stride(mapping, walk) * axis.lanes)) turn_cost += kFactorsCost;
    }
    const Offset groups = mapping.groups(), rounds = ceil_div(mapping.steps, groups);
    Offset cost =
        rounds * (kStepCost + turns * turn_cost) + steps_change_factors * (rounds - 1) * kFactorsCost;
    if (mapping.is_skewed) {
      const Offset edge_turns = mapping.is_run(walk) ? 1 : ceil_div(turns, mapping.edge_teams());
      cost += kEdgesCost + rounds * (kStepCost + edge_turns * tile_.element_cost);
    }
    mapping.cost = cost * (ceil_div(mapping.lanes * groups, kWarp) + kSpareWarps);
    if (mapping.cost < best_.cost) best_ = mapping;
  }

  const TileEnd& tile_;
  const std::vector<CopyLoop>& loops_;
  ThreadMapping best_;
};

}  // namespace

Offset ThreadMapping::groups() const { return std::min(kPieceThreads / lanes, steps); }

Offset ThreadMapping::edge_teams() const {
  if (!has_edges) return 0;
  return walk == kNone || is_run(walk) ? 1 : std::min(axes[0].lanes / (2 * width), axes[walk].rest());
}

ThreadMapping map_threads(const TileEnd& tile) { return Search(tile).best(); }

}  // namespace cuttpy::pieces
