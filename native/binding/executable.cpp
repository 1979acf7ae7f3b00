#include "executable.h"

#include <nanobind/stl/complex.h>

#include "tuner.h"

namespace cuttpy {
namespace {

constexpr int kAlignments = 5;  // 1 to 16 bytes

// These are never destroyed, because static destructors run after the interpreter has gone.
auto& used = *new std::vector<nb::object>;
auto& make_backend_error = *new nb::object;
nb::handle tuner_type;
u64 hits = 0;

int alignment_shift(Offset address) { return __builtin_ctzll(address | kWordBytes); }

// The powers of two that divide a call's two addresses.
struct Alignment {
  int src_shift, dst_shift;

  // The reference is valid until Python is called, because Python may discard what has been prepared.
  Executable::Prepared& in(nb::handle executable) const {
    std::vector<Executable::Prepared>& all = executable_of(executable).prepared;
    const std::size_t index = (kAlignments - 1 - src_shift) * kAlignments + kAlignments - 1 - dst_shift;
    if (index >= all.size()) all.resize(index + 1);
    return all[index];
  }

  nb::object to_python() const { return nb::make_tuple(1 << src_shift, 1 << dst_shift); }
};

void check_runs_on(bool on_host, nb::handle ready) {
  if (on_host ? !nb::isinstance<Program>(ready) : !nb::isinstance<Launch>(ready))
    throw nb::type_error("an executable was run on the wrong kind of device");
}

nb::object prepare(nb::handle self, Alignment alignment, bool on_host, bool again, bool capturing) {
  static const nb::handle name = PyUnicode_InternFromString("prepare");
  const nb::object chosen =
      invoke(self.attr(name), alignment.to_python(), nb::bool_(again), nb::bool_(capturing));
  const nb::object ready = chosen[0];
  check_runs_on(on_host, ready);
  alignment.in(self) = {ready, {}, to_offset(chosen[1]), nb::cast<bool>(chosen[2])};
  return ready;
}

// While Python lists the variants, other threads go on with the plan in use.
nb::object start_tuning(nb::handle self, Alignment alignment) {
  const nb::object ready = alignment.in(self).ready;
  alignment.in(self).calls_left = Executable::kForGood;
  const nb::object tuner = invoke(self.attr("start_tuning"), alignment.to_python());
  if (tuner.type().is(tuner_type) && nb::inst_ptr<Tuner>(tuner)->variant(0).is(alignment.in(self).ready))
    alignment.in(self) = {ready, tuner, 0};
  return ready;
}

nb::object finish_tuning(nb::handle self, Alignment alignment) {
  const nb::object held = alignment.in(self).tuner;
  const Tuner& tuner = *nb::inst_ptr<Tuner>(held);
  const int winner = tuner.trials.winner();
  const nb::object ready = nb::borrow(tuner.variant(winner));
  alignment.in(self) = {ready, {}};
  invoke(self.attr("finish_tuning"), alignment.to_python(), nb::int_(winner),
         nb::float_(tuner.trials.ratio(winner)));
  return ready;
}

nb::list take_used() {
  std::vector<nb::object> taken;
  taken.swap(used);
  auto used_at = [](nb::handle each) -> u64& { return executable_of(each).used_at; };
  std::sort(taken.begin(), taken.end(), [&](nb::handle a, nb::handle b) { return used_at(a) < used_at(b); });
  for (nb::handle each : taken) used_at(each) = 0;
  nb::list in_order;
  for (nb::handle each : taken) in_order.append(each);
  return in_order;
}

}  // namespace

void raise_backend_error(const DriverError& error) {
  const nb::object raised = invoke(make_backend_error, nb::str(error.what()));
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
}

void note_use(nb::handle self) {
  Executable& executable = executable_of(self);
  if (!executable.used_at) used.push_back(nb::borrow(self));
  executable.used_at = ++hits;
}

nb::object Executable::ready(nb::handle self, const Site& site, Offset src, Offset dst) {
  Executable& executable = executable_of(self);
  if (executable.empty) return {};
  const bool on_host = site.gpu.is_none();
  const Alignment alignment = {alignment_shift(on_host ? 0 : src), alignment_shift(on_host ? 0 : dst)};
  Prepared& prepared = alignment.in(self);
  if (prepared.ready && prepared.calls_left == kForGood) return prepared.ready;
  if (prepared.tuner && !nb::inst_ptr<Tuner>(prepared.tuner)->trials.over()) return prepared.tuner;
  if (prepared.calls_left > 0 && !prepared.provisional) return prepared.calls_left--, prepared.ready;

  const bool capturing = !on_host && nb::inst_ptr<Gpu>(site.gpu)->captures(site.stream);
  if (prepared.ready && !prepared.provisional) {
    if (capturing) return prepared.ready;
    return prepared.tuner ? finish_tuning(self, alignment) : start_tuning(self, alignment);
  }
  if (prepared.calls_left > 0 && !capturing) return prepared.calls_left--, prepared.ready;
  return prepare(self, alignment, on_host, bool(prepared.ready), capturing);
}

void Executable::run(nb::handle ready, const Site& site, Offset src, Offset dst, const Scaling& scaling) {
  if (!ready) return;
  if (ready.type().is(tuner_type)) return nb::inst_ptr<Tuner>(ready)->run(site, src, dst, scaling);
  if (!site.gpu.is_none()) {
    const Launch& launch = *nb::inst_ptr<Launch>(ready);
    return on_gpu(site.gpu, [&](Device& device) { device.run(launch, src, dst, scaling, site.stream); });
  }
  const Program& program = *nb::inst_ptr<Program>(ready);
  const Call call = {reinterpret_cast<const char*>(src), reinterpret_cast<char*>(dst), &scaling};
  const int threads = program.shares() ? site.library->threads(site.threads) : 1;
  if (program.bytes() < kReleaseGilBytes) return program.run(call, threads);
  without_gil([&] { program.run(call, threads); });
}

void bind_executable(nb::module_& m) {
  nb::register_exception_translator([](const std::exception_ptr& error, void*) {
    try {
      std::rethrow_exception(error);
    } catch (const DriverError& failure) {
      raise_backend_error(failure);
    }
  });
  m.def("word_driver_errors_with", [](nb::object make) { make_backend_error = make; });

  nb::class_<Gpu>(m, "Gpu")
      .def(nb::init<const char*, int>())
      .def_ro("number", &Gpu::number)
      .def("enter", [](Gpu& self) { return self.enter_for_runtime(); })
      .def("leave", [](Gpu& self) { self.leave_for_runtime(); })
      .def("captures", [](Gpu& self, Stream stream) { return self.captures(stream); })
      .def("order", [](nb::handle_t<Gpu> self, Stream first, Stream then) {
        on_gpu(self, [&](Device& device) { device.order(first, then); });
      });

  bind_tuner(m);
  tuner_type = nb::type<Tuner>();

  nb::class_<Executable>(m, "Executable")
      .def("__init__", [](Executable* self, bool empty) { (new (self) Executable)->empty = empty; })
      .def_rw("cached", &Executable::cached)
      .def("discard", [](Executable& self) { self.prepared.clear(); })
      .def(
          "run",
          [](nb::handle_t<Executable> self, const Library& library, nb::handle gpu, Offset src, Offset dst,
             Stream stream) {
            const Site site = {gpu, &library, 0, stream};
            Executable::run(Executable::ready(self, site, src, dst), site, src, dst, make_scaling(1, 0));
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());

  m.attr("FOR_GOOD") = Executable::kForGood;
  m.def(
      "run_variant",
      [](nb::handle ready, const Library& library, nb::handle gpu, Offset src, Offset dst, Stream stream) {
        check_runs_on(gpu.is_none(), ready);
        Executable::run(ready, {gpu, &library, 0, stream}, src, dst, make_scaling(1, 0));
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  m.def("hits", [] { return hits; });
  m.def("take_used", take_used);
}

}  // namespace cuttpy
