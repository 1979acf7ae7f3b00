// Reads and compares the layouts of many arrays, for cuttpy/_engine/schedules/listing.py. Wherever an array
// is not plainly right, a callback takes a closer look, and words the error.
#include "../batch/overlap.h"
#include "library.h"

namespace cuttpy::batch {
namespace {

nb::object shape_of(const Layout& layout, Offset Axis::* field = &Axis::length) {
  Extents numbers;
  for (const Axis& axis : layout) numbers.push(axis.*field);
  return to_tuple(numbers.begin(), numbers.size());
}

// describe(index) gives an address, a shape and strides in bytes. It is asked about the first array, and
// about any that a fingerprint does not show to be of its kind. With no `stride_bytes`, that is all of them.
Layouts read_layouts(nb::list arrays, bool for_writing, Offset item_bytes, Offset stride_bytes,
                     nb::handle describe) {
  Layouts layouts(item_bytes);
  Fingerprint first = {}, seen;
  FingerprintReader reader;
  const Library* kind = nullptr;
  for (std::size_t i = 0; i < arrays.size(); i++) {
    const nb::object array = arrays[i];
    const Library* const library = stride_bytes ? reader.read(array, for_writing, seen) : nullptr;
    if (library && library == kind && seen.device == first.device &&
        (seen.dtype.is(first.dtype) || seen.dtype.equal(first.dtype))) {
      layouts.add(seen.address, seen.shape, seen.strides, stride_bytes);
      continue;
    }
    const nb::object found = invoke(describe, nb::int_(i));
    layouts.add(to_offset(found[0]), to_list<Extents>(found[1]), to_list<Extents>(found[2]));
    if (library && !kind) kind = library, first = seen;
  }
  return layouts;
}

template <class Differs>
Offset first_that(const Layouts& ours, const Layouts& theirs, Differs differs) {
  if (ours.size() != theirs.size()) throw std::invalid_argument("the lists differ in length");
  for (Offset i = 0; i < ours.size(); i++)
    if (differs(ours[i], theirs[i])) return i;
  return -1;
}

}  // namespace
}  // namespace cuttpy::batch

void cuttpy::bind_layouts(nb::module_& m) {
  using namespace batch;
  nb::class_<Addresses>(m, "Addresses").def("__init__", [](Addresses* self, nb::list values) {
    new (self) Addresses;
    for (nb::handle value : values) self->values.push_back(to_offset(value));
  });
  m.def("read_layouts", read_layouts);
  nb::class_<Layouts>(m, "Layouts")
      .def_prop_ro("addresses", [](const Layouts& self) { return Addresses{self.addresses}; })
      .def("__len__", &Layouts::size)
      .def("__getitem__",
           [](const Layouts& self, std::size_t i) {
             const Offset address = self.addresses.at(i);
             return nb::make_tuple(address, shape_of(self[i]), shape_of(self[i], &Axis::stride));
           })
      .def("shapes",
           [](const Layouts& self) {
             nb::list shapes;
             for (Offset i = 0; i < self.size(); i++) shapes.append(shape_of(self[i]));
             return shapes;
           })
      .def("first_other_layout",
           [](const Layouts& self, const Layouts& other) {
             return first_that(self, other, [](const Layout& a, const Layout& b) { return !(a == b); });
           })
      .def("first_other_shape",
           [](const Layouts& self, const Layouts& other) {
             return first_that(self, other, [](const Layout& a, const Layout& b) {
               return !std::equal(a.begin(), a.end(), b.begin(), b.end(),
                                  [](Axis x, Axis y) { return x.length == y.length; });
             });
           })
      .def("not_nested",
           [](const Layouts& self) {
             nb::list numbers;
             for (Offset i = 0; i < self.size(); i++)
               if (!nests(self[i])) numbers.append(i);
             return numbers;
           })
      .def("find_overlaps", [](const Layouts& targets, const Layouts& sources, nb::handle doubt) {
        find_overlaps(sources, targets, [&](Offset target, Offset other, bool other_is_target) {
          invoke(doubt, nb::int_(target), nb::int_(other), nb::bool_(other_is_target));
        });
      });
}
