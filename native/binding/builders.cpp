// The five functions of cuttpy/virtual.py, for the usual arguments: integers, sequences of them, and arrays
// that the memo can read. Building a Virtual in Python would take longer than the transpose of a kilobyte.
//
// The Python functions are the definition. These decline whatever is not plainly right, and the call then
// goes to Python, which words every error. tests/arrays/test_virtual_builders.py compares the two.
#include "function.h"
#include "library.h"
#include "virtual.h"

namespace cuttpy {
namespace {

using pieces::Node;

constexpr int kMostParameters = 3;
using Arguments = PyObject* [kMostParameters];

nb::object as_tuple(const Extents& numbers) { return to_tuple(numbers.begin(), numbers.size()); }

// False for an array that a tracer has given symbols as its lengths.
bool read_shape(PyObject* array, Extents& shape) {
  if (PyArray_CheckExact(array)) {
    const PyArrayObject* const own = reinterpret_cast<PyArrayObject*>(array);
    shape.truncate(PyArray_NDIM(own));
    for (int i = 0; i < shape.size(); i++) shape[i] = PyArray_DIM(own, i);
    return true;
  }
  if (!VirtualNode::is_one(array) && !library_of(array)) return false;
  static PyObject* const name = PyUnicode_InternFromString("shape");
  const nb::object lengths = nb::steal(or_sleep_at_exit([&] { return PyObject_GetAttr(array, name); }));
  if (!lengths) return PyErr_Clear(), false;
  return read_integers(lengths.ptr(), shape) &&
         std::all_of(shape.begin(), shape.end(), [](Offset length) { return length >= 0; });
}

// Reads the shapes of a list's arrays. DLPack is several times as quick as a tensor's attribute, but a tracer
// would not see it. Checking for a tracer takes as long as several attributes, so only a long list does that.
class ShapeReader {
 public:
  ShapeReader(PyObject* first, Py_ssize_t count) {
    const Library* const library = count > 4 ? library_of(first) : nullptr;
    if (library && library->describe && !library->is_watched())
      type_ = Py_TYPE(first), describe_ = library->describe;
  }

  bool read(PyObject* array, Extents& shape) {
    if (Py_TYPE(array) != type_) return read_shape(array, shape);
    nb::dlpack::dltensor tensor;
    Extents strides;
    if (!describe_(array, &tensor) && read_dimensions(tensor, shape, strides)) return true;
    PyErr_Clear();
    type_ = nullptr;  // The others are likely to fail too, which is slow.
    return read_shape(array, shape);
  }

