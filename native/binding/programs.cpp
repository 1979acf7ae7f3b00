// The host's machine and its programs, for cuttpy/_backends/cpu.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "../host/program.h"
#include "python.h"

namespace cuttpy {
namespace {

constexpr std::string_view kRouteNames[] = {"direct", "staged", "runs", "lines"};

// A choice is a CpuRecipe in Python.
Choice to_choice(nb::handle recipe) {
  const auto* name =
      std::find(std::begin(kRouteNames), std::end(kRouteNames), nb::cast<std::string>(recipe[0]));
  if (name == std::end(kRouteNames)) throw std::invalid_argument("no such route");
  return {Route(name - kRouteNames), nb::cast<bool>(recipe[1]), nb::cast<bool>(recipe[2]),
          to_list<Extents>(recipe[3]), to_offset(recipe[4])};
}

nb::tuple to_recipe(const Choice& choice) {
  return nb::make_tuple(kRouteNames[int(choice.route)].data(), choice.nontemporal, choice.prefetch,
                        to_tuple(choice.box.begin(), choice.box.size()), choice.band_rows);
}

}  // namespace

void bind_programs(nb::module_& m) {
  m.def("cache_bytes", cache_bytes);
  m.def("core_name", core_name);
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet& set : instruction_sets()) names.push_back(set.name);
    return names;
  });

  nb::class_<Machine>(m, "Machine")
      .def("__init__", [](Machine* self, nb::dict fields, std::size_t instruction_set) {
#define CUTTPY_READ(name) self->name = to_offset(fields[#name]);
        CUTTPY_MACHINE_FIELDS(CUTTPY_READ)
#undef CUTTPY_READ
        static_cast<InstructionSet&>(*self) = instruction_sets().at(instruction_set);
      });

  m.def("choices", [](const Problem& problem, const Machine& machine) {
    nb::list recipes;
    for (const Choice& choice : choices(problem, machine)) recipes.append(to_recipe(choice));
    return recipes;
  });
  m.def("should_prefetch", [](const Problem& problem, nb::handle recipe, const Machine& machine) {
    return should_prefetch(problem, to_choice(recipe), machine);
  });
  m.def("result_rows_conflict", result_rows_conflict);
  m.def("run_loops", [](const Problem& problem, nb::handle box, const Machine& machine) {
    auto on = [&](Side side) {
      const Numbers run = run_loops(problem, to_list<Extents>(box), side, machine);
      return std::vector<int>(run.begin(), run.end());
    };
    return std::vector{on(kSrc), on(kDst)};
  });

  nb::enum_<MicroKernel>(m, "MicroKernel")
      .value("none", MicroKernel::none)
      .value("units", MicroKernel::units)
      .value("tiles", MicroKernel::tiles)
      .value("strips", MicroKernel::strips)
      .value("shuffle", MicroKernel::shuffle);

  nb::class_<Move>(m, "Move")
      .def_ro("kernel", &Move::kernel)
      .def_ro("unit_bytes", &Move::unit_bytes)
      .def_ro("tile_i", &Move::tile_i)
      .def_ro("tile_j", &Move::tile_j)
      .def_prop_ro("groups", [](const Move& self) {
        std::vector<std::vector<int>> sizes;
        for (int g = 0; self.kernel == MicroKernel::shuffle && g < self.group_count; g++)
          sizes.push_back({self.groups[g].windows, self.groups[g].blocks});
        return sizes;
      });

  nb::class_<Box>(m, "Box")
      .def_ro("pack", &Box::pack)
      .def_ro("move", &Box::move)
      .def_ro("bytes", &Box::bytes)
      .def_prop_ro("src_run_bytes", [](const Box& self) { return self.src_runs.bytes; });

  nb::class_<Program>(m, "Program")
      .def(nb::init<>())
      .def("lay_out",
           [](Program& self, const Problem& problem, nb::handle recipe, const Machine& machine) {
             return self.lay_out(problem, to_choice(recipe), machine);
           })
      .def("lay_out_nibbles",
           [](Program& self, const Problem& problem, nb::handle recipe, const Machine& machine,
              Offset stride) { return self.lay_out_nibbles(problem, to_choice(recipe), machine, stride); })
      .def("lay_out_by_rule", lay_out_by_rule)
      .def_prop_ro("first_box", [](const Program& self) -> const Box& { return self.recipe().boxes[0]; })
      .def_prop_ro("sweep_boxes", [](const Program& self) { return self.recipe().sweep_boxes; })
      .def_prop_ro("scratch_bytes", &Program::scratch_bytes);
}

}  // namespace cuttpy
