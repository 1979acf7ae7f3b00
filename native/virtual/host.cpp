#include "host.h"

#include <cstdlib>
#include <utility>

#include "../host/pool.h"
#include "../host/program.h"

namespace cuttpy::pieces {
namespace {

// A loop with a lookup stays outside the box if each of its indices has this much to move, and its neighbours
// are this far apart on both ends.
constexpr Offset kLeastEntryBytes = 2 << 10, kLeastEntryDistance = 1 << 10;
// A box that goes through buffers has about this share of the L2 cache, and runs of this length in members.
constexpr Offset kBoxesInL2 = 4, kGatheredRunBytes = 512;
constexpr Offset kMostEntries = 4096;
// A gather or a scatter prefetches this far ahead among entries, or so many runs ahead within its only one.
constexpr Offset kAheadBytes = 2 << 10, kRunsAhead = 8;
// A copy with shorter runs shares its cache lines with other copies.
constexpr Offset kNarrowBytes = 128;
// A smaller box of such a copy would take longer to start than to move.
constexpr Offset kLeastNarrowElements = 512;
constexpr Offset kTaskBytes = 128 << 10;
// From this size on, ranking a box's choices takes a negligible share of one call.
constexpr Offset kRankedBytes = 4 << 20;
// All threads work on a box together unless each thread would get this many such boxes.
constexpr Offset kBoxesPerThread = 16;
constexpr Offset kStackBufferBytes = 8 << 10;
// No address is this.
constexpr Offset kSkipped = 0;

Offset whole_lines(Offset bytes) { return ceil_div(bytes, kLineBytes) * kLineBytes; }

// Broadcast loops come last, since they read nothing new.
Numbers by_stride(const Extents& strides) {
  Numbers order;
  for (int i = 0; i < strides.size(); i++) order.push(i);
  order.sort_by([&](int i) { return u64(std::abs(strides[i])) - 1; });
  return order;
}

// The largest box of the fastest loops that spans about so many bytes, or has `least` elements.
Extents box_within(const Extents& lengths, const Extents& strides, Offset span_bytes, Offset least) {
  Extents box = lengths;
  Offset elements = 1;
  bool is_cut = false;
  for (int i : by_stride(strides)) {
    const Offset room = std::max(span_bytes / std::max<Offset>(1, std::abs(strides[i])), least / elements);
    box[i] = is_cut ? 1 : std::clamp<Offset>(room, 1, lengths[i]);
    is_cut |= box[i] < lengths[i];
    elements *= box[i];
  }
  return box;
}

// Copies a box between memory and a buffer. The box has an address in memory for each entry.
struct Transfer {
  Offset run_bytes, entry_pitch = 0;
  Loop inner = {1, 0, 0};  // `from` is in memory, and `to` in the buffer
  std::vector<Offsets> repeats = {{0, 0}};
  bool entries_are_fastest = false;

  template <bool Gathers>
  void run(const Offset* entries, Offset count, char* buffer) const {
    switch (run_bytes) {
      case 1:
        return run_sized<Gathers, 1>(entries, count, buffer);
      case 2:
        return run_sized<Gathers, 2>(entries, count, buffer);
      case 4:
        return run_sized<Gathers, 4>(entries, count, buffer);
      case 8:
        return run_sized<Gathers, 8>(entries, count, buffer);
      case 16:
        return run_sized<Gathers, 16>(entries, count, buffer);
      default:
        return run_sized<Gathers, 0>(entries, count, buffer);
    }
  }

