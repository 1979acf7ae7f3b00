#include "bound.h"

#include <nanobind/stl/complex.h>

#include "../float_mode.h"
#include "link.h"

namespace cuttpy {

nb::object Bound::allocate(const Arguments& call, Offset& address) const {
  if (!allocator.is_none() && !PyArray_DescrCheck(allocator.ptr())) {
    const nb::object made = invoke(allocator, call.x, call.stream);
    address = to_offset(made[1]);
    if (gpu.is_none()) ask_for_huge_pages(address, result_bytes);
    return made[0];
  }
  if (allocator.is_none() && !PyArray_Check(call.x.ptr())) throw nb::type_error("expected a NumPy array");
  auto* dtype = allocator.is_none() ? PyArray_DESCR(reinterpret_cast<PyArrayObject*>(call.x.ptr()))
                                    : reinterpret_cast<PyArray_Descr*>(allocator.ptr());
  const auto* lengths = reinterpret_cast<const npy_intp*>(shape.begin());
  nb::object result = new_array(dtype, shape.size(), lengths, zeroed_bytes);
  address = Offset(PyArray_DATA(reinterpret_cast<PyArrayObject*>(result.ptr())));
  return result;
}

void Bound::zero(const Site& site, Offset address) const {
  if (!gpu.is_none())
    return on_gpu(gpu, [&](Device& device) { device.zero(address, zeroed_bytes, site.stream); });
  auto fill = [&] { std::memset(reinterpret_cast<void*>(address), 0, zeroed_bytes); };
  zeroed_bytes < kReleaseGilBytes ? fill() : without_gil(fill);
}

nb::object Bound::run(const Arguments& call) const {
  if (transfer) return nb::inst_ptr<SmallTransfer>(transfer)->run(*this, call);
  if (virtual_copy) return run_virtual(call);
  Site site = {gpu, library, threads};
  if (!gpu.is_none()) site.stream = library->stream(call.stream, nb::inst_ptr<Gpu>(gpu)->number);
  const bool fresh = call.out.is_none();
  Offset dst = call.dst;
  nb::object result = fresh ? allocate(call, dst) : nb::borrow(call.out);

  // Whatever can be refused is, before anything is written.
  const Offset from = call.inputs[0] + copy.src_offset, to = dst + copy.dst_offset;
  const nb::object ready =
      copy.executable ? Executable::ready(copy.executable, site, from, to) : nb::object();
  std::vector<nb::object> spreading, adding;
  if (!terms.empty() && !call.weights) throw nb::type_error("a sum needs its weights");
  for (const Term& term : terms)
    adding.push_back(Executable::ready(term.executable, site, call.inputs[term.input], dst));
  for (const Copy& spread : spreads)
    spreading.push_back(Executable::ready(spread.executable, site, dst, dst + spread.dst_offset));
  Scaling with_arrays;
  FactorArrays::Owners owners;
  if (factors && ready)
    owners = factors->fill(with_arrays = call.scaling, call.alpha, call.bias, call.x, call.stream, dst);
  std::vector<Stream> others;
  if (other_streams)
    for (nb::handle stream : invoke(other_streams, call.x, call.out, nb::int_(site.stream)))
      others.push_back(to_offset(stream));

  for (Stream other : others) on_gpu(gpu, [&](Device& device) { device.order(other, site.stream); });
  if (zeroed_bytes && !(fresh && library->is_numpy())) zero(site, dst);
  for (std::size_t i = 0; i < spreads.size(); i++)
    Executable::run(spreading[i], site, dst, dst + spreads[i].dst_offset, call.scaling);
  Executable::run(ready, site, from, to, factors && ready ? with_arrays : call.scaling);
  for (std::size_t i = 0; i < terms.size(); i++)
    Executable::run(adding[i], site, call.inputs[terms[i].input], dst,
                    make_scaling(call.weights[i + 1].value(), 1));
  for (Stream other : others) on_gpu(gpu, [&](Device& device) { device.order(site.stream, other); });
  if (!fresh) out_library->written(result);
  return result;
}

void Bound::trace(PrefetchList& prefetches) const {
  prefetches.add(this, shape.end());
  if (!copy.executable) return;
  const Executable& executable = executable_of(copy.executable);
  prefetches.add(copy.executable.ptr(), &executable + 1);
  if (executable.prepared.empty() || !executable.prepared[0].ready) return;
  prefetches.add(executable.prepared.data(), executable.prepared.data() + 1);
  const nb::handle ready = executable.prepared[0].ready;
  prefetches.add(ready.ptr(), ready.ptr() + 1);
  if (gpu.is_none()) nb::inst_ptr<Program>(ready)->trace(prefetches);
}

template <bool WithAutograd>
static nb::object from_python(nb::pointer_and_handle<Bound> self, nb::handle x, Offset src, nb::handle out,
                              Offset dst, nb::handle stream, nb::handle alpha, std::complex<double> beta,
                              nb::handle bias) {
  const DefaultFloatMode mode;
  const Scaling scaling = scaling_for(self.p->factors.get(), alpha, beta);
  const Arguments arguments = {x, out, stream, &src, dst, scaling, alpha, bias};
  return WithAutograd ? Bound::call(self.h, arguments) : self.p->run(arguments);
}

void bind_bound(nb::module_& m) {
  bind_factor_arrays(m);
  nb::class_<Bound>(m, "Bound")
      .def(
          "__init__",
          [](Bound* self, const Library& library, nb::object gpu, int threads, nb::object executable,
             Offset src_offset, Offset dst_offset) {
            if (!gpu.is_none()) nb::cast<Gpu&>(gpu);
            if (!executable.is_none()) nb::cast<Executable&>(executable);
            new (self) Bound;
            self->library = &library;
            self->gpu = gpu;
            self->threads = threads;
            self->copy = {executable.is_none() ? nb::object() : executable, src_offset, dst_offset};
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def(
          "allocate_with",
          [](Bound& self, nb::object allocator, nb::handle shape, Offset bytes) {
            self.allocator = allocator;
            self.shape = to_list<Extents>(shape);
            self.result_bytes = bytes;
          },
          nb::arg().none(), nb::arg(), nb::arg())
      .def("write_to",
           [](Bound& self, const Library& library, Offset src_low, Offset src_high, Offset dst_low,
              Offset dst_high) {
             self.out_library = &library;
             self.src_span = {src_low, src_high};
             self.dst_span = {dst_low, dst_high};
           })
      .def("spread", [](Bound& self, nb::handle_t<Executable> executable,
                        Offset offset) { self.spreads.push_back({nb::borrow(executable), 0, offset}); })
      .def("use_factor_arrays",
           [](Bound& self, const FactorArrays& factors) {
             self.factors = std::make_unique<FactorArrays>(factors);
           })
      .def("hold_while_current",
           [](Bound& self, nb::callable current_gpu, Offset number) {
             self.current_gpu = current_gpu;
             self.bound_for_gpu = number;
           })
      .def("hold_while_aligned",
           [](Bound& self, Offset src_bytes, Offset dst_bytes) {
             self.src_misalignment = src_bytes - 1;
             self.dst_misalignment = dst_bytes - 1;
           })
      .def_rw("zeroed_bytes", &Bound::zeroed_bytes)
      .def("add_term",
           [](Bound& self, nb::handle_t<Executable> executable, int input, Offset low, Offset high) {
             self.terms.push_back({nb::borrow(executable), input, {low, high}});
           })
      .def_rw("virtual_copy", &Bound::virtual_copy)
      .def_rw("other_streams", &Bound::other_streams)
      .def_rw("autograd_apply", &Bound::autograd_apply)
      .def_rw("node", &Bound::node)
      .def_rw("counted", &Bound::counted)
      .def("run", from_python<false>, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg().none() = 0)
      .def("call", from_python<true>, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg().none() = 0);
  bind_link(m);
}

}  // namespace cuttpy
