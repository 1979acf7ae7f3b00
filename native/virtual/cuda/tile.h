// Chooses the tile of one copy, and writes all of its piece that does not depend on a call's addresses.
#pragma once

#include "fields.h"
#include "mapping.h"

namespace cuttpy::pieces {

// All that a tile depends on besides its copy, and that may differ between calls.
struct TileKey {
  Alignment alignments[2];
  bool is_in_table;    // The source is among the kernel's parameters.
  bool stores_singly;  // Only the kernel's loop over single elements takes beta, or factors in other formats.

  bool operator==(const TileKey& other) const {
    return std::equal(alignments, alignments + 2, other.alignments) && is_in_table == other.is_in_table &&
           stores_singly == other.stores_singly;
  }
};

struct Tile {
  TileKey key;
  Offset blocks, shared_bytes;
  PieceCopy piece;
  std::vector<char> terms;
  std::vector<PieceLookup> lookups[2];  // with only their positions and sides filled in
  PieceFields fields;                   // for a FieldGroup
};

// About how many bytes a tile should read, on a GPU with so much shared memory in an SM.
Offset tile_bytes(const Plan&, Offset sm_bytes);

Tile choose_tile(const Plan&, const Copy&, const TileKey&, const Channels&, Offset tile_bytes);
Tile choose_tile(const Plan&, const FieldGroup&, const TileKey&, Offset tile_bytes);

inline Offset aligned(Offset bytes, Offset to) { return ceil_div(bytes, to) * to; }

// Appends some records to a table, and gives their place there. Each starts on a multiple of 16 bytes.
template <class T>
u16 append(std::vector<char>& table, const T* records, std::size_t count = 1) {
  const std::size_t at = table.size();
  table.resize(at + aligned(count * sizeof(T), 16));
  std::copy_n(reinterpret_cast<const char*>(records), count * sizeof(T), table.data() + at);
  return u16(at);
}

}  // namespace cuttpy::pieces