 private:
  template <bool Gathers, int Bytes>
  void run_sized(const Offset* entries, Offset count, char* buffer) const {
    const Offset bytes = Bytes ? Bytes : run_bytes, pitch = entry_pitch;
    const Loop loop = inner;
    auto move = [bytes](Offset address, char* held) {
      char* const memory = reinterpret_cast<char*>(address);
      std::memcpy(Gathers ? held : memory, Gathers ? memory : held, Bytes ? Bytes : bytes);
    };
    if (entries_are_fastest) {
      for (const Offsets repeat : repeats)
        for (Offset i = 0; i < loop.length; i++)
          for (Offset e = 0; e < count; e++)
            if (entries[e] != kSkipped)
              move(entries[e] + repeat.from + i * loop.from, buffer + repeat.to + i * loop.to + e * pitch);
      return;
    }
    const Offset ahead = ceil_div(kAheadBytes, whole_lines(bytes) * loop.length * repeats.size());
    for (Offset e = 0; e < count; e++) {
      if (entries[e] == kSkipped) continue;
      const Offset entry = entries[e], later = entries[std::min(e + ahead, count - 1)];
      for (const Offsets repeat : repeats) {
        for (Offset i = 0; i < loop.length; i++) {
          const Offset within = repeat.from + i * loop.from;
          for (Offset at = 0; !Bytes && at < std::min(bytes + kLineBytes - 1, kAheadBytes); at += kLineBytes)
            __builtin_prefetch(reinterpret_cast<const char*>(later + within + at), !Gathers);
          if (count == 1 && !Bytes)
            for (Offset at = 0; at < std::min(bytes + kLineBytes - 1, kAheadBytes); at += kLineBytes)
              __builtin_prefetch(reinterpret_cast<const char*>(entry + within + kRunsAhead * loop.from + at),
                                 !Gathers);
          move(entry + within, buffer + repeat.to + i * loop.to + e * pitch);
        }
      }
    }
  }
};

}  // namespace

class HostCopies::Job {
 public:
  Job(const Plan& plan, const Copy& copy, const Machine& machine)
      : plan_(plan), copy_(copy), kind_(plan.kinds[copy.kind]) {
    for (const CopyLoop& loop : copy.loops) {
      lengths_.push(loop.length);
      at_strides_.push(loop.at);
      for (int end : {kFrom, kTo}) strides_[end].push(copy.apparent_stride(loop, end));
    }
    if (!follow_table_in_program(machine)) choose_box(machine), lay_out_shapes(machine);
  }

  // Whether all threads should work on each box together.
  bool is_shared(int threads) const {
    return !has_buffers() && shapes_[0].program.shares() &&
           box_bytes * kBoxesPerThread * threads > plan_.bytes;
  }

  Offset buffer_bytes() const { return buffer_bytes_[kFrom] + buffer_bytes_[kTo] + 2 * entry_bytes(); }

  // Where the box starts in the result.
  Offset place(Offset number) const {
    Offset at = copy_.at;
    for (int i = 0; i < box_.size(); number /= ceil_div(lengths_[i], box_[i]), i++)
      at += number % ceil_div(lengths_[i], box_[i]) * box_[i] * strides_[kTo][i];
    return at;
  }

  void run(const Operands& operands, Offset first, Offset count, char* buffer, int threads) const {
    Extents starts;
    for (int i = 0; i < box_.size(); i++) {
      const Offset across = first ? ceil_div(lengths_[i], box_[i]) : 1;
      starts.push(first ? first % across * box_[i] : 0);
      first = first ? first / across : 0;
    }
    while (count--) {
      run_box(operands, starts, buffer, threads);
      for (int i = 0; i < box_.size() && (starts[i] += box_[i]) >= lengths_[i]; i++) starts[i] = 0;
    }
  }

  Offset boxes = 1, box_bytes;
  bool is_narrow = false;

 private:
  struct Shape {
    Program program;
    Transfer transfers[2];
    Offset starts[2] = {};  // of the first element in each buffer
    bool has_table_in_columns = false;
  };

  Offset size(int end) const { return end == kFrom ? kind_.items.src_size : kind_.items.dst_size; }
  bool has_buffers() const { return is_buffered_[kFrom] || is_buffered_[kTo]; }
  bool has_table(int end) const { return inner_ != kNone && copy_.loops[inner_].lookup[end] != kNone; }
  bool factors_vary() const { return plan_.factors_vary && kind_.factors != kNone; }
  Offset entry_bytes() const { return has_buffers() ? whole_lines(sizeof(Offset) * entries(box_)) : 0; }
  Offset entries(const Extents& extents) const { return inner_ == kNone ? 1 : extents[inner_]; }

