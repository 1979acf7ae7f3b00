// The steps of a transpose in place, bound to their addresses (cuttpy/_engine/inplace.py). Adding a step does
// all that can fail, or call Python. Running them does neither, so no signal handler comes between two.
#include "../cuda/cycles.h"
#include "../host/cycles.h"
#include "../host/exchange.h"
#include "executable.h"

#include <functional>

namespace cuttpy {
namespace {

char* pointer(Offset address) { return reinterpret_cast<char*>(address); }

class Steps {
 protected:
  void take_all() {
    for (const auto& step : steps_) step();
    finished = true;
  }

  std::vector<std::function<void()>> steps_;
  const Scaling unscaled_ = make_scaling(1, 0);

 public:
  bool finished = false;
};

class HostSteps : public Steps {
 public:
  HostSteps(const Library& library, int threads) : threads(library.threads(threads)) {}

  void copy(nb::handle_t<Program> given, Offset src, Offset dst) {
    const Program* program = hold(given);
    program->reserve();
    steps_.push_back([=] { program->run({pointer(src), pointer(dst), &unscaled_}, threads); });
  }

  void cycles(const Cycles& map, Offset array, Offset scratch) {
    steps_.push_back([=] { move_cycles(map, pointer(array), pointer(scratch), threads); });
  }

  // `step` is the planner's Exchange, read by its fields' names.
  void exchange(nb::handle step, nb::handle_t<Program> there, nb::handle_t<Program> back, Offset array,
                Offset scratch) {
    auto number = [&](const char* name) { return to_offset(step.attr(name)); };
    auto runs = [&](const char* name) {
      const nb::object pattern = step.attr(name);
      return Footprint(to_offset(pattern.attr("item_bytes")), to_loops(pattern.attr("loops")));
    };
    const Offset first = array + number("first"), second = array + number("second"), team = number("threads");
    const Exchange pairs = {
        runs("first_runs"),          runs("second_runs"), hold(there),           hold(back),
        to_loops(step.attr("grid")), first == second,     number("buffer_bytes")};
    pairs.reserve();
    steps_.push_back([=] { pairs.run(pointer(first), pointer(second), pointer(scratch), int(team)); });
  }

  void run(bool keep_gil) {
    keep_gil ? take_all() : without_gil([&] { take_all(); });
  }

  const int threads;

 private:
  const Program* hold(nb::handle program) {
    return nb::inst_ptr<Program>(programs_.emplace_back(nb::borrow(program)));
  }

  std::vector<nb::object> programs_;
};

class GpuSteps : public Steps {
 public:
  GpuSteps(const Library& library, nb::handle_t<Gpu> gpu, nb::handle stream)
      : gpu_(nb::borrow(gpu)),
        site_{gpu, &library, 0, library.stream(stream, nb::inst_ptr<Gpu>(gpu)->number)} {}

  void copy(nb::handle_t<Executable> executable, Offset src, Offset dst) {
    const nb::object ready = Executable::ready(executable, site_, src, dst);
    steps_.push_back([=] { Executable::run(ready, site_, src, dst, unscaled_); });
  }

  void cycles(const Cycles& map, Offset array, Offset scratch, Offset function, Offset word_bytes) {
    steps_.push_back([=] {
      on_gpu(gpu_, [&](Device& device) {
        launch_cycles(device, pointer(function), word_bytes, map, array, scratch, site_.stream);
      });
    });
  }

  // The work waits for the stream of the array's producer, unless that is 0, and that for the work.
  void run(Stream producer) {
    if (producer) on_gpu(gpu_, [&](Device& device) { device.order(producer, site_.stream); });
    take_all();
    if (producer) on_gpu(gpu_, [&](Device& device) { device.order(site_.stream, producer); });
  }

 private:
  nb::object gpu_;
  Site site_;
};

}  // namespace

void bind_inplace(nb::module_& m) {
  nb::class_<Cycles>(m, "Cycles")
      .def("__init__", [](Cycles* self, Offset run_bytes, nb::handle loops, Offset src_shift, Offset dst_shift,
                          int log2_group, Offset row_runs, Offset gap_bytes) {
        new (self) Cycles(
            make_cycles(run_bytes, to_loops(loops), src_shift, dst_shift, log2_group, row_runs, gap_bytes));
      });
  nb::class_<Steps>(m, "Steps").def_ro("finished", &Steps::finished);
  nb::class_<HostSteps, Steps>(m, "HostSteps")
      .def(nb::init<const Library&, int>())
      .def_ro("threads", &HostSteps::threads)
      .def("copy", &HostSteps::copy)
      .def("cycles", &HostSteps::cycles)
      .def("exchange", &HostSteps::exchange)
      .def("run", &HostSteps::run);
  nb::class_<GpuSteps, Steps>(m, "GpuSteps")
      .def(nb::init<const Library&, nb::handle_t<Gpu>, nb::handle>(), nb::arg(), nb::arg(), nb::arg().none())
      .def("copy", &GpuSteps::copy)
      .def("cycles", &GpuSteps::cycles)
      .def("run", &GpuSteps::run);
}

}  // namespace cuttpy
