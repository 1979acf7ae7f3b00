#include "pieces.h"

#include <numeric>

namespace cuttpy::pieces {
namespace {

using Offsets = std::vector<Offset>;

// Two members are taken to be this far apart, which is farther than any two items of one.
constexpr Offset kMemberDistance = Offset(1) << 40;

void check_count(std::size_t count) {
  if (Offset(count) > kMostPieces)
    throw std::length_error("this call would be cut into more than " + std::to_string(kMostPieces) +
                            " pieces, which is the limit; make an inner virtual array contiguous first");
}

void add(Array& array, Piece piece) {
  for (const Piece::Axis& axis : piece.axes)
    if (axis.length <= 0) return;
  array.pieces.push_back(std::move(piece));
  check_count(array.pieces.size());
}

// Keeps the indices from `low` up to `high`, which may leave a length of 0 or less.
Piece cropped(Piece piece, int axis, Offset low, Offset high) {
  Piece::Axis& own = piece.axes[axis];
  const Offset first = std::max(own.low, low), end = std::min(own.low + own.length, high);
  own.lookup.start += first - own.low;
  own.low = first, own.length = end - first;
  return piece;
}

bool same_axes(const Piece::Axis& x, const Piece::Axis& y) {
  return x.low == y.low && x.length == y.length && x.lookup.start == y.lookup.start &&
         (x.lookup.stride == y.lookup.stride || (x.length == 1 && !x.lookup.start)) &&
         x.lookup.step == y.lookup.step;
}

// Whether `b` goes on where `a` ends along `axis`, with the same layout.
bool continues(const Piece& a, const Piece& b, int axis) {
  for (int k = 0; k < int(a.axes.size()); k++)
    if (k != axis && !same_axes(a.axes[k], b.axes[k])) return false;
  const Piece::Axis &x = a.axes[axis], &y = b.axes[axis];
  return a.place.operand >= 0 && b.place.operand >= 0 && a.kind == b.kind && x.lookup.is_plain() &&
         y.lookup.is_plain() && x.lookup.stride == y.lookup.stride && x.low + x.length == y.low;
}

// Whether two arrays that are one index long on `axis` differ in nothing but their members' addresses.
bool are_alike(const Array& a, const Array& b, int axis) {
  auto same_pieces = [&](const Piece& x, const Piece& y) {
    if (x.place.operand == kMemberTable || y.place.operand == kMemberTable) return false;
    if (x.place.operand == kConstants || y.place.operand == kConstants)
      if (x.place.operand != y.place.operand || x.place.offset != y.place.offset) return false;
    return x.kind == y.kind && x.axes[axis].lookup.is_plain() &&
           std::equal(x.axes.begin(), x.axes.end(), y.axes.begin(), same_axes);
  };
  return a.shape[axis] == 1 && b.shape[axis] == 1 &&
         std::equal(a.pieces.begin(), a.pieces.end(), b.pieces.begin(), b.pieces.end(), same_pieces);
}

// A box of the parts that lies within one piece.
struct Box {
  const Piece* piece;
  Offsets low, high;
};

// One side of the call: which parts make up each of its axes, slowest first.
class Splitter {
 public:
  Splitter(const Offsets& lengths, const Offsets& order, const Offsets& counts)
      : lengths_(lengths), order_(order), axis_of_(lengths.size()), weights_(lengths.size()) {
    for (std::size_t axis = 0, first = 0; axis < counts.size(); first += counts[axis++]) {
      firsts_.push_back(first);
      for (Offset k = counts[axis], weight = 1; k--; weight *= lengths[order[first + k]])
        axis_of_[order[first + k]] = axis, weights_[order[first + k]] = weight;
    }
  }

  std::vector<Box> boxes(const Array& array) {
    boxes_.clear();
    for (const Piece& piece : array.pieces) {
      box_ = {&piece, Offsets(lengths_.size()), lengths_};
      split(0, 0, 0);
    }
    return std::move(boxes_);
  }

