// The route follows from the problem's runs and from whether it fits in cache. Boxes of a few sizes are then
// grown, and ranked by how long their runs are and how much cache they take. Costs are time lost, as a share
// of a copy's time.
#include "choice.h"

#include <cmath>
#include <optional>

#include "../program.h"
#include "loops.h"

namespace cuttpy {
namespace {

constexpr Offset kPageBytes = 4096;

struct RouteAndStores {
  Route route;
  bool nontemporal;
};

struct LinesChoice {
  Choice choice;
  bool likeliest;  // It is expected to beat a stage.
};

Offset count_in(const Extents& box, const Numbers& loops) {
  Offset product = 1;
  for (int i : loops) product *= box[i];
  return product;
}

bool same(const Extents& a, const Extents& b) { return std::equal(a.begin(), a.end(), b.begin()); }

// The source bytes that an element brings into the cache: its own, and its share of the gaps.
Offset fetched_size(const Problem& problem, const Machine& machine) {
  const Extents whole = whole_box(problem.loops);
  const Numbers run = run_loops(problem, whole, kSrc, machine);
  Span span = {0, problem.src_size};
  for (int i : run) span.stretch(whole[i], problem.loops[i].from);
  return std::max(problem.src_size, Offset(std::nearbyint(double(span.bytes()) / count_in(whole, run))));
}

class Chooser {
 public:
  // An element counts for `size` bytes of the source.
  Chooser(const Problem& problem, const Machine& machine, Offset size)
      : problem_(problem),
        loops_(problem.loops),
        machine_(machine),
        size_(size),
        elements_(problem.elements()),
        traffic_(elements_ * (size + problem.dst_size)) {}

  bool fits_l2() const { return traffic_ <= machine_.l2_bytes; }

  bool in_cache(bool sequential) const {
    return traffic_ <= (sequential ? machine_.sequential_cached_bytes : machine_.cached_bytes);
  }

  // The likeliest comes first. `conflicts` is asked only where the answer matters.
  template <class Conflicts>
  List<RouteAndStores, 3> routes(bool in_cache, Conflicts conflicts) const {
    const Extents whole = whole_box(loops_);
    const Offset kept = problem_.kept_run(),
                 dst_run = count_in(whole, run_loops(problem_, whole, kDst, machine_));
    const bool long_run = dst_run * problem_.dst_size >= machine_.long_run_bytes;
    const bool converts = problem_.epilogue.present;
    const bool keeps_runs = kept * problem_.src_size >= machine_.long_run_bytes || kept == elements_ ||
                            (converts && dst_run <= kept);
    const Route route = keeps_runs ? Route::runs : Route::staged;
    const RouteAndStores plain = {route, false}, nontemporal = {route, true}, direct = {Route::direct, false};
    if (keeps_runs || converts) {
      if (!long_run) return {plain};
      return {in_cache ? plain : nontemporal, in_cache ? nontemporal : plain};
    }
    if (!long_run) return {direct};
    if (!in_cache) return {nontemporal, plain, direct};
    if (conflicts()) return {plain, nontemporal, direct};
    return {direct, plain};
  }

  bool prefetches(RouteAndStores chosen, bool in_cache) const {
    if (chosen.nontemporal || !in_cache) return true;
    // On a core that writes in columns, a stage's plain stores would wait for the L3 cache a line at a time.
    return machine_.writes_in_columns && chosen.route == Route::staged && !problem_.epilogue.present &&
           !fits_l2();
  }

  // Whether each box only continues the few runs of the one before, on both sides. The processor then
  // fetches ahead by itself, as it does for a copy.
  bool is_sequential(const Extents& box) const {
    const int cut = first_cut(box);
    if (cut == loops_.size()) return false;
    for (Side side : {kSrc, kDst}) {
      Offset moved = 1;
      for (int i = 0; i < loops_.size(); i++) moved *= loops_[i].*side ? box[i] : 1;
      if (moved / count_in(box, run_loops(problem_, box, side, machine_)) > machine_.sequential_runs)
        return false;
      if (loops_[cut].*side && !run_loops(problem_, uncut(box), side, machine_).has(cut)) return false;
    }
    return true;
  }

  // A column takes one line of each source run, and so writes a few long runs of the result. That needs
  // neighbours in the source to go to separate runs.
  bool suits_columns() const {
    if (!machine_.writes_in_columns || problem_.bytes() < machine_.least_fetched_bytes) return false;
    if (loops_.size() < 2) return false;
    const Loop across = loops_[source_order(loops_)[0]];
    return std::abs(across.from) == problem_.src_size && std::abs(across.to) >= machine_.long_run_bytes;
  }

