// Adds one term to a slab that is in the cache, and meanwhile prefetches the next term. Like boxes.cpp, it is
// compiled once for each instruction set.
#include "../slabs.h"

#include "rows.h"
#include "tile.h"

namespace cuttpy {
namespace {

static_assert(kVectorBytes <= kLeastTermRunBytes);

// Takes `Width` items from each of the source's runs, and writes all but the first `done` as rows.
template <class Parts, int Unit, int Width, class Combine, class Worked>
CUTTPY_INLINE void add_strip(const char* from, Table runs, char* slab, const Offsets* row_starts, int done,
                             Combine combine, Worked worked) {
  constexpr int kNarrow = 16 / Unit, kTall = kNarrow * kBlocks;
  char* rows[Width];
#pragma GCC unroll 32
  for (int i = 0; i < Width; i++) rows[i] = slab + row_starts[i].to;
  auto across = [&](Offset j, auto put) CUTTPY_LAMBDA {
    const char* sources[kTall];
#pragma GCC unroll 32
    for (int r = 0; r < kTall; r++) sources[r] = from + runs.entries[j + r].from;
#pragma GCC unroll 32
    for (int i = 0; i < Width; i += kNarrow) {
      Vector<kBlocks> tile[kNarrow];
#pragma GCC unroll 32
      for (int r = 0; r < kNarrow; r++)
        tile[r] = load_tile_row<Unit, kNarrow, kNarrow, kBlocks>(sources, r, i * Unit);
      shuffle_tile<Unit, kNarrow, kBlocks>(tile);
#pragma GCC unroll 32
      for (int k = 0; k < kNarrow; k++)
        if (i + k >= done) put(i + k, combine((Parts)tile[k], rows[i + k] + j * Unit));
    }
  };
  const Offset end = runs.count - kTall;
  Parts last[Width] = {};
  across(end, [&](int i, Parts value) CUTTPY_LAMBDA { last[i] = value; });
  worked(Width * (runs.count - (end + kTall - 1) / kTall * kTall) * Unit);
  for (Offset j = 0; j < end; j += kTall) {
    worked(Width * kVectorBytes);
    across(j, [&](int i, Parts value) CUTTPY_LAMBDA { store(rows[i] + j * Unit, value); });
  }
#pragma GCC unroll 32
  for (int i = 0; i < Width; i++)
    if (i >= done) store(rows[i] + end * Unit, last[i]);
}

template <class Parts, int Unit, class Combine, class Worked>
CUTTPY_INLINE void add_matrix(const TermLayout& term, const char* from, char* slab, Combine combine,
                              Worked worked) {
  // The L1 cache has eight ways, and the slab's rows may all fall in one set.
  constexpr int kNarrow = 16 / Unit, kWide = Unit == 16 ? 4 : 8;
  const Table is = term.along_src, js = term.along_slab;
  Offset i = 0;
  for (; i + kWide <= is.count; i += kWide)
    add_strip<Parts, Unit, kWide>(from + i * Unit, js, slab, is.entries + i, 0, combine, worked);
  if constexpr (kWide > 2 * kNarrow)
    if (i + kWide / 2 <= is.count) {
      add_strip<Parts, Unit, kWide / 2>(from + i * Unit, js, slab, is.entries + i, 0, combine, worked);
      i += kWide / 2;
    }
  for (; i < is.count; i += kNarrow) {
    const Offset first = least(i, is.count - kNarrow);
    add_strip<Parts, Unit, kNarrow>(from + first * Unit, js, slab, is.entries + first, i - first, combine,
                                    worked);
  }
}

// Multiplying by 1 changes nothing that the addition which follows would not.
template <class Real, int Unit, bool Reads>
void add_all(const TermLayout& term, const char* origin, char* slab, Prefetcher ahead) {
  typedef typename VectorOf<Real, kBlocks>::Type Parts;
  const Real alpha = Real(term.alpha), beta = Real(term.beta);
  auto combine = [=](Parts value, const char* old) CUTTPY_LAMBDA {
    return Reads ? alpha * value + beta * load<Parts>(old) : alpha * value;
  };
  const Offset row_bytes = term.row_bytes;
  const Loop rows = term.rows;
  const Offset repeat_bytes =
      row_bytes ? rows.length * row_bytes : term.along_src.count * term.along_slab.count * Unit;
  auto each = [&](Offset bytes_first, auto worked) CUTTPY_LAMBDA {
    for (Offset repeat = 0; repeat < term.repeats.count; repeat++) {
      const char* const from = origin + term.repeats.entries[repeat].from;
      char* const to = slab + term.repeats.entries[repeat].to;
      ahead.worked(bytes_first);
      if (row_bytes) {
        for (Offset row = 0; row < rows.length; row++)
          add_row<Parts>(from + row * rows.from, to + row * rows.to, row_bytes, combine, worked);
      } else {
        add_matrix<Parts, Unit>(term, from, to, combine, worked);
      }
    }
  };
  // Pacing the prefetches within a small matrix would cost more than it gains.
  constexpr Offset kSmallBytes = 512;
  if (!ahead.busy() || repeat_bytes <= kSmallBytes) return each(repeat_bytes, [](Offset) CUTTPY_LAMBDA {});
  each(0, [&](Offset bytes) CUTTPY_LAMBDA { ahead.worked(bytes); });
}

template <class Real, int Unit>
void add(const TermLayout& term, const char* from, char* slab, const Prefetcher& ahead) {
  (term.beta == 0 ? add_all<Real, Unit, false> : add_all<Real, Unit, true>)(term, from, slab, ahead);
}

}  // namespace

void CUTTPY_ADD_TERM(const TermLayout* term, const char* from, char* slab, const NextTerm& next) {
  Prefetcher ahead;
  if (next.runs) ahead = {next.origin, *next.runs, &Offsets::from, next.work_bytes};
  if (!term) return ahead.worked(next.work_bytes);
  if (term->part_bytes == 4)
    return (term->item_bytes == 4 ? add<float, 4> : add<float, 8>)(*term, from, slab, ahead);
  (term->item_bytes == 8 ? add<double, 8> : add<double, 16>)(*term, from, slab, ahead);
}

}  // namespace cuttpy