  // Fills in one end of a copy whose loops are the parts, and whose first element is at `low`.
  void describe(Copy& copy, int end, const Piece& piece, const Offsets& low) const {
    End& own = copy.ends[end] = {piece.place, {}};
    List<Offset, kMaxRank> positions;
    List<int, kMaxRank> numbers;
    for (const Piece::Axis& axis : piece.axes) positions.push(axis.lookup.start - axis.low);
    for (std::size_t part = 0; part < low.size(); part++)
      positions[axis_of_[part]] += low[part] * weights_[part];
    for (const Piece::Axis& axis : piece.axes) {
      const Offset position = positions[numbers.size()];
      numbers.push(axis.lookup.is_plain() ? kNone : own.lookups.size());
      if (axis.lookup.is_plain()) {
        own.place.offset += position * axis.lookup.stride;
      } else {
        own.lookups.emplace_back(axis.lookup).start = position;
      }
    }
    for (std::size_t part = 0; part < low.size(); part++) {
      const int axis = axis_of_[part], number = copy.loops[part].lookup[end] = numbers[axis];
      copy.loops[part].stride[end] = weights_[part] * (number == kNone ? piece.axes[axis].lookup.stride : 1);
    }
  }

 private:
  // Chooses an interval for the part at this place in the order, and goes on to the next. The interval from
  // `low` up to `high` is what remains of the axis, in units of its fastest part.
  void split(std::size_t place, Offset low, Offset high) {
    if (place == order_.size()) return boxes_.push_back(box_), check_count(boxes_.size());
    const Offset part = order_[place], weight = weights_[part];
    if (place == firsts_[axis_of_[part]]) {
      const Piece::Axis& axis = box_.piece->axes[axis_of_[part]];
      low = axis.low, high = low + axis.length;
    }
    auto go_on = [&](Offset first, Offset end, Offset inner_low, Offset inner_high) {
      box_.low[part] = first, box_.high[part] = end;
      if (first < end && inner_low < inner_high) split(place + 1, inner_low, inner_high);
    };
    const Offset first = low / weight + (low % weight != 0), end = high / weight;
    if (first > end) return go_on(end, first, low % weight, high % weight);
    go_on(low / weight, first, low % weight, weight);
    go_on(first, end, 0, weight);
    go_on(end, end + 1, 0, high % weight);
  }

