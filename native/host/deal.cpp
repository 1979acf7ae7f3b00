#include "deal.h"

#include <tuple>

namespace cuttpy {
namespace {

constexpr Offset kLaneBytes = 16;

BoxLoops pick(const BoxLoops& loops, const Numbers& numbers) {
  BoxLoops picked;
  for (int i : numbers) picked.push(loops[i]);
  return picked;
}

// Leading loops of each side, with none in both.
struct Leading {
  Numbers src, dst;

  bool has(int i) const { return src.has(i) || dst.has(i); }
};

// The shorter side has the first pick.
Leading leading_loops(const BoxLoops& loops, const Numbers& by_source, Offset unit) {
  const Numbers src = chain(loops, by_source, kSrc, unit),
                dst = chain(loops, result_order(loops), kDst, unit);
  Leading taken;
  for (Offset src_units = 1, dst_units = 1;;) {
    const int s = taken.src.size(), d = taken.dst.size();
    const bool src_can = s < src.size() && !taken.dst.has(src[s]);
    const bool dst_can = d < dst.size() && !taken.src.has(dst[d]);
    if (src_can && (!dst_can || src_units <= dst_units)) {
      taken.src.push(src[s]);
      src_units *= loops[src[s]].length;
    } else if (dst_can) {
      taken.dst.push(dst[d]);
      dst_units *= loops[dst[d]].length;
    } else {
      return taken;
    }
  }
}

// Each of the functions below completes `deal` and returns true, or leaves it and returns false.

// Applies if the leading loops only reorder a tiny block, and the next runs along such blocks.
bool as_blocks(Deal& deal, const BoxLoops& loops) {
  Offset bytes = deal.unit_bytes;
  for (int k = 0; k < loops.size() && loops[k].to == bytes && bytes <= kMaxBlockLanes * kLaneBytes; k++) {
    if (k > 0 && loops[k].from == bytes && loops[k].length >= 4 * ceil_div(kLaneBytes, bytes)) {
      const BoxLoops inside(loops.begin(), loops.begin() + k);
      if (chain(inside, source_order(inside), kSrc, deal.unit_bytes).size() == k) {
        deal.move = Move::blocks;
        deal.tile_i = int(ceil_div(kLaneBytes, bytes));
        deal.inner = loops[k];
        deal.along_src = inside;
        deal.repeats = BoxLoops(loops.begin() + k + 1, loops.end());
        return true;
      }
    }
    bytes *= loops[k].length;
  }
  return false;
}

bool as_strips(Deal& deal, const BoxLoops& loops, const Leading& leading, const Machine& machine) {
  const Offset unit = deal.unit_bytes;
  if (unit != 4 && unit != 8 && unit != 16) return false;
  const BoxLoops src = pick(loops, leading.src), dst = pick(loops, leading.dst);
  if (std::min(count(src), count(dst)) * unit < machine.least_strip_bytes) return false;
  deal.move = Move::strips;
  deal.along_src = src;
  deal.along_dst = dst;
  for (int i = 0; i < loops.size(); i++)
    if (!leading.has(i)) deal.repeats.push(loops[i]);
  return true;
}

// Applies if one side is pixels of a few channels, narrower than a lane, that follow one another. The
// other side keeps only the loop over the pixels.
bool as_channels(Deal& deal, const BoxLoops& loops, Leading& leading) {
  const Offset unit = deal.unit_bytes;
  for (const Side side : {kSrc, kDst}) {
    Numbers &narrow = side == kSrc ? leading.src : leading.dst,
            &wide = side == kSrc ? leading.dst : leading.src;
    const Loop pixels = loops[wide[0]];
    if (pixels.*side >= kLaneBytes || pixels.length * unit < kLaneBytes || kLaneBytes % unit) continue;
    const BoxLoops channels = pick(loops, narrow);
    if (count(channels) > kMaxChannels || pixels.*side != count(channels) * unit) continue;
    deal.move = side == kSrc ? Move::split : Move::merge;
    (side == kSrc ? deal.along_src : deal.along_dst) = channels;
    deal.inner = pixels;
    wide.truncate(1);
    return true;
  }
  return false;
}

bool as_tiles(Deal& deal, const BoxLoops& loops, const Leading& leading, Offset lanes) {
  const Offset unit = deal.unit_bytes, full = kLaneBytes / (unit % 3 ? unit : unit / 3 * 4);
  const BoxLoops src = pick(loops, leading.src), dst = pick(loops, leading.dst);
  const Offset columns = count(src), rows = count(dst);
  if (std::min(columns, rows) < (unit == 3 ? 4 : 2)) return false;
  auto side = [&](Offset units) { return int(std::min(full, Offset(1) << (63 - __builtin_clzll(units)))); };
  deal.move = Move::tiles;
  deal.along_src = src;
  deal.along_dst = dst;
  deal.tile_i = side(columns);
  deal.tile_j = side(rows);
  // A wide tile costs about one and a half narrow ones.
  if (rows >= lanes * full && 3 * ceil_div(rows, lanes * full) <= 2 * ceil_div(rows, full))
    deal.tile_j = int(lanes * full);
  if (unit == 8 && (rows % kStackedRows == 0 || rows >= 4 * kStackedRows)) deal.tile_j = kStackedRows;
  return true;
}

// The first loop that is long enough to pay for starting it, or else the longest.
int innermost(const BoxLoops& loops, const Numbers& by_source, Offset unit) {
  for (int i : by_source)
    if (loops[i].length * std::max<Offset>(unit, 8) >= kLineBytes) return i;
  auto rank = [&](int i) { return std::tuple(loops[i].length, loops[i].from, loops[i].to); };
  return *std::max_element(by_source.begin(), by_source.end(),
                           [&](int a, int b) { return rank(a) < rank(b); });
}

}  // namespace

Deal deal_box(BoxLoops loops, Offset unit, bool direct, const Machine& machine) {
  if (!loops.empty() && loops[0].from == unit && loops[0].to == unit) {
    unit *= loops[0].length;
    loops.erase(0);
  }
  Deal deal;
  deal.unit_bytes = unit;
  if (as_blocks(deal, loops)) return deal;

  const Numbers by_source = source_order(loops);
  Leading used = leading_loops(loops, by_source, unit);
  const bool two_sides = !used.src.empty() && !used.dst.empty();
  const bool crowded = two_sides && direct && loops[used.src[0]].to % machine.crowded_bytes == 0;
  if ((crowded || unit == kLaneBytes) && as_strips(deal, loops, used, machine)) return deal;

  const bool has_tiles = two_sides && unit <= 8 && unit != 5 && unit != 7;
  if (!has_tiles || !(as_channels(deal, loops, used) || as_tiles(deal, loops, used, machine.lanes))) {
    deal.move = Move::units;
    if (loops.empty()) return deal;
    used = {{innermost(loops, by_source, unit)}, {}};
    deal.inner = loops[used.src[0]];
  }
  // The micro-kernels walk the source, because it is further away than what they write to.
  for (int i : by_source)
    if (!used.has(i)) deal.repeats.push(loops[i]);
  return deal;
}

Deal deal_strips(const BoxLoops& loops, Offset unit, const Machine& machine) {
  Deal deal;
  deal.unit_bytes = unit;
  as_strips(deal, loops, leading_loops(loops, source_order(loops), unit), machine);
  return deal;
}

}  // namespace cuttpy