 private:
  PyTypeObject* type_ = nullptr;
  Describe* describe_ = nullptr;
};

bool from_the_start(Offset& axis, int rank) { return (axis += axis < 0 ? rank : 0) >= 0 && axis < rank; }

bool read_axis(PyObject* given, int rank, Offset& axis) {
  return read_integer(given, axis) && from_the_start(axis, rank);
}

bool read_one_or_more(PyObject* given, Extents& numbers) {
  numbers.truncate(1);
  return read_integer(given, numbers[0]) || read_integers(given, numbers);
}

// One width, or (before, after).
bool read_pair(PyObject* given, Offset* pair) {
  const bool is_sequence = is_plain_sequence(given);
  PyObject* const* const items = is_sequence ? PySequence_Fast_ITEMS(given) : &given;
  const Py_ssize_t count = is_sequence ? PySequence_Fast_GET_SIZE(given) : 1;
  return (count == 1 || count == 2) && read_integer(items[0], pair[0]) &&
         read_integer(items[count - 1], pair[1]) && pair[0] >= 0 && pair[1] >= 0;
}

bool read_widths(PyObject* given, int rank, Offset* widths) {
  if (read_pair(given, widths)) {
    for (int i = 2; i < 2 * rank; i++) widths[i] = widths[i - 2];
    return true;
  }
  if (!is_plain_sequence(given) || PySequence_Fast_GET_SIZE(given) != rank || !rank) return false;
  for (int axis = 0; axis < rank; axis++) {
    PyObject* const pair = PySequence_Fast_GET_ITEM(given, axis);
    if (!is_plain_sequence(pair) || !read_pair(pair, widths + 2 * axis)) return false;
  }
  return true;
}

bool is_plain_number(PyObject* object) { return PyLong_CheckExact(object) || PyFloat_CheckExact(object); }

// A number, or one for each index of the last axis.
nb::object read_fill(PyObject* given, const Extents& shape) {
  if (is_plain_number(given)) return nb::borrow(given);
  if (!is_plain_sequence(given) || shape.empty() || PySequence_Fast_GET_SIZE(given) != shape.back())
    return {};
  PyObject** const items = PySequence_Fast_ITEMS(given);
  if (!std::all_of(items, items + shape.back(), is_plain_number)) return {};
  return checked(PySequence_Tuple(given));
}

nb::object from_list_of_indices(PyObject* list) {
  const npy_intp count = PyTuple_GET_SIZE(list);
  nb::object array = checked(PyArray_SimpleNew(1, &count, NPY_INTP));
  Offset* const values = static_cast<Offset*>(PyArray_DATA(as_array(array)));
  for (npy_intp i = 0; i < count; i++) {
    PyObject* const item = PyTuple_GET_ITEM(list, i);
    if (!PyLong_CheckExact(item) || !read_integer(item, values[i])) return {};
  }
  return array;
}

bool holds_integers(PyObject* array) {
  if (PyArray_Check(array))
    return PyArray_CheckExact(array) && PyArray_ISINTEGER(as_array(array)) &&
           PyArray_ISNOTSWAPPED(as_array(array));
  const Library* const library = library_of(array);
  if (!library) return false;
  if (!library->describe) {
    const nb::object dtype = nb::getattr(array, "dtype");
    return PyArray_DescrCheck(dtype.ptr()) &&
           PyDataType_ISINTEGER(reinterpret_cast<PyArray_Descr*>(dtype.ptr()));
  }
  nb::dlpack::dltensor tensor;
  if (library->describe(array, &tensor)) return PyErr_Clear(), false;
  const auto code = nb::dlpack::dtype_code(tensor.dtype.code);
  return code == nb::dlpack::dtype_code::Int || code == nb::dlpack::dtype_code::UInt;
}

nb::object read_indices(PyObject* given, Offset& count) {
  nb::object array = is_plain_sequence(given) ? from_list_of_indices(checked(PySequence_Tuple(given)).ptr())
                                              : nb::borrow(given);
  Extents shape;
  if (!array || !read_shape(array.ptr(), shape) || shape.size() != 1 || !holds_integers(array.ptr()))
    return {};
  count = shape[0];
  return array;
}

// From here on, a null result leaves the call to Python.

nb::object over_one(Node kind, nb::object numbers, PyObject* x, nb::handle extra, const Extents& shape) {
  return VirtualNode::make(kind, std::move(numbers), checked(PyTuple_Pack(1, x)), extra, as_tuple(shape));
}

nb::object pad(const Arguments& given) {
  Extents shape;
  Offset widths[2 * kMaxRank];
  if (!read_shape(given[0], shape) || !read_widths(given[1], shape.size(), widths)) return {};
  for (int i = 0; i < 2 * shape.size(); i++)
    if (__builtin_add_overflow(shape[i / 2], widths[i], &shape[i / 2])) return {};
  const nb::object fill = read_fill(given[2], shape);
  return fill ? over_one(Node::pad, to_tuple(widths, 2 * shape.size()), given[0], fill, shape) : fill;
}

nb::object roll(const Arguments& given) {
  Extents shape, amounts, axes, shifts;
  if (!read_shape(given[0], shape) || !read_one_or_more(given[1], amounts) ||
      !read_one_or_more(given[2], axes) || (amounts.size() != axes.size() && amounts.size() != 1))
    return {};
  for (int axis = 0; axis < shape.size(); axis++) shifts.push(0);
  for (int k = 0; k < axes.size(); k++) {
    if (!from_the_start(axes[k], shape.size())) return {};
    const Offset length = std::max<Offset>(shape[axes[k]], 1), amount = amounts[k % amounts.size()] % length;
    shifts[axes[k]] = (u64(shifts[axes[k]]) + (amount < 0 ? amount + length : amount)) % length;
  }
  return over_one(Node::roll, as_tuple(shifts), given[0], Py_None, shape);
}

nb::object take(const Arguments& given) {
  Extents shape;
  Offset axis;
  if (!read_shape(given[0], shape) || !read_axis(given[2], shape.size(), axis) || !shape[axis]) return {};
  const nb::object indices = read_indices(given[1], shape[axis]);
  return indices ? over_one(Node::take, to_tuple(&axis, 1), given[0], indices, shape) : indices;
}

template <Node Kind>
nb::object join(const Arguments& given) {
  constexpr bool kAddsAxis = Kind == Node::stack;
  if (!is_plain_sequence(given[0]) || !PySequence_Fast_GET_SIZE(given[0])) return {};
  nb::object parts = checked(PySequence_Tuple(given[0]));
  const Py_ssize_t count = PyTuple_GET_SIZE(parts.ptr());
  Extents shape, own;
  Offset axis;
  ShapeReader reader(PyTuple_GET_ITEM(parts.ptr(), 0), count);
  if (!reader.read(PyTuple_GET_ITEM(parts.ptr(), 0), shape) || shape.size() + kAddsAxis > kMaxRank ||
      !read_axis(given[1], shape.size() + kAddsAxis, axis))
    return {};
  for (Py_ssize_t i = 1; i < count; i++) {
    if (!reader.read(PyTuple_GET_ITEM(parts.ptr(), i), own) || own.size() != shape.size()) return {};
    for (int k = 0; k < shape.size(); k++)
      if (!kAddsAxis && k == axis ? __builtin_add_overflow(shape[k], own[k], &shape[k]) : own[k] != shape[k])
        return {};
  }
  if (kAddsAxis) shape.push(count), std::rotate(shape.begin() + axis, shape.end() - 1, shape.end());
  return VirtualNode::make(Kind, to_tuple(&axis, 1), std::move(parts), Py_None, as_tuple(shape));
}

struct Builder {
  Function function;
  nb::object (*build)(const Arguments&);
  int count;
  Arguments names, defaults;
};

// The first parameter is positional only. A name that is not interned is left to Python.
bool read_arguments(const Builder& builder, PyObject* const* given, Py_ssize_t count, PyObject* names,
                    Arguments& arguments) {
  if (!count || count > builder.count) return false;
  for (int i = 0; i < builder.count; i++) arguments[i] = i < count ? given[i] : builder.defaults[i];
  PyObject* const* const end = builder.names + builder.count;
  for (Py_ssize_t k = 0; names && k < PyTuple_GET_SIZE(names); k++) {
    PyObject* const* const found = std::find(builder.names + count, end, PyTuple_GET_ITEM(names, k));
    if (found == end) return false;
    arguments[found - builder.names] = given[count + k];
  }
  return !std::count(arguments, arguments + builder.count, nullptr);
}

PyObject* vectorcall(PyObject* self, PyObject* const* given, std::size_t flagged_count, PyObject* names) {
  const Builder& builder = *reinterpret_cast<Builder*>(self);
  try {
    Arguments arguments;
    if (read_arguments(builder, given, PyVectorcall_NARGS(flagged_count), names, arguments))
      if (nb::object made = builder.build(arguments)) return made.release().ptr();
  } catch (const std::exception&) {
    return raise_in_python();
  }
  return PyObject_Vectorcall(builder.function.original, given, flagged_count, names);
}

// `names` are those of the parameters of `original`, and `defaults` has those of the last ones.
nb::object make_builder(int kind, nb::callable original, nb::tuple names, nb::tuple defaults,
                        nb::dict methods) {
  const std::vector<decltype(Builder::build)> by_kind = {pad, roll, take, join<Node::stack>,
                                                         join<Node::concatenate>};
  if (names.size() != (kind < int(Node::stack) ? 3 : 2)) throw nb::type_error("unexpected parameters");
  nb::object self = make_function(sizeof(Builder), vectorcall, original, methods);
  Builder& builder = *reinterpret_cast<Builder*>(self.ptr());
  builder.build = by_kind.at(kind);
  builder.count = names.size();
  for (int i = 0, k = int(defaults.size()) - builder.count; i < builder.count; i++, k++) {
    builder.names[i] = nb::object(names[i]).release().ptr();
    builder.defaults[i] = k < 0 ? nullptr : nb::object(defaults[k]).release().ptr();
  }
  return self;
}

}  // namespace

void bind_builders(nb::module_& m) { m.def("virtual_builder", make_builder); }

}  // namespace cuttpy
