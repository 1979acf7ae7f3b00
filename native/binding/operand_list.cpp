#include "operand_list.h"

#include <nanobind/stl/vector.h>

#include "library.h"
#include "virtual.h"

namespace cuttpy {
namespace {

// What a sample has in common with the members that it stands for.
struct Likeness {
  int sample;
  PyTypeObject* type;
  Offset device, mode;
  nb::object dtype;

  bool fits(nb::handle array, const Fingerprint& seen) const {
    return type == Py_TYPE(array.ptr()) && device == seen.device && mode == seen.mode &&
           (dtype.is(seen.dtype) || (dtype.type().is(seen.dtype.type()) && dtype.equal(seen.dtype)));
  }
};

}  // namespace

OperandList::OperandList(nb::handle x, nb::handle out) {
  add(x, false);
  if (!out.is_none()) add(out, true);
}

void OperandList::add(nb::handle tree, bool is_out) {
  std::vector<Likeness> known;
  FingerprintReader reader;
  Fingerprint seen;
  VirtualNode::for_each_operand(tree, [&](nb::handle array, const VirtualNode* owner) {
    if (!owner && reader.read(array, is_out, seen)) {
      for (const Likeness& likeness : known)
        if (likeness.fits(array, seen))
          return entries.push_back({nb::borrow(array), likeness.sample, false, seen.address,
                                    std::vector<Offset>(seen.shape.begin(), seen.shape.end()),
                                    std::vector<Offset>(seen.strides.begin(), seen.strides.end())});
      known.push_back({int(samples.size()), Py_TYPE(array.ptr()), seen.device, seen.mode, seen.dtype});
    }
    samples.push_back({int(entries.size()), !owner ? 0 : owner->kind == pieces::Node::take ? 1 : 2, is_out});
    entries.push_back({nb::borrow(array), int(samples.size() - 1), true, 0, {}, {}});
  });
}

void bind_operand_list(nb::module_& m) {
  nb::class_<OperandList>(m, "OperandList")
      .def(nb::init<nb::handle, nb::handle>(), nb::arg().none(), nb::arg().none())
      // Each has its role's number, its array, and whether it is of `out`.
      .def("samples",
           [](const OperandList& self) {
             nb::list listed;
             for (const OperandList::Sample& sample : self.samples)
               listed.append(
                   nb::make_tuple(sample.role, self.entries[sample.operand].array, sample.is_of_out));
             return listed;
           })
      // An operand's array, and the number of its sample.
      .def("__getitem__",
           [](const OperandList& self, Offset number) {
             const OperandList::Entry& entry =
                 self.entries.at(number < 0 ? number + self.entries.size() : number);
             return nb::make_tuple(entry.array, entry.sample);
           })
      // The address of every operand, given that of each sample.
      .def("addresses", [](const OperandList& self, const std::vector<Offset>& of_samples) {
        std::vector<Offset> addresses;
        for (const OperandList::Entry& entry : self.entries)
          addresses.push_back(entry.is_sample ? of_samples.at(entry.sample) : entry.address);
        return addresses;
      });
}

}  // namespace cuttpy
