// What the planner and the back ends ask of native code before anything runs: constants, simplified
// problems, families, host programs and CUDA launches. Python's records are read by their fields' names.
#include "planning.h"

#include <nanobind/stl/complex.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "../cuda/launch.h"
#include "../family.h"
#include "../host/isa.h"
#include "../host/program.h"

namespace cuttpy {
namespace {

// PlanKey is a tuple, and its fields never move: wisdom files have them.
constexpr int kShape = 1, kPerm = 2, kDsize = 3, kSrcStrides = 5, kDstStrides = 6, kEpilogue = 7;

Problem from_key(const nb::tuple& key) {
  const Items items = read_items(to_offset(key[kDsize]), key[kEpilogue]);
  const auto shape = to_list<Extents>(key[kShape]);
  const auto perm = to_list<Numbers>(key[kPerm]);
  auto strides = [&](int field, Offset size, auto length) {
    if (!key[field].is_none()) return to_list<Extents>(key[field]);
    Extents packed;
    for (int i = 0; i < shape.size(); size *= length(i++)) packed.push(size);
    return packed;
  };
  const Extents src = strides(kSrcStrides, items.src_size, [&](int i) { return shape[i]; });
  const Extents dst = strides(kDstStrides, items.dst_size, [&](int i) { return shape[perm[i]]; });
  Problem problem(items);
  for (int i = 0; i < perm.size(); i++) problem.loops.push({shape[perm[i]], src[perm[i]], dst[i]});
  return problem;
}

void bind_problem(nb::module_& m) {
  auto span = [](Side side) {
    return [side](const Problem& self) { return nb::make_tuple(self.span(side).low, self.span(side).high); };
  };
  nb::class_<Problem>(m, "Problem")
      .def(
          "__init__",
          [](Problem* self, const nb::tuple& key, Offset alignment, int passes) {
            simplify(*new (self) Problem(from_key(key)), alignment, passes);
          },
          nb::arg(), nb::arg("alignment") = kWidestElementBytes, nb::arg("passes") = kPasses)
      .def_prop_ro("loops",
                   [](const Problem& self) {
                     nb::list loops;
                     for (const Loop& loop : self.loops) loops.append(nb::make_tuple(loop.length, loop.from, loop.to));
                     return loops;
                   })
      .def_prop_ro("src_size", [](const Problem& self) { return self.src_size; })
      .def_prop_ro("dst_size", [](const Problem& self) { return self.dst_size; })
      .def_ro("src_start", &Problem::src_start)
      .def_ro("dst_start", &Problem::dst_start)
      .def_prop_ro("bytes", &Problem::bytes)
      .def_prop_ro("is_copy", &Problem::is_copy)
      .def_prop_ro("src_span", span(kSrc))
      .def_prop_ro("dst_span", span(kDst))
      .def_prop_ro("signature", [](const Problem& self) {
        const std::string text = signature(self);
        return nb::bytes(text.data(), text.size());
      });

  nb::class_<Family>(m, "Family")
      .def("__init__",
           [](Family* self, const Problem& founder, nb::handle box, nb::handle src_run, nb::handle dst_run) {
             new (self) Family{founder, to_list<Extents>(box), to_list<Numbers>(src_run), to_list<Numbers>(dst_run)};
           })
      .def("waste", &Family::waste);
}

void bind_host(nb::module_& m) {
  m.def("cache_bytes", cache_bytes);
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet& set : instruction_sets()) names.push_back(set.name);
    return names;
  });

  nb::class_<Machine>(m, "Machine").def("__init__", [](Machine* self, nb::dict fields, std::size_t instruction_set) {
#define CUTTPY_READ(name) self->name = to_offset(fields[#name]);
    CUTTPY_MACHINE_FIELDS(CUTTPY_READ)
#undef CUTTPY_READ
    self->run_boxes = instruction_sets().at(instruction_set).run_boxes;
  });

  nb::enum_<Route>(m, "Route").value("direct", Route::direct).value("staged", Route::staged).value("runs", Route::runs);
  nb::enum_<Move>(m, "Move")
      .value("none", Move::none)
      .value("units", Move::units)
      .value("tiles", Move::tiles)
      .value("split", Move::split)
      .value("merge", Move::merge)
      .value("blocks", Move::blocks)
      .value("strips", Move::strips);

  nb::class_<Box>(m, "Box")
      .def_ro("move", &Box::move)
      .def_ro("bytes", &Box::bytes)
      .def_ro("unit_bytes", &Box::unit_bytes)
      .def_ro("tile_i", &Box::tile_i)
      .def_ro("tile_j", &Box::tile_j)
      .def_prop_ro("channels", [](const Box& self) { return self.along_src.count * self.along_dst.count; })
      .def_prop_ro("block_bytes", [](const Box& self) { return self.inner.from; })
      .def_prop_ro("src_run_bytes", [](const Box& self) { return self.src_runs.bytes; });

  nb::class_<Program>(m, "Program")
      .def(nb::init<>())
      .def("lay_out",
           [](Program& self, const Problem& problem, const Machine& machine, Route route, bool stream,
              bool prefetch, nb::handle box) {
             return self.lay_out(problem, {route, stream, prefetch, to_list<Extents>(box)}, machine);
           })
      .def("lay_out_by_rule", lay_out_by_rule)
      .def_prop_ro("first_box", [](const Program& self) -> const Box& { return self.recipe().boxes[0]; })
      .def_prop_ro("sweep_boxes", [](const Program& self) { return self.recipe().sweep_boxes; })
      .def_prop_ro("scratch_bytes", &Program::scratch_bytes);
}