  Offset column_bytes() const {
    return size_ == 4 || size_ == 8 ? machine_.strip_box_bytes : machine_.column_box_bytes;
  }

  Extents grow(Side side, Offset run_bytes, Offset box_bytes) const {
    return Grower{loops_, source_order(loops_), result_order(loops_), kLineBytes}.grow(
        side, run_bytes / size_, box_bytes / size_);
  }

  std::vector<Extents> boxes() const {
    if (elements_ <= machine_.table_entries) return {whole_box(loops_)};
    std::vector<Extents> boxes;
    const Offset least_run = machine_.least_run_bytes;
    for (int halvings = 0; halvings < 4; halvings++)
      for (Side side : {kSrc, kDst})
        for (Offset bytes = machine_.box_bytes >> halvings, run = least_run; run <= 4 * least_run; run *= 2)
          if (run * run <= 4 * bytes * size_ || run == least_run) boxes.push_back(grow(side, run, bytes));
    const Extents small = grow(kSrc, least_run, machine_.sequential_box_bytes);
    if (is_sequential(small)) boxes.push_back(small);
    // This one's tables fit however scattered the arrays are.
    boxes.push_back(grow(kDst, 32 * size_, machine_.table_entries / 4 * size_));
    rank(boxes, &Chooser::cost);
    return boxes;
  }

  // Gives nothing unless the problem has matrices of two lines each way, or more.
  std::optional<LinesChoice> lines() const {
    const Offset kept = problem_.kept_run(), unit = kept * problem_.src_size,
                 dst_unit = kept * problem_.dst_size;
    const Loops across(loops_.begin() + (kept > 1), loops_.end());
    const Leading leading = leading_loops(across, source_order(across), unit, dst_unit);
    if (leading.src.empty() || leading.dst.empty()) return {};
    const Offset most = std::min(machine_.lines_columns, machine_.lines_columns * kWidestElementBytes / unit);
    const Extents row = Grower{across, leading.src, {}, kLineBytes}.grow(kSrc, most, most);
    const Offset column_bytes = count_in(whole_box(across), leading.dst) * dst_unit;
    if (std::min(count(row) * unit, column_bytes) < 2 * kLineBytes) return {};
    Choice choice = {Route::lines, true, true, {}};
    if (kept > 1) choice.box.push(kept);
    for (Offset extent : row) choice.box.push(extent);

    const Offset tile = tile_side(unit, dst_unit), apart = std::abs(across[leading.src[0]].to);
    const bool tall = dst_unit < 4 || apart % machine_.tall_band_stride_bytes == 0;
    const Offset rows =
        std::max(tall ? machine_.tall_band_rows : machine_.band_rows, ceil_div(kLineBytes, dst_unit));
    choice.band_rows = ceil_div(rows, tile) * tile;
    const Offset period = machine_.lines_alias_bytes;
    const bool aliases = period && (apart + kLineBytes / 2) % period < kLineBytes;
    // Bands of short rows are over before the prefetches have got ahead.
    const bool is_long =
        column_bytes >= machine_.least_column_bytes && count(row) * unit >= 2 * machine_.long_run_bytes;
    // A stage is faster for a beta and for factor arrays, and a key does not say whether its calls have
    // those.
    return LinesChoice{choice, tile > 1 && !problem_.epilogue.present && !aliases && is_long};
  }

  // Factors are no part of a key. An epilogue that keeps the format is as likely to have a beta as not.
  bool may_add() const { return problem_.epilogue.present && problem_.epilogue.from == problem_.epilogue.to; }

  // Whether a beta would add long strips of wide items straight into the result.
  bool may_add_strips() const {
    Offset row_bytes = problem_.dst_size;
    for (int i = 0, across = source_order(loops_)[0]; i < across; i++) row_bytes *= loops_[i].length;
    return may_add() && problem_.src_size >= 8 && row_bytes >= 4 * machine_.long_run_bytes;
  }

  // A band reads from so few pages that the L2 cache runs ahead in each of them. It pays for that with short
  // runs in the result.
  void add_bands(std::vector<Extents>& boxes) const {
    for (Offset bytes = machine_.band_box_bytes; bytes <= 4 * machine_.band_box_bytes; bytes *= 2) {
      for (Offset run = machine_.least_run_bytes / 2; run <= 2 * machine_.least_run_bytes; run *= 2)
        boxes.push_back(grow(kDst, run, bytes));
      boxes.push_back(grow(kSrc, machine_.least_run_bytes, bytes));
    }
    rank(boxes, &Chooser::band_cost);
  }

