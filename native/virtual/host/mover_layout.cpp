// Lays a Mover out: its buffers, its transfers and its Program.
#include "../../host/plan/loops.h"
#include "mover.h"

namespace cuttpy::pieces {
namespace {

// A copy of this size has its Programs' choices ranked, which then takes a negligible share of one call.
constexpr Offset kRankedBytes = 4 << 20;

Problem make_problem(const Items& items, const Extents& box, const Extents& from, const Extents& to) {
  Problem problem(items);
  for (int i = 0; i < box.size(); i++)
    if (box[i] > 1) problem.loops.push({box[i], from[i], to[i]});
  simplify(problem);
  return problem;
}

// Gives the machine that a box's Program is planned for. The box is this share of the call, and should count
// as cached only if the whole call does. With a share of 0, it always counts as cached.
Machine with_cache_share(Machine machine, double share) {
  for (Offset* bytes : {&machine.cached_bytes, &machine.sequential_cached_bytes})
    *bytes = share ? Offset(*bytes * share) : PTRDIFF_MAX;
  return machine;
}

// The loops on which the box has more than one index, the fastest first.
Numbers order_within(const Extents& box, const Extents& strides) {
  Numbers kept;
  for (int i : by_stride(strides))
    if (box[i] > 1) kept.push(i);
  return kept;
}

}  // namespace

bool skips_entries(const Plan& plan, const Copy& copy, int loop) {
  for (int end : {kFrom, kTo}) {
    const int number = loop == kNone ? kNone : copy.loops[loop].lookup[end];
    const int step = number == kNone ? kNone : copy.ends[end].lookups[number].step;
    if (step != kNone && plan.steps[step].is_partial) return true;
  }
  return false;
}

Mover::Mover(const Plan& plan, const Copy& copy, const Kind& kind, const Method& method, const Extents& box)
    : plan_(plan),
      copy_(copy),
      kind_(kind),
      method_(method),
      items_(method.scatter_converts ? Items{kind.items.src_size, kind.items.src_size, {}} : kind.items),
      box_(box.begin(), box.end()) {}

Offset Mover::nontemporal_runs() const {
  return method_.is_nontemporal ? std::max<Offset>(1, entry_counts_[kTo] * transfers_[kTo].runs_per_entry())
                                : 0;
}

Offset Mover::work_bytes() const {
  Offset elements = 1, work = 0;
  for (Offset extent : box_) elements *= extent;
  if (straight_ == kNone) {
    const Box& box = program_->recipe().boxes[0];
    work += elements * ((box.move.kernel != MicroKernel::none) * items_.src_size +
                        bool(box.flushed.bytes) * items_.dst_size);
  }
  for (int end : {kFrom, kTo})
    work += end == kFrom && gatherer_ ? elements * kind_.items.src_size
                                      : entry_counts_[end] * transfers_[end].work_per_entry();
  return work;
}

bool Mover::lay_out(const Machine& machine) {
  const Extents box(box_.data(), box_.data() + box_.size());
  Extents strides[2] = {strides_of(copy_, kFrom), strides_of(copy_, kTo)};
  const bool skips = skips_entries(plan_, copy_, method_.entry_loop);
  for (int end : {kFrom, kTo})
    entry_counts_[end] = has_table(end) || (end == kTo && skips) ? box[method_.entry_loop] : 1;
  if (method_.is_prefetched) lay_out_prefetch(box, strides[kFrom]);
  for (int end : {kFrom, kTo})
    if (method_.program_follows_table && has_table(end)) strides[end][method_.entry_loop] = kEntryStride;
  if (method_.is_buffered[kFrom] || method_.is_buffered[kTo]) lay_out_buffers(box, strides, machine);
  if (straight_ != kNone) return true;
  program_.reset(new Program);  // std::make_unique would clear its kilobytes of tables.

  if (factors_vary(plan_, kind_) && !method_.scatter_converts &&
      (method_.is_buffered[kTo] || copy_.ends[kTo].place.operand == kStage)) {
    moves_factors_ = true;
    for (int i : order_within(box, strides[kTo]))
      factor_loops_.push_back({box[i], copy_.loops[i].at, strides[kTo][i]});
  }
  const Problem problem = make_problem(items_, box, strides[kFrom], strides[kTo]);
  const bool is_cached =
      method_.is_buffered[kTo] || (!method_.is_nontemporal && (method_.is_cached || method_.is_prefetched));
  Machine seen = with_cache_share(machine, is_cached ? 0 : double(problem.bytes()) / plan_.bytes);
  // A box that fits the L2 cache would otherwise be offered no non-temporal stores.
  if (method_.is_nontemporal && !is_cached) seen.l2_bytes = std::min(seen.l2_bytes, problem.bytes());
  if (method_.program_follows_table) return lay_out_with_table(problem, seen);
  if (copy_.elements() * widest(kind_.items) >= kRankedBytes)
    for (const Choice& choice : choices(problem, seen))
      if (program_->lay_out(problem, choice, seen)) return true;
  lay_out_by_rule(*program_, problem, seen);
  return true;
}

// Whether each entry lies by itself in this end's buffer, which suits entries of many elements. But many
// columns of a take are read a row at a time, or each line would be fetched once for each of them.
bool Mover::moves_entry_by_entry(int end, const Extents& box) const {
  const Offset entries = entry_counts_[end];
  if (entries == 1 || count(box) / entries < kLeastElements / 2) return false;
  const Offset apart = std::abs(copy_.apparent_stride(copy_.loops[method_.entry_loop], end));
  return end == kTo || apart >= kLineBytes || entries * apart <= kLineBytes / 2;
}

// Changes `strides` from those of memory to those that the Program sees.
void Mover::lay_out_buffers(const Extents& box, Extents (&strides)[2], const Machine& machine) {
  const Extents in_memory[2] = {strides[kFrom], strides[kTo]};
  Numbers orders[2];
  for (int end : {kFrom, kTo}) {
    orders[end] = order_within(box, in_memory[end]);
    if (moves_entry_by_entry(end, box)) orders[end].sort_by([&](int i) { return i == method_.entry_loop; });
  }
  auto transfer = [&](int end, const Extents& in_buffer) {
    return Transfer(box, orders[end], entry_counts_[end] > 1 ? method_.entry_loop : kNone,
                    {item_bytes(kind_.items, end), in_memory[end]}, {item_bytes(items_, end), in_buffer});
  };
  if (only_fills()) {
    transfers_[straight_ = kTo] = transfer(kTo, in_memory[kTo]);
    room_[kTo] = entry_bytes(kTo);
    return;
  }
  for (int end : {kFrom, kTo}) {
    if (!method_.is_buffered[end]) continue;
    int across = orders[!end].empty() ? kNone : orders[!end][0];
    // A row must stay one run, to have its margins.
    if (method_.margins && end == kTo && across != kNone &&
        std::abs(in_memory[kTo][across]) < run_bytes(box, in_memory[kTo], kind_.items.dst_size))
      across = kNone;
    const BufferLayout buffer = lay_out_buffer(box, orders[end], across, item_bytes(items_, end), machine);
    transfers_[end] = transfer(end, strides[end] = buffer.strides);
    room_[end] = entry_bytes(end) + buffer.bytes;
  }

  if (moves_entry_by_entry(kFrom, box) && transfers_[kFrom].run_bytes() < kWidestElementBytes) {
    Extents entry = box;
    entry[method_.entry_loop] = 1;
    const Items bytes = {kind_.items.src_size, kind_.items.src_size, {}};
    gatherer_.reset(new Program);
    lay_out_by_rule(*gatherer_, make_problem(bytes, entry, in_memory[kFrom], strides[kFrom]),
                    with_cache_share(machine, 0));
    return;
  }
  // A box that keeps its order and its items needs no Program, unless the transfer's runs would get shorter.
  if (items_.epilogue.present || !std::equal(orders[0].begin(), orders[0].end(), orders[1].begin())) return;
  const int end = method_.is_buffered[kFrom] ? kFrom : kTo;
  Transfer straight = transfer(end, strides[!end]);
  if (straight.run_bytes() < transfers_[end].run_bytes()) return;
  transfers_[straight_ = end] = std::move(straight);
  room_[end] = entry_bytes(end);
}

void Mover::lay_out_prefetch(const Extents& box, const Extents& strides) {
  if (is_constant(copy_) || copy_.ends[kFrom].place.operand == kStage) return;
  BoxLoops loops;
  for (int i = 0; i < box.size(); i++)
    if (box[i] > 1 && !(i == method_.entry_loop && has_table(kFrom))) loops.push({box[i], strides[i], 0});
  SourceRuns runs = source_runs(loops, kind_.items.src_size + method_.gap_bytes);
  runs.run.high -= method_.gap_bytes;
  if (std::max(count(runs.starts), entry_counts_[kFrom]) > NontemporalWriter::kMostRanges) return;
  source_run_ = runs.run;
  source_starts_.resize(count(runs.starts));
  fill_table(source_starts_.data(), runs.starts);
}

bool Mover::lay_out_with_table(const Problem& problem, const Machine& machine) {
  const Loops& loops = problem.loops;
  const int loop =
      std::find_if(loops.begin(), loops.end(),
                   [](const Loop& each) { return each.from == kEntryStride || each.to == kEntryStride; }) -
      loops.begin();
  if (loop == loops.size()) return false;
  for (Choice choice : choices(problem, machine)) {
    if (choice.route == Route::lines) {
      has_table_in_columns_ = choice.box[loop] > 1;
      if (has_table_in_columns_) choice.box[loop] = loops[loop].length;
    } else {
      if (method_.needs_lines) continue;
      has_table_in_columns_ = false;
      choice.box[loop] = 1;
    }
    if (program_->lay_out(problem, choice, machine)) return true;
  }
  return false;
}

}  // namespace cuttpy::pieces
