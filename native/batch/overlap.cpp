// Arrays whose spans do not meet are disjoint. That does not separate the blocks of one matrix, whose rows
// interleave. But modulo the matrix's row stride, each block spans only its own columns:
//
//   A A B B C        modulo 5:   A A B B C
//   A A B B C
//
// So a group is split by its spans, or else by its spans modulo one of its strides, and then so is each part.
#include "overlap.h"

namespace cuttpy::batch {
namespace {

constexpr Offset kUnfolded = 0;

struct Member {
  Span span;  // modulo the stride that was tried last
  Offset index;
  bool target;
};

class Search {
 public:
  Search(const Layouts& sources, const Layouts& targets, const Doubt& doubt)
      : sources_(sources), targets_(targets), doubt_(doubt) {}

  void settle(std::vector<Member>& members) {
    groups_ = {{members.data(), members.data() + members.size()}};
    while (!groups_.empty()) {
      const Group group = groups_.back();
      groups_.pop_back();
      if (split(group, kUnfolded)) continue;
      const Extents tried = periods(group);
      if (std::none_of(tried.begin(), tried.end(), [&](Offset period) { return split(group, period); }))
        compare_pairs(group);
    }
  }

 private:
  struct Group {
    Member *first, *last;

    Member* begin() const { return first; }
    Member* end() const { return last; }
  };

  const Layouts& table(const Member& member) const { return member.target ? targets_ : sources_; }

  // The span modulo `period` starts within [0, period), and may end past that.
  Span folded(const Member& member, Offset period) const {
    const Layout layout = table(member)[member.index];
    Span span = Span{0, layout.item_bytes}.at(table(member).addresses[member.index]);
    for (Axis axis : layout)
      if (period == kUnfolded || axis.stride % period) span.stretch(axis.length, axis.stride);
    return period == kUnfolded ? span : span.at((span.low % period + period) % period - span.low);
  }

  // The strides of a few members, the largest first.
  Extents periods(Group group) const {
    Extents found;
    for (const Member& member : group)
      for (Axis axis : table(member)[member.index]) {
        const Offset period = std::abs(axis.stride);
        if (period && axis.length > 1 && found.size() < kMaxRank && !found.has(period)) found.push(period);
      }
    found.sort_by([](Offset period) { return -period; });
    return found;
  }

  void fold_and_sort(Group group, Offset period) const {
    for (Member& member : group) member.span = folded(member, period);
    auto lower = [](const Member& a, const Member& b) { return a.span.low < b.span.low; };
    // Lists are mostly long ascending runs, which a merge sort makes use of.
    if (!std::is_sorted(group.first, group.last, lower)) std::stable_sort(group.first, group.last, lower);
  }

  // Gives false if the group cannot be split.
  bool split(Group group, Offset period) {
    fold_and_sort(group, period);
    Offset reach = group.first->span.low;
    if (period != kUnfolded)
      for (const Member& member : group) reach = std::max(reach, member.span.high - period);
    std::vector<Member*> cuts;
    for (Member& member : group) {
      if (member.span.low >= reach) cuts.push_back(&member);
      reach = std::max(reach, member.span.high);
    }
    if (cuts.size() < 2) return false;
    // What lies before the first cut belongs to the last part, which has run past the period.
    const Offset moved = cuts[0] - group.first;
    std::rotate(group.first, group.first + moved, group.last);
    for (std::size_t i = 0; i < cuts.size(); i++) {
      const Group part = {cuts[i] - moved, i + 1 < cuts.size() ? cuts[i + 1] - moved : group.last};
      if (part.last - part.first > 1 && std::any_of(part.first, part.last, [](auto& m) { return m.target; }))
        groups_.push_back(part);
    }
    return true;
  }

  void compare_pairs(Group group) {
    fold_and_sort(group, kUnfolded);
    std::vector<Member> open_sources, open_targets;
    for (const Member& member : group) {
      compare(member, open_targets);
      if (member.target) compare(member, open_sources);
      (member.target ? open_targets : open_sources).push_back(member);
    }
  }

  void compare(const Member& member, std::vector<Member>& open) {
    auto closed = [&](const Member& other) { return other.span.high <= member.span.low; };
    open.erase(std::remove_if(open.begin(), open.end(), closed), open.end());
    for (const Member& other : open) {
      Member pair[] = {member, other};
      const Extents tried = periods({pair, pair + 2});
      if (std::any_of(tried.begin(), tried.end(), [&](Offset by) { return split({pair, pair + 2}, by); }))
        continue;
      const bool blamed = member.target && (!other.target || member.index > other.index);
      const Member &target = blamed ? member : other, &victim = blamed ? other : member;
      doubt_(target.index, victim.index, victim.target);
    }
  }

  const Layouts &sources_, &targets_;
  const Doubt& doubt_;
  std::vector<Group> groups_;
};

}  // namespace

bool nests(const Layout& layout) {
  List<Axis, kMaxRank> axes;
  for (int i = layout.rank; i--;)
    if (layout.axes[i].length > 1) axes.push({layout.axes[i].length, std::abs(layout.axes[i].stride)});
  axes.sort_by([](Axis axis) { return axis.stride; });
  Offset below = layout.item_bytes;
  for (Axis axis : axes) {
    if (axis.stride < below) return layout.empty();
    below += (axis.length - 1) * axis.stride;
  }
  return true;
}

void find_overlaps(const Layouts& sources, const Layouts& targets, const Doubt& doubt) {
  std::vector<Member> members;
  members.reserve(targets.size());
  Span written = {PTRDIFF_MAX, 0};
  for (Offset i = 0; i < targets.size(); i++) {
    const Span span = targets[i].span().at(targets.addresses[i]);
    if (!span.bytes()) continue;
    members.push_back({span, i, true});
    written = {std::min(written.low, span.low), std::max(written.high, span.high)};
  }
  for (Offset i = 0; i < sources.size(); i++)
    if (const Span span = sources[i].span().at(sources.addresses[i]); span.meets(written))
      members.push_back({span, i, false});
  if (members.size() > 1) Search(sources, targets, doubt).settle(members);
}

}  // namespace cuttpy::batch