  // The length of an end's contiguous runs, if `box` were contiguous wherever its strides allow.
  Offset run_bytes(int end, const Extents& box) const {
    Offset bytes = size(end);
    for (int i : by_stride(strides_[end]))
      if (std::abs(strides_[end][i]) == bytes) bytes *= box[i];
    return bytes;
  }

  // Gives the loop with a lookup that must lie inside the box, or kNone.
  int find_inner(Offset entry_bytes) const {
    auto distance = [&](int i) {
      return std::min(u64(std::abs(strides_[kFrom][i])) - 1, u64(std::abs(strides_[kTo][i])) - 1);
    };
    int nearest = kNone;
    for (int i = 0; i < lengths_.size(); i++)
      if (!copy_.loops[i].is_plain() && (nearest == kNone || distance(i) < distance(nearest))) nearest = i;
    if (nearest == kNone || std::max(size(kFrom), size(kTo)) >= kLeastEntryBytes) return kNone;
    return entry_bytes >= kLeastEntryBytes && distance(nearest) + 1 >= kLeastEntryDistance ? kNone : nearest;
  }

  bool is_partial(int loop, int end) const {
    const int number = copy_.loops[loop].lookup[end];
    const int step = number == kNone ? kNone : copy_.ends[end].lookups[number].step;
    return step != kNone && plan_.steps[step].is_partial;
  }

  // A large copy's Program can follow one table by itself, and then prefetches across entries.
  bool follow_table_in_program(const Machine& machine) {
    const int loop = find_inner(0);
    if (loop == kNone || (factors_vary() && plan_.has_virtual_out)) return false;
    for (int end : {kFrom, kTo}) {
      Span span = {};
      for (int i = 0; i < lengths_.size(); i++)
        if (copy_.loops[i].lookup[end] == kNone) span.stretch(lengths_[i], strides_[end][i]);
      if (is_partial(loop, end) || span.bytes() > kEntryStride / 4) return false;
      if (copy_.loops[loop].lookup[end] == kNone && strides_[end][loop] < 0) return false;
    }
    box_.truncate(0);
    for (const CopyLoop& each : copy_.loops) box_.push(each.is_plain() ? each.length : 1);
    const Offset entry_bytes = count(box_) * std::max(size(kFrom), size(kTo));
    needs_lines_ = find_inner(entry_bytes) != kNone;
    const Offset most =
        needs_lines_ && copy_.loops[loop].lookup[kTo] != kNone ? machine.lines_columns : kMostEntries;
    box_[loop] = ceil_div(lengths_[loop], ceil_div(lengths_[loop], most));
    if (box_[loop] * entry_bytes < machine.l2_bytes) return false;
    inner_ = loop;
    has_table_in_program_ = true;
    return has_table_in_program_ = lay_out_shapes(machine);
  }

  bool lay_out_shapes(const Machine& machine) {
    boxes = 1;
    tailed_.truncate(0);
    for (int i = 0; i < box_.size(); i++) {
      boxes *= ceil_div(lengths_[i], box_[i]);
      if (lengths_[i] % box_[i]) tailed_.push(i);
    }
    box_bytes = count(box_) * std::max(size(kFrom), size(kTo));
    shapes_ = std::make_unique<Shape[]>(1 << tailed_.size());
    for (int edges = 0; edges < 1 << tailed_.size(); edges++) {
      Extents extents = box_;
      for (int k = 0; k < tailed_.size(); k++)
        if (edges >> k & 1) extents[tailed_[k]] = lengths_[tailed_[k]] % box_[tailed_[k]];
      if (!lay_out(shapes_[edges], extents, machine)) return false;
    }
    return true;
  }