 private:
  int first_cut(const Extents& box) const {
    int i = 0;
    while (i < loops_.size() && box[i] == loops_[i].length) i++;
    return i;
  }

  // What successive boxes cover together.
  Extents uncut(Extents box) const {
    const int cut = first_cut(box);
    box[cut] = loops_[cut].length;
    return box;
  }

  // The mean length of a run, short last boxes included.
  double run_bytes(const Extents& box, Side side) const {
    double elements = 1;
    for (int i : run_loops(problem_, box, side, machine_))
      elements *= double(loops_[i].length) / ceil_div(loops_[i].length, box[i]);
    return elements * (side == kSrc ? size_ : problem_.dst_size);
  }

  double cost(const Extents& box) const {
    const Extents walked = is_sequential(box) ? uncut(box) : box;
    const double bytes = count(box) * size_;
    return machine_.run_jump_bytes / run_bytes(walked, kSrc) +
           machine_.run_jump_bytes / run_bytes(walked, kDst) + machine_.box_jump_bytes / bytes +
           machine_.l2_permille / 1e3 * bytes / machine_.l2_bytes;
  }

  double band_cost(const Extents& box) const {
    const Extents walked = is_sequential(box) ? uncut(box) : box;
    Offset pages = 1;
    Span span = {0, problem_.src_size};
    for (int i = 0; i < loops_.size(); i++)
      std::abs(loops_[i].from) >= kPageBytes ? void(pages *= box[i]) : span.stretch(box[i], loops_[i].from);
    pages *= ceil_div(span.bytes(), kPageBytes);
    const double reading =
        pages <= machine_.followed_pages
            ? machine_.followed_jump_bytes / run_bytes(box, kSrc) + machine_.page_permille / 1e3 * pages
            : machine_.unfollowed_jump_bytes / run_bytes(walked, kSrc);
    const double writing =
        (may_add() ? machine_.added_jump_bytes : machine_.band_dst_jump_bytes) / run_bytes(walked, kDst);
    return reading + writing + machine_.band_kib_permille / 1e3 * count(box) * size_ / 1024;
  }

  // Sorts the boxes, and drops repeated ones.
  void rank(std::vector<Extents>& boxes, double (Chooser::*cost_of)(const Extents&) const) const {
    std::vector<Extents> ranked;
    std::vector<double> costs;
    for (const Extents& box : boxes) {
      if (std::any_of(ranked.begin(), ranked.end(), [&](const Extents& b) { return same(b, box); })) continue;
      const double cost = (this->*cost_of)(box);
      const auto place = std::upper_bound(costs.begin(), costs.end(), cost);
      ranked.insert(ranked.begin() + (place - costs.begin()), box);
      costs.insert(place, cost);
    }
    boxes.swap(ranked);
  }

