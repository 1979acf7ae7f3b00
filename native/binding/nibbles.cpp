// Programs and launches for 4-bit values, for the `nibbles` module of each back end.
#include "../nibbles.h"

#include "../cuda/launch.h"
#include "../host/program.h"
#include "python.h"

namespace cuttpy {
namespace {

// From (length, stride) or (length, stride, stride).
Loops read_loops(nb::handle given) {
  Loops loops;
  for (nb::handle loop : given)
    loops.push({to_offset(loop[0]), to_offset(loop[1]), nb::len(loop) > 2 ? to_offset(loop[2]) : 0});
  return loops;
}

void read_gather(NibbleGather& gather, nb::handle maps, Offset first_byte) {
  fill_gather(gather, {read_loops(maps[0]), read_loops(maps[1]), read_loops(maps[2])}, first_byte);
}

// Its pointers are to each side's first item, and its plan has no Scaling.
template <class Plan>
Plan& start_launch(Launch& launch, Offset threads) {
  static_assert(sizeof(Plan) <= Launch::kMostPlanBytes);
  launch.index_bits = 64;
  launch.threads = threads;
  launch.plan.assign(sizeof(Plan), 0);
  return *reinterpret_cast<Plan*>(launch.plan.data());
}

Launch gather_launch(nb::handle maps, Offset first_byte) {
  constexpr Offset kMostBlocks = 1 << 20;
  Launch launch(Problem{Items{1, 1, {}}});
  auto& plan = start_launch<NibbleGather>(launch, kNibbleGatherThreads);
  read_gather(plan, maps, first_byte);
  launch.blocks = plan.blocks = std::min(ceil_div(plan.bytes, launch.threads), kMostBlocks);
  return launch;
}

// The first bits are the threads'. Each step is a combination of the others.
template <class Step, class Read, class Combine>
void fill_bits(Step* thread_bits, Step* steps, nb::handle bits, Read read, Combine combine) {
  const int step_bits = int(nb::len(bits)) - kNibbleThreadBits;
  if (step_bits < 0 || step_bits > kNibbleStepBits) throw std::length_error("not the bits of a tile");
  for (int k = 0; k < kNibbleThreadBits; k++) thread_bits[k] = read(bits[k]);
  for (int k = 0; k < step_bits; k++) {
    const Step bit = read(bits[kNibbleThreadBits + k]);
    for (int below = 0; below < 1 << k; below++) steps[(1 << k) + below] = combine(steps[below], bit);
  }
}

// `tile` is a Tile of cuttpy/_planner/cuda/nibbles.py.
Launch tiles_launch(nb::handle tile, Offset first_byte) {
  using Step = NibbleTiles::Step;
  using Move = NibbleTiles::Move;
  auto word = [](nb::handle number) { return u32(to_offset(number)); };
  Launch launch(Problem{Items{1, 1, {}}});
  auto& plan = start_launch<NibbleTiles>(launch, 1 << kNibbleThreadBits);
  launch.shared_bytes = sizeof(u32) << (kNibbleThreadBits + kNibbleStepBits);
  plan.src_origin = plan.dst_origin = first_byte;
  plan.bias = word(tile.attr("bias"));
  plan.guard = word(tile.attr("guard"));
  plan.exchanges = word(tile.attr("exchanges"));
  const nb::object swaps = tile.attr("swaps");
  for (std::size_t k = 0; k < std::min(nb::len(swaps), std::size(plan.swaps)); k++)
    plan.swaps[k] = {word(swaps[k][0]), word(swaps[k][1])};
  for (auto [name, side] : {std::pair{"load", &plan.load}, {"store", &plan.store}})
    fill_bits(
        side->thread_bits, side->steps, tile.attr(name),
        [&](nb::handle bit) { return Step{{u64(to_offset(bit[0])), word(bit[1]), word(bit[2])}}; },
        [](Step a, Step b) {
          return Step{{a.global + b.global, a.shared ^ b.shared, a.counters + b.counters}};
        });
  fill_bits(
      plan.thread_moves, plan.moves, tile.attr("moves"),
      [&](nb::handle bit) { return Move{word(bit[0]), word(bit[1])}; },
      [](Move a, Move b) { return Move{a.from ^ b.from, a.to ^ b.to}; });
  launch.blocks = 1;
  for (nb::handle loop : tile.attr("outer")) {
    const Offset count = to_offset(loop[0]);
    if ((launch.blocks *= count) >> 31) throw std::length_error("too many 4-bit values for one launch");
    plan.outer[plan.outer_count++] = {divider<u32>(count), u32(count), word(loop[1]), u64(to_offset(loop[2])),
                                      u64(to_offset(loop[3]))};
  }
  return launch;
}

}  // namespace

void bind_nibbles(nb::module_& m) {
  m.def("nibble_gather_launch", gather_launch);
  m.def("nibble_tiles_launch", tiles_launch);
  m.def("lay_out_nibble_gather",
        [](Program& program, nb::handle maps, Offset first_byte, const Machine& machine) {
          NibbleGather gather = {};
          read_gather(gather, maps, first_byte);
          program.lay_out_gather(gather, machine);
        });
  // No loops are fused, so that the one over a pair of bytes stays apart.
  m.def("unfused_problem", [](nb::handle loops, Offset first_byte) {
    constexpr int kPassesBeforeFusing = 3;
    Problem problem{Items{1, 1, {}}};
    problem.src_start = problem.dst_start = first_byte;
    problem.loops = read_loops(loops);
    simplify(problem, 1, kPassesBeforeFusing);
    return problem;
  });
}

}  // namespace cuttpy
