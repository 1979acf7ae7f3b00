#include "cell.h"

#include <numeric>

namespace cuttpy {
namespace {

Offset lanes_for(Offset bytes) { return ceil_div(bytes, kLaneBytes); }

// How much of a loop over pieces of `bytes` to take, so that they nearly fill a few lanes.
Offset filling_extent(Offset bytes, Offset length) {
  constexpr Offset kMostExactLanes = 3, kMostWholeLanes = 8;
  Offset extent = kLaneBytes / (bytes & -bytes);
  if (extent * bytes > kMostExactLanes * kLaneBytes)
    for (extent = 2;
         8 * extent * bytes < 7 * kLaneBytes * lanes_for(extent * bytes) || extent * bytes < kLaneBytes;)
      extent++;
  if (length <= extent) return length;
  const Offset whole = lanes_for(length * bytes);
  return whole <= kMostWholeLanes && whole < ceil_div(length, extent) * lanes_for(extent * bytes) ? length
                                                                                                  : extent;
}

Offset group_instructions(u64 windows, Offset lanes) {
  const Offset count = __builtin_popcountll(windows), lookups = count * lanes;
  return 5 + lanes + 2 * lookups + (count <= kMostUnrolledWindows ? 3 : 6) * count;
}

}  // namespace

bool Cell::cut(const BoxLoops& loops, Offset unit, bool slack) {
  extents_.truncate(0);
  for (int i = 0; i < loops.size(); i++) extents_.push(1);

  // The result's run fills a lane.
  Offset run = unit;
  for (int i = 0; run < kLaneBytes; run *= extents_[i++]) {
    if (i == loops.size() || loops[i].to != run) return false;
    extents_[i] = filling_extent(run, loops[i].length);
  }

  // Whatever else a window would bring is used too.
  const Numbers by_source = source_order(loops);
  Offset reach = unit;
  for (int i : by_source) {
    const Offset stride = std::abs(loops[i].from);
    if (!stride || reach + stride > kLaneBytes) break;
    extents_[i] = std::clamp((kLaneBytes - reach) / stride + 1, extents_[i], loops[i].length);
    reach += (extents_[i] - 1) * stride;
  }

  // A broadcast's source can still be shorter than a window.
  span_ = {0, unit};
  for (int i = 0; i < loops.size(); i++) span_.stretch(extents_[i], loops[i].from);
  if (slack) span_.high = std::max(span_.high, span_.low + kLaneBytes);
  for (int i : by_source)
    for (; span_.bytes() < kLaneBytes && loops[i].from && extents_[i] < loops[i].length; extents_[i]++)
      span_.stretch(2, loops[i].from);
  if (span_.bytes() < kLaneBytes) return false;

  loops_.truncate(0);
  for (int i = 0; i < loops.size(); i++)
    if (extents_[i] > 1) loops_.push({extents_[i], loops[i].from, loops[i].to});
  unit_ = run_bytes_ = unit;
  bytes_ = unit * count(loops_);
  for (run_loops_ = 0; run_loops_ < loops_.size() && loops_[run_loops_].to == run_bytes_;)
    run_bytes_ *= loops_[run_loops_++].length;
  return lanes() <= kMaxCellLanes;
}

// Takes the bytes from the lowest address up, and opens a window at each one that none holds.
bool Cell::cover_source() {
  Step steps[kMaxCellLanes * kLaneBytes];  // `to` is a byte's number in the cell
  Offset strides[kMaxBoxLoops], filled = 1;
  for (Offset i = 0, stride = unit_; i < loops_.size(); stride *= loops_[i++].length) strides[i] = stride;
  steps[0] = {0, 0};
  Step first = {0, 0};
  for (int i : source_order(loops_)) {
    Step by = {loops_[i].from, strides[i]};
    if (by.from < 0) {
      first = {first.from + (loops_[i].length - 1) * by.from, first.to + (loops_[i].length - 1) * by.to};
      by = {-by.from, -by.to};
    }
    const Offset below = filled;
    for (; filled < below * loops_[i].length; filled++)
      steps[filled] = {steps[filled - below].from + by.from, steps[filled - below].to + by.to};
  }

  windows_.truncate(0);
  int window = 0;
  Offset start = span_.low;
  windows_.push(start);
  for (Offset i = 0; i < filled; i++) {
    for (Offset from = first.from + steps[i].from, to = first.to + steps[i].to, end = to + unit_; to < end;
         from++, to++) {
      if (u64(from - start) >= kLaneBytes) {
        for (window = 0; window < windows_.size() && u64(from - windows_[window]) >= kLaneBytes;) window++;
        if (window == kMaxCellWindows) return false;
        if (window == windows_.size()) windows_.push(std::min(from, span_.high - kLaneBytes));
        start = windows_[window];
      }
      window_of_[to] = u8(window);
      place_of_[to] = u8(from - start);
    }
  }
  return true;
}

bool Cell::group_lanes() {
  if (!cover_source()) return false;
  int filled = 0;
  for (; filled < run_lanes(); filled++)
    first_byte_[filled] = target_[filled] = std::min(filled * kLaneBytes, run_bytes_ - kLaneBytes);
  for (Offset i = run_loops_, bytes = run_bytes_; i < loops_.size(); bytes *= loops_[i++].length) {
    for (const int below = filled; filled < below * loops_[i].length; filled++) {
      first_byte_[filled] = first_byte_[filled - below] + bytes;
      target_[filled] = target_[filled - below] + loops_[i].to;
    }
  }

  groups_.truncate(0);
  for (int lane = 0; lane < filled; lane++) {
    Windows windows = 0;
    for (int byte = 0; byte < kLaneBytes; byte++)
      windows |= Windows(1) << window_of_[first_byte_[lane] + byte];
    auto alike = [&](const Group& group) {
      return group.windows == windows && group.lanes.size() < kMaxGroupLanes;
    };
    Group* const group = std::find_if(groups_.begin(), groups_.end(), alike);
    if (group == groups_.end()) groups_.push({windows, {}});
    group->lanes.push(u8(lane));
  }
  merge_groups();
  return true;
}

// Some lookups may then find nothing, but one pass loads each window once.
void Cell::merge_groups() {
  auto cost = [](const Group& group) { return group_instructions(group.windows, group.lanes.size()); };
  for (int i = 0; i < groups_.size(); i++) {
    for (int k = i + 1; k < groups_.size(); k++) {
      Group &kept = groups_[i], &other = groups_[k];
      const Windows windows = kept.windows | other.windows;
      const int lanes = kept.lanes.size() + other.lanes.size();
      if (lanes > kMaxGroupLanes || __builtin_popcountll(windows) > kMaxGroupWindows) continue;
      if (group_instructions(windows, lanes) > cost(kept) + cost(other)) continue;
      kept.windows = windows;
      for (u8 lane : other.lanes) kept.lanes.push(lane);
      groups_.erase(k--);
    }
  }
}

Offset Cell::instructions() const {
  Offset total = 0;
  for (const Group& group : groups_) total += group_instructions(group.windows, group.lanes.size());
  return total;
}

Offset Cell::mask_count() const {
  Offset total = 0;
  for (const Group& group : groups_) total += __builtin_popcountll(group.windows) * group.lanes.size();
  return total;
}

void Cell::write(LaneGroup* written, LookupMask* masks) const {
  for (const Group& group : groups_) {
    LaneGroup& out = *written++;
    out.masks = masks;
    out.windows = out.lanes = 0;
    for (int lane : group.lanes) out.to[out.lanes++] = target_[lane];
    for (Windows left = group.windows; left; left &= left - 1) {
      const u8 window = u8(__builtin_ctzll(left));
      out.from[out.windows++] = windows_[window];
      for (int lane : group.lanes) {
        typedef u8 Bytes __attribute__((vector_size(kLaneBytes)));
        auto of_lane = [&](const u8* all) { return load<Bytes>((const char*)all + first_byte_[lane]); };
        const Bytes mask = of_lane(window_of_) == window ? of_lane(place_of_) : Bytes{} + u8(0x80);
        store(masks->bytes, mask);
        store(masks++->bytes + kLaneBytes, mask);
      }
    }
  }
}

}  // namespace cuttpy
