#include "executable.h"

#include <nanobind/stl/complex.h>

namespace cuttpy {
namespace {

constexpr int kAlignments = 5;  // 1 to 16 bytes

// These are never destroyed: Python may be gone by then.
auto& used = *new std::vector<nb::object>;
auto& make_backend_error = *new nb::object;
u64 hits = 0;

int alignment_shift(Offset address) { return __builtin_ctzll(address | kWordBytes); }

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
  const int src_shift = alignment_shift(on_host ? 0 : src), dst_shift = alignment_shift(on_host ? 0 : dst);
  const std::size_t index = (kAlignments - 1 - src_shift) * kAlignments + kAlignments - 1 - dst_shift;
  auto variant = [&]() -> Variant& {
    if (index >= executable.variants.size()) executable.variants.resize(index + 1);
    return executable.variants[index];
  };
  if (variant().ready && variant().patience < 0) return variant().ready;

  // A graph will replay whatever it captures for good, so that deserves the full plan.
  const bool captured = !on_host && nb::inst_ptr<Gpu>(site.gpu)->captures(site.stream);
  const bool earned = captured || (variant().ready && !variant().patience);
  if (variant().ready && !earned) {
    variant().patience--;
    return variant().ready;
  }
  static const nb::handle prepare = PyUnicode_InternFromString("prepare");
  const nb::object chosen =
      invoke(self.attr(prepare), nb::int_(1 << src_shift), nb::int_(1 << dst_shift), nb::bool_(earned));
  const nb::object ready = chosen[0];
  if (on_host ? !nb::isinstance<Program>(ready) : !nb::isinstance<Launch>(ready))
    throw nb::type_error("an executable was run on the wrong kind of device");
  variant() = {ready, to_offset(chosen[1])};
  return ready;
}

void Executable::run(nb::handle ready, const Site& site, Offset src, Offset dst, const Scaling& scaling) {
  if (!ready) return;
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
      .def("enter", [](Gpu& self) { return self.enter(); })
      .def("leave", [](Gpu& self) { self.leave(); });

  nb::class_<Executable>(m, "Executable")
      .def("__init__", [](Executable* self, bool empty) { (new (self) Executable)->empty = empty; })
      .def_rw("cached", &Executable::cached)
      .def("discard", [](Executable& self) { self.variants.clear(); })
      .def(
          "run",
          [](nb::handle_t<Executable> self, const Library& library, nb::handle gpu, Offset src, Offset dst,
             Stream stream) {
            const Site site = {gpu, &library, 0, stream};
            Executable::run(Executable::ready(self, site, src, dst), site, src, dst, make_scaling(1, 0));
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());

  m.def("hits", [] { return hits; });
  m.def("take_used", take_used);
}

}  // namespace cuttpy
