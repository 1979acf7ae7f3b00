// Moves all the pieces of a virtual array in one launch. A block moves one tile of one piece, through shared
// memory: it reads the tile in the source's order, and writes it in the destination's. piece_places.cuh
// finds the addresses, and piece_fields.cuh loads the tiles that several narrow pieces share.
//
// An end is *packed* if its threads move several neighbouring elements as one aligned word. The elements
// before a run's first word and after its last go singly, in a short pass of their own. So no thread touches
// a byte outside its piece.
//
// Compile with CUTTPY_PARAMETER_BYTES, and CUTTPY_OPS: the epilogues of the pieces, each with a comma first.
#include "piece_fields.cuh"

// A thread starts so many loads before it waits for one.
constexpr int kUnroll = 4;

template <int Bytes, int Count>
CUTTPY_INLINE void load(const Cursor (&turns)[Count]) {
  using Value = typename Bits<Bytes>::In;
  if constexpr (kCopiesAreAsync && Bytes >= kPackedBytes) {
#pragma unroll
    for (const Cursor& turn : turns)
      start_copy<Bytes>(turn.shared, reinterpret_cast<const char*>(turn.address));
  } else {
    Value values[Count];
#pragma unroll
    for (int i = 0; i < Count; i++) values[i] = load_global<Value>(turns[i].address);
#pragma unroll
    for (int i = 0; i < Count; i++) shared_at<Value>(turns[i].shared) = values[i];
  }
}

template <int Bytes>
CUTTPY_INLINE void load_share(const Block& block, const Share<kFrom>& share) {
  using Value = typename Bits<Bytes>::In;
  const u32 marks = block.piece.marks, is_in_table = block.piece.is_in_table;
  const u32 is_special = kept(marks | is_in_table);
  share.for_each_step([&](u32 reasons, auto walk) {
    if (!(reasons | is_special))
      return walk(Unroll<kUnroll>(), [](const auto& turns) { load<Bytes>(turns); });
    walk(Unroll<1>(), [&](const auto& turns) {
      const u32 to = turns[0].shared;
      if (marks) shared_at<u8>(to + marks) = u8(reasons >> 30);
      if (reasons) {
        shared_at<Value>(to) = {};
      } else if (is_in_table) {
        shared_at<Value>(to) = *block.at<Value>(u32(turns[0].address));
      } else {
        load<Bytes>(turns);
      }
    });
  });
}

// A packed end loads its words, and then its heads and tails with the code for single elements.
CUTTPY_INLINE void load_tile(const Block& block) {
  Share<kFrom> share(block);
  if (share.is_idle()) return;
  const u32 bytes = block.piece.element_bytes;
  if (bytes == 16) return load_share<16>(block, share);
  if (bytes == 8) return load_share<8>(block, share);
  if (bytes == 4) return load_share<4>(block, share);
  if (share.is_packed()) {
    const auto run = bytes == 2 ? share.run(2, 2) : share.run(4, 1);
    load_share<kPackedBytes>(block, share.words(run));
    if (!run.has_edges()) return;
    u32 column;
    bytes == 2 ? share.keep_edges(share.run(2, 2), column) : share.keep_edges(share.run(4, 1), column);
  }
  bytes == 2 ? load_share<2>(block, share) : load_share<1>(block, share);
}

// Stores words of Width elements, which lie `columns` bytes from the cursor in shared memory.
template <class Op, int Count, bool MayAdd, int Width, class Factors>
CUTTPY_INLINE void store_words(const Share<kTo>& share, const u32 (&columns)[Width], const Scaling& scaling,
                               Factors factors, u32 marks = 0) {
  using In = typename Op::In;
  share.for_each_step<!kOnlyMoves<Op>>([&](u32 reasons, auto walk) {
    if (reasons) return;
    walk(Unroll<Count>(), [&](const auto& turns) {
#pragma unroll
      for (const Cursor& turn : turns) {
        if (marks && shared_at<u8>(turn.shared + columns[0] + marks)) continue;
        if constexpr (!kOnlyMoves<Op>) factors.prepare(turn.at);
        Pack<In, Width> in;
#pragma unroll
        for (int j = 0; j < Width; j++) in.item[j] = shared_at<In>(turn.shared + columns[j]);
        store_global(turn.address, make_word<Op, MayAdd>(reinterpret_cast<const char*>(turn.address), turn.at,
                                                         in, scaling, factors));
      }
    });
  });
}

