#include "problem.h"

namespace cuttpy {
namespace {

void drop_unit_loops(Problem& problem, Offset) {
  Loops& loops = problem.loops;
  const Loop* end = std::remove_if(loops.begin(), loops.end(), [](Loop loop) { return loop.length == 1; });
  loops.truncate(int(end - loops.begin()));
}

void reverse(Problem& problem, Loop& loop) {
  problem.src_start += (loop.length - 1) * loop.from;
  problem.dst_start += (loop.length - 1) * loop.to;
  loop = {loop.length, -loop.from, -loop.to};
}

// Walks the destination forwards.
void flip(Problem& problem, Offset) {
  for (Loop& loop : problem.loops)
    if (loop.to < 0) reverse(problem, loop);
}

void sort(Problem& problem, Offset) {
  problem.loops.sort_by([](const Loop& loop) { return loop.to; });
}

// Joins neighbours that are contiguous on both sides.
void fuse(Problem& problem, Offset) {
  Loops& loops = problem.loops;
  int kept = std::min(1, loops.size());
  for (int i = 1; i < loops.size(); i++) {
    Loop& last = loops[kept - 1];
    if (loops[i].from == __int128(last.length) * last.from &&
        loops[i].to == __int128(last.length) * last.to) {
      last.length *= loops[i].length;
    } else {
      loops[kept++] = loops[i];
    }
  }
  loops.truncate(kept);
}

// Moves the widest element that divides the kept run, every stride and both addresses.
void widen(Problem& problem, Offset alignment) {
  if (problem.epilogue.present || problem.kept_run() == 1) return;
  Loops& loops = problem.loops;
  const Offset run_bytes = loops[0].length * problem.src_size;
  Offset bits = kWidestElementBytes | alignment | run_bytes | problem.src_start | problem.dst_start;
  for (int i = 1; i < loops.size(); i++) bits |= loops[i].from | loops[i].to;
  const Offset size = problem.src_size = problem.dst_size = bits & -bits;
  loops[0] = {run_bytes / size, size, size};
  if (run_bytes == size) loops.erase(0);
}

// Walks a reversed source run forwards, unless it is the destination's run too.
void face_source(Problem& problem, Offset) {
  const Offset kept = problem.kept_run();
  for (int i = kept > 1 ? 2 : 1; i < problem.loops.size(); i++)
    if (problem.loops[i].from == -kept * problem.src_size) return reverse(problem, problem.loops[i]);
}

Factor kind_of(std::complex<double> factor) {
  return factor.imag() != 0 ? kComplex : factor.real() == 0 ? kZero : factor.real() == 1 ? kOne : kReal;
}

}  // namespace

Problem::Problem(const Items& items) : Items(items) {
  if (epilogue.present) return;
  loops.push({src_size, 1, 1});
  src_size = dst_size = 1;
}

Offset Problem::elements() const { return count(loops); }

Offset Problem::kept_run() const {
  return !loops.empty() && loops[0].from == src_size && loops[0].to == dst_size ? loops[0].length : 1;
}

Span Problem::span(Side side) const {
  Span span{0, size(side)};
  for (const Loop& loop : loops) span.stretch(loop.length, loop.*side);
  return span.at(side == kSrc ? src_start : dst_start);
}

void simplify(Problem& problem, Offset alignment, int passes) {
  constexpr void (*in_order[kPasses])(Problem&, Offset) = {drop_unit_loops, flip,       sort, fuse,
                                                           widen,           face_source};
  for (int i = 0; i < std::min(passes, kPasses); i++) in_order[i](problem, alignment);
}

Format format_named(std::string_view given) {
#define CUTTPY_CASE(name)                  \
  if (given == #name) return Format::name; \
  if (given == #name "_swapped") return Format(int(Format::name) | kSwappedBit);
  CUTTPY_FORMATS(CUTTPY_CASE)
#undef CUTTPY_CASE
  throw std::invalid_argument("no such format");
}

Offset size_of(Format given) {
#define CUTTPY_SIZE(name) sizeof(Number<format::name>),
  constexpr Offset sizes[] = {CUTTPY_FORMATS(CUTTPY_SIZE)};
#undef CUTTPY_SIZE
  return sizes[int(unswapped(given))];
}

Scaling make_scaling(std::complex<double> alpha, std::complex<double> beta) {
  return {{alpha.real(), alpha.imag()},
          {beta.real(), beta.imag()},
          {float(alpha.real()), float(alpha.imag())},
          {float(beta.real()), float(beta.imag())},
          // alpha=0 multiplies like any other number, so that a NaN in x stays one.
          alpha == 0.0 ? kReal : kind_of(alpha),
          kind_of(beta),
          kZero,
          false,
          {},
          {},
          {}};
}

}  // namespace cuttpy
