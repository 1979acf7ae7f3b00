#include "micro_kernels.h"

#include <tuple>

#include "loops.h"

namespace cuttpy {
namespace {

// These are the costs of starting an inner loop, and of laying out a byte of a cell over a few calls.
constexpr Offset kStartInstructions = 10, kLayOutInstructions = 6;

void repeat_the_rest(MovePlan& plan, const BoxLoops& loops, const Numbers& order, const Leading& used) {
  for (int i : order)
    if (!used.has(i)) plan.repeats.push(loops[i]);
}

// Each of the next three completes `plan` and returns true, or leaves it and returns false.

bool as_strips(MovePlan& plan, const BoxLoops& loops, const Leading& leading, const Machine& machine) {
  const Offset unit = plan.unit_bytes;
  if (unit != 4 && unit != 8 && unit != 16) return false;
  const BoxLoops src = pick(loops, leading.src), dst = pick(loops, leading.dst);
  if (std::min(count(src), count(dst)) * unit < machine.least_strip_bytes) return false;
  plan.kernel = MicroKernel::strips;
  plan.along_src = src;
  plan.along_dst = dst;
  plan.instructions = count(loops) * unit / 4;
  repeat_the_rest(plan, loops, result_order(loops), leading);
  return true;
}

bool as_tiles(MovePlan& plan, const BoxLoops& loops, const Numbers& by_source, const Leading& leading,
              Offset blocks) {
  const Offset unit = plan.unit_bytes, full = kBlockBytes / unit;
  if (unit > 8 || unit & (unit - 1)) return false;
  const BoxLoops src = pick(loops, leading.src), dst = pick(loops, leading.dst);
  const Offset columns = count(src), rows = count(dst);
  if (std::min(columns, rows) < std::min<Offset>(full, kLeastTileSide)) return false;
  auto side = [&](Offset units) { return int(std::min(full, Offset(1) << (63 - __builtin_clzll(units)))); };
  plan.kernel = MicroKernel::tiles;
  plan.along_src = src;
  plan.along_dst = dst;
  const int tile_i = plan.tile_i = side(columns), block_rows = plan.tile_j = side(rows);
  // A wide tile costs about one and a half narrow ones.
  if (rows >= blocks * full && 3 * ceil_div(rows, blocks * full) <= 2 * ceil_div(rows, full))
    plan.tile_j = int(blocks * full);
  if (unit == 8 && (rows % kStackedRows == 0 || rows >= 4 * kStackedRows)) plan.tile_j = kStackedRows;
  repeat_the_rest(plan, loops, by_source, leading);

  const Offset zips = std::max<Offset>(block_rows, __builtin_ctz(block_rows) * block_rows * tile_i / full);
  const Offset stores = (block_rows < full ? 3 : 2) * tile_i;
  const Offset each_tile = kStartInstructions + (tile_i < full ? 4 : 2) * plan.tile_j +
                           (zips + stores) * ceil_div(plan.tile_j, blocks * full);
  const Offset each_band = kStartInstructions + ceil_div(columns, tile_i) * each_tile;
  const Offset bands = count(plan.repeats) * ceil_div(rows, plan.tile_j);
  plan.instructions = bands * each_band;

  // Evenly spaced rows need no entry each, but only one for each band.
  if (dst.size() == 1 && bands + plan.tile_j < rows) {
    plan.along_dst[0].length = plan.tile_j;
    const BoxLoops rest = plan.repeats;
    plan.repeats = dst;
    plan.pieces = {plan.tile_j};
    for (const Loop& loop : rest) plan.repeats.push(loop), plan.pieces.push(1);
  }
  return true;
}

// Cells go in pairs along the inner loop. That is the first in the source's order which pairs up well.
int paired_loop(const BoxLoops& loops, const BoxExtents& extents, const Numbers& order) {
  int best = order[0];
  Offset most = 0;
  for (int i : order) {
    const Offset cells = ceil_div(loops[i].length, extents[i]);
    if (cells % 2 == 0 || cells >= 7) return i;
    if (cells > most) most = cells, best = i;
  }
  return best;
}

// Replaces the plan so far if the shuffle is cheaper, the work of laying it out included.
void try_shuffle(MovePlan& plan, const BoxLoops& loops, bool slack, const Machine& machine) {
  Cell& cell = plan.cell;
  const Offset unit = plan.unit_bytes;
  if (unit >= kBlockBytes || plan.instructions < machine.least_shuffle_instructions) return;
  if (!cell.cut(loops, unit, slack)) return;
  const BoxExtents& extents = cell.extents();
  const Offset laying_out = kLayOutInstructions * cell.bytes();
  if (laying_out > plan.instructions || !cell.group_blocks()) return;

  Numbers order = result_order(loops);
  order.sort_by([&](int i) { return u64(std::abs(loops[i].from * extents[i])) - (extents[i] == 1); });
  const int paired = paired_loop(loops, extents, order);
  const Loop inner = loops[paired];
  const Offset apart = std::min(extents[paired], inner.length - extents[paired]);
  const Offset stride = extents[paired] + apart, pairs = ceil_div(inner.length, stride);
  const Offset pairs_in_turn = std::max(kLeastPairsInTurn, machine.turn_bytes / (2 * cell.bytes()));
  const Offset most = std::min(pairs_in_turn, inner.length / stride);
  const Offset steps = ceil_div(pairs, ceil_div(pairs, most));

  BoxLoops repeats = {inner};
  BoxExtents pieces = {steps * stride};
  Offset entries = ceil_div(inner.length, pieces[0]);
  for (int i : order) {
    if (i == paired) continue;
    repeats.push(loops[i]);
    pieces.push(extents[i]);
    entries *= ceil_div(loops[i].length, extents[i]);
  }
  const Offset instructions = entries * (steps * cell.instructions() + 5 * cell.group_count()) + laying_out;
  if (instructions >= plan.instructions || entries > machine.table_entries) return;
  plan.kernel = MicroKernel::shuffle;
  plan.instructions = instructions;
  plan.inner = {steps, stride * inner.from, stride * inner.to};
  plan.second_cell = {apart * inner.from, apart * inner.to};
  plan.along_src = plan.along_dst = {};
  plan.repeats = repeats;
  plan.pieces = pieces;
}

// The inner loop is the first that is long enough to pay for starting it, or else the longest.
void as_units(MovePlan& plan, const BoxLoops& loops, const Numbers& order) {
  const Offset unit = plan.unit_bytes;
  plan.kernel = MicroKernel::units;
  if (loops.empty()) return;
  auto pays = [&](int i) { return loops[i].length * std::max<Offset>(unit, 8) >= kLineBytes; };
  auto rank = [&](int i) { return std::tuple(loops[i].length, loops[i].from, loops[i].to); };
  const int* inner = std::find_if(order.begin(), order.end(), pays);
  if (inner == order.end())
    inner = std::max_element(order.begin(), order.end(), [&](int a, int b) { return rank(a) < rank(b); });
  plan.inner = loops[*inner];
  repeat_the_rest(plan, loops, order, {{*inner}, {}});
  const Offset each_unit = 2 + 2 * (unit & (unit - 1) ? 1 + ceil_div(unit, 32) : ceil_div(unit, 32));
  plan.instructions = count(plan.repeats) * (kStartInstructions + plan.inner.length * each_unit);
}

}  // namespace

// The micro-kernels walk the source, because it is further away than what they write to.
void plan_move(MovePlan& plan, BoxLoops loops, Offset unit, Ends ends, const Machine& machine) {
  if (!loops.empty() && loops[0].from == unit && loops[0].to == unit) {
    unit *= loops[0].length;
    loops.erase(0);
  }
  plan.unit_bytes = unit;
  const Numbers by_source = source_order(loops);
  const Leading leading = leading_loops(loops, by_source, unit);
  auto conflicts = [&](const Numbers& other_side, Side side) {
    return !other_side.empty() && loops[other_side[0]].*side % machine.conflict_stride_bytes == 0;
  };
  const bool strips_pay = (ends.fetches && unit < kBlockBytes) ||
                          (ends.into_result && conflicts(leading.src, kDst)) ||
                          (unit == kBlockBytes && (!ends.into_result || conflicts(leading.dst, kSrc)));
  if (strips_pay && as_strips(plan, loops, leading, machine)) return;

  if (!as_tiles(plan, loops, by_source, leading, machine.blocks))
    as_units(plan, loops, ends.into_result ? result_order(loops) : by_source);
  // No shuffle beats whole tiles.
  if (kHasLookup && 5 * plan.instructions > 2 * count(loops) * unit)
    try_shuffle(plan, loops, ends.from_scratch, machine);
}

void plan_strips(MovePlan& plan, const BoxLoops& loops, Offset unit, const Machine& machine) {
  plan.unit_bytes = unit;
  as_strips(plan, loops, leading_loops(loops, source_order(loops), unit), machine);
}

}  // namespace cuttpy
