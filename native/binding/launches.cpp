// Tilings and launches, for cuttpy/_backends/cuda. Python's records are read by their fields' names.
#include <nanobind/stl/complex.h>
#include <nanobind/stl/string.h>

#include "../cuda/banks.h"
#include "../cuda/launch.h"
#include "../float_mode.h"
#include "factors.h"

namespace cuttpy {
namespace {

void read_tiling(Tiling* self, nb::dict fields) {
  new (self) Tiling;
#define CUTTPY_READ(name) self->name = to_offset(fields[#name]);
  CUTTPY_TILING_NUMBERS(CUTTPY_READ)
#undef CUTTPY_READ
#define CUTTPY_READ(name) self->name = to_list<Numbers>(fields[#name]);
  CUTTPY_TILING_LOOPS(CUTTPY_READ)
#undef CUTTPY_READ
  self->block_order = nb::cast<BlockOrder>(fields["block_order"]);
  self->box = to_list<Extents>(fields["box"]);
  for (auto [name, pieces] : {std::pair{"threads", &self->threads}, {"steps", &self->steps}})
    for (nb::handle piece : fields[name])
      pieces->push_back({to_offset(piece.attr("length")), to_offset(piece.attr("shared_stride")),
                         to_offset(piece.attr("unit")), nb::cast<int>(piece.attr("loop"))});
  for (nb::handle counter : fields["counters"])
    self->counters.push_back({nb::cast<int>(counter.attr("loop")), nb::cast<int>(counter.attr("shift")),
                              nb::cast<int>(counter.attr("bits"))});
}

void read_reading(SampledReads* self, nb::dict fields) {
  Reading reading;
#define CUTTPY_READ(name) reading.name = to_offset(fields[#name]);
  CUTTPY_READING_NUMBERS(CUTTPY_READ)
#undef CUTTPY_READ
  for (auto [name, digits] : {std::pair{"threads", &reading.threads}, {"columns", &reading.columns}})
    for (nb::handle digit : fields[name]) {
      auto field = [&](const char* named) { return to_offset(digit.attr(named)); };
      digits->push_back(
          {field("length"), field("shared"), field("column"), field("dst"), field("row"), field("src_gap")});
    }
  new (self) SampledReads(reading);
}

}  // namespace

void bind_launches(nb::module_& m) {
  m.attr("WARP") = kWarp;
  m.attr("GENERIC_THREADS") = kGenericThreads;
  m.attr("GENERIC_BLOCK_ELEMENTS") = kGenericThreads * kGenericEach;
  m.attr("FEW_LOOPS") = kFewLoops;
  m.attr("MANY_LOOPS") = kManyLoops;
  m.attr("MOST_BLOCK_THREADS") = kMostThreads;
  m.attr("MOST_STEPS") = kMostSteps;
  m.attr("MOST_OUTER") = kMostOuter;
  m.attr("MOST_DIGITS") = kMostDigits;
  m.attr("COLUMNS") = kColumns;
  m.attr("COLUMN_BITS") = kColumnBits;
  m.attr("IDLE") = kIdle;

  nb::enum_<StoreMode>(m, "StoreMode")
      .value("aligned", StoreMode::aligned)
      .value("shifted", StoreMode::shifted)
      .value("ragged", StoreMode::ragged)
      .value("walking", StoreMode::walking);
  nb::enum_<BlockOrder>(m, "BlockOrder")
      .value("dst", BlockOrder::dst)
      .value("src", BlockOrder::src)
      .value("grouped", BlockOrder::grouped);
  m.def("unroll", [](StoreMode store, int word_bytes) { return unroll(store, word_bytes); });
  m.def("layout_assertions", layout_assertions);

  nb::class_<SampledReads>(m, "SampledReads")
      .def("__init__", read_reading)
      .def("wavefronts", &SampledReads::wavefronts);
  nb::class_<Tiling>(m, "Tiling").def("__init__", read_tiling).def("ends_well", &Tiling::ends_well);

  nb::class_<Launch>(m, "Launch")
      .def("copy", [](const Launch& self) { return self; })
      .def_prop_rw(
          "function", [](const Launch& self) { return Offset(self.function); },
          [](Launch& self, Offset handle) { self.function = reinterpret_cast<void*>(handle); })
      .def_ro("index_bits", &Launch::index_bits)
      .def_ro("loop_capacity", &Launch::loop_capacity)
      .def_ro("blocks", &Launch::blocks)
      .def_ro("threads", &Launch::threads)
      .def_rw("shared_bytes", &Launch::shared_bytes)
      .def(
          "arguments",
          [](const Launch& self, u64 src, u64 dst, nb::handle alpha, std::complex<double> beta,
             nb::handle bias, const FactorArrays* tables) {
            const DefaultFloatMode mode;
            Scaling scaling = scaling_for(tables, alpha, beta);
            if (tables) tables->fill(scaling, alpha, bias, nb::none(), nb::none(), dst);
            std::vector<char> plan(self.plan.size());
            if (!plan.empty()) self.write_plan(plan.data(), scaling);
            src += self.src_low;
            dst += self.dst_low;
            return nb::make_tuple(nb::bytes(&src, sizeof src), nb::bytes(&dst, sizeof dst),
                                  nb::bytes(plan.data(), plan.size()));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg() = 0, nb::arg().none() = nb::none());
  m.def("orient", orient);
  m.def("device_copy", device_copy);
  m.def("generic_launch", generic_launch);
  m.def("tiled_launch", tiled_launch);
}

}  // namespace cuttpy
