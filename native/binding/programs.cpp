// The host's machine and its programs, for cuttpy/_backends/cpu.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "../host/program.h"
#include "python.h"

namespace cuttpy {

void bind_programs(nb::module_& m) {
  m.def("cache_bytes", cache_bytes);
  m.def("has_slow_uncore", has_slow_uncore);
  m.def("follows_pages", follows_pages);
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet& set : instruction_sets()) names.push_back(set.name);
    return names;
  });

  m.def("result_rows_conflict", [](nb::handle loops, Offset element_bytes) {
    return result_rows_conflict(to_loops(loops), element_bytes);
  });

  nb::class_<Machine>(m, "Machine")
      .def("__init__", [](Machine* self, nb::dict fields, std::size_t instruction_set) {
#define CUTTPY_READ(name) self->name = to_offset(fields[#name]);
        CUTTPY_MACHINE_FIELDS(CUTTPY_READ)
#undef CUTTPY_READ
        self->run_boxes = instruction_sets().at(instruction_set).run_boxes;
        self->add_term = instruction_sets().at(instruction_set).add_term;
      });

  nb::enum_<Route>(m, "Route")
      .value("direct", Route::direct)
      .value("staged", Route::staged)
      .value("runs", Route::runs);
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
           [](Program& self, const Problem& problem, const Machine& machine, Route route, bool nontemporal,
              bool prefetch, nb::handle box) {
             return self.lay_out(problem, {route, nontemporal, prefetch, to_list<Extents>(box)}, machine);
           })
      .def("lay_out_by_rule", lay_out_by_rule)
      .def_prop_ro("first_box", [](const Program& self) -> const Box& { return self.recipe().boxes[0]; })
      .def_prop_ro("sweep_boxes", [](const Program& self) { return self.recipe().sweep_boxes; })
      .def_prop_ro("scratch_bytes", &Program::scratch_bytes);
}

}  // namespace cuttpy
