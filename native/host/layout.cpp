// Lays a program out: the loops over boxes, and the tables of each of a box's shapes. A box has up to four,
// because the last along each of two cut loops may be short.
#include "program.h"

namespace cuttpy {
namespace {

constexpr Offset kMostBoxElements = Offset(1) << kMaxBoxLoops;

bool suits(const Problem& problem, const Choice& choice) {
  if (choice.box.size() != problem.loops.size()) return false;
  if (choice.route == Route::direct && (problem.epilogue.present || choice.stream)) return false;
  Offset elements = 1, tails = 0;
  for (int i = 0; i < choice.box.size(); i++) {
    const Offset extent = choice.box[i], length = problem.loops[i].length;
    if (extent < 1 || extent > std::min(length, kMostBoxElements)) return false;
    if ((elements *= extent) > kMostBoxElements) return false;
    tails += extent < length && length % extent;
  }
  return tails <= 2;
}

}  // namespace

bool Program::lay_out(const Problem& problem, const Choice& choice, const Machine& machine) {
  if (!suits(problem, choice)) return false;
  run_boxes_ = machine.run_boxes;
  src_start_ = problem.src_start;
  dst_start_ = problem.dst_start;
  bytes_ = problem.bytes();
  bytes_per_thread_ = machine.bytes_per_thread;
  most_entries_ = machine.table_entries;
  fits_ = true;
  tables_.used = masks_.used = 0;
  recipe_.stage_bytes = recipe_.chains = 0;
  recipe_.prefetch = choice.prefetch;
  recipe_.stream = choice.stream;
  recipe_.epilogue = problem.epilogue;

  // Boxes go in the destination's order, so that runs join up.
  outer_.clear();
  Numbers tailed;
  for (int i = 0; i < problem.loops.size(); i++) {
    const auto [length, from, to] = problem.loops[i];
    const Offset extent = choice.box[i];
    if (extent == length) continue;
    const int edge = length % extent ? 1 << tailed.size() : 0;
    outer_.push_back({ceil_div(length, extent), from * extent, to * extent, 1, edge});
    if (edge) tailed.push(i);
  }
  for (int edges = 0; edges < 1 << tailed.size(); edges++) {
    Extents extents = choice.box;
    for (int k = 0; k < tailed.size(); k++)
      if (edges >> k & 1) extents[tailed[k]] = problem.loops[tailed[k]].length % choice.box[tailed[k]];
    lay_out_box(recipe_.boxes[edges], problem, choice, extents, machine);
    if (!fits_) return false;
  }
  plan_sweeps(machine);
  return recipe_.stage_bytes <= machine.most_stage_bytes;
}

void Program::lay_out_box(Box& box, const Problem& problem, const Choice& choice, const Extents& extents,
                          const Machine& machine) {
  BoxLoops loops;
  for (int i = 0; i < extents.size(); i++)
    if (extents[i] > 1) loops.push({extents[i], problem.loops[i].from, problem.loops[i].to});
  const Table once = table({});
  box.move = Move::none;
  box.bytes = count(loops) * problem.src_size;
  box.flushed = {once, 0};
  box.runs_per_chain = 1;
  box.summed = {once, once, once};

  // Gaps that are shorter than a line are prefetched with the rest.
  box.src_runs.bytes = problem.src_size;
  BoxLoops starts;
  for (int i : source_order(loops)) {
    if (starts.empty() && loops[i].from >= 0 && loops[i].from < box.src_runs.bytes + kLineBytes) {
      box.src_runs.bytes += (loops[i].length - 1) * loops[i].from;
    } else if (loops[i].from) {
      starts.push(loops[i]);
    }
  }
  box.src_runs.starts = choice.prefetch ? table(starts) : once;

  if (choice.route == Route::direct) {
    set_move(box, deal_box(loops, problem.src_size, true, machine));
  } else if (choice.route == Route::staged) {
    lay_out_stage(box, problem, loops, machine);
  } else {
    const int kept = problem.kept_run() > 1 && extents[0] > 1;
    box.flushed = {table({loops.begin() + kept, loops.end()}), (kept ? extents[0] : 1) * problem.dst_size};
    for (int i : chain(loops, result_order(loops), kDst, problem.dst_size))
      if (i >= kept) box.runs_per_chain *= loops[i].length;
  }
  if (choice.stream) recipe_.chains = std::max(recipe_.chains, box.flushed.starts.count / box.runs_per_chain);
}

// The stage holds the destination's runs as rows. In the source's order, the rows that a tile writes are
// neighbours.
void Program::lay_out_stage(Box& box, const Problem& problem, const BoxLoops& loops, const Machine& machine) {
  const int run = chain(loops, result_order(loops), kDst, problem.dst_size).size();
  BoxLoops staged, starts;
  Offset bytes = problem.src_size;
  for (int i = 0; i < run; i++) {
    staged.push({loops[i].length, loops[i].from, bytes});
    bytes *= loops[i].length;
  }
  const Offset run_bytes = count(staged) * problem.dst_size;
  // An odd number of lines apart, rows spread over all of the cache's sets.
  if (run < loops.size() && bytes > kLineBytes) bytes = (ceil_div(bytes, kLineBytes) | 1) * kLineBytes;
  for (int i : source_order(loops)) {
    if (i < run) continue;
    staged.push({loops[i].length, loops[i].from, bytes});
    starts.push({loops[i].length, bytes, loops[i].to});
    bytes *= loops[i].length;
  }
  box.flushed = {table(starts), run_bytes};
  recipe_.stage_bytes = std::max(recipe_.stage_bytes, bytes);
  set_move(box, deal_box(staged, problem.src_size, false, machine));

  const Epilogue& epilogue = problem.epilogue;
  if (epilogue.present && epilogue.from == epilogue.to && problem.src_size >= 4 && !epilogue.conjugate) {
    const Deal strips = deal_strips(loops, problem.src_size, machine);
    box.summed = {table(strips.along_src), table(strips.along_dst), table(strips.repeats)};
  }
}

void Program::set_move(Box& box, const Deal& deal) {
  box.move = deal.move;
  box.unit_bytes = deal.unit_bytes;
  box.tile_i = deal.tile_i;
  box.tile_j = deal.tile_j;
  box.inner = deal.inner;
  box.along_src = table(deal.along_src);
  box.along_dst = table(deal.along_dst);
  box.repeats = table(deal.repeats);
  if (!fits_) return;
  if (box.move == Move::split || box.move == Move::merge) box.masks = channel_masks(box);
  if (box.move == Move::blocks) box.masks = block_masks(box);
}

// A box uses only part of each source page that it touches. Its neighbours use the rest, and go next, while
// the TLB still knows those pages.
void Program::plan_sweeps(const Machine& machine) {
  Loops loops;
  for (const Outer& outer : outer_) loops.push({outer.count, outer.src, outer.dst});
  recipe_.outer = outer_.data();
  recipe_.outer_count = loops.size();
  recipe_.sweep_boxes = 1;
  sweeps_ = count(loops);
  if (sweeps_ < 2 * machine.least_sweeps) return;

  const Box& box = recipe_.boxes[0];
  const Offset chains = box.flushed.starts.count / box.runs_per_chain;
  Offset room = std::min(machine.table_entries / chains, sweeps_ / machine.least_sweeps);
  for (int i : source_order(loops)) {
    const Offset length = loops[i].length;
    const Offset most = std::min(room, machine.sweep_bytes / std::max<Offset>(1, std::abs(loops[i].from)));
    if (most < 2) break;
    const Offset sweep = outer_[i].sweep = ceil_div(length, ceil_div(length, most));
    room /= sweep;
    recipe_.sweep_boxes *= sweep;
    sweeps_ = sweeps_ / length * ceil_div(length, sweep);
  }
}

Table Program::table(const BoxLoops& loops) {
  static constexpr Step kOnce = {0, 0};
  const Offset entries = count(loops);
  fits_ &= entries <= most_entries_;
  if (loops.empty() || !fits_) return {&kOnce, 1};
  Step* const steps = tables_.take(entries);
  steps[0] = kOnce;
  Offset filled = 1;
  for (const Loop& loop : loops) {
    const Offset below = filled;
    for (Offset index = 1; index < loop.length; index++)
      for (Offset i = 0; i < below; i++)
        steps[filled++] = {steps[i].from + index * loop.from, steps[i].to + index * loop.to};
  }
  return {steps, entries};
}

const char* Program::channel_masks(const Box& box) {
  const bool split = box.move == Move::split;
  const Offset channels = (split ? box.along_src : box.along_dst).count, unit = box.unit_bytes;
  char* const masks = masks_.take(channels * channels * 16);
  std::fill_n(masks, channels * channels * 16, char(0x80));
  for (Offset in_planes = 0; in_planes < channels * 16; in_planes++) {
    const Offset channel = in_planes / 16, byte = in_planes % 16;
    const Offset in_pixels = (byte / unit * channels + channel) * unit + byte % unit;
    const Offset from = split ? in_pixels : in_planes, to = split ? in_planes : in_pixels;
    masks[(to / 16 * channels + from / 16) * 16 + to % 16] = char(from % 16);
  }
  return masks;
}

const char* Program::block_masks(const Box& box) {
  const Offset block = box.inner.from, step = box.tile_i * block, lanes = (step + 15) / 16;
  auto start = [&](Offset lane) { return std::min(16 * lane, step - 16); };
  Offset source[kMaxBlockLanes * 16];
  for (Offset i = 0; i < box.along_src.count; i++)
    for (Offset byte = 0; byte < box.unit_bytes; byte++)
      source[box.along_src.steps[i].to + byte] = box.along_src.steps[i].from + byte;
  char* const masks = masks_.take(lanes * lanes * 16);
  std::fill_n(masks, lanes * lanes * 16, char(0x80));
  for (Offset i = 0; i < lanes * 16; i++) {
    const Offset to = start(i / 16) + i % 16, from = to / block * block + source[to % block];
    masks[(i / 16 * lanes + from / 16) * 16 + i % 16] = char(from - start(from / 16));
  }
  return masks;
}

}  // namespace cuttpy