  void choose_box(const Machine& machine) {
    box_.truncate(0);
    const Offset item_bytes = std::max(size(kFrom), size(kTo)), most_bytes = machine.l2_bytes / kBoxesInL2;
    for (const CopyLoop& loop : copy_.loops) box_.push(loop.is_plain() ? loop.length : 1);
    inner_ = find_inner(count(box_) * item_bytes);
    for (int end : {kFrom, kTo}) {
      if (!has_table(end)) continue;
      box_[inner_] = std::min(lengths_[inner_], kMostEntries);
      is_buffered_[end] = true;
      // Only a scatter can leave some entries out.
      is_buffered_[kTo] |= is_partial(inner_, end);
    }

    int narrow_end = kNone;
    for (int end : {kFrom, kTo})
      if (plan_.copies.size() > 1 && run_bytes(end, box_) < kNarrowBytes &&
          count(box_) > kLeastNarrowElements && (end == kTo || copy_.ends[end].place.operand != kConstants))
        narrow_end = end;
    // An epilogue is slow on short runs, and finds its factors only in a result with the strides `at`.
    is_buffered_[kTo] |=
        factors_vary() ? plan_.has_virtual_out : narrow_end == kTo && kind_.items.epilogue.present;

    // A Program would wait for each line of a strip of padding, which a scatter prefetches.
    if (copy_.ends[kFrom].place.operand == kConstants && run_bytes(kTo, box_) < kLeastEntryDistance &&
        run_bytes(kTo, box_) > kWidestElementBytes && plan_.bytes > machine.cached_bytes)
      is_buffered_[kTo] = true, narrow_end = kNone;

    if (factors_vary() && is_buffered_[kTo]) {
      box_ = box_within(box_, at_strides_, most_bytes, 1);
    } else if (narrow_end != kNone && (has_buffers() || plan_.bytes > machine.l2_bytes) &&
               (inner_ == kNone || !is_buffered_[narrow_end] || narrow_end == kTo)) {
      is_narrow = true;
      box_ = box_within(box_, strides_[narrow_end], most_bytes, kLeastNarrowElements);
    }
    if (has_buffers() && count(box_) * item_bytes > most_bytes + most_bytes / 2) {
      Loops loops;
      for (int i = 0; i < box_.size(); i++) loops.push({box_[i], strides_[kFrom][i], strides_[kTo][i]});
      const int end = is_buffered_[kFrom] ? kFrom : kTo;
      box_ = Grower{loops, by_stride(strides_[kFrom]), by_stride(strides_[kTo]), kLineBytes}.grow(
          end == kFrom ? kSrc : kDst, kGatheredRunBytes / size(end), most_bytes / item_bytes);
    }
  }

  // A buffer has the order of the memory that it stands for. Its rows avoid the same sets of the cache.
  Extents buffer_strides(int end, const Extents& extents, const Machine& machine) const {
    if (end == kTo && factors_vary()) return at_strides_;
    Extents strides = extents;
    Offset bytes = size(end);
    for (int i : by_stride(strides_[end])) {
      if (extents[i] > 1 && bytes % machine.conflict_stride_bytes == 0) bytes += kLineBytes;
      strides[i] = bytes;
      bytes *= extents[i];
    }
    return strides;
  }

  Transfer transfer(int end, const Extents& extents, const Extents& held) const {
    Transfer made = {size(end)};
    bool is_first = true;
    for (int i : by_stride(strides_[end])) {
      const Loop loop = {extents[i], strides_[end][i], held[i]};
      if (loop.length == 1) continue;
      if (i == inner_) {
        made.entry_pitch = loop.to;
        made.entries_are_fastest = is_first && made.run_bytes < kLineBytes;
      } else if (loop.from == made.run_bytes && loop.to == made.run_bytes) {
        made.run_bytes *= loop.length;
      } else if (std::exchange(is_first, false)) {
        made.inner = loop;
      } else {
        const Offset below = made.repeats.size();
        for (Offset k = below; k < below * loop.length; k++)
          made.repeats.push_back(
              {made.repeats[k - below].from + loop.from, made.repeats[k - below].to + loop.to});
      }
    }
    return made;
  }

