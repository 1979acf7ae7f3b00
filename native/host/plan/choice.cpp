// The choice for a shape's first calls, and for each block of a batch: one box, grown as the planner grows
// its many, with nothing ranked.
#include "../program.h"

namespace cuttpy {
namespace {

// Extends the box along `order` until it has about `elements`. True if it ran out of loops first.
bool extend(Extents& box, const Loops& loops, const Numbers& order, Offset elements) {
  constexpr Offset kWholeTiles = 32;
  Offset size = 1;
  for (Offset extent : box) size *= extent;
  for (int i : order) {
    size /= box[i];
    const Offset length = loops[i].length, room = std::max<Offset>(1, elements / size);
    if (2 * length >= 3 * room) {
      const Offset even = ceil_div(length, (2 * length + room) / (2 * room));
      const Offset extent = even < kWholeTiles ? even : ceil_div(even, kWholeTiles) * kWholeTiles;
      box[i] = std::clamp(extent, box[i], length);
      if (box[i] < length) return false;
    }
    size *= box[i] = length;
  }
  return true;
}

Extents grow(const Loops& loops, Offset src_run_elements, Offset elements) {
  Extents box;
  for (int i = 0; i < loops.size(); i++) box.push(1);
  const Numbers by_source = source_order(loops);
  extend(box, loops, by_source, src_run_elements);
  if (extend(box, loops, result_order(loops), elements)) extend(box, loops, by_source, elements);
  return box;
}

bool has_columns(const Problem& problem, const Machine& machine) {
  if (problem.bytes() < machine.least_fetched_bytes || problem.loops.size() < 2) return false;
  const Loop across = problem.loops[source_order(problem.loops)[0]];
  return std::abs(across.from) == problem.src_size && std::abs(across.to) >= machine.long_run_bytes;
}

}  // namespace

bool result_rows_conflict(const Loops& loops, Offset unit) {
  constexpr Offset kSets = 64;
  // Tiles of 2-byte elements already suffer from a set that is just full.
  const Offset most = unit == 2 ? kCacheWays - 1 : kCacheWays;
  List<Offset, kLineBytes> rows = {0};
  for (int i : source_order(loops)) {
    const Offset below = rows.size(), length = std::min(loops[i].length, kLineBytes / unit);
    if (length < 2) break;
    unit *= length;
    if (std::abs(loops[i].to) < kLineBytes) continue;
    while (rows.size() < below * length) rows.push(rows[rows.size() - int(below)] + loops[i].to);
  }
  u8 lines[kSets] = {};
  return std::any_of(rows.begin(), rows.end(),
                     [&](u64 row) { return ++lines[row / kLineBytes % kSets] > most; });
}

void lay_out_by_rule(Program& program, const Problem& problem, const Machine& machine) {
  const Loops& loops = problem.loops;
  const Offset elements = problem.elements(), kept = problem.kept_run(), size = problem.src_size;
  const Offset moved_bytes = elements * (size + problem.dst_size);
  // The processor fetches such runs ahead by itself.
  const bool streak = kept * size >= machine.rule_box_bytes;
  const bool in_cache = moved_bytes <= (streak ? machine.sequential_cached_bytes : machine.cached_bytes);
  Offset dst_run = 1;
  for (const Loop& loop : loops) {
    if ((-loop.to < machine.long_run_bytes ? std::abs(loop.to) : loop.to) != dst_run * problem.dst_size)
      break;
    dst_run *= loop.length;
  }

  Choice choice;
  choice.prefetch = !in_cache;
  choice.nontemporal = !in_cache && dst_run * problem.dst_size >= machine.long_run_bytes;
  if (kept * size >= machine.long_run_bytes || kept == elements) {
    choice.route = Route::runs;
  } else if (problem.epilogue.present) {
    choice.route = dst_run > kept ? Route::staged : Route::runs;
  } else {
    const bool rows_conflict = elements * size > machine.rule_cached_box_bytes &&
                               dst_run * size >= machine.long_run_bytes && result_rows_conflict(loops, size);
    choice.route = choice.nontemporal || rows_conflict ? Route::staged : Route::direct;
    choice.prefetch |= rows_conflict && machine.follows_pages && moved_bytes > machine.l2_bytes;
  }

  Offset most = (in_cache ? machine.rule_cached_box_bytes : machine.rule_box_bytes) / size;
  Offset run = machine.rule_run_bytes / size;
  if (machine.follows_pages && choice.route == Route::direct && has_columns(problem, machine)) {
    run = kLineBytes / size;
    most = (size == 4 || size == 8 ? machine.strip_box_bytes : machine.column_box_bytes) / size;
  }
  if (elements <= std::max(most, machine.table_entries)) {
    for (const Loop& loop : loops) choice.box.push(loop.length);
    if (program.lay_out(problem, choice, machine)) return;
  }
  // A box of one element always fits.
  for (;; most = std::max<Offset>(1, most / 4)) {
    choice.box = grow(loops, std::min(most, run), most);
    if (program.lay_out(problem, choice, machine)) return;
  }
}

}  // namespace cuttpy
