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

void Writer::choose_kernels(const Recipe& recipe) {
  const Epilogue& epilogue = recipe.epilogue;
  const Scaling& scaling = *scaling_;
  if (!adds && recipe.find_fused) fused_ = recipe.find_fused(epilogue, scaling, converter_.from_bytes);
  if (!adds || epilogue.from != epilogue.to || epilogue.conjugate || scaling.has_factor_arrays()) return;
  if (scaling.alpha_kind == kComplex || scaling.beta_kind == kComplex) return;
  if (epilogue.to == Format::float32 || epilogue.to == Format::complex64) added_part_bytes = 4;
  if (epilogue.to == Format::float64 || epilogue.to == Format::complex128) added_part_bytes = 8;
}

void Writer::release_carries() {
  for (Offset i = 0; i < carry_count_; i++) release(carries_[i]);
  fence_nontemporal();
}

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

// With factors by channel, each run goes in pieces that have the same factors throughout.
void Writer::write_fused(const Output& output, Prefetcher& prefetcher) {
  if (!scaling_->has_factor_arrays())
    return fused_.write(output, converter_.first_piece(output.to, 1), fused_.reversed_bytes, prefetcher);
  static constexpr Offsets kOnce = {0, 0};
  const int shift = __builtin_ctzll(converter_.to_bytes);
  for_each_run(output, prefetcher,
               [&](const char* from, char* to, Carry& carry, Prefetcher& ahead) CUTTPY_LAMBDA {
                 for (Offset left = output.runs.bytes, now; left;
                      left -= now, from += (now >> shift) * converter_.from_bytes, to += now) {
                   const Piece piece = converter_.first_piece(to, left >> shift);
                   now = piece.count << shift;
                   if (now < kLineBytes) {
                     Prefetcher none;
                     convert(from, to, piece.count, carry, ahead, none);
                   } else {
                     fused_.write({{{&kOnce, 1}, now}, 1, from, to, nontemporal ? &carry : nullptr}, piece,
                                  fused_.reversed_bytes, ahead);
                   }
                 }
               });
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