  bool lay_out(Shape& shape, const Extents& extents, Machine machine) {
    Extents strides[2] = {strides_[kFrom], strides_[kTo]};
    for (int end : {kFrom, kTo}) {
      if (has_table_in_program_ && has_table(end)) strides[end][inner_] = kEntryStride;
      if (!is_buffered_[end]) continue;
      strides[end] = buffer_strides(end, extents, machine);
      shape.transfers[end] = transfer(end, extents, strides[end]);
      Span span = {0, size(end)};
      for (int i = 0; i < extents.size(); i++) span.stretch(extents[i], strides[end][i]);
      shape.starts[end] = -span.low;
      buffer_bytes_[end] = std::max(buffer_bytes_[end], whole_lines(span.bytes()));
    }
    Problem problem(kind_.items);
    for (int i = 0; i < extents.size(); i++)
      if (extents[i] > 1) problem.loops.push({extents[i], strides[kFrom][i], strides[kTo][i]});
    simplify(problem);

    // A box is in the cache if the whole call is, or if other work on its lines comes just before or after.
    const bool stays = is_buffered_[kTo] || is_narrow;
    for (Offset* bytes : {&machine.cached_bytes, &machine.sequential_cached_bytes})
      *bytes =
          stays ? PTRDIFF_MAX : Offset(double(*bytes) * problem.bytes() / std::max<Offset>(1, plan_.bytes));
    if (has_table_in_program_) return lay_out_with_table(shape, problem, machine);
    if (boxes * box_bytes >= kRankedBytes)
      for (const Choice& choice : choices(problem, machine))
        if (shape.program.lay_out(problem, choice, machine)) return true;
    lay_out_by_rule(shape.program, problem, machine);
    return true;
  }

  bool lay_out_with_table(Shape& shape, const Problem& problem, const Machine& machine) const {
    const Loops& loops = problem.loops;
    const int loop =
        std::find_if(loops.begin(), loops.end(),
                     [](const Loop& each) { return each.from == kEntryStride || each.to == kEntryStride; }) -
        loops.begin();
    if (loop == loops.size()) return false;
    for (Choice choice : choices(problem, machine)) {
      if (choice.route == Route::lines) {
        shape.has_table_in_columns = choice.box[loop] > 1;
        if (shape.has_table_in_columns) choice.box[loop] = loops[loop].length;
      } else {
        if (needs_lines_) continue;
        shape.has_table_in_columns = false;
        choice.box[loop] = 1;
      }
      if (shape.program.lay_out(problem, choice, machine)) return true;
    }
    return false;
  }

  // Tells the Program where the entries really are, as recipe.h explains.
  void run_with_table(const Operands& operands, const Extents& starts, const Shape& shape,
                      const Scaling* scaling, Offset count, int threads) const {
    Offset addresses[2];
    std::vector<Offset> entries[2];
    for (int end : {kFrom, kTo}) {
      entries[end].resize(has_table(end) ? count : 0);
      if (!locate(operands, end, starts, addresses[end], has_table(end) ? entries[end].data() : nullptr,
                  count))
        return;
      if (!has_table(end)) continue;
      addresses[end] = entries[end][0];
      for (Offset e = 0; e < count; e++) entries[end][e] -= addresses[end] + e * kEntryStride;
    }
    auto corrections = [&](int end) { return has_table(end) ? entries[end].data() : nullptr; };
    std::vector<Offsets> columns;
    if (const Table& laid_out = shape.program.recipe().lines.columns; shape.has_table_in_columns)
      for (Offset c = 0; c < laid_out.count; c++)
        columns.push_back({laid_out.entries[c].from, corrected(laid_out.entries[c].to, corrections(kTo))});
    shape.program.run(
        {reinterpret_cast<const char*>(addresses[kFrom]), reinterpret_cast<char*>(addresses[kTo]), scaling,
         corrections(kFrom), corrections(kTo), columns.empty() ? nullptr : columns.data()},
        threads);
  }

