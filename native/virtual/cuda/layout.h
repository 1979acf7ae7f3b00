// Lays a tile out in shared memory. The tile keeps the source's order there. The loops' strides are padded to
// whatever gives the block's first warp the fewest bank conflicts on both ends.
//
// A packed run keeps the source's own strides, and every other stride then equals the source's modulo a word.
// So the words that are aligned in the source are aligned in shared memory too.
#pragma once

#include "mapping.h"

namespace cuttpy::pieces {

struct SharedLayout {
  Extents strides;  // for each loop
  Span span;        // from the tile's first element
  u32 rotation_mask = 0;
};

// With `may_rotate`, the lanes may start their words at different columns, as kernels/pieces.cu describes.
// The more blocks there are, the longer it searches.
SharedLayout lay_out_shared(const TileEnd (&ends)[2], const ThreadMapping (&mappings)[2], bool may_rotate,
                            Offset blocks);

}  // namespace cuttpy::pieces
