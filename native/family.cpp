#include "family.h"

namespace cuttpy {

std::string signature(const Problem& problem) {
  auto alignment = [](Offset bytes) { return char((bytes | kSectorBytes) & -(bytes | kSectorBytes)); };
  const Epilogue& epilogue = problem.epilogue;
  std::string text = {char(problem.src_size),       char(problem.dst_size),      char(epilogue.present),
                      char(epilogue.from),          char(epilogue.to),           char(epilogue.conjugate),
                      alignment(problem.src_start), alignment(problem.dst_start)};
  // A source row keeps its place in a 16-byte word when it is staged, which decides bank conflicts.
  for (const Loop& loop : problem.loops)
    text += {alignment(loop.from), char(loop.from & (kWidestElementBytes - 1)), alignment(loop.to)};
  for (int i : source_order(problem.loops)) text += char(i);
  return text;
}

double Family::waste(const Problem& problem) const {
  if (problem.loops.size() != base.loops.size()) return 1;
  double used = 1;
  for (int i = 0; i < problem.loops.size(); i++) {
    const Loop &ours = problem.loops[i], &theirs = base.loops[i];
    if (box[i] == theirs.length ? ours.length != box[i] : ours.length <= box[i]) return 1;
    if ((src_run.has(i) && ours.from != theirs.from) || (dst_run.has(i) && ours.to != theirs.to)) return 1;
    used *= double(ours.length) / double(ceil_div(ours.length, box[i]) * box[i]);
  }
  return 1 - used;
}

}  // namespace cuttpy
