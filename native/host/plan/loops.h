// What the layouts of a copy, a sum and an exchange all do with the loops of a box.
#pragma once

#include "cell.h"

namespace cuttpy {

inline BoxLoops pick(const BoxLoops& loops, const Numbers& numbers) {
  BoxLoops picked;
  for (int i : numbers) picked.push(loops[i]);
  return picked;
}

// The loops that are contiguous in the source, and those that are in the destination, with none in both.
struct Leading {
  Numbers src, dst;

  bool has(int i) const { return src.has(i) || dst.has(i); }
};

// Where both sides could take a loop, the side that is shorter so far gets it.
template <int Capacity>
Leading leading_loops(const List<Loop, Capacity>& loops, const Numbers& by_source, Offset unit,
                      Offset dst_unit = 0) {
  const Numbers src = chain(loops, by_source, kSrc, unit),
                dst = chain(loops, result_order(loops), kDst, dst_unit ? dst_unit : unit);
  Leading taken;
  for (Offset src_units = 1, dst_units = 1;;) {
    const int s = taken.src.size(), d = taken.dst.size();
    const bool src_can = s < src.size() && !taken.dst.has(src[s]);
    const bool dst_can = d < dst.size() && !taken.src.has(dst[d]);
    if (src_can && (!dst_can || src_units <= dst_units)) {
      taken.src.push(src[s]);
      src_units *= loops[src[s]].length;
    } else if (dst_can) {
      taken.dst.push(dst[d]);
      dst_units *= loops[dst[d]].length;
    } else {
      return taken;
    }
  }
}

// A box's source as runs to prefetch. A run includes the gaps that are shorter than a cache line.
struct SourceRuns {
  Span run;         // the first, counted from the box's first item
  BoxLoops starts;  // from one run to the next
};

inline SourceRuns source_runs(const BoxLoops& loops, Offset item_bytes) {
  SourceRuns runs = {{0, item_bytes}, {}};
  for (int i : source_order(loops)) {
    if (runs.starts.empty() && std::abs(loops[i].from) < runs.run.bytes() + kLineBytes) {
      runs.run.stretch(loops[i].length, loops[i].from);
    } else if (loops[i].from) {
      runs.starts.push(loops[i]);
    }
  }
  return runs;
}

// Writes the offsets of every combination of the loops' indices, the first loop fastest. With `pieces`, each
// loop advances by its piece, and its last piece steps back to end where the loop does.
inline Table fill_table(Offsets* entries, const BoxLoops& loops, const BoxExtents& pieces = {}) {
  entries[0] = {0, 0};
  Offset filled = 1;
  for (int k = 0; k < loops.size(); k++) {
    const auto [length, from, to] = loops[k];
    const Offset below = filled, piece = pieces.empty() ? 1 : pieces[k];
    for (Offset next = piece; next < length; next += piece)
      for (Offset i = 0, index = std::min(next, length - piece); i < below; i++)
        entries[filled++] = {entries[i].from + index * from, entries[i].to + index * to};
  }
  return {entries, filled};
}

}  // namespace cuttpy
