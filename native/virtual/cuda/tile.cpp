#include "tile.h"

#include <numeric>
#include <optional>

#include "../../box.h"
#include "terms.h"

namespace cuttpy::pieces {
namespace {

// A tile reads about this many bytes, and writes no more than twice as many. That pays for finding its
// places. Tiles are smaller where a call would have too few of them, or an SM would hold too few.
constexpr Offset kTileBytes = 32 << 10, kLeastTileBytes = 8 << 10, kLeastTiles = 256, kLeastResident = 5;
// One end has runs of about this length, and the other gets the rest of the tile.
constexpr Offset kRunElements = 128;
// A block stays within the shared memory that needs no opting in.
constexpr Offset kMostSharedBytes = 48 << 10;
constexpr Offset kWarps = kPieceThreads / kWarp;
// A loop with a lookup cannot be divided between lanes and steps, so a tile takes no more of it than this.
constexpr Offset kMostLookedUp = 128;

// Rough counts of a warp's instructions for one turn, by which mappings are compared. A narrow element that
// goes by itself is also charged for its cycles of the L1 cache, and for having few bytes in flight.
constexpr Offset kLoadCost = 5, kNarrowLoadCost = 20;
constexpr Offset kStoreCost = 6, kNarrowStoreCost = 10;
constexpr Offset kWordCost = 4, kGatherCost = 3;  // for a word, and for each of its elements
constexpr Offset kConvertCost = 14, kConvertAnyCost = 25, kConvertWordCost = 32;

// Moves the widest element that divides the kept run, every stride and every address. It gives that size.
Offset widen(const Copy& copy, std::vector<CopyLoop>& loops, Offset size, const TileKey& key) {
  Offset run_bytes = size, bits = 0;
  if (!loops.empty() && loops[0].is_plain() && loops[0].stride[kFrom] == size &&
      loops[0].stride[kTo] == size) {
    run_bytes *= loops[0].length;
    loops.erase(loops.begin());
  }
  for (int end : {kFrom, kTo}) {
    bits |= key.alignments[end].start | key.alignments[end].lookups;
    for (const CopyLoop& loop : loops) bits |= copy.apparent_stride(loop, end);
  }
  bits |= run_bytes;
  size = bits & -bits;
  if (run_bytes > size) loops.insert(loops.begin(), {run_bytes / size, {size, size}, {kNone, kNone}, 0});
  return size;
}

class Chooser {
 public:
  Chooser(const Plan& plan, const Copy& copy, const Kind& kind, const TileKey& key, const Channels* channels)
      : plan_(plan), copy_(copy), key_(key), loops_(copy.loops) {
    converts_ = kind.items.epilogue.present;
    channels_ = converts_ && plan.factors_vary && kind.factors != kNone ? channels : nullptr;
    sizes_[kFrom] = converts_ ? kind.items.src_size : widen(copy, loops_, kind.items.src_size, key);
    sizes_[kTo] = converts_ ? kind.items.dst_size : sizes_[kFrom];
    for (const Lookup& lookup : copy.ends[kFrom].lookups)
      has_marks_ |= lookup.step != kNone && plan.steps[lookup.step].is_partial;
  }

  Tile choose(Offset bytes) const {
    Loops seen;
    for (const CopyLoop& loop : loops_)
      seen.push({loop.is_plain() ? loop.length : std::min(loop.length, kMostLookedUp),
                 copy_.apparent_stride(loop, kFrom), copy_.apparent_stride(loop, kTo)});
    const Grower grower = {seen, source_order(seen), result_order(seen), kSectorBytes};

    // An end that has a step for each row needs the longer runs, to walk along.
    const int end = copy_.ends[kFrom].lookups.empty() && !copy_.ends[kTo].lookups.empty() ? kTo : kFrom;
    const bool has_rows = sizes_[end] < kPackedBytes && !copy_.ends[end].lookups.empty();
    const Offset run = sizes_[end] > kPackedBytes ? kRunElements / 2 : kRunElements << has_rows;
    // A tile of one element always fits.
    for (Offset elements = std::min(bytes / sizes_[kFrom] >> has_marks_, 2 * bytes / sizes_[kTo]);;
         elements = elements * 3 / 4) {
      const Extents box = grower.grow(end == kTo ? kDst : kSrc, std::min(elements, run), elements);
      if (std::optional<Tile> tile = with_box(box, grower.src_order, grower.dst_order))
        return std::move(*tile);
    }
  }