// Where neighbouring lanes are a multiple of 8 bytes apart in shared memory, a warp's reads of one column
// miss most banks. So each quarter of the warp may start at a different one of its columns.
template <int Bytes>
CUTTPY_INLINE void store_gathered(const Block& block, const Share<kTo>& share, u32 first_column) {
  constexpr int kWidth = kPackedBytes / Bytes;
  const u32 rotated = (threadIdx.x / 8 & block.piece.rotation_mask) / Bytes;
  u32 columns[kWidth];
#pragma unroll
  for (int j = 0; j < kWidth; j++) columns[j] = first_column + (j + rotated) % kWidth;
  find_columns(block, columns);
  const u32 unrotate = funnel(0x54105410, 0, 16 - 4 * Bytes * rotated);
  share.for_each_step([&](u32 reasons, auto walk) {
    if (reasons) return;
    walk(Unroll<kUnroll>(), [&](const auto& turns) {
      constexpr int kCount = sizeof turns / sizeof(Cursor);
      u32 words[kCount];
#pragma unroll
      for (int i = 0; i < kCount; i++) {
        auto get = [&](int j) { return load_shared<Bytes>(turns[i].shared + columns[j % kWidth]); };
        auto half = [&](int j) { return Bytes == 2 ? get(j) : pick_bytes<0x40>(get(2 * j), get(2 * j + 1)); };
        words[i] = __byte_perm(half(0), half(1), unrotate);
      }
#pragma unroll
      for (int i = 0; i < kCount; i++) store_global(turns[i].address, words[i]);
    });
  });
}

// The launch must have no beta, and its factors the type of the arithmetic.
template <class Op, int Width>
CUTTPY_INLINE void store_converted(const Block& block, const Share<kTo>& share, u32 first_column,
                                   const Scaling& scaling, const char* dst) {
  u32 columns[Width] = {};
  if constexpr (Width > 1) {
#pragma unroll
    for (int j = 0; j < Width; j++) columns[j] = first_column + j;
    find_columns(block, columns);
  }
  if (!scaling.has_factor_arrays())
    return store_words<Op, 1, false>(share, columns, scaling, ScalarAlpha(scaling));
  using Factors = typename FactorsOf<Op, Width>::Cached;
  store_words<Op, 1, false>(share, columns, scaling, Factors(scaling, dst, Index(block.factors().spacing)));
}

template <class Op>
CUTTPY_INLINE void store_tile(const Block& block, Share<kTo> share, const Scaling& scaling, const char* dst) {
  constexpr int kOutBytes = sizeof(typename Op::Out);
  constexpr int kWidth = packed_elements(sizeof(typename Op::In), kOutBytes, !kOnlyMoves<Op>);
  const u32 marks = block.piece.marks;
  u32 column[1] = {};
  if constexpr (!kOnlyMoves<Op>) share.find_factors(dst);
  if constexpr (kWidth == 1 && kOnlyMoves<Op>) {
    if (!marks) return store_words<Op, kUnroll, false>(share, column, scaling, ScalarAlpha(scaling));
  } else if constexpr (kWidth == 1) {
    if (!marks && scaling.beta_kind == kZero && !scaling.converts_factors())
      return store_converted<Op, 1>(block, share, 0, scaling, dst);
  } else if (share.is_packed()) {
    const auto run = share.run(kWidth, kOutBytes);
    const u32 first_column = run.column + run.head;
    if constexpr (kOnlyMoves<Op>) store_gathered<kOutBytes>(block, share.words(run), first_column);
    if constexpr (!kOnlyMoves<Op>)
      store_converted<Op, kWidth>(block, share.words(run), first_column, scaling, dst);
    if (!run.has_edges()) return;
    share.keep_edges(run, column[0]);
    if (share.is_idle()) return;
    find_columns(block, column);
  }
  const Index spacing = kOnlyMoves<Op> ? 0 : Index(block.factors().spacing);
  store_words<Op, 1, true>(share, column, scaling, FactorsOf<Op, 1>(scaling, dst, spacing), marks);
}

// The first of Ops only stands before the commas.
template <class, class... Ops>
CUTTPY_INLINE void convert_tile([[maybe_unused]] const Block& block, [[maybe_unused]] const Share<kTo>& share,
                                [[maybe_unused]] const Scaling& scaling, [[maybe_unused]] const char* dst) {
  [[maybe_unused]] u32 op = 0;
  ((block.piece.op == ++op ? store_tile<Ops>(block, share, scaling, dst) : void()), ...);
}

// Every address is in the plan. `dst` is the result that the factors were laid out for.
extern "C" __global__ void __launch_bounds__(kPieceThreads)
    pieces(const char*, char* dst, const __grid_constant__ Plan plan) {
  const Block block = find_block(plan);
  write_steps<kFrom>(block, dst);
  write_steps<kTo>(block, dst);
  __syncthreads();
  block.piece.fields_at ? load_fields<void CUTTPY_OPS>(block, plan.scaling, dst) : load_tile(block);
  const Share<kTo> share(block);
  finish_copies();
  __syncthreads();

  if (share.is_idle()) return;
  if (block.piece.op) return convert_tile<void CUTTPY_OPS>(block, share, plan.scaling, dst);
  with_bits(block.piece.element_bytes,
            [&](auto op) { store_tile<decltype(op)>(block, share, plan.scaling, dst); });
}
