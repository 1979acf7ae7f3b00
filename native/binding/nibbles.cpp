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
void fill_side(NibbleTiles::Side& side, nb::handle bits) {
  auto read = [&](int k) {
    return Place<u64>{u64(to_offset(bits[k][0])), u32(to_offset(bits[k][1])), u32(to_offset(bits[k][2]))};
  };
  for (int k = 0; k < kNibbleThreadBits; k++) side.thread_bits[k] = {read(k)};
  for (int k = 0; k < std::min(kNibbleStepBits, int(nb::len(bits)) - kNibbleThreadBits); k++) {
    const Place<u64> bit = read(kNibbleThreadBits + k);
    for (int below = 0; below < 1 << k; below++) {
      const Place<u64> step = side.steps[below];
      side.steps[(1 << k) + below] = {
          {step.global + bit.global, step.shared ^ bit.shared, step.counters + bit.counters}};
    }
  }
}

// `tile` is a Tile of cuttpy/_planner/cuda/nibbles.py.
Launch tiles_launch(nb::handle tile, Offset first_byte) {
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
  fill_side(plan.load, tile.attr("load"));
  fill_side(plan.store, tile.attr("store"));
  const nb::object moves = tile.attr("moves");
  for (int k = 0; k < kNibbleThreadBits + kNibbleStepBits; k++)
    plan.loaded.offsets[k] = word(moves[k][0]), plan.stored.offsets[k] = word(moves[k][1]);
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
