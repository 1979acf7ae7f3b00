// Lays out the `lines` route, which kernels/lines.cpp runs.
//
// The choice's box is one row of a matrix: the loops that lead the source, of which the last may be cut. The
// matrix's rows are the loops that lead the result, up to the first that the box has taken.
#include "../program.h"

namespace cuttpy {
namespace {

// These bound a thread's scratch memory.
constexpr Offset kMostBandRows = 256, kMostUnitBytes = 1024;
// Each share of a matrix leaves two partial lines in every column, so a task is not made shorter than this.
constexpr Offset kLeastTaskBytes = 8 * kLineBytes;

}  // namespace

bool Program::lay_out_lines(const Problem& problem, const Choice& choice, const Machine& machine) {
  const Loops& loops = problem.loops;
  const Extents& box = choice.box;
  Lines& lines = recipe_.lines;
  const Offset kept = problem.kept_run(), unit = kept * problem.src_size;
  if (!choice.nontemporal || unit > kMostUnitBytes || (kept > 1 && box[0] != kept)) return false;
  lines.unit_bytes = unit;
  lines.dst_unit_bytes = kept * problem.dst_size;
  lines.tile_side = tile_side(unit, lines.dst_unit_bytes);
  lines.step_columns = std::max(lines.tile_side, ceil_div(kLineBytes, unit));
  lines.steps_ahead = ceil_div(machine.lines_ahead_bytes, lines.step_columns * unit);
  lines.band_rows = choice.band_rows;
  if (choice.band_rows * lines.dst_unit_bytes < kLineBytes || choice.band_rows > kMostBandRows ||
      choice.band_rows % lines.tile_side)
    return false;

  Loops outer;
  Offset src_bits = 0, dst_bits = 0;
  int i = kept > 1;
  for (lines.rows = 1; i < loops.size() && box[i] == 1 && loops[i].to == lines.rows * lines.dst_unit_bytes;
       i++) {
    outer.push(loops[i]);
    lines.rows *= loops[i].length;
    src_bits |= loops[i].from;
  }
  lines.row_loops = outer.size();

  BoxLoops columns;
  lines.cut_loop = -1;
  lines.continuing_columns = 1;
  // Matrices go in the source's order, so that each continues the rows of the one before where it can.
  for (int k : source_order(loops)) {
    if (k < i) continue;
    const auto [length, from, to] = loops[k];
    if (box[k] > 1) {
      const Offset below = count(columns);
      if (lines.cut_loop >= 0 || from != below * unit) return false;
      if (k == i) lines.continuing_columns = below;
      if (box[k] < length) lines.cut_loop = outer.size() - lines.row_loops;
      lines.last_columns = below * ((length - 1) % box[k] + 1);
      columns.push({box[k], from, to});
      dst_bits |= to;
    }
    if (box[k] < length) outer.push({ceil_div(length, box[k]), from * box[k], to * box[k]});
  }
  if (count(columns) < lines.step_columns || lines.rows < 2 * lines.tile_side) return false;
  lines.columns = table(columns);
  Loop* const kept_loops = take<Loop>(outer.size());
  std::copy(outer.begin(), outer.end(), kept_loops);
  lines.loops = kept_loops;
  lines.matrix_loops = outer.size() - lines.row_loops;
  lines.rows_in_phase = lines.tile_side > 1 && src_bits % kLineBytes == 0;
  lines.columns_in_phase = kLineBytes % lines.dst_unit_bytes == 0 && dst_bits % kLineBytes == 0;

  const Offset least_rows = std::max(2 * lines.tile_side, kLeastTaskBytes / lines.dst_unit_bytes);
  lines.task_rows = ceil_div(least_rows, lines.band_rows) * lines.band_rows;
  lines.tasks_per_matrix = std::max<Offset>(1, lines.rows / lines.task_rows);
  tasks_ = count(outer) / lines.rows * lines.tasks_per_matrix;

  // The scratch memory holds one step, two lines for each column, and a line and three entries for each row.
  lines.pitch = (ceil_div(lines.most_band_rows() * unit, kLineBytes) | 1) * kLineBytes;
  recipe_.stage_bytes = lines.step_columns * lines.pitch + 2 * kLineBytes * lines.columns.count +
                        lines.most_band_rows() * (kLineBytes + 3 * sizeof(Offsets));
  recipe_.carries = problem.epilogue.present || lines.tile_side == 1 ? lines.columns.count : 0;
  recipe_.sweep_boxes = 1;
  recipe_.boxes[0] = {};
  run_tasks_ = machine.run_lines;
  return fits_;
}

}  // namespace cuttpy
