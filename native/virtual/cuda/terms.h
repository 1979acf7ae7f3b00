// Writes how the threads cover a tile, as the ends and the terms of kernels/pieces.cuh.
#pragma once

#include "layout.h"
#include "tile.h"

namespace cuttpy::pieces {

// For a DigitTerm, and for any other number under 256.
inline u16 magic_for(Offset divisor) { return u16(ceil_div(1 << 16, divisor) - 1); }

// False if an end's counters do not fit their word. The last argument is PieceFactors::is_apart.
bool write_terms(Tile&, const Copy&, const TileEnd (&)[2], const ThreadMapping (&)[2], const SharedLayout&,
                 bool converts, bool factors_are_apart);

}  // namespace cuttpy::pieces