  const Offsets &lengths_, order_;
  Offsets axis_of_, weights_;
  std::vector<std::size_t> firsts_;
  Box box_;
  std::vector<Box> boxes_;
};

// Drops loops of length 1, sorts the others, and joins neighbours that continue each other on both ends.
void simplify(Copy& copy) {
  std::vector<CopyLoop> sorted, &loops = copy.loops;
  std::copy_if(loops.begin(), loops.end(), std::back_inserter(sorted),
               [](const CopyLoop& loop) { return loop.length > 1; });
  std::sort(sorted.begin(), sorted.end(), [&](const CopyLoop& a, const CopyLoop& b) {
    return std::abs(copy.apparent_stride(a, kTo)) < std::abs(copy.apparent_stride(b, kTo));
  });
  loops.clear();
  for (const CopyLoop& loop : sorted) {
    auto continues = [&](const CopyLoop& last, int end) {
      return loop.lookup[end] == last.lookup[end] &&
             loop.stride[end] == __int128(last.length) * last.stride[end];
    };
    if (!loops.empty() && continues(loops.back(), kFrom) && continues(loops.back(), kTo) &&
        loop.at == loops.back().length * loops.back().at) {
      loops.back().length *= loop.length;
    } else {
      loops.push_back(loop);
    }
  }
}

// The part along which the boxes start at the most places.
std::size_t most_divided(const std::vector<Box>& boxes) {
  std::size_t best = 0, most = 0;
  for (std::size_t part = 0; part < boxes[0].low.size(); part++) {
    Offsets lows;
    for (const Box& box : boxes) lows.push_back(box.low[part]);
    std::sort(lows.begin(), lows.end());
    const std::size_t count = std::unique(lows.begin(), lows.end()) - lows.begin();
    if (count > most) best = part, most = count;
  }
  return best;
}

template <class Index>
bool read_as(const Take& take, Offset address, Offset* values) {
  bool fits = true;
  for (Offset i = 0; i < take.count; i++) {
    const Index index = load<Index>(reinterpret_cast<const char*>(address + i * take.stride));
    values[i] = Offset(index) + (std::is_signed_v<Index> && Offset(index) < 0 ? take.length : 0);
    fits &= u64(values[i]) < u64(take.length);
  }
  return fits;
}

template <class Signed>
bool read_sized(const Take& take, Offset address, Offset* values) {
  return (take.is_signed ? read_as<Signed> : read_as<std::make_unsigned_t<Signed>>)(take, address, values);
}

bool has_repeats(const Offset* values, Offset count, Offset length) {
  if (length / 512 > count) {
    Offsets sorted(values, values + count);
    std::sort(sorted.begin(), sorted.end());
    return std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end();
  }
  std::vector<bool> seen(length);
  for (Offset i = 0; i < count; seen[values[i++]] = true)
    if (seen[values[i]]) return true;
  return false;
}

}  // namespace

Offset Copy::apparent_stride(const CopyLoop& loop, int end) const {
  if (loop.lookup[end] == kNone) return loop.stride[end];
  const Lookup& lookup = ends[end].lookups[loop.lookup[end]];
  if (!lookup.ends_in_members) return loop.stride[end] * lookup.stride;
  return std::min<Offset>(loop.stride[end], 1 << 16) * kMemberDistance;
}

Offset Copy::elements() const {
  Offset product = 1;
  for (const CopyLoop& loop : loops) product *= loop.length;
  return product;
}

Array Plan::strided(Place place, int kind, const Offsets& shape, const Offsets& strides) const {
  Piece piece = {place, kind, {}};
  for (std::size_t axis = 0; axis < shape.size(); axis++)
    piece.axes.push_back({0, shape[axis], {0, strides.at(axis)}});
  Array array = {shape, {}};
  add(array, std::move(piece));
  return array;
}

// The padding of a slower axis spans all of the faster ones, so that its runs are long.
Array Plan::pad(Array array, const Offsets& widths, const Array* fill) const {
  Piece rest = fill && !fill->pieces.empty() ? fill->pieces[0] : Piece{};
  for (std::size_t axis = 0; axis < array.shape.size(); axis++)
    for (Piece& piece : array.pieces) piece.axes[axis].low += widths.at(2 * axis);
  for (std::size_t axis = 0; axis < array.shape.size(); axis++) {
    const Offset low = widths.at(2 * axis), high = low + array.shape[axis];
    array.shape[axis] = high + widths.at(2 * axis + 1);
    if (rest.axes.empty()) continue;
    add(array, cropped(rest, axis, 0, low));
    add(array, cropped(rest, axis, high, array.shape[axis]));
    rest = cropped(rest, axis, low, high);
  }
  return array;
}

Array Plan::roll(Array array, const Offsets& shifts) const {
  for (std::size_t axis = 0; axis < array.shape.size(); axis++) {
    const Offset length = array.shape[axis], shift = shifts.at(axis);
    if (!shift) continue;
    Array rolled = {array.shape, {}};
    for (const Piece& piece : array.pieces) {
      Piece head = cropped(piece, axis, 0, length - shift),
            tail = cropped(piece, axis, length - shift, length);
      head.axes[axis].low += shift;
      tail.axes[axis].low -= length - shift;
      add(rolled, std::move(tail));
      add(rolled, std::move(head));
    }
    array = std::move(rolled);
  }
  return array;
}

// Each piece of a take looks at every index, so the fewer there are, the better.
void Plan::join_shards(Array& array, int axis) {
  std::vector<Piece> joined;
  for (auto first = array.pieces.begin(), end = first; first != array.pieces.end(); first = end) {
    // A shard takes twice a member's room in a GPU's table.
    const auto limit = first + std::min<Offset>(most_members / 2, array.pieces.end() - first);
    for (end++; end < limit && continues(end[-1], *end, axis);) end++;
    Piece& piece = joined.emplace_back(*first);
    if (end - first == 1) continue;
    Piece::Axis& all = piece.axes[axis];
    all.length = all.lookup.start = 0;
    all.lookup.shards = Span{0, end - first}.at(members.size());
    shard_ends.resize(members.size());
    for (auto shard = first; shard != end; shard++) {
      const Piece::Axis& own = shard->axes[axis];
      members.push_back(
          {shard->place.operand, shard->place.offset + (own.lookup.start - all.length) * own.lookup.stride});
      shard_ends.push_back(all.length += own.length);
    }
    piece.place = {kMemberTable, 0};
  }
  array.pieces = std::move(joined);
}

Array Plan::take(Array array, int axis, const Take& take) {
  if (array.pieces.size() > 1) join_shards(array, axis);
  takes.push_back(take);
  Array taken = {array.shape, {}};
  taken.shape.at(axis) = take.count;
  for (Piece& piece : array.pieces) {
    auto& [low, length, lookup] = piece.axes[axis];
    const bool takes_strays = low == 0 && (lookup.step == kNone || steps[lookup.step].takes_strays);
    const bool is_partial = length < take.length || (lookup.step != kNone && steps[lookup.step].is_partial);
    steps.push_back({int(takes.size() - 1), lookup.step, low, low + length, lookup.start - low, is_partial,
                     takes_strays});
    lookup.start = low = 0, lookup.step = steps.size() - 1, length = take.count;
    add(taken, std::move(piece));
  }
  return taken;
}

Array Plan::concatenate(std::vector<Array> arrays, int axis, bool is_new_axis) {
  for (Array& array : arrays) {
    if (!is_new_axis) break;
    array.shape.insert(array.shape.begin() + axis, 1);
    for (Piece& piece : array.pieces) piece.axes.insert(piece.axes.begin() + axis, {0, 1, {}});
  }
  Array joined = {arrays.at(0).shape, {}};
  Offset& length = joined.shape.at(axis) = 0;
  for (std::size_t first = 0, end; first < arrays.size(); first = end) {
    const std::size_t limit = first + std::min<std::size_t>(most_members, arrays.size() - first);
    for (end = first + 1; end < limit && are_alike(arrays[first], arrays[end], axis);) end++;
    for (std::size_t i = 0; i < arrays[first].pieces.size(); i++) {
      Piece piece = arrays[first].pieces[i];
      Piece::Axis& own = piece.axes[axis];
      own.low += length;
      if (end > first + 1) {
        const bool is_constant = piece.place.operand == kConstants;
        const Offset within = own.lookup.start * own.lookup.stride;
        own.length = end - first;
        own.lookup = {is_constant ? 0 : Offset(members.size()), 0, kNone, !is_constant};
        for (std::size_t k = first; k < end && !is_constant; k++)
          members.push_back(arrays[k].pieces[i].place);
        piece.place =
            is_constant ? Place{kConstants, piece.place.offset + within} : Place{kMemberTable, within};
      }
      add(joined, std::move(piece));
    }
    length += arrays[first].shape[axis] * (end - first);
  }
  return joined;
}

void Plan::join(const Array& x, const Array& out, const Arrangement& arrangement, const Offsets& at_strides) {
  const Offsets& parts = arrangement.parts;
  Offsets in_order(parts.size()), low(parts.size());
  std::iota(in_order.begin(), in_order.end(), 0);
  Splitter reader(parts, in_order, arrangement.splits), writer(parts, arrangement.axes, arrangement.merges);
  std::vector<Box> sources = reader.boxes(x), targets = writer.boxes(out);
  if (targets.empty()) return;

  // Sorted along one part, the targets that a source can meet are neighbours.
  const std::size_t by = most_divided(targets);
  auto start = [&](const Box& box) { return parts.empty() ? 0 : box.low[by]; };
  auto end = [&](const Box& box) { return parts.empty() ? 1 : box.high[by]; };
  std::stable_sort(targets.begin(), targets.end(),
                   [&](const Box& a, const Box& b) { return start(a) < start(b); });
  Offset longest = 0;
  for (const Box& target : targets) longest = std::max(longest, end(target) - start(target));

  Copy copy;
  for (const Box& source : sources) {
    auto target = std::partition_point(targets.begin(), targets.end(),
                                       [&](const Box& box) { return start(box) <= start(source) - longest; });
    for (; target != targets.end() && start(*target) < end(source); target++) {
      copy.loops.clear();
      copy.at = 0;
      for (std::size_t part = 0; part < parts.size(); part++) {
        low[part] = std::max(source.low[part], target->low[part]);
        const Offset length = std::min(source.high[part], target->high[part]) - low[part];
        if (length <= 0) break;
        copy.loops.push_back({length, {}, {}, at_strides.at(part)});
        copy.at += low[part] * at_strides.at(part);
      }
      if (copy.loops.size() < parts.size()) continue;
      copy.kind = source.piece->kind;
      reader.describe(copy, kFrom, *source.piece, low);
      writer.describe(copy, kTo, *target->piece, low);
      copy.parts = copy.loops, copy.low = low;
      // Unless the factors need `at`, it should keep no loops from merging.
      for (CopyLoop& loop : copy.loops) loop.at = factors_vary ? loop.at : 0;
      simplify(copy);
      copies.push_back(copy);
      check_count(copies.size());
    }
  }
}

bool read_indices(const Take& take, Offset address, Offsets& values) {
  values.resize(values.size() + take.count);
  Offset* const own = values.data() + values.size() - take.count;
  constexpr decltype(&read_sized<int>) by_size[] = {read_sized<std::int8_t>, read_sized<std::int16_t>,
                                                    read_sized<std::int32_t>, read_sized<std::int64_t>};
  return by_size[__builtin_ctzll(take.item_bytes)](take, address, own) &&
         !(take.for_writing && has_repeats(own, take.count, take.length));
}

}  // namespace cuttpy::pieces
