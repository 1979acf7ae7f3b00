#include "groups.h"

#include "margins.h"

namespace cuttpy::pieces {
namespace {

// Each box of a group looks at all of the group's copies.
constexpr std::size_t kMostCopies = 1024;
// Copies that share only their source each write runs of their own, which more copies would make too short.
constexpr std::size_t kMostSourceSharers = 64;
// These count the machine's long runs. In a result that is too large for the cache, copies move together if
// they meet more often than this in the source or in the result. And a longer row has no margins.
constexpr Offset kLeastRunsApart[2] = {2, 3}, kMostRunsInRow = 32;

class Grouper {
 public:
  Grouper(const Plan& plan, const Machine& machine, bool adds) : plan_(plan) {
    const bool is_large = is_nontemporal(plan, machine, adds);
    const Offset in_cache = plan.bytes > machine.l2_bytes ? machine.long_run_bytes : kLineBytes / 2;
    for (int end : {kFrom, kTo})
      least_apart_[end] = is_large ? kLeastRunsApart[end] * machine.long_run_bytes : in_cache;
    longest_row_ = is_large && !plan.has_virtual_out ? kMostRunsInRow * machine.long_run_bytes : 0;
  }

  // Adds these copies to `groups`. It cuts them into slabs along the slowest part that allows it, and
  // recurses.
  void divide(Copies copies) {
    Offset elements = 0;
    for (const Copy* copy : copies) elements += copy->elements();
    if (copies.size() < 2 || elements / Offset(copies.size()) < kLeastElements) return leave_alone(copies);
    const Runs read = count_runs(copies, kFrom), written = count_runs(copies, kTo);
    const bool shares_result = written.meet_within(least_apart_[kTo]);
    const bool shares_source = read.meet_within(least_apart_[kFrom]);
    const bool may_have_margins = longest_row_ && written.meet_within(longest_row_);
    if (may_have_margins) {
      if (const std::optional<Padded> padded = find_margins(plan_, copies, longest_row_)) {
        groups.push_back({{padded->inner}, padded->margins});
        return leave_alone(padded->other_padding);
      }
    }
    if (!shares_result && !shares_source && !may_have_margins) return leave_alone(copies);

    const Numbers order = by_stride(at_strides_of(*copies[0]));
    for (int k = order.size(); k--;) {
      std::vector<Copies> slabs = cut(copies, order[k], shares_source && !shares_result);
      if (slabs.size() == 1) continue;
      for (Copies& slab : slabs) divide(std::move(slab));
      return;
    }
    if ((!shares_result && !shares_source) || copies.size() > kMostCopies) return leave_alone(copies);
    groups.push_back({std::move(copies), {}, shares_result, shares_source, written.bytes / written.count});
  }

  std::vector<Group> groups;

 private:
  struct Runs {
    Offset bytes = 0, count = 0, most_of_one_copy = 0;

    // Whether copies meet more often than once in `distance` bytes. The copy with the most runs is left out,
    // because a strided view has short runs even where it meets no other copy.
    bool meet_within(Offset distance) const { return count - most_of_one_copy > bytes / distance; }
  };

  Runs count_runs(const Copies& copies, int end) const {
    Runs runs;
    for (const Copy* copy : copies) {
      if (plan_.kinds[copy->kind].factors == kNone && end == kFrom) continue;
      const Offset size = item_bytes(plan_.kinds[copy->kind].items, end), bytes = copy->elements() * size;
      const Offset count = bytes / run_bytes(lengths_of(*copy), strides_of(*copy, end), size);
      runs = {runs.bytes + bytes, runs.count + count, std::max(runs.most_of_one_copy, count)};
    }
    return runs;
  }

  // Gives the fewest indices of the part that leave this copy long runs on both ends.
  Offset least_length(const Copy& copy, int part) const {
    Offset length = 1;
    for (int end : {kFrom, kTo})
      if (const Offset stride = std::abs(copy.apparent_stride(copy.parts[part], end));
          stride && (end == kTo || !is_constant(copy)))
        length = std::max(length, 2 * least_apart_[end] / stride);
    return length;
  }

  // Gives the slabs that lie side by side along the part. Copies may share only their source, as the fields
  // of a record do. No stride shows which of them share it, so each slab then takes as many as it may.
  std::vector<Copies> cut(Copies& copies, int part, bool shares_only_source) const {
    std::stable_sort(copies.begin(), copies.end(),
                     [&](const Copy* a, const Copy* b) { return a->low[part] < b->low[part]; });
    Offset end = 0;
    for (const Copy* copy : copies) end = std::max(end, copy->low[part] + copy->parts[part].length);
    std::vector<Copies> slabs(1);
    Offset low = copies[0]->low[part], high = low, least = 1;
    for (const Copy* copy : copies) {
      const Offset first = copy->low[part];
      if (first >= high && std::min(high - low, end - first) >= least &&
          (!shares_only_source || slabs.back().size() >= kMostSourceSharers))
        slabs.emplace_back(), low = first, least = 1;
      slabs.back().push_back(copy);
      high = std::max(high, first + copy->parts[part].length);
      least = std::max(least, least_length(*copy, part));
    }
    return slabs;
  }

  void leave_alone(const Copies& copies) {
    for (const Copy* copy : copies)
      groups.push_back({{copy}, longest_row_ ? as_fill(plan_, *copy) : std::nullopt});
  }

  const Plan& plan_;
  Offset longest_row_;     // A row of more bytes has no margins.
  Offset least_apart_[2];  // Copies that meet no more often than once in so many bytes move by themselves.
};

}  // namespace

std::vector<Group> find_groups(const Plan& plan, const Machine& machine, bool adds) {
  Copies copies;
  for (const Copy& copy : plan.copies) copies.push_back(&copy);
  Grouper grouper(plan, machine, adds);
  grouper.divide(std::move(copies));
  return std::move(grouper.groups);
}

}  // namespace cuttpy::pieces
