#include "layout.h"

#include <array>

#include "../../cuda/banks.h"

namespace cuttpy::pieces {
namespace {

constexpr int kMostColumns = 4;
// After its first answer, the search tries one more stride for so many blocks.
constexpr Offset kBlocksForOneTry = 4, kMostTries = 256;
constexpr Offset kUnknown = std::numeric_limits<Offset>::max();

// The first warp's first accesses on one end: one for each column of a word that it gathers.
class Sample {
 public:
  Sample(const TileEnd& tile, const ThreadMapping& mapping, Offset element_bytes)
      : columns_(tile.end == kTo ? mapping.width : 1),
        threads_(std::min<Offset>(kWarp, mapping.lanes * mapping.groups())),
        cell_shift_(__builtin_ctzll(std::max(element_bytes, kBankBytes))),
        indices_(tile.loops.size()) {
    for (int thread = 0; thread < threads_; thread++) {
      u32 lane = thread % u32(mapping.lanes), step = thread / u32(mapping.lanes);
      for (int k = 0; k < mapping.axes.size() && (k == 0 || lane || step); k++) {
        const ThreadMapping::Axis& axis = mapping.axes[k];
        u32 index = take_digit(lane, axis.lanes);
        if (step && k != mapping.walk) index += take_digit(step, axis.rest()) * axis.lanes;
        for (int j = 0; j < columns_; j++) {
          if (!mapping.is_run(k)) {
            indices_[axis.loop][j * kWarp + thread] = index;
            continue;
          }
          u32 column = index * mapping.width + j;
          for (int i : mapping.run)
            indices_[i][j * kWarp + thread] = i == axis.loop ? column : take_digit(column, tile.box[i]);
        }
      }
    }
  }

  bool moves_along(int loop) const { return indices_[loop] != Indices{}; }

  void add(int loop, Offset stride) {
    for (int i = 0; i < columns_ * kWarp; i++) addresses_[i] += indices_[loop][i] * u32(stride);
  }

  // The wavefronts beyond the fewest possible. The mask is in bytes of a word.
  int conflicts(u32 rotation_mask) const {
    const int at_once = kWavefrontBytes >> cell_shift_;
    int total = 0;
    for (int j = 0; j < columns_; j++) {
      for (int first = 0; first < threads_; first += at_once) {
        u32 cells[kWarp][kWarp];
        u8 depths[kWarp] = {}, deepest = 0;
        for (int thread = first; thread < std::min(first + at_once, threads_); thread++) {
          const int column = (j + (thread / 8 & rotation_mask) * columns_ / kPackedBytes) & (columns_ - 1);
          const u32 cell = addresses_[column * kWarp + thread] >> cell_shift_, bank = cell & (at_once - 1);
          u32* const end = cells[bank] + depths[bank];
          if (std::find(cells[bank], end, cell) == end)
            *end = cell, deepest = std::max(deepest, ++depths[bank]);
        }
        total += deepest - 1;
      }
    }
    return total;
  }

 private:
  using Indices = std::array<u32, kMostColumns * kWarp>;

  static u32 take_digit(u32& number, u32 extent) {
    const u32 digit = number % extent;
    return number /= extent, digit;
  }

  int columns_, threads_, cell_shift_;
  std::vector<Indices> indices_;  // for each loop
  Indices addresses_ = {};
};

// Chooses the strides in the source's order. It goes back to try another only where several have no conflicts
// so far.
class Search {
 public:
  Search(const TileEnd (&ends)[2], const ThreadMapping (&mappings)[2], bool may_rotate, Offset blocks)
      : source_(ends[kFrom]),
        run_(mappings[kFrom].run),
        stores_(source_, mappings[kFrom], source_.size),
        loads_(ends[kTo], mappings[kTo], source_.size),
        store_width_(mappings[kFrom].width),
        load_width_(mappings[kTo].width),
        may_rotate_(may_rotate && load_width_ > 1),
        tries_left_(std::min(blocks / kBlocksForOneTry, kMostTries)) {}

  SharedLayout best(const SharedLayout& empty) { return extend(empty, 0), best_; }

 private:
  bool is_over() const { return !fewest_ || (tries_left_ <= 0 && fewest_ < kUnknown); }

  void extend(const SharedLayout& layout, int place) {
    if (place == source_.order.size()) {
      const auto [mask, conflicts] = rate();
      if (conflicts < fewest_) best_ = layout, best_.rotation_mask = mask, fewest_ = conflicts;
      return;
    }
    const int loop = source_.order[place];
    auto go_on = [&](Offset stride) {
      SharedLayout longer = layout;
      longer.span.stretch(source_.box[loop], longer.strides[loop] = stride);
      add(loop, stride), extend(longer, place + 1), add(loop, -stride);
    };
    const CopyLoop& own = source_.loops[loop];
    if (run_.has(loop)) return go_on(own.stride[kFrom]);
    const Offset skew = own.lookup[kFrom] == kNone ? own.stride[kFrom] : 0, bytes = layout.span.bytes();
    const Offset least = bytes + (run_.empty() ? 0 : (skew - bytes) & (kPackedBytes - 1));
    if (!loads_.moves_along(loop) && !stores_.moves_along(loop)) return go_on(least);

    // Padding adds at most half to a stride.
    Offset best = least, fewest = kUnknown;
    for (Offset stride = least; stride < least + kWavefrontBytes && 2 * stride <= 3 * least && !is_over();
         stride += std::max(source_.size, kBankBytes), tries_left_--) {
      add(loop, stride);
      const Offset conflicts = rate().second;
      add(loop, -stride);
      if (conflicts < fewest) best = stride, fewest = conflicts;
      if (!conflicts) go_on(stride);
    }
    if (fewest && fewest < fewest_) go_on(best);
  }

  void add(int loop, Offset stride) { stores_.add(loop, stride), loads_.add(loop, stride); }

  // The best mask for the rotation, and the conflicts that it leaves for one amount of data on both ends.
  std::pair<u32, Offset> rate() const {
    u32 best = 0;
    int fewest = loads_.conflicts(0);
    for (u32 mask = 2; may_rotate_ && fewest && mask < (load_width_ == 2 ? 3 : 4); mask++)
      if (const int conflicts = loads_.conflicts(mask); conflicts < fewest) best = mask, fewest = conflicts;
    return {best, stores_.conflicts(0) * load_width_ + fewest * store_width_};
  }

  const TileEnd& source_;
  const Numbers& run_;
  Sample stores_, loads_;  // of shared memory
  const Offset store_width_, load_width_;
  const bool may_rotate_;
  Offset tries_left_, fewest_ = kUnknown;
  SharedLayout best_;
};

}  // namespace

SharedLayout lay_out_shared(const TileEnd (&ends)[2], const ThreadMapping (&mappings)[2], bool may_rotate,
                            Offset blocks) {
  SharedLayout empty = {{}, {0, ends[kFrom].size}};
  for (std::size_t i = 0; i < ends[kFrom].loops.size(); i++) empty.strides.push(0);
  return ends[kFrom].order.empty() ? empty : Search(ends, mappings, may_rotate, blocks).best(empty);
}

}  // namespace cuttpy::pieces
