#include "cuda.h"

namespace cuttpy::batch {
namespace {

using Narrow = BatchPlan<kNarrowParameterBytes>;
using Wide = BatchPlan<kWideParameterBytes>;
static_assert(sizeof(Narrow) + 16 <= kNarrowParameterBytes &&
              offsetof(Narrow, table) == offsetof(Wide, table));

BatchFactor factor(const double* value, const float* value32, Factor kind) {
  return {{value[0], value[1]}, {value32[0], value32[1]}, kind};
}

// Builds one launch's table. The data that its entries point to is collected separately, and appended last.
class Table {
 public:
  Table(const Work& work, int capacity) : work_(work), capacity_(capacity) {}

  bool empty() const { return arrays_.empty(); }

  // Gives false if the table has no room for the block.
  bool add(Offset i, const Problem& problem) {
    const Offset most_bytes = sizeof(BatchArray) + problem.loops.size() * sizeof(BatchLoop) + 4 +
                              problem.epilogue.present * sizeof(BatchFactor);
    if (used_bytes() + most_bytes > capacity_) return false;
    const Offset src = work_.src[i] + problem.src_start, dst = work_.dst[i] + problem.dst_start;
    if (empty()) src_ = src, dst_ = dst;
    arrays_.push_back({src - src_, dst - dst_, u32(blocks_), u32(problem.elements()), place(problem.loops),
                       u16(problem.loops.size()), problem.epilogue.present ? place(work_.alpha(i)) : u16(0),
                       u16(problem.epilogue.present ? 0 : problem.src_size)});
    blocks_ += ceil_div(problem.elements(), kBatchThreads * kBatchEach);
    return true;
  }

  Gather finish() {
    const bool narrow = used_bytes() <= Narrow::kTableBytes;
    std::vector<char> bytes(narrow ? sizeof(Narrow) : sizeof(Wide));
    Narrow& plan = *reinterpret_cast<Narrow*>(bytes.data());
    const Scaling scaling = make_scaling(1, work_.beta);
    plan.beta = factor(scaling.beta, scaling.beta32, scaling.beta_kind);
    plan.array_count = arrays_.size();
    const Offset head = arrays_.size() * sizeof(BatchArray);
    for (BatchArray& array : arrays_) array.loops_at += head, array.alpha_at += head;
    char* const table = bytes.data() + offsetof(Narrow, table);
    std::memcpy(table, arrays_.data(), head);
    std::copy(pool_.begin(), pool_.end(), table + head);
    return {src_, dst_, blocks_, narrow ? kNarrowParameterBytes : kWideParameterBytes, std::move(bytes)};
  }

 private:
  Offset used_bytes() const { return arrays_.size() * sizeof(BatchArray) + pool_.size(); }

  template <class T>
  u16 append(const T* items, int count) {
    const std::size_t at = ceil_div(pool_.size(), alignof(T)) * alignof(T);
    pool_.resize(at + count * sizeof(T));
    std::copy_n(reinterpret_cast<const char*>(items), count * sizeof(T), pool_.begin() + at);
    return u16(at);
  }

  // Consecutive blocks share one entry for their loops, or for their alpha, where those are the same.
  u16 place(const Loops& loops) {
    auto same = [](const Loop& a, const Loop& b) {
      return a.length == b.length && a.from == b.from && a.to == b.to;
    };
    if (!empty() && std::equal(loops.begin(), loops.end(), loops_.begin(), loops_.end(), same))
      return arrays_.back().loops_at;
    List<BatchLoop, kMaxLoops> narrowed;
    for (const Loop& loop : loops_ = loops) narrowed.push({u32(loop.length), int(loop.from), int(loop.to)});
    return append(narrowed.begin(), narrowed.size());
  }

  u16 place(std::complex<double> alpha) {
    if (alpha_at_ < 0 || !same_bits(alpha, alpha_)) {
      const Scaling scaling = make_scaling(alpha_ = alpha, 0);
      const BatchFactor placed = factor(scaling.alpha, scaling.alpha32, scaling.alpha_kind);
      alpha_at_ = append(&placed, 1);
    }
    return u16(alpha_at_);
  }

  const Work& work_;
  const int capacity_;
  Offset src_ = 0, dst_ = 0, blocks_ = 0;
  std::vector<BatchArray> arrays_;
  std::vector<char> pool_;
  Loops loops_;
  std::complex<double> alpha_;
  int alpha_at_ = -1;
};

}  // namespace

std::vector<Gather> pack(const Blocks& blocks, const Work& work, bool wide) {
  std::vector<Gather> gathers;
  for (auto next = work.numbers.begin(); next != work.numbers.end();) {
    Table table(work, wide ? Wide::kTableBytes : Narrow::kTableBytes);
    for (; next != work.numbers.end(); next++) {
      const Offset i = *next, bits = work.src[i] | work.dst[i] | kWidestElementBytes;
      if (!table.add(i, blocks.problem(i, work.items(i), bits & -bits))) break;
    }
    gathers.push_back(table.finish());
  }
  return gathers;
}

}  // namespace cuttpy::batch
