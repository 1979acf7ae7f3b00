// Joins a tiling to one problem's lengths and strides, as the plan of kernels/tiled.cu.
#include <numeric>

#include "launch.h"

namespace cuttpy {
namespace {

Offset product(const Extents& extents, const Numbers& loops) {
  Offset product = 1;
  for (int i : loops) product *= extents[i];
  return product;
}

Offset tail(const Problem& problem, const Tiling& tiling, int i) {
  return (problem.loops[i].length - 1) % tiling.box[i] + 1;
}

template <class Index>
class Filler {
 public:
  Filler(Launch& launch, const Problem& problem, const Tiling& tiling)
      : problem_(problem),
        loops_(problem.loops),
        tiling_(tiling),
        box_(tiling.box),
        plan_(launch.start_plan<TiledPlan<Index>>()) {
    plan_.src_bytes = problem.span(kSrc).bytes();
    plan_.src_origin = problem.src_start - launch.src_low;
    plan_.dst_origin = problem.dst_start - launch.dst_low;
  }

  void fill() {
    plan_.flags = tiling_.group_shift | kLoadsByRows;
    order_grid();
    write_grid();
    for (int ends = 0; ends < 4; ends++) write_size(ends);
    write_loads();
    write_aligned_loads();
    write_stores();
    write_columns();
    write_steps();
  }

 private:
  Loop in_boxes(int i) const {
    return {ceil_div(loops_[i].length, box_[i]), loops_[i].from * box_[i], loops_[i].to * box_[i]};
  }

  // The cut loops come first, because the kernel looks for clipped boxes only along the first two. In the
  // grouped order, each further loop continues the side whose runs are shorter so far, which is the side that
  // has the smallest stride left.
  void order_grid() {
    const BlockOrder order = tiling_.block_order;
    auto stride = [&](int i) {
      const Offset from = std::abs(loops_[i].from), to = std::abs(loops_[i].to);
      return order == BlockOrder::dst                  ? to
             : order == BlockOrder::src || box_[i] > 1 ? from
                                                       : std::min(from, to);
    };
    Numbers rest;
    for (int i = 0; i < loops_.size(); i++)
      if (box_[i] == 1 && loops_[i].length > 1) rest.push(i);
    grid_ = tiling_.cut;
    grid_.sort_by(stride);
    rest.sort_by(stride);
    for (int i : rest) grid_.push(i);
    // Only the first loop can be cut into strips.
    if (order == BlockOrder::grouped && grid_.size() > 1 && in_boxes(grid_[0]).length <= kStripWidth &&
        in_boxes(grid_[1]).length > kStripWidth)
      std::swap(grid_[0], grid_[1]);
  }

  void write_grid() {
    for (int i : grid_) outer_.push(in_boxes(i));
    // The kernel always divides by the first three loops.
    while (outer_.size() < 3) outer_.push({1, 0, 0});
    if (outer_.size() > kMostOuter) throw std::length_error("too many loops");
    plan_.outer_count = outer_.size();
    plan_.first_count = outer_[0].length;
    plan_.second_count = outer_[1].length;
    write_radixes(plan_.outer, outer_);
    if (tiling_.block_order == BlockOrder::grouped && grid_.size() > 1 && outer_[0].length > kStripWidth)
      write_strips();
  }

  void write_strips() {
    const Offset length = outer_[0].length, blocks = count(outer_) / length * kStripWidth;
    const Offset last = (length - 1) / kStripWidth;
    auto width = [](Offset boxes) { return Strips::Width{u32(boxes), divider<u32>(boxes)}; };
    plan_.flags |= kHasStrips;
    plan_.strips = {u32(blocks), u32(last), divider<u32>(blocks), width(kStripWidth),
                    width(length - last * kStripWidth)};
  }

