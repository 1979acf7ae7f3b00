// Lays a Job out: the size of its boxes, its stage, and how each of its copies moves.
#include "job.h"

namespace cuttpy::pieces {
namespace {

// An entry is what one index of a loop with a lookup has to move. That loop stays outside the box if its
// entries are this large, and this far apart on both ends.
constexpr Offset kLeastEntryBytes = 2 << 10, kLeastEntryDistance = 1 << 10;
// A box has no more entries than this, and one with margins has about so many runs at most.
constexpr Offset kMostEntries = 4096, kMostRuns = 512;
// The L2 cache holds about so many of the boxes that go through buffers.
constexpr Offset kBoxesInL2 = 4;
// An epilogue is slow on shorter runs.
constexpr Offset kNarrowBytes = 128;
// A stage is planar if the runs of its copies are shorter than this, or than twice this with an epilogue.
constexpr Offset kPlanarRunBytes = 8;
// All threads work on a box together unless each thread would get this many such boxes.
constexpr Offset kBoxesPerThread = 16;
// A Program makes its own non-temporal stores only for runs of so many of the machine's long runs.
constexpr Offset kLongRunsForProgram = 64;

// Gives the loop with a lookup whose indices are closest in memory, or kNone if none is longer than 1.
int nearest_lookup(const Copy& copy, const Extents& box, u64* distance = nullptr) {
  int nearest = kNone;
  u64 least = 0;
  for (int i = 0; i < box.size(); i++) {
    if (copy.loops[i].is_plain() || box[i] == 1) continue;
    auto apart = [&](int end) { return u64(std::abs(copy.apparent_stride(copy.loops[i], end))) - 1; };
    if (const u64 own = std::min(apart(kFrom), apart(kTo)); nearest == kNone || own < least)
      nearest = i, least = own;
  }
  if (distance) *distance = least + 1;
  return nearest;
}

// Gives the box that has one index of each loop with a lookup, and all of every other loop.
Extents one_entry(const Copy& copy) {
  Extents box;
  for (const CopyLoop& loop : copy.loops) box.push(loop.is_plain() ? loop.length : 1);
  return box;
}

// Whether the entries of a loop with a lookup use less than half of their lines on this end. They may then
// share them, as the fields of a record do.
bool are_sparse(const Copy& copy, const Items& items, int loop, int end) {
  if (loop == kNone || copy.loops[loop].lookup[end] == kNone) return false;
  const Extents entry = one_entry(copy), strides = strides_of(copy, end);
  const Offset run = run_bytes(entry, strides, item_bytes(items, end));
  for (int i : by_stride(strides))
    if (entry[i] > 1 && std::abs(strides[i]) > run)
      return run < kLineBytes && std::abs(strides[i]) >= 2 * run;
  return false;
}

// Gives the loop with a lookup that must lie inside the box, or kNone.
int find_entry_loop(const Copy& copy, const Items& items) {
  u64 distance;
  const int nearest = nearest_lookup(copy, lengths_of(copy), &distance);
  const bool are_large = count(one_entry(copy)) * widest(items) >= kLeastEntryBytes &&
                         distance >= kLeastEntryDistance && !are_sparse(copy, items, nearest, kFrom) &&
                         !are_sparse(copy, items, nearest, kTo);
  return are_large || widest(items) >= kLeastEntryBytes ? kNone : nearest;
}

// Gives one end runs of about so many elements, and spends the rest of the box on the other.
Extents grow(const Extents& lengths, const Extents& from, const Extents& to, int end, Offset run_elements,
             Offset elements) {
  Loops loops;
  for (int i = 0; i < lengths.size(); i++) loops.push({lengths[i], from[i], to[i]});
  return Grower{loops, by_stride(from), by_stride(to), kLineBytes}.grow(
      end == kFrom ? kSrc : kDst, std::min(run_elements, elements), elements);
}

}  // namespace

Job::Job(const Plan& plan, const Group& group, const Machine& machine, bool adds)
    : plan_(plan), margins_(group.margins) {
  place(group);
  if (placed_.size() > 1) {
    cut_together(group, machine, adds);
  } else if (margins_ || !follow_table_in_program(machine)) {
    cut_alone(machine, adds);
  }
  for (int i = 0; i < box_.size(); i++) boxes *= ceil_div(lengths_[i], box_[i]);
  box_bytes = count(box_) * widest(placed_.back().kind->items);
  if (placed_.size() == 1 && !buffer_bytes && placed_[0].movers[0]->shares())
    sharing_threads_ = plan.bytes / kBoxesPerThread / box_bytes + 1;
}

// A group's loops are the parts, because each copy has merged its own loops differently. So are those of a
// copy whose factors vary, because a merged loop may not step evenly through the factors.
void Job::place(const Group& group) {
  placed_.reserve(group.copies.size() + 1);
  const Copy& first = *group.copies[0];
  for (const Copy* copy : group.copies)
    placed_.push_back({{{copy->ends[kFrom], copy->ends[kTo]}, copy->at, copy->kind, {}, {}, {}},
                       &plan_.kinds[copy->kind],
                       {}});
  if (placed_.size() == 1 && !plan_.factors_vary) {
    placed_[0].copy.loops = first.loops;
    placed_[0].copy.low.resize(first.loops.size());
    lengths_ = lengths_of(first);
    return;
  }
  for (int part : by_stride(at_strides_of(first))) {
    Offset low = PTRDIFF_MAX, high = 0;
    for (const Copy* copy : group.copies)
      low = std::min(low, copy->low[part]), high = std::max(high, copy->low[part] + copy->parts[part].length);
    if (high - low == 1) continue;
    lengths_.push(high - low);
    for (std::size_t k = 0; k < placed_.size(); k++) {
      placed_[k].copy.loops.push_back(group.copies[k]->parts[part]);
      placed_[k].copy.low.push_back(group.copies[k]->low[part] - low);
    }
  }
}

// A large copy's Program can follow one table by itself, and then prefetches across entries.
bool Job::follow_table_in_program(const Machine& machine) {
  Placed& placed = placed_[0];
  const Copy& copy = placed.copy;
  const Items& items = placed.kind->items;
  Method method;
  const int loop = method.entry_loop = nearest_lookup(copy, lengths_);
  if (loop == kNone || widest(items) >= kLeastEntryBytes || skips_entries(plan_, copy, loop) ||
      needs_buffer_for_factors(placed))
    return false;
  for (int end : {kFrom, kTo}) {
    Span span = {};
    for (const CopyLoop& each : copy.loops)
      if (each.lookup[end] == kNone) span.stretch(each.length, each.stride[end]);
    if (span.bytes() > kEntryStride / 4) return false;
    if (copy.loops[loop].lookup[end] == kNone && copy.loops[loop].stride[end] < 0) return false;
  }
  method.program_follows_table = true;
  const Extents entry = one_entry(copy);
  auto is_one_run = [&](int end) {
    const Offset size = item_bytes(items, end);
    return run_bytes(entry, strides_of(copy, end), size) >=
           std::max(count(entry) * size, 2 * machine.long_run_bytes);
  };
  method.needs_lines = find_entry_loop(copy, items) != kNone && !(is_one_run(kFrom) && is_one_run(kTo));
  const Offset most =
      method.needs_lines && copy.loops[loop].lookup[kTo] != kNone ? machine.lines_columns : kMostEntries;
  box_ = entry;
  box_[loop] = ceil_div(lengths_[loop], ceil_div(lengths_[loop], most));
  return count(box_) * widest(items) >= machine.l2_bytes && lay_out(placed, method, machine);
}

// A copy that needs no buffer is as few boxes as its lookups allow.
void Job::cut_alone(const Machine& machine, bool adds) {
  Placed& placed = placed_[0];
  const Copy& copy = placed.copy;
  const Items& items = placed.kind->items;
  const int loop = find_entry_loop(copy, items);
  box_ = one_entry(copy);
  if (loop != kNone) box_[loop] = std::min(lengths_[loop], kMostEntries);
  Method method = choose_buffers(placed, loop);

  Extents from = strides_of(copy, kFrom), to = strides_of(copy, kTo);
  const Offset row = run_bytes(box_, to, items.dst_size) / items.dst_size,
               box_bytes = machine.l2_bytes / kBoxesInL2;
  // A Program is quicker to fill runs of a vector or less.
  if (is_constant(copy) && row * items.dst_size <= kWidestElementBytes) margins_.reset();

  if (margins_) {
    // The buffer holds the source's items. A row must be whole, unless it is all fill.
    const Offset most =
        std::clamp<Offset>(box_bytes / items.src_size, is_constant(copy) ? 1 : row, kMostRuns * row);
    if (count(box_) > most + most / 2) box_ = grow(box_, from, to, kTo, row, most);
    method.is_buffered[kTo] = true;
    method.margins = &*margins_;
  } else if (method.is_buffered[kFrom] || method.is_buffered[kTo]) {
    const Offset most = std::max<Offset>(1, box_bytes / widest(items));
    const int end = method.is_buffered[kFrom] ? kFrom : kTo;
    Offset run = kGatheredRunBytes / item_bytes(items, end);
    // The columns of a take come in any order, so a box uses more of each line the more of them it has.
    if (end == kFrom && from[loop] && std::abs(from[loop]) < kLineBytes)
      run = std::max(run, most * items.dst_size / kLineBytes);
    if (are_sparse(copy, items, loop, end)) (end == kFrom ? from : to)[loop] = 1;
    if (count(box_) > most + most / 2) box_ = grow(box_, from, to, end, run, most);
    limit_factor_levels();
  }
  if (method.is_buffered[kFrom] || method.is_buffered[kTo])
    method.is_prefetched = choose_stores(placed, method, machine, adds);
  lay_out(placed, method, machine);
}

void Job::cut_together(const Group& group, const Machine& machine, bool adds) {
  const bool may_have_stage = group.shares_result && !plan_.has_virtual_out && !adds;
  const bool converts = std::any_of(placed_.begin(), placed_.end(),
                                    [](auto& each) { return each.kind->items.epilogue.present; });
  const bool is_planar = may_have_stage && group.run_bytes < (converts ? 2 : 1) * kPlanarRunBytes;

  // The box suits the largest copy, and reads all of the lines that it shares with the others.
  auto weight = [](const Placed& each) { return each.kind->factors == kNone ? 0 : each.copy.elements(); };
  const Placed& largest = *std::max_element(placed_.begin(), placed_.end(),
                                            [&](auto& a, auto& b) { return weight(a) < weight(b); });
  Extents from = strides_of(largest.copy, kFrom), to = strides_of(largest.copy, kTo);
  Offset run = kGatheredRunBytes / largest.kind->items.src_size, size = 1;
  if (is_planar) run = std::max(run, kLeastElements);
  // Where only the source is shared, the loops that go from copy to copy count as its fastest.
  for (int i = 0; i < from.size() && !group.shares_result; i++)
    if (largest.copy.loops[i].length == 1) from[i] = 1, run *= lengths_[i];
  for (const Placed& placed : placed_) size = std::max(size, widest(placed.kind->items));
  // A box is larger if it is planar, because each of its narrow copies has only a small share of it.
  if (is_planar) size = std::max(size / 2, largest.kind->items.dst_size);
  box_ = grow(lengths_, from, to, kFrom, run, std::max<Offset>(1, machine.l2_bytes / kBoxesInL2 / size));
  limit_factor_levels();

  // A box has entries on one loop at most.
  for (const Placed& placed : placed_) {
    const int nearest = nearest_lookup(placed.copy, largest_share(placed));
    for (int i = 0; i < box_.size(); i++)
      if (!placed.copy.loops[i].is_plain() && placed.copy.loops[i].length > 1)
        box_[i] = std::min(box_[i], i == nearest ? kMostEntries : 1);
  }

  if (is_planar || (may_have_stage && (is_nontemporal(plan_, machine, adds) || can_convert_last())))
    add_stage(is_planar, from, machine);
  std::vector<Method> methods;
  bool prefetches = false;
  for (const Placed& placed : placed_) {
    Method& method =
        methods.emplace_back(choose_buffers(placed, nearest_lookup(placed.copy, largest_share(placed))));
    method.is_cached = placed.copy.ends[kFrom].place.operand != kStage;
    method.gap_bytes = group.shares_source ? 2 * machine.long_run_bytes : 0;
    prefetches |= choose_stores(placed, method, machine, adds);
  }
  for (std::size_t k = 0; k < placed_.size(); k++) {
    methods[k].is_prefetched = prefetches;
    lay_out(placed_[k], methods[k], machine);
  }
}

// Whether the epilogue can wait for the copy out of the stage. All copies must have the same one, and it must
// not narrow their items.
bool Job::can_convert_last() const {
  const Kind* const kind = placed_[0].kind;
  return kind->items.epilogue.present && kind->items.src_size <= kind->items.dst_size &&
         std::all_of(placed_.begin(), placed_.end(), [&](auto& each) { return each.kind == kind; });
}

// Makes the copies write to the stage, and adds the one that writes the stage to the result.
void Job::add_stage(bool is_planar, const Extents& from, const Machine& machine) {
  const Copy& first = placed_[0].copy;
  const Kind* const kind = placed_[0].kind;
  const bool converts_last = can_convert_last();
  const Offset size = converts_last ? kind->items.src_size : kind->items.dst_size;
  stage_kind_ = {{size, size, {}}, kNone};
  Numbers order;
  for (int i = 0; i < box_.size(); i++) order.push(i);
  auto is_divided = [&](int i) {
    return std::any_of(placed_.begin(), placed_.end(),
                       [&](auto& each) { return each.copy.loops[i].length < lengths_[i]; });
  };
  if (is_planar)
    std::rotate(order.begin(), std::find_if(order.begin(), order.end() - 1, is_divided) + 1, order.end());
  const BufferLayout stage = lay_out_buffer(box_, order, is_planar ? 0 : by_stride(from)[0], size, machine);
  stage_bytes = stage.bytes;

  Copy last = {
      {{{kStage, 0}, {}}, {{kResult, first.at}, {}}}, 0, 0, {}, {}, std::vector<Offset>(box_.size())};
  for (int i = 0; i < box_.size(); i++) {
    const Offset at = first.loops[i].at;
    last.loops.push_back({lengths_[i], {stage.strides[i], at}, {kNone, kNone}, at});
    last.ends[kTo].place.offset -= first.low[i] * at;
  }
  last.at = last.ends[kTo].place.offset;
  for (Placed& placed : placed_) {
    if (converts_last) placed.kind = &stage_kind_;
    Place& place = placed.copy.ends[kTo].place = {kStage, 0};
    for (int i = 0; i < box_.size(); i++)
      place.offset += placed.copy.low[i] * (placed.copy.loops[i].stride[kTo] = stage.strides[i]);
  }
  placed_.push_back({std::move(last), converts_last ? kind : &stage_kind_, {}});
}

// Each loop of a buffer may take one level of the factors' Channels, which has only kMostLevels.
void Job::limit_factor_levels() {
  for (int i = 0, levels = 0; i < box_.size() && plan_.factors_vary; i++)
    if (box_[i] > 1 && ++levels > kMostLevels) box_[i] = 1;
}

// The most that one box has of a copy.
Extents Job::largest_share(const Placed& placed) const {
  Extents share = box_;
  for (int i = 0; i < box_.size(); i++) share[i] = std::min(share[i], placed.copy.loops[i].length);
  return share;
}

Method Job::choose_buffers(const Placed& placed, int entry_loop) const {
  const Copy& copy = placed.copy;
  const Items& items = placed.kind->items;
  const Extents share = largest_share(placed);
  Method method;
  method.entry_loop = entry_loop;
  for (int end : {kFrom, kTo})
    method.is_buffered[end] = entry_loop != kNone && copy.loops[entry_loop].lookup[end] != kNone;
  const bool is_narrow = plan_.copies.size() > 1 && count(share) > kLeastElements &&
                         run_bytes(share, strides_of(copy, kTo), items.dst_size) < kNarrowBytes;
  // Only a scatter can leave some entries out.
  method.is_buffered[kTo] |= skips_entries(plan_, copy, entry_loop) || needs_buffer_for_factors(placed) ||
                             (is_narrow && items.epilogue.present);
  return method;
}

// Decides whether the copy has non-temporal stores, and what makes them. It gives true if it has.
bool Job::choose_stores(const Placed& placed, Method& method, const Machine& machine, bool adds) const {
  const Items& items = placed.kind->items;
  const Extents to = strides_of(placed.copy, kTo);
  Extents share = largest_share(placed);
  for (int i = 0; i < share.size(); i++)
    if (to[i] < 0 || placed.copy.loops[i].lookup[kTo] != kNone || skips_entries(plan_, placed.copy, i))
      share[i] = 1;
  const Offset run = run_bytes(share, to, items.dst_size);

  method.is_nontemporal =
      margins_ || (is_nontemporal(plan_, machine, adds) && placed.copy.ends[kTo].place.operand != kStage &&
                   run >= machine.long_run_bytes);
  if (!method.is_nontemporal) return false;

  // A Program's own non-temporal stores save a pass, but leave partial lines at the ends of a box's runs.
  const bool reorders = !to.empty() && by_stride(strides_of(placed.copy, kFrom))[0] != by_stride(to)[0];
  method.is_buffered[kTo] |= run < kLongRunsForProgram * machine.long_run_bytes || !reorders;
  method.scatter_converts =
      method.is_buffered[kTo] && items.epilogue.present && !needs_buffer_for_factors(placed);
  return true;
}

// Makes the copy's movers. It gives false only if a Program is to follow a table, and cannot.
bool Job::lay_out(Placed& placed, const Method& method, const Machine& machine) {
  // On each loop, the grid leaves a copy's first box, those in the middle, and its last.
  std::vector<Extents> shapes = {box_};
  for (int i = 0; i < box_.size(); i++) {
    const Offset length = placed.copy.loops[i].length,
                 head = std::min(length, box_[i] - placed.copy.low[i] % box_[i]);
    const Offset middle = length - head >= box_[i] ? box_[i] : 0, tail = (length - head) % box_[i];
    const std::size_t count = shapes.size();
    for (std::size_t k = 0; k < count; k++) {
      shapes[k][i] = head;
      for (Offset extent : {middle, tail})
        if (extent && extent != head) shapes.emplace_back(shapes[k])[i] = extent;
    }
  }
  placed.movers.clear();
  Offset runs = 0;
  for (const Extents& shape : shapes) {
    Mover& mover =
        *placed.movers.emplace_back(std::make_unique<Mover>(plan_, placed.copy, *placed.kind, method, shape));
    if (!mover.lay_out(machine)) return false;
    buffer_bytes = std::max(buffer_bytes, mover.buffer_bytes());
    runs = std::max(runs, mover.nontemporal_runs());
  }
  nontemporal_runs += runs;
  return true;
}

}  // namespace cuttpy::pieces
