#include "sum.h"

#include <cstdlib>
#include <deque>
#include <limits>
#include <map>
#include <memory>

#include "../float_mode.h"
#include "plan/loops.h"
#include "pool.h"

namespace cuttpy {
namespace {

// The size of one real part if the kernels of slabs.cpp can do the term's arithmetic, and otherwise 0.
Offset part_bytes(const Term& term, const Epilogue& of_sum) {
  if (term.alpha.imag() != 0 || term.beta.imag() != 0) return 0;
  if (of_sum.from == Format::float32 || of_sum.from == Format::complex64) return 4;
  return of_sum.from == Format::float64 || of_sum.from == Format::complex128 ? 8 : 0;
}

Problem problem_of(const Items& items, const Extents& lengths, const Extents& from, const Extents& to) {
  Problem problem(items);
  for (int i = 0; i < lengths.size(); i++) problem.loops.push({lengths[i], from[i], to[i]});
  simplify(problem);
  return problem;
}

// The addresses of the last few boxes that a thread has prefetched. Prefetching one again would cost a third
// of the time that adding it takes.
class RecentBoxes {
 public:
  explicit RecentBoxes(Offset capacity) : capacity_(std::clamp<Offset>(capacity, 1, kMost)) {}

  bool has_or_add(const char* box) {
    if (std::find(boxes_, boxes_ + capacity_, box) != boxes_ + capacity_) return true;
    boxes_[added_++ % capacity_] = box;
    return false;
  }

 private:
  static constexpr Offset kMost = 8;
  const char* boxes_[kMost] = {};
  Offset capacity_, added_ = 0;
};

// Everything that slabs of one shape share. The last slab along a loop may be short.
class SlabPlan {
 public:
  SlabPlan(const Sum& sum, const Extents& extents, const Machine& machine) : add_term_(machine.add_term) {
    const Offset size = sum.terms[0].items.src_size;
    Extents strides;
    buffer_bytes_ = bytes_ = size;
    for (Offset extent : extents) {
      if (extent > 1 && buffer_bytes_ % machine.conflict_stride_bytes == 0) buffer_bytes_ += kLineBytes;
      strides.push(buffer_bytes_);
      buffer_bytes_ *= extent;
      bytes_ *= extent;
    }
    // A slab is planned as if it were in the cache, and a non-temporal result as if it were not.
    Machine cached = machine, uncached = machine;
    cached.cached_bytes = cached.sequential_cached_bytes = 2 * bytes_;
    uncached.cached_bytes = uncached.sequential_cached_bytes = 0;
    const Items plain = {size, size, {}};
    const Epilogue& of_sum = sum.terms[1].items.epilogue;
    if (sum.terms[0].beta != 0.0) {
      // A shuffle loads whole vectors, which reach into slabs of the result that other threads are writing.
      Machine without_shuffles = cached;
      without_shuffles.least_shuffle_instructions = std::numeric_limits<Offset>::max();
      append({plain, sum.address, sum.strides, 1, 0}, of_sum, extents, strides, without_shuffles);
    }
    for (const Term& term : sum.terms) append(term, of_sum, extents, strides, cached);
    lay_out_by_rule(flush_, problem_of(plain, extents, strides, sum.strides),
                    sum.nontemporal ? uncached : cached);
  }

  Offset buffer_bytes() const { return buffer_bytes_; }

  void reserve() const {
    for (const Addend& addend : addends_)
      if (addend.program) addend.program->reserve();
    flush_.reserve();
  }

  // `from` has an address for each addend. The last addend prefetches the first of the slab `next`.
  void run(const char* const* from, char* slab, char* to, const SlabPlan* next, const char* next_from,
           RecentBoxes& recent) const {
    for (std::size_t i = 0; i < addends_.size(); i++) {
      const Addend& addend = addends_[i];
      const bool is_last = i + 1 == addends_.size();
      const Addend* const following = !is_last ? &addends_[i + 1] : next ? &next->addends_[0] : nullptr;
      const char* const following_from = is_last ? next_from : from[i + 1];
      NextTerm ahead = {nullptr, nullptr, bytes_};
      if (!recent.has_or_add(following_from) && following)
        ahead = {following_from + following->runs_start, &following->runs, bytes_};
      if (addend.program) addend.program->run({from[i], slab, &addend.scaling}, 1);
      add_term_(addend.program ? nullptr : &addend.layout, from[i] + addend.start, slab + addend.slab_start,
                ahead);
    }
    flush_.run({slab, to, nullptr}, 1);
  }