  // Each bit of `ends` says that the box is the last along one of the grid's first two loops.
  void write_size(int ends) {
    Extents extents = box_;
    for (int k = 0; k < std::min(2, grid_.size()); k++)
      if (ends >> k & 1) extents[grid_[k]] = tail(problem_, tiling_, grid_[k]);
    Span run{0, problem_.src_size}, whole = run;
    for (int i : tiling_.src_run) run.stretch(extents[i], loops_[i].from);
    for (int i = 0; i < loops_.size(); i++) whole.stretch(extents[i], loops_[i].from);

    auto& size = plan_.sizes[ends];
    size.src_rows = product(extents, tiling_.src_rows);
    size.src_run_bytes = run.bytes();
    size.src_back = -run.low;
    size.tile_start = ceil_div(tiling_.front + run.low, kWordBytes) * kWordBytes;
    size.dst_run = product(extents, tiling_.column_loops);
    for (const auto [loop, shift, bits] : tiling_.counters)
      size.bias += u32((1 << bits) - (loop == kColumns ? size.dst_run : extents[loop])) << shift;
    size.safe_first = kWordBytes - whole.low;
    size.safe_count = std::max<Offset>(0, Offset(plan_.src_bytes) - whole.bytes() - 2 * kWordBytes);
  }

  void write_loads() {
    plan_.pitch = tiling_.pitch;
    plan_.group_shift = tiling_.group_shift;
    plan_.group_pad = tiling_.group_pad;
    plan_.row_lanes = tiling_.row_lanes;
    plan_.row_lanes_magic = ceil_div(Offset(1) << 31, tiling_.row_lanes);
    plan_.rows_at_once = tiling_.block_threads / tiling_.row_lanes;
    DigitWriter rows(plan_.src_rows);
    for (int i : tiling_.src_rows) rows.add(box_[i], loops_[i].from);
  }

  bool rows_are_aligned() const {
    Offset bytes = plan_.sizes[0].src_run_bytes | problem_.src_start | tiling_.src_alignment;
    for (int i : tiling_.src_rows) bytes |= loops_[i].from;
    for (const Loop& loop : outer_) bytes |= loop.from;
    return (bytes | tiling_.pitch) % kWordBytes == 0 && !plan_.src_origin && !tiling_.front;
  }

  void write_aligned_loads() {
    if (outer_.size() > 3 || tiling_.src_rows.size() > 1 || !rows_are_aligned()) return;
    const Offset row_bytes = plan_.sizes[0].src_run_bytes, box_bytes = plan_.sizes[0].src_rows * row_bytes;
    if (box_bytes < tiling_.block_threads * kWordBytes) return;
    AlignedLoads<Index>& loads = plan_.aligned_loads;
    u64 quotients = count(outer_);
    for (int k = 0; k < 2; k++) {
      const u64 length = outer_[k].length, whole = u64(1) << 32;
      quotients /= length;
      // Each quotient adds the rounding of `magic` to the product's low half, where it must stay under one
      // step.
      const u64 magic = quotients == 1 ? (whole - 1) / length : ceil_div(whole, length);
      if (quotients > 1 && quotients * (magic * length - whole) >= magic) return;
      const bool clips = k < grid_.size() && loops_[grid_[k]].length % box_[grid_[k]];
      loads.loops[k] = {u32(magic), clips ? u32((length - 1) * magic) : ~0u};
    }
    for (int k = 0; k < 3; k++) loads.strides[k] = plan_.outer[k].src;
    loads.row_magic = tiling_.src_rows.empty() ? 0 : small_divider(row_bytes);
    loads.block_bytes = tiling_.block_threads * kWordBytes;
    loads.src_gap = plan_.src_rows.digit[0].weight - row_bytes;
    loads.shared_gap = tiling_.pitch - row_bytes;
    loads.box_bytes = box_bytes;
    loads.group_pad = tiling_.group_pad;
    plan_.flags &= ~kLoadsByRows;
  }

  void write_stores() {
    plan_.warp_lanes = tiling_.warp_lanes;
    plan_.store_threads = tiling_.store_threads;
    plan_.store_columns = tiling_.store_columns;
    plan_.last_column = tiling_.last_column;
    plan_.rotation_mask = tiling_.rotation_mask;
    plan_.guard = 3 * kIdle;
    for (const Counter& counter : tiling_.counters) plan_.guard += 1u << (counter.shift + counter.bits);
    DigitWriter threads(plan_.threads), dst_runs(plan_.dst_runs);
    for (const Piece& piece : tiling_.threads) threads.add(piece.length, place(piece));
    if (tiling_.aligned) return;
    plan_.dst_rows = 1;
    for (const Numbers& loops : {tiling_.src_run, tiling_.src_rows})
      for (int i : loops) {
        if (tiling_.column_loops.has(i)) continue;
        plan_.dst_rows *= box_[i];
        dst_runs.add(box_[i], place({box_[i], shared_stride(i), 1, i}));
      }
  }

