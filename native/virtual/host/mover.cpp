// Moves one box.
#include "mover.h"

#include "factors.h"

namespace cuttpy::pieces {
namespace {

// Adds the offset at a lookup's position. False if that belongs to another piece.
bool follow(const Plan& plan, const Operands& operands, const Lookup& lookup, Offset position,
            Offset& address) {
  for (int number = lookup.step; number != kNone;) {
    const Step& step = plan.steps[number];
    const Offset index = reinterpret_cast<const Offset*>(operands.indices[step.take])[position];
    if (index < step.low || index >= step.high) return false;
    position = index + step.shift, number = step.next;
  }
  if (lookup.ends_in_members) return address += operands.address(plan.members[position]), true;
  if (const auto [low, high] = lookup.shards; low < high) {
    const auto ends = plan.shard_ends.begin();
    address += operands.address(plan.members[std::upper_bound(ends + low, ends + high, position) - ends]);
  }
  return address += position * lookup.stride, true;
}

}  // namespace

// Finds the address of each of the box's entries on one end. False if the box belongs to another copy.
bool Mover::locate(const Workspace& workspace, int end, const Extents& starts, Offset* addresses) const {
  const Operands& operands = workspace.operands;
  const End& own = copy_.ends[end];
  const int inner = has_table(end) ? copy_.loops[method_.entry_loop].lookup[end] : kNone;
  auto offset = [&](int lookup) {
    Offset sum = 0;
    for (int i = 0; i < starts.size(); i++)
      if (copy_.loops[i].lookup[end] == lookup) sum += starts[i] * copy_.loops[i].stride[end];
    return sum;
  };
  Offset address = operands.address(own.place, Offset(plan_.constants.data())) + offset(kNone);
  if (own.place.operand == kStage) address += workspace.stage_origin;
  for (int k = 0; k < int(own.lookups.size()); k++)
    if (k != inner && !follow(plan_, operands, own.lookups[k], own.lookups[k].start + offset(k), address))
      return false;
  const Offset count = entry_counts_[end],
               stride = count > 1 ? copy_.loops[method_.entry_loop].stride[end] : 0;
  if (inner == kNone) {
    for (Offset e = 0; e < count; e++) addresses[e] = address + e * stride;
    return true;
  }
  const Lookup lookup = own.lookups[inner];
  const Offset position = lookup.start + offset(inner);
  for (Offset e = 0; e < count; e++) {
    Offset entry = address;
    addresses[e] = follow(plan_, operands, lookup, position + e * stride, entry) ? entry : kSkipped;
  }
  return true;
}

void Mover::prefetch(Workspace& workspace, const Extents& starts) const {
  Offset only, *const entries = has_table(kFrom) ? reinterpret_cast<Offset*>(workspace.buffers) : &only;
  if (source_starts_.empty() || !locate(workspace, kFrom, starts, entries)) return;
  Offset count = std::remove(entries, entries + entry_counts_[kFrom], kSkipped) - entries;
  if (!count) return;
  // Entries that share lines, such as the columns of one matrix, are fetched as one.
  Span run = source_run_;
  if (const auto [low, high] = std::minmax_element(entries, entries + count);
      *high - *low < count * std::max(kLineBytes / 2, run.bytes()))
    run.high += *high - *low, entries[0] = *low, count = 1;
  if (count * Offset(source_starts_.size()) > NontemporalWriter::kMostRanges) return;
  for (Offset e = 0; e < count; e++)
    for (const Offsets start : source_starts_)
      workspace.writer.prefetch(entries[e] + start.from + run.low, run.bytes());
}

// Tells the Program where the entries really are, as recipe.h explains.
void Mover::run_with_table(const Workspace& workspace, const Extents& starts, const Scaling* scaling,
                           int threads) const {
  Offset addresses[2];
  std::vector<Offset> entries[2];
  for (int end : {kFrom, kTo}) {
    entries[end].resize(entry_counts_[end]);
    if (!locate(workspace, end, starts, entries[end].data())) return;
    addresses[end] = entries[end][0];
    for (Offset e = 0; e < entry_counts_[end]; e++) entries[end][e] -= addresses[end] + e * kEntryStride;
  }
  auto corrections = [&](int end) { return has_table(end) ? entries[end].data() : nullptr; };
  std::vector<Offsets> columns;
  if (const Table& laid_out = program_->recipe().lines.columns; has_table_in_columns_)
    for (Offset c = 0; c < laid_out.count; c++)
      columns.push_back({laid_out.entries[c].from, corrected(laid_out.entries[c].to, corrections(kTo))});
  program_->run({reinterpret_cast<const char*>(addresses[kFrom]), reinterpret_cast<char*>(addresses[kTo]),
                 scaling, corrections(kFrom), corrections(kTo), columns.empty() ? nullptr : columns.data()},
                threads);
}

void Mover::run(Workspace& workspace, const Extents& starts, int threads) const {
  const Scaling* scaling = workspace.operands.scalings[kind_.factors + 1];
  if (method_.program_follows_table) return run_with_table(workspace, starts, scaling, threads);
  Prefetcher* const paced = method_.is_prefetched ? &workspace.writer.prefetcher() : nullptr;
  Entries entries[2];
  char* ends[2];  // of the Program
  for (int end : {kFrom, kTo}) {
    char* const room = workspace.buffers + end * room_[kFrom];
    Offset only;
    entries[end] = {reinterpret_cast<Offset*>(room), entry_counts_[end]};
    if (!locate(workspace, end, starts, method_.is_buffered[end] ? entries[end].addresses : &only)) return;
    ends[end] = method_.is_buffered[end] ? room + entry_bytes(end) : reinterpret_cast<char*>(only);
  }
  if (straight_ != kNone) ends[straight_] = ends[!straight_];

  // An entry that another copy reads is not written either.
  for (Offset e = 0; method_.is_buffered[kFrom] && e < entries[kFrom].count; e++) {
    const Offset entry = entries[kFrom].addresses[e];
    if (entry == kSkipped) {
      entries[kTo].addresses[e] = kSkipped;
    } else if (gatherer_) {
      gatherer_->run({reinterpret_cast<char*>(entry), ends[kFrom] + e * transfers_[kFrom].entry_pitch(),
                      scaling, nullptr, nullptr, nullptr, paced},
                     1);
    }
  }
  if (method_.is_buffered[kFrom] && !gatherer_) transfers_[kFrom].gather(entries[kFrom], ends[kFrom], paced);

  if (straight_ == kNone) {
    Scaling moved;
    const Scaling* own = scaling;
    // With a beta, the Program adds to what the destination holds.
    if (method_.is_buffered[kTo] && items_.epilogue.present && scaling->beta_kind != kZero)
      transfers_[kTo].gather(entries[kTo], ends[kTo], nullptr);

    if (moves_factors_) {
      Offset at = workspace.operands.result + copy_.at;
      for (int i = 0; i < starts.size(); i++) at += starts[i] * copy_.loops[i].at;
      move_factors(moved = *scaling, at, Offset(ends[kTo]), factor_loops_, kind_.items.dst_size);
      own = &moved;
    }

    program_->run({ends[kFrom], ends[kTo], own, nullptr, nullptr, nullptr, paced}, threads);
  }

  if (!method_.is_buffered[kTo]) return;
  if (method_.is_nontemporal) {
    transfers_[kTo].scatter(entries[kTo], only_fills() ? nullptr : ends[kTo],
                            method_.scatter_converts ? kind_.items.epilogue : Epilogue{}, scaling,
                            method_.margins, workspace.writer);
  } else {
    transfers_[kTo].scatter(entries[kTo], ends[kTo],
                            copy_.ends[kTo].place.operand == kStage ? paced : nullptr);
  }
}

}  // namespace cuttpy::pieces
