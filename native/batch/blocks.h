// A batch: many transposes that run as one. Each array, with its result, is called a block.
#pragma once

#include "layouts.h"

namespace cuttpy::batch {

class Blocks {
 public:
  Blocks(Layouts sources, Offset result_item_bytes);

  // Completes the next block. Its result is C-contiguous, unless write_to() says otherwise. Throws
  // std::bad_alloc if no memory could hold the results.
  void permute_next(const Extents& axes);

  // `layouts` have the shapes of `results`, whose addresses stay as they are.
  void write_to(Layouts layouts) {
    layouts.addresses = std::move(results.addresses);
    results = std::move(layouts);
  }

  Offset size() const { return sources.size(); }
  Extents axes(Offset i) const;
  bool alike(Offset i, Offset j) const;
  Problem problem(Offset i, const Items&, Offset alignment = kWidestElementBytes) const;

  Layouts sources;
  Layouts results;            // with their addresses within one allocation
  std::vector<Offset> bytes;  // of each block's larger side
  Offset fresh_bytes = 0;     // the size of that allocation

 private:
  std::vector<u8> axes_;
  std::vector<Offset> starts_;
};

// Equality would not do, because 0.0 and -0.0 give different products.
inline bool same_bits(std::complex<double> a, std::complex<double> b) {
  return !std::memcmp(&a, &b, sizeof a);
}

// The arguments that change from one run of a batch to the next.
struct Work {
  std::vector<Offset> src, dst;        // each block's addresses
  const std::vector<Offset>& numbers;  // the blocks to run, none of which is empty
  Items plain, converted;
  bool converts;                             // the epilogue is needed whatever the factors are
  std::vector<std::complex<double>> alphas;  // one for all, or one each
  std::complex<double> beta;

  std::complex<double> alpha(Offset i) const { return alphas[alphas.size() > 1 ? i : 0]; }
  bool scales(Offset i) const { return converts || alpha(i) != 1.0 || beta != 0.0; }
  const Items& items(Offset i) const { return scales(i) ? converted : plain; }
};

}  // namespace cuttpy::batch
