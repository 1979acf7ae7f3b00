// Loads the tile of a piece that is made of fields, as native/virtual/cuda/fields.h describes. A warp takes a
// band of rows of one field at a time, so all of its threads have the same epilogue. It applies that at once,
// and the tile is then stored as a plain move.
#pragma once

#include "piece_places.cuh"

// A thread's rows of one field. They are a warp apart.
struct FieldRows {
  const PieceField& field;
  Cursor first, turn;
  int left;  // the rows from its first to the end of the band
};

template <class Op>
CUTTPY_INLINE void load_field(const Block& block, const FieldRows& rows, const Scaling& scaling,
                              const char* dst) {
  using In = Pack<typename Op::In, 1>;
  using Out = WordOf<Op, 1>;
  // The widest elements would take too many registers.
  constexpr int kAtOnce = kFieldRows / kWarp / (sizeof(In) > 8 ? 2 : 1);
  const bool is_in_table = kOnlyMoves<Op> && rows.field.is_in_table;
  FactorsOf<Op, 1> factors(scaling, dst, rows.turn.at);
  Cursor cursor = rows.first;
  auto read = [&](auto& values) {
    u64 address = cursor.address;
    if (is_in_table) {
#pragma unroll
      for (In& value : values) value = *block.at<In>(u32(address)), address += rows.turn.address;
    } else {
#pragma unroll
      for (In& value : values) value = load_global<In>(address), address += rows.turn.address;
    }
  };
  auto convert = [&](const In& in, int turn) {
    shared_at<Out>(cursor.shared + turn * kWarp * sizeof(Out)) =
        make_word<Op, false>(nullptr, cursor.at, in, scaling, factors);
  };
#pragma unroll 1
  for (int left = rows.left; left > 0;) {
    bool are_alike = true;
    if constexpr (!kOnlyMoves<Op>) {
      factors.prepare(cursor.at);
      are_alike = !scaling.has_factor_arrays() || factors.holds(cursor.at + (kAtOnce - 1) * rows.turn.at);
    }
    const bool takes_many = are_alike && left > (kAtOnce - 1) * kWarp;
    if (takes_many) {
      In values[kAtOnce];
      read(values);
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) convert(values[i], i);
    } else {
      In values[1];
      read(values);
      convert(values[0], 0);
    }
    const int turns = takes_many ? kAtOnce : 1;
    cursor.advance(rows.turn, turns), left -= turns * kWarp;
  }
}

// The first of Ops only stands before the commas.
template <class, class... Ops>
CUTTPY_INLINE void load_fields(const Block& block, const Scaling& scaling, const char* dst) {
  const PieceFields& all = *block.at<PieceFields>(block.piece.fields_at);
  const u32 bytes = block.piece.element_bytes, count = all.count, batch = block.number / all.tiles;
  const u64 first_row = u64(block.number - batch * all.tiles) * all.tile_rows;
  const u32 tile_rows = all.rows - first_row < all.tile_rows ? u32(all.rows - first_row) : all.tile_rows;
#pragma unroll 1
  for (u32 task = threadIdx.x / kWarp;; task += kPieceThreads / kWarp) {
    const u32 band = small_quotient(task, all.count_magic), number = task - band * count;
    if (band * all.band_rows >= tile_rows) return;
    const u32 row = band * all.band_rows + threadIdx.x % kWarp;
    const PieceField& field = reinterpret_cast<const PieceField*>(&all + 1)[number];
    const FieldRows rows = {
        field,
        {field.address + (first_row + row) * field.strides[0] + u64(batch) * field.strides[1],
         shared_base() + block.piece.origin + number * all.field_shared + row * bytes,
         Index(field.at + (first_row + row) * all.at_strides[0] + u64(batch) * all.at_strides[1])},
        {u64(kWarp * field.strides[0]), kWarp * bytes, Index(kWarp * all.at_strides[0])},
        int(min(tile_rows, (band + 1) * all.band_rows) - row)};
    if (field.op) {
      [[maybe_unused]] u32 op = 0;
      ((field.op == ++op ? load_field<Ops>(block, rows, scaling, dst) : void()), ...);
    } else {
      with_bits(bytes, [&](auto op) { load_field<decltype(op)>(block, rows, scaling, dst); });
    }
  }
}
