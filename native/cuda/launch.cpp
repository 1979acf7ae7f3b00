#include "launch.h"

namespace cuttpy {
namespace {

constexpr Offset kGenericBlockElements = kGenericThreads * kGenericEach;

// The first loop stays first, so that stores coalesce. The grouped order goes on along the destination for a
// few more runs, as far as a divisor of the next loop allows, and then follows the source.
Loops in_block_order(const Loops& loops, BlockOrder order) {
  if (order == BlockOrder::dst || loops.size() < 3) return loops;
  Loops ordered = {loops[0]}, rest(loops.begin() + 1, loops.end());
  if (order == BlockOrder::grouped && loops.size() < kManyLoops) {
    const Loop next = rest[0];
    Offset inner = kStripWidth;
    while (next.length % inner) inner--;
    if (inner > 1) ordered.push({inner, next.from, next.to});
    rest[0] = {next.length / inner, next.from * inner, next.to * inner};
    if (rest[0].length == 1) rest.erase(0);
  }
  rest.sort_by([](const Loop& loop) { return std::abs(loop.from); });
  for (const Loop& loop : rest) ordered.push(loop);
  return ordered;
}

template <class Index, int Capacity>
void fill_generic(Launch& launch, const Problem& problem, const Loops& loops) {
  if (loops.size() > Capacity) throw std::length_error("too many loops");
  auto& plan = launch.start_plan<GenericPlan<Index, Capacity>>();
  launch.loop_capacity = Capacity;
  plan.elements = problem.elements();
  plan.src_origin = problem.src_start - launch.src_low;
  plan.dst_origin = problem.dst_start - launch.dst_low;
  plan.loop_count = loops.size();
  write_radixes(plan.loops, loops);
}

template <class Index>
void fill_generic(Launch& launch, const Problem& problem, const Loops& loops) {
  (loops.size() <= kFewLoops ? fill_generic<Index, kFewLoops>
                             : fill_generic<Index, kManyLoops>)(launch, problem, loops);
}

}  // namespace

Launch::Launch(const Problem& problem) : src_low(problem.span(kSrc).low), dst_low(problem.span(kDst).low) {}

// The margins leave room for a last box or block that overshoots.
void Launch::choose_index(const Problem& problem, Offset numbered) {
  constexpr Offset kMostSpan = (Offset(1) << 32) - (1 << 17);
  constexpr Offset kMostNumbered = (Offset(1) << 31) - kGenericBlockElements;
  const Offset span = std::max(problem.span(kSrc).bytes(), problem.span(kDst).bytes());
  index_bits = span < kMostSpan && numbered < kMostNumbered ? 32 : 64;
}

void orient(Problem& problem) {
  constexpr Offset kFarBytes = 512;
  for (Loop& loop : problem.loops) {
    const Offset from = loop.to < 0 ? -loop.from : loop.from, to = std::abs(loop.to);
    const bool backwards = from == -problem.src_size && to >= kFarBytes;
    if (backwards == (loop.to < 0)) continue;
    problem.src_start += (loop.length - 1) * loop.from;
    problem.dst_start += (loop.length - 1) * loop.to;
    loop = {loop.length, -loop.from, -loop.to};
  }
}

Launch device_copy(const Problem& problem) {
  Launch launch(problem);
  launch.copied_bytes = problem.bytes();
  return launch;
}

Launch generic_launch(const Problem& problem, BlockOrder order) {
  Launch launch(problem);
  launch.blocks = ceil_div(problem.elements(), kGenericBlockElements);
  launch.threads = kGenericThreads;
  launch.choose_index(problem, problem.elements());
  (launch.index_bits == 32 ? fill_generic<u32> : fill_generic<u64>)(launch, problem,
                                                                    in_block_order(problem.loops, order));
  return launch;
}

std::string layout_assertions() {
  std::string text;
  auto state = [&](const char* measure, std::size_t bytes) {
    text += std::string("static_assert(") + measure + " == " + std::to_string(bytes) +
            ", \"the extension was built from other sources; install cuttpy again\");\n";
  };
#define CUTTPY_AT(field) state("__INTADDR__(&((Checked*)0)->" #field ")", offsetof(Checked, field));
#define CUTTPY_CHECK(fields, ...)                                     \
  {                                                                   \
    using Checked = __VA_ARGS__;                                      \
    text += "namespace check" + std::to_string(text.size()) + " {\n"; \
    text += "using Checked = " #__VA_ARGS__ ";\n";                    \
    state("sizeof(Checked)", sizeof(Checked));                        \
    fields text += "}\n";                                             \
  }
#define CUTTPY_GENERIC CUTTPY_AT(loop_count) CUTTPY_AT(loops) CUTTPY_AT(scaling)
  // clang-format off
#define CUTTPY_TILED \
  CUTTPY_AT(aligned_loads) CUTTPY_AT(strips) \
  CUTTPY_AT(outer_count) CUTTPY_AT(dst_rows) CUTTPY_AT(sizes) CUTTPY_AT(outer) CUTTPY_AT(src_rows) \
  CUTTPY_AT(threads) CUTTPY_AT(columns) CUTTPY_AT(dst_runs) CUTTPY_AT(steps) CUTTPY_AT(scaling)
  // clang-format on
  CUTTPY_CHECK(CUTTPY_AT(alpha32) CUTTPY_AT(alpha_kind) CUTTPY_AT(beta_kind), Scaling)
  CUTTPY_CHECK(CUTTPY_GENERIC, GenericPlan<u32, kFewLoops>)
  CUTTPY_CHECK(CUTTPY_GENERIC, GenericPlan<u32, kManyLoops>)
  CUTTPY_CHECK(CUTTPY_GENERIC, GenericPlan<u64, kFewLoops>)
  CUTTPY_CHECK(CUTTPY_GENERIC, GenericPlan<u64, kManyLoops>)
  CUTTPY_CHECK(CUTTPY_TILED, TiledPlan<u32>)
  CUTTPY_CHECK(CUTTPY_TILED, TiledPlan<u64>)
  return text;
}

}  // namespace cuttpy