  // Adds the offset at a lookup's position. False if that belongs to another piece.
  bool follow(const Operands& operands, const Lookup& lookup, Offset position, Offset& address) const {
    for (int number = lookup.step; number != kNone;) {
      const Step& step = plan_.steps[number];
      const Offset index = reinterpret_cast<const Offset*>(operands.indices[step.take])[position];
      if (index < step.low || index >= step.high) return false;
      position = index + step.shift, number = step.next;
    }
    if (!lookup.ends_in_members) return address += position * lookup.stride, true;
    const Place& member = plan_.members[position];
    return address += operands.addresses[member.operand] + member.offset, true;
  }

  // Finds the box's address on one end, and with `entries`, that of each index of the inner loop.
  bool locate(const Operands& operands, int end, const Extents& starts, Offset& address, Offset* entries,
              Offset count) const {
    const End& own = copy_.ends[end];
    const int operand = own.place.operand,
              inner = entries && inner_ != kNone ? copy_.loops[inner_].lookup[end] : kNone;
    auto offset = [&](int lookup) {
      Offset sum = 0;
      for (int i = 0; i < starts.size(); i++)
        if (copy_.loops[i].lookup[end] == lookup) sum += starts[i] * copy_.loops[i].stride[end];
      return sum;
    };
    address = own.place.offset + offset(kNone) +
              (operand >= 0            ? operands.addresses[operand]
               : operand == kResult    ? operands.result
               : operand == kConstants ? Offset(plan_.constants.data())
                                       : 0);
    for (int k = 0; k < int(own.lookups.size()); k++)
      if (k != inner && !follow(operands, own.lookups[k], own.lookups[k].start + offset(k), address))
        return false;
    if (!entries) return true;
    const Offset stride = inner_ == kNone ? 0 : copy_.loops[inner_].stride[end];
    const Offset position = inner == kNone ? 0 : own.lookups[inner].start + offset(inner);
    for (Offset e = 0; e < count; e++) {
      entries[e] = address + (inner == kNone ? e * stride : 0);
      if (inner != kNone && !follow(operands, own.lookups[inner], position + e * stride, entries[e]))
        entries[e] = kSkipped;
    }
    return true;
  }

  void run_box(const Operands& operands, const Extents& starts, char* buffer, int threads) const {
    int edges = 0;
    for (int k = 0; k < tailed_.size(); k++)
      edges |= (starts[tailed_[k]] + box_[tailed_[k]] > lengths_[tailed_[k]]) << k;
    const Shape& shape = shapes_[edges];
    const Scaling* scaling = operands.scalings[kind_.factors + 1];
    const Offset count = inner_ == kNone ? 1 : std::min(box_[inner_], lengths_[inner_] - starts[inner_]);
    if (has_table_in_program_) return run_with_table(operands, starts, shape, scaling, count, threads);
    Offset addresses[2], *entries[2] = {};
    char* ends[2];
    for (int end : {kFrom, kTo}) {
      if (is_buffered_[end]) {
        entries[end] = reinterpret_cast<Offset*>(buffer);
        ends[end] = buffer + entry_bytes() + shape.starts[end];
        buffer += entry_bytes() + buffer_bytes_[end];
      }
      if (!locate(operands, end, starts, addresses[end], entries[end], count)) return;
      if (!is_buffered_[end]) ends[end] = reinterpret_cast<char*>(addresses[end]);
    }
    if (is_buffered_[kFrom]) shape.transfers[kFrom].run<true>(entries[kFrom], count, ends[kFrom]);
    if (!is_buffered_[kTo]) return shape.program.run({ends[kFrom], ends[kTo], scaling}, threads);

    for (Offset e = 0; is_buffered_[kFrom] && e < count; e++)
      if (entries[kFrom][e] == kSkipped) entries[kTo][e] = kSkipped;
    if (scaling->beta_kind != kZero) shape.transfers[kTo].run<true>(entries[kTo], count, ends[kTo]);
    Scaling shifted;
    if (factors_vary()) {
      Offset at = operands.result + copy_.at;
      for (int i = 0; i < starts.size(); i++) at += starts[i] * at_strides_[i];
      scaling = &(shifted = *scaling);
      shifted.channels.origin += Offset(ends[kTo]) - at;
    }
    shape.program.run({ends[kFrom], ends[kTo], scaling}, 1);
    shape.transfers[kTo].run<false>(entries[kTo], count, ends[kTo]);
  }

