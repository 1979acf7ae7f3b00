// The steps of a transpose in place, bound to their addresses. Everything that can fail or call Python
// happens while they are added. Running them does neither, so no signal handler can come between two steps.
#include "../host/inplace.h"

#include <functional>

#include "../cuda/cycles.h"
#include "executable.h"

namespace cuttpy {
namespace {

char* pointer(Offset address) { return reinterpret_cast<char*>(address); }

class Steps {
 protected:
  void run_all() {
    for (const auto& step : steps_) step();
  }

  // Python could handle a signal before it ran a statement of its own that did this.
  static void report_finished(nb::handle progress) { progress.attr("finished") = true; }

  std::vector<std::function<void()>> steps_;
  const Scaling unscaled_ = make_scaling(1, 0);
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
    Exchange pairs = {runs("first_runs"),          runs("second_runs"),   hold(there), hold(back), {},
                      to_loops(step.attr("grid")), number("buffer_bytes")};
    if (const nb::object square = step.attr("square"); !square.is_none())
      pairs.square = {to_offset(square[0]), to_offset(square[1]), to_offset(square[2])};
    pairs.reserve();
    char *const first = pointer(array + number("first")), *const second = pointer(array + number("second"));
    steps_.push_back([=, pairs = std::move(pairs), threads = int(number("threads"))] {
      pairs.run(first, second, pointer(scratch), threads);
    });
  }

  void run(bool keep_gil, nb::handle progress) {
    keep_gil ? run_all() : without_gil([&] { run_all(); });
    report_finished(progress);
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

  // Unless `producer` is 0, the steps wait for that stream, and it then waits for them.
  void run(Stream producer, nb::handle progress) {
    if (producer) on_gpu(gpu_, [&](Device& device) { device.order(producer, site_.stream); });
    run_all();
    report_finished(progress);
    if (producer) on_gpu(gpu_, [&](Device& device) { device.order(site_.stream, producer); });
  }

 private:
  nb::object gpu_;
  Site site_;
};

}  // namespace

void bind_inplace(nb::module_& m) {
  nb::class_<Cycles>(m, "Cycles")
      .def("__init__", [](Cycles* self, Offset run_bytes, nb::handle loops, Offset src_shift,
                          Offset dst_shift, int log2_group, Offset row_runs, Offset gap_bytes) {
        new (self) Cycles(
            make_cycles(run_bytes, to_loops(loops), src_shift, dst_shift, log2_group, row_runs, gap_bytes));
      });
  nb::class_<HostSteps>(m, "HostSteps")
      .def(nb::init<const Library&, int>())
      .def_ro("threads", &HostSteps::threads)
      .def("copy", &HostSteps::copy)
      .def("cycles", &HostSteps::cycles)
      .def("exchange", &HostSteps::exchange)
      .def("run", &HostSteps::run);
  nb::class_<GpuSteps>(m, "GpuSteps")
      .def(nb::init<const Library&, nb::handle_t<Gpu>, nb::handle>(), nb::arg(), nb::arg(), nb::arg().none())
      .def("copy", &GpuSteps::copy)
      .def("cycles", &GpuSteps::cycles)
      .def("run", &GpuSteps::run);
}

}  // namespace cuttpy
