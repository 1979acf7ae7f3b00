// Swaps a square box with a buffer, and transposes it in registers on the way, so that the work in the cache
// overlaps the wait for memory.
//
// The buffer is a grid of square tiles, whose rows have 16 bytes. A visit walks down the box. At each tile it
// writes out what the buffer holds there, and puts the box's tile, transposed, in its place. The next visit
// walks the grid by columns where this one went by rows, which completes the transpose.
//
// All rows of the array may fall in one set of the cache, so only four are walked at a time. A taller tile is
// itself a grid of slots, and the shuffles that join those are left to the visit that writes the tile out.
//
// Memory is the limit here, and wider vectors were no faster, so this file is compiled only once.
#include "inplace.h"
#include "kernels/tile.h"

namespace cuttpy {
namespace {

template <int Unit>
void visit_square(const Square& square, char* buffer, bool flipped, Visit now, Visit next) {
  constexpr int kTileRows = 16 / Unit, kRows = std::min(kTileRows, 4);
  constexpr int kSlots = kTileRows / kRows, kSlotVectors = kRows / kSlots;
  constexpr Offset kTileBytes = 16 * kTileRows, kSlotBytes = 16 * kSlotVectors;
  const Offset side = square.side, stride = square.row_stride_bytes, row_bytes = side * Unit;
  // Rows of tiles that are an odd number of lines apart spread over all of the cache's sets.
  Offset tile_down = (16 * side / kLineBytes | 1) * kLineBytes, tile_across = kTileBytes;
  Offset slot_down = kSlots * kSlotBytes, slot_across = kSlotBytes;
  if (flipped) std::swap(tile_down, tile_across), std::swap(slot_down, slot_across);
  const Offset rows_ahead = std::min(side, (kInplaceAheadBytes / (kRows * row_bytes) + 1) * kRows);

  for (Offset row = 0; row < side; row += kRows) {
    const char* const in = now.in + row * stride;
    char* const out = now.out + row * stride;
    char* tile = buffer + row / kTileRows * tile_down + row / kRows % kSlots * slot_down;
    const bool in_this_box = row + rows_ahead < side;
    const Visit later = in_this_box ? now : next;
    const Offset later_start = (row + rows_ahead - (in_this_box ? 0 : side)) * stride;
    auto prefetch = [&](Offset column) CUTTPY_LAMBDA {
#pragma GCC unroll 4
      for (int r = 0; r < kRows; r++) {
        prefetch_to_l2(later.in + later_start + r * stride + column);
        prefetch_to_l2(later.out + later_start + r * stride + column);
      }
    };
    for (Offset line = 0; line < row_bytes; line += kLineBytes) {
      prefetch(line);
#pragma GCC unroll 4
      for (Offset part = 0; part < kLineBytes; part += 16, tile += tile_across) {
        auto place = [&](int r) CUTTPY_LAMBDA {
          return tile + r / kSlotVectors * slot_across + r % kSlotVectors * 16;
        };
        Block fresh[kRows], held[kSlotVectors][kSlots];
#pragma GCC unroll 4
        for (int r = 0; r < kRows; r++) {
          fresh[r] = load<Block>(in + r * stride + line + part);
          held[r % kSlotVectors][r / kSlotVectors] = load<Block>(place(r));
        }
        shuffle_tile<Unit, kRows, 1>(fresh);
#pragma GCC unroll 4
        for (auto& slots : held) shuffle_tile<kRows * Unit, kSlots, 1>(slots);
#pragma GCC unroll 4
        for (int r = 0; r < kRows; r++) store(out + r * stride + line + part, held[r / kSlots][r % kSlots]);
#pragma GCC unroll 4
        for (int r = 0; r < kRows; r++) store(place(r), fresh[r]);
      }
    }
    // A row that starts inside a cache line reaches into one line more.
    prefetch(row_bytes - 1);
  }
}

}  // namespace

void Square::visit(char* buffer, bool flipped, Visit now, Visit next) const {
  static constexpr decltype(&visit_square<1>) kBySize[] = {visit_square<1>, visit_square<2>, visit_square<4>,
                                                           visit_square<8>, visit_square<16>};
  char* const aligned = buffer + (-Offset(buffer) & (kLineBytes - 1));
  kBySize[__builtin_ctzll(item_bytes)](*this, aligned, flipped, now, next);
}

}  // namespace cuttpy