  const Problem& problem_;
  const Loops& loops_;
  const Machine& machine_;
  const Offset size_, elements_, traffic_;
};

}  // namespace

std::vector<Choice> choices(const Problem& problem, const Machine& machine) {
  const Chooser chooser(problem, machine, fetched_size(problem, machine));
  std::vector<Extents> boxes = chooser.boxes();
  const bool sequential = chooser.is_sequential(boxes[0]), large = problem.elements() > machine.table_entries;
  List<RouteAndStores, 3> routes;
  for (RouteAndStores each :
       chooser.routes(chooser.in_cache(sequential), [&] { return result_rows_conflict(problem); }))
    if (!each.nontemporal || !chooser.fits_l2()) routes.push(each);
  if (large && routes[0].nontemporal && machine.reads_in_bands) {
    chooser.add_bands(boxes);
  } else if (large && routes[0].nontemporal && !sequential && chooser.may_add_strips()) {
    boxes.insert(boxes.begin(), chooser.grow(kSrc, machine.least_run_bytes, machine.added_box_bytes));
  }
  if (large && routes[0].route == Route::direct && !sequential && chooser.suits_columns())
    boxes.insert(boxes.begin(), chooser.grow(kSrc, kLineBytes, chooser.column_bytes()));

  // A shuffle that fills a few long runs in order needs no stage. Only the layout knows whether one does.
  const bool may_shuffle = routes[0].route == Route::staged && routes[0].nontemporal &&
                           !problem.epilogue.present && !machine.reads_in_bands;
  std::vector<Choice> listed;
  for (const Extents& box : boxes) {
    const bool sequential = chooser.is_sequential(box);
    auto add = [&](RouteAndStores each) {
      listed.push_back(
          {each.route, each.nontemporal, chooser.prefetches(each, chooser.in_cache(sequential)), box});
    };
    if (may_shuffle && sequential) add({Route::direct, bool(machine.shuffles_nontemporal)});
    // Autotuning takes the first few choices, so those differ in more than their boxes.
    const bool is_first = &box == &boxes.front();
    for (int i = 0; i < (is_first || &box == &boxes.back() ? routes.size() : 1); i++) add(routes[i]);
    if (!is_first || !routes[0].nontemporal) continue;
    if (auto lines = chooser.lines()) {
      const Offset rows = lines->choice.band_rows;
      listed.insert(lines->likeliest ? listed.begin() : listed.end(), lines->choice);
      for (Offset other : {2 * rows, rows / 2, rows > machine.band_rows ? rows / 4 : 4 * rows}) {
        lines->choice.band_rows = other;
        listed.push_back(lines->choice);
      }
    }
  }
  return listed;
}

void lay_out_by_rule(Program& program, const Problem& problem, const Machine& machine) {
  const Offset size = problem.src_size, elements = problem.elements();
  const Chooser chooser(problem, machine, size);
  const bool in_cache = chooser.in_cache(problem.kept_run() * size >= machine.rule_box_bytes);
  const RouteAndStores route = chooser.routes(in_cache, [&] {
    return elements * size > machine.rule_cached_box_bytes && result_rows_conflict(problem);
  })[0];
  Choice choice = {route.route, route.nontemporal, chooser.prefetches(route, in_cache),
                   whole_box(problem.loops)};

  if (route.nontemporal)
    if (const auto lines = chooser.lines();
        lines && lines->likeliest && program.lay_out(problem, lines->choice, machine))
      return;

  Offset run_bytes = machine.rule_run_bytes;
  Offset box_bytes = in_cache ? machine.rule_cached_box_bytes : machine.rule_box_bytes;
  if (route.route == Route::direct && chooser.suits_columns())
    run_bytes = kLineBytes, box_bytes = chooser.column_bytes();
  if ((elements <= machine.table_entries || elements * size <= box_bytes) &&
      program.lay_out(problem, choice, machine))
    return;
  // A box of one element always fits.
  for (;; box_bytes /= 4) {
    choice.box = chooser.grow(kSrc, std::min(box_bytes, run_bytes), box_bytes);
    if (program.lay_out(problem, choice, machine)) return;
  }
}

bool should_prefetch(const Problem& problem, const Choice& choice, const Machine& machine) {
  const Chooser chooser(problem, machine, fetched_size(problem, machine));
  return chooser.prefetches({choice.route, choice.nontemporal},
                            chooser.in_cache(chooser.is_sequential(choice.box)));
}

bool result_rows_conflict(const Problem& problem) {
  constexpr Offset kSets = 64;
  const Loops& loops = problem.loops;
  Offset unit = problem.src_size;
  // Tiles of 2-byte elements already suffer from a set that is just full.
  const Offset most = unit == 2 ? kCacheWays - 1 : kCacheWays;
  List<Offset, kLineBytes> rows = {0};
  for (int i : source_order(loops)) {
    const Offset below = rows.size(), length = std::min(loops[i].length, kLineBytes / unit);
    if (length < 2) break;
    unit *= length;
    if (std::abs(loops[i].to) < kLineBytes) continue;
    while (rows.size() < below * length) rows.push(rows[rows.size() - int(below)] + loops[i].to);
  }
  u8 lines[kSets] = {};
  return std::any_of(rows.begin(), rows.end(),
                     [&](u64 row) { return ++lines[row / kLineBytes % kSets] > most; });
}

Numbers run_loops(const Problem& problem, const Extents& box, Side side, const Machine& machine) {
  Numbers run;
  Offset reach = problem.size(side);
  for (int i : side == kSrc ? source_order(problem.loops) : result_order(problem.loops)) {
    const Offset stride = problem.loops[i].*side;
    if (box[i] == 1 || (side == kSrc && !stride)) continue;
    // The layout turns a loop round if that loop would cut the result's run short.
    const bool continues = side == kSrc
                               ? std::abs(stride) < reach + kLineBytes
                               : stride == reach || (-stride == reach && reach < machine.long_run_bytes);
    if (!continues) break;
    run.push(i);
    reach += (box[i] - 1) * std::abs(stride);
  }
  return run;
}

}  // namespace cuttpy