 private:
  // One term of the sum, or the old result, within a slab of this shape.
  struct Addend {
    Runs runs;  // what to prefetch
    TermLayout layout;
    Offset runs_start = 0, start = 0, slab_start = 0;
    std::unique_ptr<Program> program;  // for what the kernels of slabs.cpp cannot add
    Scaling scaling;
  };

  void append(const Term& term, const Epilogue& of_sum, const Extents& extents, const Extents& strides,
              const Machine& machine) {
    Addend& addend = addends_.emplace_back();
    const Offset size = term.items.src_size, part = part_bytes(term, of_sum);
    const Problem whole_items = problem_of({size, size, of_sum}, extents, term.strides, strides);
    const BoxLoops loops(whole_items.loops.begin(), whole_items.loops.end());
    const auto [run, starts] = source_runs(loops, size);
    addend.runs = {table(starts), run.bytes()};
    addend.runs_start = whole_items.src_start + run.low;
    addend.layout = {part, size, term.alpha.real(), term.beta.real(), {}, {}, 0, {1, 0, 0}, {}};
    if (part && lay_out_term(addend.layout, loops)) {
      addend.start = whole_items.src_start;
      addend.slab_start = whole_items.dst_start;
      return;
    }
    addend.program = std::make_unique<Program>();
    addend.scaling = make_scaling(term.alpha, term.beta);
    lay_out_by_rule(*addend.program, problem_of(term.items, extents, term.strides, strides), machine);
  }

  // Gives false if the runs are too short for the kernels of slabs.cpp.
  bool lay_out_term(TermLayout& layout, const BoxLoops& loops) {
    const Offset size = layout.item_bytes;
    if (!loops.empty() && loops[0].from == size && loops[0].to == size) {
      layout.row_bytes = loops[0].length * size;
      if (loops.size() > 1) layout.rows = loops[1];
      layout.repeats = table({loops.begin() + std::min(2, loops.size()), loops.end()});
      return layout.row_bytes >= kLeastTermRunBytes;
    }
    const Numbers by_source = source_order(loops);
    const Leading leading = leading_loops(loops, by_source, size);
    const BoxLoops along_src = pick(loops, leading.src), along_slab = pick(loops, leading.dst);
    BoxLoops repeats;
    for (int i : by_source)
      if (!leading.has(i)) repeats.push(loops[i]);
    layout.along_src = table(along_src);
    layout.along_slab = table(along_slab);
    layout.repeats = table(repeats);
    return std::min(count(along_src), count(along_slab)) * size >= kLeastTermRunBytes;
  }

  Table table(const BoxLoops& loops) { return fill_table(tables_.emplace_back(count(loops)).data(), loops); }