void read_tiling(Tiling* self, nb::dict fields) {
  new (self) Tiling;
#define CUTTPY_READ(name) self->name = to_offset(fields[#name]);
  CUTTPY_TILING_NUMBERS(CUTTPY_READ)
#undef CUTTPY_READ
#define CUTTPY_READ(name) self->name = to_list<Numbers>(fields[#name]);
  CUTTPY_TILING_LOOPS(CUTTPY_READ)
#undef CUTTPY_READ
  self->box = to_list<Extents>(fields["box"]);
  for (auto [name, pieces] : {std::pair{"threads", &self->threads}, {"steps", &self->steps}})
    for (nb::handle piece : fields[name])
      pieces->push_back({to_offset(piece.attr("length")), to_offset(piece.attr("shared_stride")),
                         to_offset(piece.attr("unit")), nb::cast<int>(piece.attr("loop"))});
  for (nb::handle counter : fields["counters"])
    self->counters.push_back({nb::cast<int>(counter.attr("loop")), nb::cast<int>(counter.attr("shift")),
                              nb::cast<int>(counter.attr("bits"))});
}

void bind_cuda(nb::module_& m) {
  nb::enum_<Store>(m, "Store")
      .value("aligned", Store::aligned)
      .value("ragged", Store::ragged)
      .value("walking", Store::walking)
      .value("sliding", Store::sliding);
  m.def("unroll", [](Store store, int word_bytes) { return unroll(store, word_bytes); });
  m.def("layout_assertions", layout_assertions);

  nb::class_<Tiling>(m, "Tiling").def("__init__", read_tiling).def("ends_well", &Tiling::ends_well);

  nb::class_<Launch>(m, "Launch")
      .def_prop_rw(
          "function", [](const Launch& self) { return Offset(self.function); },
          [](Launch& self, Offset handle) { self.function = reinterpret_cast<void*>(handle); })
      .def_ro("index_bits", &Launch::index_bits)
      .def_ro("loop_capacity", &Launch::loop_capacity)
      .def_ro("blocks", &Launch::blocks)
      .def_ro("threads", &Launch::threads)
      .def_ro("shared_bytes", &Launch::shared_bytes)
      .def("arguments", [](const Launch& self, u64 src, u64 dst, std::complex<double> alpha, std::complex<double> beta) {
        std::vector<char> plan(self.plan.size());
        if (!plan.empty()) self.write_plan(plan.data(), make_scaling(alpha, beta));
        src += self.src_low;
        dst += self.dst_low;
        return nb::make_tuple(nb::bytes(&src, sizeof src), nb::bytes(&dst, sizeof dst), nb::bytes(plan.data(), plan.size()));
      });
  m.def("device_copy", device_copy);
  m.def("generic_launch", generic_launch);
  m.def("tiled_launch", tiled_launch);
}

void bind_constants(nb::module_& m) {
  m.attr("MAX_RANK") = kMaxRank;
  m.attr("PASSES") = kPasses;
  m.attr("LINE_BYTES") = kLineBytes;
  m.attr("SECTOR_BYTES") = kSectorBytes;
  m.attr("WORD_BYTES") = kWordBytes;
  m.attr("WARP") = kWarp;
  m.attr("FEW_LOOPS") = kFewLoops;
  m.attr("MANY_LOOPS") = kManyLoops;
  m.attr("MOST_BLOCK_THREADS") = kMostThreads;
  m.attr("MOST_STEPS") = kMostSteps;
  m.attr("MOST_OUTER") = kMostOuter;
  m.attr("MOST_DIGITS") = kMostDigits;
  m.attr("COLUMNS") = kColumns;
  m.attr("COLUMN_BITS") = kColumnBits;
  m.attr("IDLE") = kIdle;
  nb::dict formats;
#define CUTTPY_ENTER(name) formats[#name] = size_of(Format::name);
  CUTTPY_FORMATS(CUTTPY_ENTER)
#undef CUTTPY_ENTER
  m.attr("FORMATS") = formats;
}

}  // namespace

Items read_items(Offset size, nb::handle epilogue) {
  if (epilogue.is_none()) return {size, size, {}};
  auto format = [&](const char* side) { return format_named(nb::cast<std::string_view>(epilogue.attr(side))); };
  const Epilogue read = {true, format("src"), format("dst"), nb::cast<bool>(epilogue.attr("conj"))};
  return {size, size_of(read.to), read};
}

void bind_planning(nb::module_& m) {
  bind_constants(m);
  bind_problem(m);
  bind_host(m);
  bind_cuda(m);
}

}  // namespace cuttpy
