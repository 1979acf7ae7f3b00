#include "fields.h"

#include <optional>
#include <tuple>

#include "../../../kernels/pieces.cuh"

namespace cuttpy::pieces {
namespace {

constexpr Offset kMostRowBytes = 128;
// A wider copy wastes little by itself, and loads its runs better than single fields could.
constexpr Offset kMostCopyBytes = 64;

// A copy whose first loops are a short run of the destination.
struct Narrow {
  int copy, inner_loops;
  Offset size, width;
  CopyLoop outer[2];
  Place place;

  // Whether its batches follow each other in the destination as its rows do.
  bool is_even() const {
    return outer[1].length == 1 || (outer[1].stride[kTo] == outer[0].length * outer[0].stride[kTo] &&
                                    outer[1].at == outer[0].length * outer[0].at);
  }

  // Copies can share a tile if they agree in this, and those that have several batches agree in their number.
  auto rows() const {
    const CopyLoop batches = is_even() ? CopyLoop{} : outer[1];
    return std::make_tuple(place.operand, size, outer[0].length * outer[1].length, outer[0].stride[kTo],
                           outer[0].at, batches.length, batches.stride[kTo], batches.at);
  }

  Narrow in_batches(Offset count) const {
    Narrow cut = *this;
    if (outer[1].length == count) return cut;
    const CopyLoop& all = outer[0];
    const Offset each = cut.outer[0].length = all.length / count;
    cut.outer[1] = {count, {each * all.stride[kFrom], each * all.stride[kTo]}, {kNone, kNone}, each * all.at};
    return cut;
  }
};

std::optional<Narrow> as_narrow(const Plan& plan, int number) {
  const Copy& copy = plan.copies[number];
  const Offset size = plan.kinds[copy.kind].items.dst_size;
  if (!size || kWidestElementBytes % size || !copy.ends[kTo].lookups.empty()) return {};
  for (const Lookup& lookup : copy.ends[kFrom].lookups)
    if (lookup.step != kNone) return {};
  const CopyLoop once = {1, {0, 0}, {kNone, kNone}, 0};
  Narrow narrow = {number, 0, size, 1, {once, once}, copy.ends[kTo].place};
  int outer = 0;
  for (const CopyLoop& loop : copy.loops) {
    if (!outer && loop.stride[kTo] == narrow.width * size) {
      narrow.inner_loops++, narrow.width *= loop.length;
    } else {
      if (outer == 2 || !loop.is_plain() || loop.stride[kTo] % size) return {};
      narrow.outer[outer++] = loop;
    }
  }
  if (narrow.width > kMostFields || narrow.width * size > kMostCopyBytes ||
      narrow.outer[0].length < kFieldRows)
    return {};
  return narrow;
}

void add_fields(const Plan& plan, const Narrow& narrow, FieldGroup& group) {
  const Copy& copy = plan.copies[narrow.copy];
  const End& from = copy.ends[kFrom];
  group.copies.push_back(narrow.copy);
  for (Offset column = 0; column < narrow.width; column++) {
    FieldGroup::Field field = {
        from.place, {narrow.outer[0].stride[kFrom], narrow.outer[1].stride[kFrom]}, copy.at, copy.kind};
    List<Offset, kMaxRank> positions;
    for (const Lookup& lookup : from.lookups) positions.push(lookup.start);
    for (Offset k = 0, rest = column; k < narrow.inner_loops; rest /= copy.loops[k++].length) {
      const CopyLoop& loop = copy.loops[k];
      const Offset index = rest % loop.length;
      (loop.lookup[kFrom] == kNone ? field.place.offset : positions[loop.lookup[kFrom]]) +=
          index * loop.stride[kFrom];
      field.at += index * loop.at;
    }
    // A lookup with no indices is into the members.
    for (Offset position : positions)
      field.place = {plan.members[position].operand, field.place.offset + plan.members[position].offset};
    group.fields.push_back(field);
  }
}

FieldGroup merge(const Plan& plan, const Narrow* begin, const Narrow* end, Offset batches) {
  FieldGroup group = {};
  const Narrow first = begin->in_batches(batches);
  for (const Narrow* narrow = begin; narrow != end; narrow++)
    add_fields(plan, narrow->in_batches(batches), group);
  // The source is described as the tile that it becomes, which has the rows as its fastest loop.
  const Offset size = first.size, count = group.fields.size(), rows = first.outer[0].length;
  group.rows.ends[kFrom].place = {kConstants, 0};
  group.rows.ends[kTo].place = first.place;
  group.rows.kind = kNone;
  group.rows.loops = {{count, {size * rows, size}, {kNone, kNone}, 0}, first.outer[0], first.outer[1]};
  group.rows.loops[1].stride[kFrom] = size;
  group.rows.loops[2].stride[kFrom] = size * rows * count;
  return group;
}

}  // namespace

std::vector<FieldGroup> find_fields(const Plan& plan) {
  std::vector<Narrow> narrows;
  for (int number = 0; number < int(plan.copies.size()); number++)
    if (const std::optional<Narrow> narrow = as_narrow(plan, number)) narrows.push_back(*narrow);
  std::sort(narrows.begin(), narrows.end(), [](const Narrow& a, const Narrow& b) {
    return std::make_pair(a.rows(), a.place.offset) < std::make_pair(b.rows(), b.place.offset);
  });

  std::vector<FieldGroup> groups;
  for (const Narrow *first = narrows.data(), *const last = first + narrows.size(), *end; first != last;
       first = end) {
    Offset width = first->width, batches = first->outer[1].length;
    for (end = first + 1; end != last && end->rows() == first->rows(); end++) {
      if (end->place.offset != first->place.offset + width * first->size) break;
      if ((width += end->width) > std::min(kMostFields, kMostRowBytes / first->size)) break;
      const Offset own = end->outer[1].length;
      if (own > 1 && batches > 1 && own != batches) break;
      batches = std::max(batches, own);
    }
    if (end - first > 1) groups.push_back(merge(plan, first, end, batches));
  }
  return groups;
}

}  // namespace cuttpy::pieces
