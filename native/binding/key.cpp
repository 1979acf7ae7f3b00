// The numbers of a PlanKey (cuttpy/_request/key.py). In Python they are a tenth of a shape's first call.
#include <vector>

#include "python.h"

namespace cuttpy {
namespace {

nb::object pick(nb::handle values, const Numbers& indices) {
  nb::object picked = checked(PyTuple_New(indices.size()));
  for (int i = 0; i < indices.size(); i++)
    PyTuple_SET_ITEM(picked.ptr(), i, nb::object(values[indices[i]]).release().ptr());
  return picked;
}

// None if the array is contiguous. `lengths` go with `indices`, the fastest first.
nb::object unless_packed(nb::handle strides, const Numbers& indices, const Extents& lengths, __int128 size) {
  for (int i = 0; !strides.is_none() && i < indices.size(); size *= lengths[i++])
    if (to_offset(strides[indices[i]]) != size) return pick(strides, indices);
  return nb::none();
}

// Drops the dimensions of length 1, and turns to column-major order. Gives the shape, the permutation and
// the strides of each side. The arguments are in NumPy's order, and checked.
nb::tuple key_numbers(nb::handle shape, nb::handle axes, Offset src_size, Offset dst_size,
                      nb::handle src_strides, nb::handle dst_strides) {
  const int rank = int(nb::len(shape));
  std::vector<Offset> dimension_of(rank, -1);
  Numbers kept, places;
  Extents src_lengths, dst_lengths, perm;
  for (int axis = rank; axis--;) {
    const Offset length = to_offset(shape[axis]);
    if (length == 1) continue;
    dimension_of[axis] = kept.size();
    kept.push(axis);
    src_lengths.push(length);
  }
  for (int place = rank; place--;) {
    const Offset dimension = dimension_of.at(to_offset(axes[place]));
    if (dimension < 0) continue;
    places.push(place);
    perm.push(dimension);
    dst_lengths.push(src_lengths[int(dimension)]);
  }
  const bool empty = !src_size || src_lengths.has(0);
  return nb::make_tuple(pick(shape, kept), to_tuple(perm.begin(), perm.size()),
                        empty ? nb::none() : unless_packed(src_strides, kept, src_lengths, src_size),
                        empty ? nb::none() : unless_packed(dst_strides, places, dst_lengths, dst_size));
}

}  // namespace

void bind_key(nb::module_& m) {
  m.def("key_numbers", key_numbers, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
        nb::arg().none());
}

}  // namespace cuttpy
