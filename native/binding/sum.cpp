// A sum on the host, for cuttpy/_engine/schedules/sums.py, which has checked it and chosen its slab.
#include "../host/sum.h"

#include <nanobind/stl/complex.h>

#include "library.h"
#include "planning.h"

namespace cuttpy {

void bind_sum(nb::module_& m) {
  using Complex = std::complex<double>;
  nb::class_<Sum>(m, "Sum")
      .def("__init__",
           [](Sum* self, Offset address, nb::handle lengths, nb::handle strides, nb::handle slab,
              bool nontemporal) {
             new (self) Sum{{},
                            reinterpret_cast<char*>(address),
                            to_list<Extents>(lengths),
                            to_list<Extents>(strides),
                            to_list<Extents>(slab),
                            nontemporal};
           })
      .def(
          "add",
          [](Sum& self, Offset address, nb::handle strides, Offset size, nb::handle epilogue, Complex alpha,
             Complex beta) {
            self.terms.push_back({read_items(size, epilogue), reinterpret_cast<const char*>(address),
                                  to_list<Extents>(strides), alpha, beta});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("run", [](const Sum& self, const Machine& machine, const Library& library, int threads) {
        threads = library.threads(threads);
        without_gil([&] { self.run(machine, threads); });
      });
}

}  // namespace cuttpy
