// Lays a program out: the loops over boxes, and the tables of each of a box's shapes. A box has up to four,
// because the last along each of two cut loops may be short.
#include "../program.h"
#include "loops.h"

namespace cuttpy {
namespace {

constexpr Offset kMostBoxElements = Offset(1) << kMaxBoxLoops;

bool suits(const Problem& problem, const Choice& choice) {
  if (choice.box.size() != problem.loops.size()) return false;
  if (choice.route == Route::direct && problem.epilogue.present) return false;
  Offset elements = 1, tails = 0;
  for (int i = 0; i < choice.box.size(); i++) {
    const Offset extent = choice.box[i], length = problem.loops[i].length;
    if (extent < 1 || extent > std::min(length, kMostBoxElements)) return false;
    if ((elements *= extent) > kMostBoxElements) return false;
    tails += extent < length && length % extent;
  }
  return tails <= 2;
}

// Whether rows share a few sets of the L1 cache. Those that are nearly a multiple of the stride apart do too.
bool rows_conflict(Offset stride, const Machine& machine) {
  constexpr Offset kNearly = 8;
  return (std::abs(stride) + kNearly) % machine.conflict_stride_bytes <= 2 * kNearly;
}

// Rows that are an odd number of lines apart spread over all of the cache's sets.
Offset spread(Offset row_bytes) {
  return row_bytes > kLineBytes ? (ceil_div(row_bytes, kLineBytes) | 1) * kLineBytes : row_bytes;
}

// Whether two runs that a group fills together stay at about the same place in their pages.
bool runs_alias(const BlockGroup& group, const Machine& machine) {
  for (int a = 0; a < group.blocks; a++) {
    for (int b = 0; b < a; b++) {
      const Offset apart = std::abs(group.to[a] - group.to[b]), near = machine.alias_bytes;
      if (apart > near && (apart + near) % machine.alias_period_bytes < 2 * near) return true;
    }
  }
  return false;
}

// Non-temporal stores must be aligned, and must finish each line soon after they begin it.
bool allows_nontemporal(const Move& move, const Machine& machine) {
  if (move.kernel != MicroKernel::shuffle || move.group_count > 1) return false;
  const BlockGroup& group = move.groups[0];
  if (group.blocks > kMostNontemporalBlocks || group.windows > kMostUnrolledWindows) return false;
  if (move.inner.length * move.inner.to < machine.long_run_bytes || runs_alias(group, machine)) return false;
  Offset bits = move.inner.to | move.second_cell.to;
  for (int block = 0; block < group.blocks; block++) bits |= group.to[block];
  const bool continues =
      move.second_cell.to == kBlockBytes || move.second_cell.to == group.blocks * kBlockBytes;
  return bits % kBlockBytes == 0 && continues && move.inner.to == 2 * move.second_cell.to;
}

// This splits a move in two, through a buffer that holds the source densely, forwards and in its own order.
struct Packing {
  BoxLoops into, out_of;
  Offset bytes;
  bool helps;  // The source starts with a gap or backwards, or it is shorter than a window.
};

Packing pack_loops(const BoxLoops& loops, Offset unit) {
  Packing packing = {{}, loops, unit, false};
  for (int i : source_order(loops)) {
    const auto [length, from, to] = loops[i];
    if (!from) break;
    packing.helps |= packing.bytes < kBlockBytes && from != packing.bytes;
    packing.out_of[i].from = packing.bytes;
    BoxLoops& into = packing.into;
    if (!into.empty() && into.back().length * into.back().from == from) {
      into.back().length *= length;
    } else {
      into.push({length, from, packing.bytes});
    }
    packing.bytes *= length;
  }
  packing.helps |= packing.bytes < kBlockBytes;
  return packing;
}

}  // namespace

bool Program::lay_out(const Problem& problem, const Choice& choice, const Machine& machine) {
  if (!suits(problem, choice)) return false;
  src_start_ = problem.src_start;
  dst_start_ = problem.dst_start;
  bytes_ = problem.bytes();
  bytes_per_thread_ = choice.route == Route::runs ? machine.run_bytes_per_thread : machine.bytes_per_thread;
  most_entries_ = machine.table_entries;
  fits_ = true;
  memory_.release();
  taken_bytes_ = 0;
  recipe_.stage_bytes = recipe_.chains = 0;
  recipe_.prefetch = choice.prefetch;
  recipe_.nontemporal = choice.nontemporal;
  recipe_.epilogue = problem.epilogue;
  recipe_.find_fused = machine.find_fused;
  if (choice.route == Route::lines) return lay_out_lines(problem, choice, machine);

  // Walking a reversed source forwards suits tiles, but not where it breaks the result into short runs.
  const Offset short_bytes = choice.route == Route::direct ? kLineBytes : machine.long_run_bytes;
  auto cuts_short = [&](const Loop& loop) { return loop.to < 0 && -loop.to < short_bytes; };
  if (std::none_of(problem.loops.begin(), problem.loops.end(), cuts_short))
    return lay_out_boxes(problem, choice, machine);
  Problem turned = problem;
  for (Loop& loop : turned.loops) {
    if (!cuts_short(loop)) continue;
    src_start_ += (loop.length - 1) * loop.from;
    dst_start_ += (loop.length - 1) * loop.to;
    loop = {loop.length, -loop.from, -loop.to};
  }
  return lay_out_boxes(turned, choice, machine);
}

bool Program::lay_out_boxes(const Problem& problem, const Choice& choice, const Machine& machine) {
  run_tasks_ = machine.run_boxes;
  // Boxes go in the destination's order, so that runs join up.
  outer_.clear();
  Numbers tailed;
  for (int i = 0; i < problem.loops.size(); i++) {
    const auto [length, from, to] = problem.loops[i];
    const Offset extent = choice.box[i];
    if (extent == length) continue;
    const int edge = length % extent ? 1 << tailed.size() : 0;
    outer_.push_back({ceil_div(length, extent), from * extent, to * extent, 1, 0, edge});
    if (edge) tailed.push(i);
  }
  for (int edges = 0; edges < 1 << tailed.size(); edges++) {
    Extents extents = choice.box;
    for (int k = 0; k < tailed.size(); k++)
      if (edges >> k & 1) extents[tailed[k]] = problem.loops[tailed[k]].length % choice.box[tailed[k]];
    lay_out_box(recipe_.boxes[edges], problem, choice, extents, machine);
    if (!fits_) return false;
  }
  if (choice.route == Route::direct && choice.nontemporal && !is_nontemporal_throughout()) return false;
  const bool in_bands = machine.reads_in_bands && choice.nontemporal;
  plan_sweeps(in_bands || choice.route == Route::runs ? machine.long_sweep_bytes : machine.sweep_bytes,
              machine);
  return recipe_.stage_bytes <= machine.most_stage_bytes;
}

void Program::lay_out_box(Box& box, const Problem& problem, const Choice& choice, const Extents& extents,
                          const Machine& machine) {
  BoxLoops loops;
  for (int i = 0; i < extents.size(); i++)
    if (extents[i] > 1) loops.push({extents[i], problem.loops[i].from, problem.loops[i].to});
  const Table once = table({});
  box.pack.kernel = box.move.kernel = MicroKernel::none;
  box.bytes = count(loops) * problem.src_size;
  box.flushed = {once, 0};
  box.runs_per_chain = 1;
  box.summed = {once, once, once};

  const auto [run, starts] = source_runs(loops, problem.src_size);
  box.src_low = run.low;
  box.src_runs = {choice.prefetch ? table(starts) : once, run.bytes()};

  if (choice.route == Route::direct) {
    lay_out_moves(box, loops, problem.src_size, 0, machine);
    box.move.nontemporal = choice.nontemporal && allows_nontemporal(box.move, machine);
  } else if (choice.route == Route::staged) {
    lay_out_stage(box, problem, loops, machine);
  } else {
    const int kept = problem.kept_run() > 1 && extents[0] > 1;
    box.flushed = {table({loops.begin() + kept, loops.end()}), (kept ? extents[0] : 1) * problem.dst_size};
    for (int i : chain(loops, result_order(loops), kDst, problem.dst_size))
      if (i >= kept) box.runs_per_chain *= loops[i].length;
  }
  if (choice.nontemporal)
    recipe_.chains = std::max(recipe_.chains, box.flushed.starts.count / box.runs_per_chain);
}

bool Program::is_nontemporal_throughout() const {
  const Move& move = recipe_.boxes[0].move;
  Offset bits = dst_start_;
  for (const Outer& outer : outer_) bits |= outer.dst;
  for (Offset i = 0; i < move.repeats.count; i++) bits |= move.repeats.entries[i].to;
  return move.nontemporal && bits % kBlockBytes == 0;
}

// The stage holds the destination's runs as rows. In the source's order, the rows that a tile writes are
// neighbours.
void Program::lay_out_stage(Box& box, const Problem& problem, const BoxLoops& loops, const Machine& machine) {
  int run = chain(loops, result_order(loops), kDst, problem.dst_size).size();
  // Where rows that touch in the destination would share cache sets in the stage, they stay apart there.
  const Numbers by_source = source_order(loops);
  const int rows = run ? by_source[0] : 0;
  if (rows && rows < run && loops[rows].length > kCacheWays &&
      loops[rows].to / problem.dst_size * problem.src_size % machine.conflict_stride_bytes == 0) {
    run = rows;
    box.runs_per_chain = loops[rows].length;
  }
  BoxLoops staged, starts;
  Offset bytes = problem.src_size;
  for (int i = 0; i < run; i++) {
    staged.push({loops[i].length, loops[i].from, bytes});
    bytes *= loops[i].length;
  }
  const Offset run_bytes = count(staged) * problem.dst_size;
  if (run < loops.size()) bytes = spread(bytes);
  for (int i : by_source) {
    if (i < run) continue;
    staged.push({loops[i].length, loops[i].from, bytes});
    starts.push({loops[i].length, bytes, loops[i].to});
    bytes *= loops[i].length;
  }
  // An epilogue takes the runs of one channel together, since they have the same factors.
  if (problem.epilogue.present && box.runs_per_chain == 1 && !starts.empty() &&
      starts[0].length <= kCacheWays)
    starts.sort_by([](const Loop& loop) { return std::abs(loop.to); });
  box.flushed = {table(starts), run_bytes};
  lay_out_moves(box, staged, problem.src_size, bytes, machine);

  const Epilogue& epilogue = problem.epilogue;
  if (epilogue.present && epilogue.from == epilogue.to && problem.src_size >= 4 && !epilogue.conjugate) {
    MovePlan strips;
    plan_strips(strips, loops, problem.src_size, machine);
    // Out of cache, strips beat the stage only if they have a few long rows, which takes wide items.
    const Offset row_bytes = count(strips.along_dst) * problem.src_size;
    if (recipe_.prefetch && (problem.src_size < 8 || row_bytes <= 3 * machine.long_run_bytes)) return;
    box.summed = {table(strips.along_src), table(strips.along_dst), table(strips.repeats)};
  }
}

// Plans the move, and a pack before it if the two together are cheaper. With no stage, it writes the result.
void Program::lay_out_moves(Box& box, const BoxLoops& loops, Offset unit, Offset stage_bytes,
                            const Machine& machine) {
  const bool fetches = !stage_bytes && machine.writes_in_columns && bytes_ >= machine.least_fetched_bytes;
  box.pack.fetches = false;
  box.move.fetches = fetches;
  MovePlan alone;
  plan_move(alone, loops, unit, {!stage_bytes, false, fetches}, machine);
  recipe_.stage_bytes = std::max(recipe_.stage_bytes, stage_bytes);
  // Two moves never beat whole tiles.
  if (alone.instructions > machine.least_pack_instructions && 5 * alone.instructions > 2 * box.bytes) {
    const Packing packing = pack_loops(loops, unit);
    if (packing.helps) {
      MovePlan pack, after;
      plan_move(pack, packing.into, unit, {false, false, false}, machine);
      plan_move(after, packing.out_of, unit, {!stage_bytes, true, fetches}, machine);
      if (pack.instructions + after.instructions + packing.bytes / 8 < alone.instructions) {
        box.pack_at = ceil_div(stage_bytes, kLineBytes) * kLineBytes;
        recipe_.stage_bytes = std::max(recipe_.stage_bytes, box.pack_at + packing.bytes + kBlockBytes);
        set_move(box.pack, pack, machine);
        return set_move(box.move, after, machine);
      }
    }
  }
  set_move(box.move, alone, machine);
}

void Program::set_move(Move& move, const MovePlan& plan, const Machine& machine) {
  move.kernel = plan.kernel;
  move.unit_bytes = plan.unit_bytes;
  move.tile_i = plan.tile_i;
  move.tile_j = plan.tile_j;
  move.inner = plan.inner;
  move.nontemporal = false;
  move.rows_conflict = !plan.along_dst.empty() && rows_conflict(plan.along_dst[0].from, machine);
  move.along_src = table(plan.along_src);
  move.along_dst = table(plan.along_dst);
  move.repeats = table(plan.repeats, plan.pieces);
  if (move.kernel != MicroKernel::shuffle) return;
  BlockGroup* const groups = take<BlockGroup>(plan.cell.group_count());
  plan.cell.write(groups, take<LookupMask>(plan.cell.mask_count()));
  move.second_cell = plan.second_cell;
  move.groups = groups;
  move.group_count = plan.cell.group_count();
  move.repeat_bytes = 2 * plan.cell.bytes() * move.inner.length;
  move.repeats_in_turn =
      std::max(machine.turn_bytes / move.repeat_bytes, ceil_div(kLeastPairsInTurn, 2 * move.inner.length));
}

// A box uses only part of each source page that it touches. Its neighbours use the rest, and go next, while
// the TLB still knows those pages.
void Program::plan_sweeps(Offset reach, const Machine& machine) {
  Loops loops;
  for (const Outer& outer : outer_) loops.push({outer.count, outer.src, outer.dst});
  recipe_.outer = outer_.data();
  recipe_.outer_count = loops.size();
  recipe_.sweep_boxes = 1;
  recipe_.carries = recipe_.chains;
  tasks_ = count(loops);
  if (tasks_ < 2 * machine.least_sweeps) return;

  const Box& box = recipe_.boxes[0];
  const Offset chains = box.flushed.starts.count / box.runs_per_chain;
  Offset room = std::min(machine.table_entries / chains, tasks_ / machine.least_sweeps);
  // A broadcast loop goes first of all: it finds the same source again.
  Numbers order = result_order(loops);
  order.sort_by([&](int i) { return std::abs(loops[i].from); });
  for (int i : order) {
    const Offset length = loops[i].length;
    const Offset most = std::min(room, reach / std::max<Offset>(1, std::abs(loops[i].from)));
    if (most < 2) break;
    const Offset sweep = outer_[i].sweep = ceil_div(length, ceil_div(length, most));
    room /= sweep;
    recipe_.sweep_boxes *= sweep;
    tasks_ = tasks_ / length * ceil_div(length, sweep);
    if (i == 0 && loops[0].to == box.flushed.bytes * box.runs_per_chain) continue;
    outer_[i].carries = recipe_.carries;
    recipe_.carries *= sweep;
  }
}

Table Program::table(const BoxLoops& loops, const BoxExtents& pieces) {
  static constexpr Offsets kOnce = {0, 0};
  Offset entries = 1;
  for (int k = 0; k < loops.size(); k++)
    entries *= pieces.empty() ? loops[k].length : ceil_div(loops[k].length, pieces[k]);
  fits_ &= entries <= most_entries_;
  if (entries == 1 || !fits_) return {&kOnce, 1};
  return fill_table(take<Offsets>(entries), loops, pieces);
}

}  // namespace cuttpy