  const Plan& plan_;
  const Copy& copy_;
  const Kind& kind_;
  Extents lengths_, box_, strides_[2], at_strides_;
  Numbers tailed_;  // the loops whose last box is short
  int inner_;       // the one loop with a lookup that is inside the box, or kNone
  bool is_buffered_[2] = {}, has_table_in_program_ = false;
  bool needs_lines_ = false;  // The entries are too short for a Program to take one at a time.
  Offset buffer_bytes_[2] = {};
  std::unique_ptr<Shape[]> shapes_;  // by which of those loops are at their last box
};

HostCopies::HostCopies(const Plan& plan, const Machine& machine)
    : plan_(plan), bytes_per_thread_(machine.bytes_per_thread) {
  std::vector<std::pair<Offset, Task>> narrow;
  for (const Copy& copy : plan.copies) {
    const Job& job = *jobs_.emplace_back(std::make_unique<Job>(plan, copy, machine));
    buffer_bytes_ = std::max(buffer_bytes_, job.buffer_bytes());
    const Offset each = job.is_narrow && job.boxes * kLeastNarrowElements <= copy.elements()
                            ? 1
                            : ceil_div(kTaskBytes, std::max(job.box_bytes, kLineBytes));
    for (Offset first = 0; first < job.boxes; first += each) {
      const Task task = {&job, first, std::min(each, job.boxes - first)};
      job.is_narrow ? void(narrow.emplace_back(job.place(first), task)) : tasks_.push_back(task);
    }
  }
  // Narrow copies take turns, so that a line is fetched once for all of them.
  std::stable_sort(narrow.begin(), narrow.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  for (const auto& [place, task] : narrow) tasks_.push_back(task);
}

HostCopies::~HostCopies() = default;

void HostCopies::run(const Operands& operands, int threads) const {
  threads = int(std::clamp<Offset>(plan_.bytes / bytes_per_thread_, 1, threads));
  alignas(kLineBytes) char on_stack[kStackBufferBytes];
  const bool fits_stack = threads * buffer_bytes_ <= kStackBufferBytes;
  const std::unique_ptr<char, void (*)(void*)> on_heap(
      fits_stack ? nullptr : static_cast<char*>(std::aligned_alloc(kLineBytes, threads * buffer_bytes_)),
      std::free);
  if (!fits_stack && !on_heap) throw std::bad_alloc();
  char* const buffers = fits_stack ? on_stack : on_heap.get();

  if (threads == 1) {
    for (const Task& task : tasks_) task.job->run(operands, task.first, task.count, buffers, 1);
    return;
  }
  Offset other_bytes = 0;
  for (const auto& job : jobs_) {
    if (job->is_shared(threads)) {
      job->run(operands, 0, job->boxes, nullptr, threads);
    } else {
      other_bytes += job->boxes * job->box_bytes;
    }
  }
  if (!other_bytes) return;
  parallel_for(std::clamp<Offset>(other_bytes / bytes_per_thread_, 1, threads), tasks_.size(), 1,
               [&](WorkQueue& queue) {
                 for (Offset number; queue.take(number);)
                   if (const Task& task = tasks_[number]; !task.job->is_shared(threads))
                     task.job->run(operands, task.first, task.count, buffers + queue.thread * buffer_bytes_,
                                   1);
               });
}

}  // namespace cuttpy::pieces