  AddTerm* add_term_;
  Offset bytes_, buffer_bytes_;
  std::vector<Addend> addends_;
  std::deque<std::vector<Offsets>> tables_;
  Program flush_;
};

struct Slab {
  const SlabPlan* plan;
  Offset number;
  const char* lowest;  // the lowest address at which one of its terms starts
};

class SlabOrder {
 public:
  SlabOrder(const Sum& sum, const Machine& machine) : sum_(sum), l2_bytes_(machine.l2_bytes) {
    Offset total = 1;
    for (int i = 0; i < sum.slab.size(); i++) total *= ceil_div(sum.lengths[i], sum.slab[i]);
    std::vector<const char*> from(sum.terms.size() + 1);
    for (Offset number = 0; number < total; number++) {
      Extents extents;
      u64 edges = 0;
      locate(number, from.data(), [&](int i, Offset start) {
        extents.push(std::min(sum.slab[i], sum.lengths[i] - start));
        edges |= u64(extents[i] < sum.slab[i]) << i;
      });
      const SlabPlan& plan = plans_.try_emplace(edges, sum, extents, machine).first->second;
      buffer_bytes = std::max(buffer_bytes, ceil_div(plan.buffer_bytes(), kLineBytes) * kLineBytes);
      slabs.push_back({&plan, number, *std::min_element(from.begin() + 1, from.end())});
    }
    // Where several terms permute one array, some slabs read the same parts of it, so those run in a row.
    auto is_shared = [&](const Term& term) { return term.address == sum.terms[0].address; };
    if (std::count_if(sum.terms.begin(), sum.terms.end(), is_shared) > 1)
      std::stable_sort(slabs.begin(), slabs.end(),
                       [](const Slab& a, const Slab& b) { return a.lowest < b.lowest; });
  }

  // `addresses` has room for the addresses of two slabs.
  void run(Offset first, Offset last, char* buffer, const char** addresses) const {
    const char **now = addresses, **then = addresses + sum_.terms.size() + 1;
    RecentBoxes recent(l2_bytes_ / (2 * buffer_bytes));
    const int skipped = sum_.terms[0].beta == 0.0;
    locate(slabs[first].number, now, [](int, Offset) {});
    for (Offset i = first; i < last; i++, std::swap(now, then)) {
      const Slab& next = slabs[std::min(i + 1, last - 1)];
      locate(next.number, then, [](int, Offset) {});
      slabs[i].plan->run(now + skipped, buffer, const_cast<char*>(now[0]), i + 1 < last ? next.plan : nullptr,
                         then[skipped], recent);
    }
  }

  // Takes the memory that the calling thread needs, or throws.
  void reserve() const {
    for (const auto& [edges, plan] : plans_) plan.reserve();
  }

  std::vector<Slab> slabs;
  Offset buffer_bytes = 0;  // for each thread

 private:
  // Finds the slab's address in the result, and then in each term. `visit` learns its start on each loop.
  template <class Visit>
  void locate(Offset number, const char** addresses, Visit visit) const {
    const std::vector<Term>& terms = sum_.terms;
    addresses[0] = sum_.address;
    for (std::size_t k = 0; k < terms.size(); k++) addresses[k + 1] = terms[k].address;
    for (int i = 0; i < sum_.slab.size(); i++) {
      const Offset across = ceil_div(sum_.lengths[i], sum_.slab[i]), start = number % across * sum_.slab[i];
      number /= across;
      visit(i, start);
      addresses[0] += start * sum_.strides[i];
      for (std::size_t k = 0; k < terms.size(); k++) addresses[k + 1] += start * terms[k].strides[i];
    }
  }

  const Sum& sum_;
  Offset l2_bytes_;
  std::map<u64, SlabPlan> plans_;
};

}  // namespace

void Sum::run(const Machine& machine, int threads) const {
  const DefaultFloatMode mode;
  const SlabOrder order(*this, machine);
  const Offset total = order.slabs.size(), buffer_bytes = order.buffer_bytes,
               per_thread = 2 * (terms.size() + 1);
  threads = int(std::clamp<Offset>(total * buffer_bytes / machine.bytes_per_thread, 1,
                                   std::min<Offset>(threads, total)));
  const std::unique_ptr<char, void (*)(void*)> buffers(
      static_cast<char*>(std::aligned_alloc(kLineBytes, threads * buffer_bytes)), std::free);
  if (!buffers) throw std::bad_alloc();
  std::vector<const char*> addresses(threads * per_thread);
  order.reserve();
  parallel_for(threads, total, 1, [&](WorkQueue& queue) {
    order.reserve();
    for (Offset first, count; queue.take(first, count);)
      order.run(first, first + count, buffers.get() + queue.thread * buffer_bytes,
                addresses.data() + queue.thread * per_thread);
  });
}

}  // namespace cuttpy
