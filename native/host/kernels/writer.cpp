#include "writer.h"

#include "nontemporal.h"
#include "rows.h"

namespace cuttpy {
namespace {

// A chunk is small enough to stay in the L1 cache, and to keep the prefetches evenly spaced.
constexpr Offset kChunkBytes = 1024;

CUTTPY_INLINE void copy_nontemporal(const char* from, char* to, Offset bytes, Carry& carry,
                                    Prefetcher& ahead) {
  if (bytes < kLineBytes) return release(carry), copy_short(to, from, bytes);
  write_nontemporal<2>([&](Offset at) CUTTPY_LAMBDA { return load_line(from + at); }, to, bytes, carry,
                       ahead);
}

// This loop has a function to itself so that it spills less: a spill waits behind the non-temporal stores.
__attribute__((noinline)) void copy_runs_nontemporal(const Output& output, Prefetcher& prefetcher) {
  const Offset bytes = output.runs.bytes;
  if (!output.carries) __builtin_unreachable();
  for_each_run(output, prefetcher,
               [=](const char* from, char* to, Carry& carry, Prefetcher& ahead) CUTTPY_LAMBDA {
                 write_nontemporal<2>([=](Offset at) CUTTPY_LAMBDA { return load_line(from + at); }, to,
                                      bytes, carry, ahead);
               });
}

// A margin of less than a line joins the bytes that the carry holds.
CUTTPY_INLINE void write_margin(const char* fill, char* to, Offset bytes, Carry& carry) {
  if (bytes >= kLineBytes) {
    Prefetcher none;
    return write_nontemporal<1>([=](Offset at)
                                    CUTTPY_LAMBDA { return load_line(fill + (at & (kLineBytes - 1))); },
                                to, bytes, carry, none);
  }
  if (!bytes) return;
  const Offset held = phase_of(to);
  if (carry.end != to || carry.bytes != held) return release(carry), copy_short(to, fill, bytes);
  const Line last = load_line(carry.last_bytes), line = load_line(fill);
  if (held + bytes >= kLineBytes) store_nontemporal(to - held, join(last, line, held));
  store_line(carry.last_bytes, join(last, line, kLineBytes - bytes));
  carry.end = to + bytes;
  carry.bytes = phase_of(to + bytes);
}

// memcpy takes `rep movsb` for a long run, which on Zen 3 is 15 times slower if the target is just past the
// source's place in a page.
CUTTPY_INLINE void copy_plainly(const char* from, char* to, Offset bytes) {
  constexpr Offset kPageBytes = 4096;
  const Offset past = (std::uintptr_t(to) - std::uintptr_t(from)) % kPageBytes;
  if (bytes < kLineBytes || !past || past >= kLineBytes / 2) return void(std::memcpy(to, from, bytes));
  for (Offset at = 0; at < bytes - kLineBytes; at += kLineBytes) {
    store_line(to + at, load_line(from + at));
    asm("");  // Otherwise the compiler would make this loop a memcpy.
  }
  store_line(to + bytes - kLineBytes, load_line(from + bytes - kLineBytes));
}

// Computes alpha * run + beta * destination, for runs of a vector or more.
template <class Real>
void add_runs(const Output& output, Real alpha, Real beta, Prefetcher& src_ahead, Prefetcher& dst_ahead) {
  typedef typename VectorOf<Real, kBlocks>::Type Parts;
  const Offset bytes = output.runs.bytes;
  for_each_run({output.runs, 1, output.from, output.to, nullptr}, src_ahead,
               [&](const char* from, char* to, Carry&, Prefetcher& ahead) CUTTPY_LAMBDA {
                 add_row<Parts>(
                     from, to, bytes,
                     [=](Parts value, const char* old)
                         CUTTPY_LAMBDA { return alpha * value + beta * load<Parts>(old); },
                     [&](Offset done) CUTTPY_LAMBDA { ahead.worked(done), dst_ahead.worked(done); });
               });
}

bool items_are_aligned(const Output& output, Offset item_bytes) {
  Offset bits = Offset(output.to);
  for (Offset i = 0; i < output.runs.starts.count; i++) bits |= output.runs.starts.entries[i].to;
  return !(bits & (item_bytes - 1));
}

}  // namespace

void CUTTPY_ENTRY(scatter)(const Scattered& runs, Prefetcher& ahead) {
  if (const Output& output = runs.output; !output.from) {
    // Each run is written as the margin of nothing, with its own place as a source that is never read.
    return for_each_run({output.runs, output.runs_per_chain, output.to, output.to, output.carries}, ahead,
                        [&](const char*, char* to, Carry& carry, Prefetcher& paced) CUTTPY_LAMBDA {
                          paced.worked(output.runs.bytes);
                          write_margin(runs.margins->fill, to, output.runs.bytes, carry);
                        });
  }
  Writer writer(runs);
  Prefetcher none;
  runs.margins ? writer.write_with_margins(runs.output, *runs.margins, ahead)
               : writer.write(runs.output, ahead, none);
}

void CUTTPY_ENTRY(finish_scatter)(Carry* carries, Offset count) {
  for (Offset i = 0; i < count; i++) release(carries[i]);
  fence_nontemporal();
}

void Writer::choose_kernels(const Epilogue& epilogue, FindFused* find_fused) {
  const Scaling& scaling = *scaling_;
  if (!adds && find_fused) fused_ = find_fused(epilogue, scaling, converter_.from_bytes);
  if (!adds || epilogue.from != epilogue.to || epilogue.conjugate || scaling.has_factor_arrays()) return;
  if (scaling.alpha_kind == kComplex || scaling.beta_kind == kComplex) return;
  if (epilogue.to == Format::float32 || epilogue.to == Format::complex64) added_part_bytes = 4;
  if (epilogue.to == Format::float64 || epilogue.to == Format::complex128) added_part_bytes = 8;
}

void Writer::release_carries() { CUTTPY_ENTRY(finish_scatter)(carries_, carry_count_); }

CUTTPY_INLINE void Writer::convert(const char* from, char* to, Offset count, Carry& carry,
                                   Prefetcher& src_ahead, Prefetcher& dst_ahead) {
  alignas(kLineBytes) char chunk[kChunkBytes + kLineBytes];
  const int shift = __builtin_ctzll(converter_.to_bytes);
  for (Offset now; count; count -= now, from += now * converter_.from_bytes, to += now << shift) {
    now = count << shift <= Offset(sizeof chunk) ? count : kChunkBytes >> shift;
    converter_.run(from, to, nontemporal ? chunk : to, now);
    if (nontemporal) {
      copy_nontemporal(chunk, to, now << shift, carry, src_ahead);
    } else {
      src_ahead.worked(now << shift);
      dst_ahead.worked(now << shift);
    }
  }
}

// With factor arrays, consecutive runs that have the same factors go together, a piece at a time.
void Writer::write_fused(const Output& output, Prefetcher& ahead) {
  if (!scaling_->has_factor_arrays())
    return fused_.write(output, converter_.first_piece(output.to, 1), fused_.reversed_bytes, ahead);
  const int shift = __builtin_ctzll(converter_.to_bytes);
  const Offsets* const starts = output.runs.starts.entries;
  const Offset runs = output.runs.starts.count, bytes = output.runs.bytes;
  // The runs of a chain share a carry, so each must be finished before the next begins.
  const bool are_chained = output.carries && output.runs_per_chain > 1;
  const bool by_block = converter_.has_blocks() && bytes % (1 << kBlockShift) == 0 &&
                        items_are_aligned(output, 1 << kBlockShift);
  Carry unused;
  for (Offset run = 0, together; run < runs; run += together) {
    char* const start = output.to + starts[run].to;
    const LikeRuns like = are_chained ? LikeRuns{0, start} : converter_.runs_like(start, bytes);
    for (together = 1; run + together < runs; together++) {
      const Offsets* const next = starts + run + together;
      const Offset apart = next->to - next[-1].to;
      if ((like.stride ? apart != like.stride : apart < 0) || output.to + next->to > like.last) break;
    }
    Carry* const carries =
        output.carries ? output.carries + (are_chained ? run / output.runs_per_chain : run) : nullptr;
    for (Offset done = 0, now; done < bytes; done += now) {
      const Piece piece = converter_.first_piece(start + done, (bytes - done) >> shift, by_block);
      const char* const from = output.from + (done >> shift) * converter_.from_bytes;
      now = piece.count << shift;
      // A last piece of less than a line would miss the fused kernel.
      if (bytes - done - now < kLineBytes && done + now < bytes && now >= 2 * kLineBytes &&
          piece.sharing != Sharing::all)
        now -= kLineBytes;
      if (now >= kLineBytes) {
        const Offset later = are_chained || now < bytes ? 0 : runs - run - together;
        fused_.write({{{starts + run, together}, now}, 1, from, output.to + done, carries, later}, piece,
                     fused_.reversed_bytes, ahead);
        continue;
      }
      for (Offset k = 0; k < together; k++) {
        Prefetcher none;
        convert(from + starts[run + k].from, output.to + done + starts[run + k].to, piece.count,
                carries ? carries[k] : unused, ahead, none);
      }
    }
  }
}

void Writer::write_with_margins(const Output& output, const Margins& margins, Prefetcher& ahead) {
  const Offset bytes = output.runs.bytes, per_chain = output.runs_per_chain,
               between = margins.after + margins.before;
  const bool is_fused = fused_.write && bytes >= kLineBytes && items_are_aligned(output, converter_.to_bytes);
  const Offset chain_items = is_fused ? (per_chain * (bytes + between) - between) / converter_.to_bytes : 0;
  Carry* carry = output.carries;
  Prefetcher none;
  for (const Offsets *run = output.runs.starts.entries, *const last = run + output.runs.starts.count;
       run != last; carry++) {
    // Most chains have one alpha and one bias throughout, which are then looked up only once.
    const Piece piece = is_fused ? converter_.first_piece(output.to + run->to, chain_items) : Piece{};
    const bool is_uniform = is_fused && piece.sharing == Sharing::all && piece.count == chain_items;
    if (last - run > per_chain) fetch_partial_lines(output.to + run[per_chain].to - margins.before, carry[1]);
    write_margin(margins.fill, output.to + run->to - margins.before, margins.before, *carry);
    for (Offset left = per_chain; left--; run++) {
      const Output one = {{{run, 1}, bytes}, 1, output.from, output.to, carry};
      if (is_uniform) {
        fused_.write(one, piece, fused_.reversed_bytes, ahead);
      } else if (converter_) {
        write(one, ahead, none);
      } else {
        copy_nontemporal(output.from + run->from, output.to + run->to, bytes, *carry, ahead);
      }
      write_margin(margins.fill, output.to + run->to + bytes, left ? between : margins.after, *carry);
    }
  }
}

void Writer::write(Output output, Prefetcher& src_ahead, Prefetcher& dst_ahead) {
  const Offset bytes = output.runs.bytes;
  if (!nontemporal) output.carries = nullptr;
  if (added_part_bytes && bytes >= kVectorBytes) {
    added_part_bytes == 4 ? add_runs(output, scaling_->alpha32[0], scaling_->beta32[0], src_ahead, dst_ahead)
                          : add_runs(output, scaling_->alpha[0], scaling_->beta[0], src_ahead, dst_ahead);
  } else if (fused_.write && bytes >= kLineBytes && items_are_aligned(output, converter_.to_bytes)) {
    write_fused(output, src_ahead);
  } else if (converter_) {
    const Offset count = bytes / converter_.to_bytes;
    for_each_run(output, src_ahead,
                 [&](const char* from, char* to, Carry& carry, Prefetcher& ahead)
                     CUTTPY_LAMBDA { convert(from, to, count, carry, ahead, dst_ahead); });
  } else if (output.carries && bytes >= kLineBytes) {
    copy_runs_nontemporal(output, src_ahead);
  } else {
    for_each_run(output, src_ahead, [&](const char* from, char* to, Carry&, Prefetcher& ahead) CUTTPY_LAMBDA {
      ahead.worked(bytes);
      copy_plainly(from, to, bytes);
    });
  }
}

}  // namespace cuttpy
