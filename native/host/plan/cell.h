// Lays out the byte shuffle, the one micro-kernel for whatever is finer than a vector and no plain tile.
//
// A cell is a small box whose result is whole blocks of 16 bytes. Its source is covered by windows of 16
// bytes, and a block is the OR of one table lookup in each window that it draws on. Mirrored RGB:
//
//   source   [ .. d0 d1 d2 c0 ][ c1 c2 b0 b1 b2 a0 a1 a2 .. ]      windows
//   result   [ a0 a1 a2 b0 b1 b2 c0 c1 c2 d0 d1 d2 .. ]            blocks
//
// Blocks that draw on the same windows form a group, which loads them once. All cells of a box have the same
// tables, and no window leaves the span of its cell.
#pragma once

#include <memory>

#include "../../problem.h"
#include "../recipe.h"

namespace cuttpy {

constexpr Offset kBlockBytes = 16;

// Each loop of a box is 2 long or more, so this many allow for a million elements.
constexpr int kMaxBoxLoops = 20;
using BoxLoops = List<Loop, kMaxBoxLoops>;
using BoxExtents = List<Offset, kMaxBoxLoops>;

class Cell {
 public:
  // Gives false if the box has no cell. With `slack`, a window may reach past the end of the source.
  bool cut(const BoxLoops&, Offset unit_bytes, bool slack);

  // Call this after `cut`. It gives false if the cell needs too many windows.
  bool group_blocks();

  const BoxExtents& extents() const { return extents_; }
  Offset bytes() const { return bytes_; }
  int blocks() const { return int(bytes_ / run_bytes_) * run_blocks(); }
  int group_count() const { return tables_->groups.size(); }
  Offset instructions() const;  // for two cells
  Offset mask_count() const;
  void write(BlockGroup* groups, LookupMask* masks) const;

 private:
  static constexpr int kMaxCellWindows = 64;
  using Windows = u64;  // a bit for each

  struct Group {
    Windows windows;
    List<u8, kMaxGroupBlocks> blocks;
  };

  bool cover_source();
  void merge_groups();
  int run_blocks() const { return int(ceil_div(run_bytes_, kBlockBytes)); }

  BoxLoops loops_;  // the cell's own, in the result's order
  BoxExtents extents_;
  Offset unit_, bytes_, run_bytes_;
  int run_loops_;
  Span span_;

  // These are on the heap, because a layout compares four cells and its thread may have a small stack.
  struct Tables {
    List<Offset, kMaxCellWindows> windows;
    // For each byte of the cell, in the result's order: its window, and its place in that.
    u8 window_of[kMaxCellBlocks * kBlockBytes], place_of[kMaxCellBlocks * kBlockBytes];
    Offset first_byte[kMaxCellBlocks], target[kMaxCellBlocks];  // of each block
    List<Group, kMaxCellBlocks> groups;
    Offsets
        units[kMaxCellBlocks * kBlockBytes];  // in the source's order; `to` is a byte's number in the cell
  };
  std::unique_ptr<Tables> tables_;
};

}  // namespace cuttpy