  // The tile has all the fields of some rows. It is smaller than others, because its loads hold registers.
  Tile choose_for_fields(Offset bytes) const {
    const Offset count = loops_[0].length, rows = loops_[1].length;
    for (Offset most = kFieldRows * std::max<Offset>(1, bytes / 2 / (count * sizes_[kTo] * kFieldRows)); most;
         most /= 2) {
      const Extents box = {count, std::min(most, rows), 1};
      std::optional<Tile> tile = with_box(box, {1, 0}, {0, 1});
      if (!tile) continue;
      const Offset band_rows = aligned(ceil_div(box[1] * std::gcd(count, kWarps), kWarps), kFieldRows);
      tile->fields = {u64(rows),
                      {loops_[1].at, loops_[2].at},
                      u32(ceil_div(rows, box[1])),
                      u32(box[1]),
                      u32(band_rows),
                      u32(count),
                      magic_for(count),
                      tile->fields.field_shared};
      tile->piece.ends[kFrom].steps = 0;
      return std::move(*tile);
    }
    throw std::logic_error("one row of fields must fit a tile");
  }

 private:
  TileEnd describe(int end, const Extents& box, const Numbers& order) const {
    const Offset size = sizes_[end];
    TileEnd made = {loops_,
                    box,
                    end,
                    {},
                    size,
                    1,
                    key_.alignments[end],
                    nullptr,
                    kLoadCost,
                    size < kPackedBytes ? kNarrowLoadCost : kLoadCost};
    // What the source repeats is loaded once.
    for (int i : order)
      if (box[i] > 1 && (end == kTo || loops_[i].stride[end])) made.order.push(i);
    if (end == kTo) {
      made.width = key_.stores_singly ? 1 : packed_elements(sizes_[kFrom], size, converts_);
      made.channels = channels_;
      made.word_cost = converts_ ? kConvertWordCost : kWordCost + kGatherCost * made.width;
      made.element_cost = !converts_ ? (size < kPackedBytes ? kNarrowStoreCost : kStoreCost)
                          : made.width > 1 || key_.stores_singly ? kConvertAnyCost
                                                                 : kConvertCost;
    } else if (!key_.is_in_table && copy_.kind != kNone) {
      made.width = packed_elements(size, size, false);
    }
    if (has_marks_) made.width = 1;
    return made;
  }

  std::optional<Tile> with_box(const Extents& box, const Numbers& src_order, const Numbers& dst_order) const {
    if (count(box) >= 1 << 16) return {};
    const TileEnd ends[] = {describe(kFrom, box, src_order), describe(kTo, box, dst_order)};
    const ThreadMapping mappings[] = {map_threads(ends[kFrom]), map_threads(ends[kTo])};
    if (!mappings[kFrom].exists() || !mappings[kTo].exists()) return {};
    Offset blocks = 1;
    for (int i = 0; i < box.size(); i++) blocks *= ceil_div(loops_[i].length, box[i]);
    const SharedLayout layout = lay_out_shared(ends, mappings, !converts_, blocks);

    Tile tile = {key_, blocks, 0, {}, {}, {}, {}};
    const Offset tables = (mappings[kFrom].steps + mappings[kTo].steps) * kStepBytes +
                          converts_ * mappings[kTo].steps * kStepOffsetBytes;
    const Offset origin = aligned(tables - layout.span.low, kWidestElementBytes);
    // The tile's skew is less than a word.
    const Offset end = aligned(origin + layout.span.high + kPackedBytes - 1, kWidestElementBytes);
    tile.shared_bytes = end + has_marks_ * (end - origin);
    if (tile.shared_bytes > kMostSharedBytes) return {};

    if (!write_terms(tile, copy_, ends, mappings, layout, converts_, plan_.has_virtual_out && channels_))
      return {};
    if (!loops_.empty()) tile.fields.field_shared = u32(layout.strides[0]);
    tile.piece.origin = u16(origin);
    tile.piece.marks = u16(has_marks_ * (end - origin));
    tile.piece.rotation_mask = u8(layout.rotation_mask);
    tile.piece.element_bytes = u8(sizes_[kFrom]);
    tile.piece.is_in_table = key_.is_in_table;
    return tile;
  }

  const Plan& plan_;
  const Copy& copy_;
  const TileKey& key_;
  std::vector<CopyLoop> loops_;
  Offset sizes_[2];
  const Channels* channels_;
  bool converts_, has_marks_ = false;
};

}  // namespace

Offset tile_bytes(const Plan& plan, Offset sm_bytes) {
  Offset bytes = kTileBytes;
  while (bytes > kLeastTileBytes && (bytes * kLeastTiles > plan.bytes || bytes * kLeastResident > sm_bytes))
    bytes /= 2;
  return bytes;
}

Tile choose_tile(const Plan& plan, const Copy& copy, const TileKey& key, const Channels& channels,
                 Offset bytes) {
  return Chooser(plan, copy, plan.kinds[copy.kind], key, &channels).choose(bytes);
}

Tile choose_tile(const Plan& plan, const FieldGroup& group, const TileKey& key, Offset bytes) {
  const Offset size = group.rows.loops[0].stride[kTo];
  return Chooser(plan, group.rows, {{size, size, {}}, kNone}, key, nullptr).choose_for_fields(bytes);
}

}  // namespace cuttpy::pieces
