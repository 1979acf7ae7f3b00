#include "cell.h"

#include <numeric>

namespace cuttpy {
namespace {

Offset blocks_for(Offset bytes) { return ceil_div(bytes, kBlockBytes); }

// Gives how much to take of a loop over pieces of `bytes`, so that they nearly fill a few blocks.
Offset filling_extent(Offset bytes, Offset length) {
  constexpr Offset kMostExactBlocks = 3, kMostWholeBlocks = 8;
  Offset extent = kBlockBytes / (bytes & -bytes);
  if (extent * bytes > kMostExactBlocks * kBlockBytes)
    for (extent = 2;
         8 * extent * bytes < 7 * kBlockBytes * blocks_for(extent * bytes) || extent * bytes < kBlockBytes;)
      extent++;
  if (length <= extent) return length;
  const Offset whole = blocks_for(length * bytes);
  return whole <= kMostWholeBlocks && whole < ceil_div(length, extent) * blocks_for(extent * bytes) ? length
                                                                                                    : extent;
}

Offset group_instructions(u64 windows, Offset blocks) {
  const Offset count = __builtin_popcountll(windows), lookups = count * blocks;
  return 5 + blocks + 2 * lookups + (count <= kMostUnrolledWindows ? 3 : 6) * count;
}

}  // namespace

bool Cell::cut(const BoxLoops& loops, Offset unit, bool slack) {
  extents_.truncate(0);
  for (int i = 0; i < loops.size(); i++) extents_.push(1);

  // The result's run fills a block.
  Offset run = unit;
  for (int i = 0; run < kBlockBytes; run *= extents_[i++]) {
    if (i == loops.size() || loops[i].to != run) return false;
    extents_[i] = filling_extent(run, loops[i].length);
  }

  // Whatever else a window would bring is used too.
  const Numbers by_source = source_order(loops);
  Offset reach = unit;
  for (int i : by_source) {
    const Offset stride = std::abs(loops[i].from);
    if (!stride || reach + stride > kBlockBytes) break;
    extents_[i] = std::clamp((kBlockBytes - reach) / stride + 1, extents_[i], loops[i].length);
    reach += (extents_[i] - 1) * stride;
  }

  // A broadcast's source can still be shorter than a window.
  span_ = {0, unit};
  for (int i = 0; i < loops.size(); i++) span_.stretch(extents_[i], loops[i].from);
  if (slack) span_.high = std::max(span_.high, span_.low + kBlockBytes);
  for (int i : by_source)
    for (; span_.bytes() < kBlockBytes && loops[i].from && extents_[i] < loops[i].length; extents_[i]++)
      span_.stretch(2, loops[i].from);
  if (span_.bytes() < kBlockBytes) return false;

  loops_.truncate(0);
  for (int i = 0; i < loops.size(); i++)
    if (extents_[i] > 1) loops_.push({extents_[i], loops[i].from, loops[i].to});
  unit_ = run_bytes_ = unit;
  bytes_ = unit * count(loops_);
  for (run_loops_ = 0; run_loops_ < loops_.size() && loops_[run_loops_].to == run_bytes_;)
    run_bytes_ *= loops_[run_loops_++].length;
  return blocks() <= kMaxCellBlocks;
}

// Takes the bytes from the lowest address up, and opens a window at each one that none holds.
bool Cell::cover_source() {
  Offsets* const steps = tables_->units;
  Offset strides[kMaxBoxLoops], filled = 1;
  for (Offset i = 0, stride = unit_; i < loops_.size(); stride *= loops_[i++].length) strides[i] = stride;
  steps[0] = {0, 0};
  Offsets first = {0, 0};
  for (int i : source_order(loops_)) {
    Offsets by = {loops_[i].from, strides[i]};
    if (by.from < 0) {
      first = {first.from + (loops_[i].length - 1) * by.from, first.to + (loops_[i].length - 1) * by.to};
      by = {-by.from, -by.to};
    }
    const Offset below = filled;
    for (; filled < below * loops_[i].length; filled++)
      steps[filled] = {steps[filled - below].from + by.from, steps[filled - below].to + by.to};
  }

  tables_->windows.truncate(0);
  int window = 0;
  Offset start = span_.low;
  tables_->windows.push(start);
  for (Offset i = 0; i < filled; i++) {
    for (Offset from = first.from + steps[i].from, to = first.to + steps[i].to, end = to + unit_; to < end;
         from++, to++) {
      if (u64(from - start) >= kBlockBytes) {
        for (window = 0;
             window < tables_->windows.size() && u64(from - tables_->windows[window]) >= kBlockBytes;)
          window++;
        if (window == kMaxCellWindows) return false;
        if (window == tables_->windows.size())
          tables_->windows.push(std::min(from, span_.high - kBlockBytes));
        start = tables_->windows[window];
      }
      tables_->window_of[to] = u8(window);
      tables_->place_of[to] = u8(from - start);
    }
  }
  return true;
}

bool Cell::group_blocks() {
  if (!tables_) tables_.reset(new Tables);
  if (!cover_source()) return false;
  int filled = 0;
  for (; filled < run_blocks(); filled++)
    tables_->first_byte[filled] = tables_->target[filled] =
        std::min(filled * kBlockBytes, run_bytes_ - kBlockBytes);
  for (Offset i = run_loops_, bytes = run_bytes_; i < loops_.size(); bytes *= loops_[i++].length) {
    for (const int below = filled; filled < below * loops_[i].length; filled++) {
      tables_->first_byte[filled] = tables_->first_byte[filled - below] + bytes;
      tables_->target[filled] = tables_->target[filled - below] + loops_[i].to;
    }
  }

  tables_->groups.truncate(0);
  for (int block = 0; block < filled; block++) {
    Windows windows = 0;
    for (int byte = 0; byte < kBlockBytes; byte++)
      windows |= Windows(1) << tables_->window_of[tables_->first_byte[block] + byte];
    auto alike = [&](const Group& group) {
      return group.windows == windows && group.blocks.size() < kMaxGroupBlocks;
    };
    Group* const group = std::find_if(tables_->groups.begin(), tables_->groups.end(), alike);
    if (group == tables_->groups.end()) tables_->groups.push({windows, {}});
    group->blocks.push(u8(block));
  }
  merge_groups();
  return true;
}

// Some lookups may then find nothing, but one pass loads each window once.
void Cell::merge_groups() {
  auto cost = [](const Group& group) { return group_instructions(group.windows, group.blocks.size()); };
  for (int i = 0; i < tables_->groups.size(); i++) {
    for (int k = i + 1; k < tables_->groups.size(); k++) {
      Group &kept = tables_->groups[i], &other = tables_->groups[k];
      const Windows windows = kept.windows | other.windows;
      const int blocks = kept.blocks.size() + other.blocks.size();
      if (blocks > kMaxGroupBlocks || __builtin_popcountll(windows) > kMaxGroupWindows) continue;
      if (group_instructions(windows, blocks) > cost(kept) + cost(other)) continue;
      kept.windows = windows;
      for (u8 block : other.blocks) kept.blocks.push(block);
      tables_->groups.erase(k--);
    }
  }
}

Offset Cell::instructions() const {
  Offset total = 0;
  for (const Group& group : tables_->groups) total += group_instructions(group.windows, group.blocks.size());
  return total;
}

Offset Cell::mask_count() const {
  Offset total = 0;
  for (const Group& group : tables_->groups)
    total += __builtin_popcountll(group.windows) * group.blocks.size();
  return total;
}

void Cell::write(BlockGroup* written, LookupMask* masks) const {
  for (const Group& group : tables_->groups) {
    BlockGroup& out = *written++;
    out.masks = masks;
    out.windows = out.blocks = 0;
    for (int block : group.blocks) out.to[out.blocks++] = tables_->target[block];
    for (Windows left = group.windows; left; left &= left - 1) {
      const u8 window = u8(__builtin_ctzll(left));
      out.from[out.windows++] = tables_->windows[window];
      for (int block : group.blocks) {
        typedef u8 Bytes __attribute__((vector_size(kBlockBytes)));
        auto of_block = [&](const u8* all) {
          return load<Bytes>((const char*)all + tables_->first_byte[block]);
        };
        const Bytes mask =
            of_block(tables_->window_of) == window ? of_block(tables_->place_of) : Bytes{} + u8(0x80);
        store(masks->bytes, mask);
        store(masks++->bytes + kBlockBytes, mask);
      }
    }
  }
}

}  // namespace cuttpy