  void write_columns() {
    DigitWriter columns(plan_.columns);
    u32 rows = 1;
    for (int i : tiling_.column_loops) {
      const u32 stride = loops_[i].from;
      if (tiling_.src_run.has(i) || tiling_.linear_rows) {
        columns.add(box_[i], shared_stride(i));
      } else {
        columns.add(box_[i], (stride << kSkewShift) + (rows << kRowShift) + rows * plan_.pitch);
        rows *= box_[i];
      }
    }
  }

  // Each walk, or else the whole list, is padded with idle steps.
  void write_steps() {
    List<Place<Index>, kMostSteps> steps = {{0, 0, 0}};
    for (const Piece& piece : tiling_.steps)
      for (int below = steps.size(), index = 1; index < piece.length; index++)
        for (int i = 0; i < below; i++) steps.push(advanced(steps[i], index, place(piece)));
    Offset spacing = 0;
    for (const Piece& piece : tiling_.steps) spacing = std::gcd(spacing, dst_stride(piece));
    plan_.step_spacing = spacing;
    const int walk = tiling_.walk ? tiling_.walk : steps.size();
    const int padded = tiling_.walk ? tiling_.padded_walk : tiling_.step_count;
    if (tiling_.step_count > kMostSteps) throw std::length_error("too many steps");
    plan_.step_count = tiling_.step_count;
    plan_.walk = tiling_.padded_walk;
    for (int k = 0; k < tiling_.step_count; k++) {
      Place<Index>& step = plan_.steps[k];
      step = k % padded < walk ? steps[k / padded * walk + k % padded] : Place<Index>{0, 0, kIdle};
    }
  }

  // A loop that counts rows has a stride in shared memory only if the rows are linear.
  Offset shared_stride(int i) const {
    if (tiling_.src_run.has(i)) return loops_[i].from;
    Offset stride = tiling_.pitch;
    for (int k = 0; tiling_.src_rows[k] != i; k++) stride *= box_[tiling_.src_rows[k]];
    return stride;
  }

  Offset dst_stride(const Piece& piece) const {
    return piece.unit * (piece.loop == kColumns ? problem_.dst_size : loops_[piece.loop].to);
  }

  Place<Index> place(const Piece& piece) const {
    Place<Index> place = {Index(dst_stride(piece)), u32(piece.shared_stride), 0};
    for (const Counter& counter : tiling_.counters)
      if (counter.loop == piece.loop) place.counters = u32(piece.unit) << counter.shift;
    return place;
  }

  const Problem& problem_;
  const Loops& loops_;
  const Tiling& tiling_;
  const Extents& box_;
  Numbers grid_;  // the loops that have several boxes, the fastest first
  Loops outer_;   // the same, counted in boxes
  TiledPlan<Index>& plan_;
};

}  // namespace

bool Tiling::ends_well(const Problem& problem) const {
  if (!aligned || column_loops.empty()) return true;
  const int last = column_loops.back();
  return product(box, column_loops) / box[last] * tail(problem, *this, last) % width == 0;
}

Launch tiled_launch(const Problem& problem, const Tiling& tiling) {
  Launch launch(problem);
  launch.blocks = 1;
  for (int i = 0; i < problem.loops.size(); i++)
    launch.blocks *= ceil_div(problem.loops[i].length, tiling.box[i]);
  launch.threads = tiling.block_threads;
  launch.shared_bytes = tiling.shared_bytes;
  launch.choose_index(problem, launch.blocks);
  launch.index_bits == 32 ? Filler<u32>(launch, problem, tiling).fill()
                          : Filler<u64>(launch, problem, tiling).fill();
  return launch;
}

}  // namespace cuttpy
