#include "call_key.h"

#include <nanobind/stl/complex.h>

#include "virtual.h"

namespace cuttpy {
namespace {

// Past these, an argument is left to Python, which refuses it or is not much slower for it.
constexpr int kMostDepth = 6;
constexpr Py_ssize_t kMostItems = 1 << 16;

// Whether it holds only numbers, and is nowhere longer than `longest`.
bool is_grid_of_numbers(PyObject* object, int depth, Offset longest, bool& is_complex) {
  if (!depth || !is_plain_sequence(object) || PySequence_Fast_GET_SIZE(object) > longest) return false;
  PyObject** const items = PySequence_Fast_ITEMS(object);
  return std::all_of(items, items + PySequence_Fast_GET_SIZE(object), [&](PyObject* item) {
    std::complex<double> number;
    is_complex |= PyComplex_Check(item) || PyArray_IsScalar(item, ComplexFloating);
    return read_factor(item, number) || is_grid_of_numbers(item, depth - 1, longest, is_complex);
  });
}

}  // namespace

bool CallReader::read(PyObject* const* slots, PyObject* const* defaults, int count) {
  if (!read_inputs(slots[kX], false, 0)) return false;
  has_out = slots[kOut] != Py_None;
  if (has_out && !(VirtualNode::is_one(slots[kOut]) ? read_virtual(slots[kOut], true)
                                                    : read_array(slots[kOut], true, out)))
    return false;
  const bool has_factors = !std::equal(slots + kAlpha, slots + kFirstKeyed, defaults + kAlpha);
  add(has_out | (slots[kStream] != Py_None) << 1 | has_factors << 2);
  if (!has_factors) {
    // Most calls have no factors, and reading the defaults would be a tenth of a small one.
    alpha = 1, alphas = nb::borrow(slots[kAlpha]), biases = nb::borrow(slots[kBias]);
  } else {
    if (!read_number(slots[kBeta], beta)) return false;
    add((beta != 0.0) | (beta.imag() != 0) << 1);
    std::complex<double> bias;
    if (!read_factor_argument(slots[kAlpha], 1, alpha, alphas)) return false;
    static PyObject* const zero = PyLong_FromLong(0);
    if (!read_factor_argument(slots[kBias] == Py_None ? zero : slots[kBias], 0, bias, biases)) return false;
  }
  Offset given = 0;
  for (int i = kFirstKeyed; i < count; i++) {
    if (slots[i] == defaults[i]) continue;
    given |= Offset(1) << i;
    if (!read_value(slots[i], 0)) return false;
  }
  add(given);
  return true;
}

bool CallReader::add_object(PyObject* object) {
  const Py_hash_t own = PyObject_Hash(object);
  if (own == -1) return PyErr_Clear(), false;
  objects.push(object);
  Py_INCREF(object);
  mix(own);
  // NumPy's dtypes compare equal whatever their metadata, so one that has any is keyed by its identity.
  if (PyArray_DescrCheck(object) && PyDataType_METADATA(reinterpret_cast<PyArray_Descr*>(object)))
    add(Offset(object));
  return true;
}

bool CallReader::read_array(PyObject* array, bool for_writing, Offset& address) {
  Fingerprint seen;
  if (!fingerprints_.read(array, for_writing, seen)) return false;
  address = seen.address;
  if (seen.device < 0) __builtin_prefetch(reinterpret_cast<const void*>(address));
  add(seen.device);
  add(seen.mode << 8 | seen.shape.size());
  for (Offset length : seen.shape) add(length), longest_axis_ = std::max(longest_axis_, length);
  for (Offset stride : seen.strides) add(stride);
  if (!dtype_type_) dtype_type_ = seen.dtype.type();
  return add_object(reinterpret_cast<PyObject*>(Py_TYPE(array))) && add_object(seen.dtype.ptr());
}

bool CallReader::read_inputs(PyObject* x, bool for_writing, int depth) {
  if (VirtualNode::is_one(x)) return read_virtual(x, for_writing);
  if (!is_plain_sequence(x)) {
    Offset address;
    if (!first_input) first_input = nb::borrow(x);
    return read_array(x, for_writing, address) && (inputs.push(address), true);
  }
  if (depth > kMostDepth || !PySequence_Fast_GET_SIZE(x)) return false;
  add(kSequence);
  add(PySequence_Fast_GET_SIZE(x));
  // A library's hook could change a list, so its size is read each time.
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(x); i++)
    if (!read_inputs(nb::borrow(PySequence_Fast_GET_ITEM(x, i)).ptr(), for_writing, depth + 1)) return false;
  return true;
}

// The values of indices, and of a fill that is another library's array, are not in the key.
bool CallReader::read_virtual(PyObject* x, bool for_writing) {
  const VirtualNode node(x);
  add(Offset(node.kind) << 8 | kVirtual);
  // The shape tells whether a member has been resized in place since the node was made.
  if (!read_value(node.numbers.ptr(), 0) || !read_value(node.shape.ptr(), 0) ||
      !read_inputs(node.parts.ptr(), for_writing, 0))
    return false;
  return node.has_own_operand() ? read_inputs(node.extra.ptr(), false, 0) : read_fill(node.extra.ptr(), 0);
}

// A float is keyed by its bits, which keeps 0.0 and -0.0 apart, and finds a NaN again.
bool CallReader::read_fill(PyObject* fill, int depth) {
  if (PyFloat_CheckExact(fill) || PyComplex_CheckExact(fill)) {
    const Py_complex value = PyComplex_AsCComplex(fill);
    add(PyFloat_CheckExact(fill) << 8 | kNumber);
    add(load<Offset>(&value.real));
    add(load<Offset>(&value.imag));
    return true;
  }
  if (!PyTuple_CheckExact(fill))
    return (fill == Py_None || PyLong_Check(fill) || PyUnicode_CheckExact(fill)) && read_value(fill, 0);
  if (depth > kMostDepth) return false;
  add(PyTuple_GET_SIZE(fill) << 8 | kSequence);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(fill); i++)
    if (!read_fill(PyTuple_GET_ITEM(fill, i), depth + 1)) return false;
  return true;
}

// No value is in the key: only whether a number changes anything, and whether it is complex.
bool CallReader::read_factor_argument(PyObject* given, double neutral, std::complex<double>& number,
                                      nb::object& kept) {
  kept = nb::borrow(given);
  if (read_number(given, number)) {
    add((number != neutral) | (number.imag() != 0) << 1);
    if (!PyLong_CheckExact(given) && !PyFloat_CheckExact(given))
      kept = number.imag() != 0 ? nb::cast(number) : nb::float_(number.real());
    return true;
  }
  number = neutral;
  if (is_plain_sequence(given)) {
    bool is_complex = false;
    if (!is_grid_of_numbers(given, kMaxRank, longest_axis_, is_complex)) return false;
    kept = nb::steal(PyArray_FROM_OT(given, is_complex ? NPY_CDOUBLE : NPY_DOUBLE));
    if (!kept) return PyErr_Clear(), false;
  }
  // Any remaining NumPy array with no dimensions is left to Python, which takes it as a number.
  if (PyArray_Check(kept.ptr()) && !PyArray_NDIM(as_array(kept))) return false;
  add(kArray);
  Offset address;
  return read_array(kept.ptr(), false, address);
}

bool CallReader::read_weights(PyObject* numbers) {
  if (!PyTuple_CheckExact(numbers)) return false;
  add(PyTuple_GET_SIZE(numbers));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(numbers); i++) {
    std::complex<double> weight;
    if (!read_factor(PyTuple_GET_ITEM(numbers, i), weight)) return false;
    add((weight != 1.0) | (weight.imag() != 0) << 1);
    weights.push({weight.real(), weight.imag()});
  }
  return true;
}

// A class always has the same fields in the same order, so their names need not be in the key.
bool CallReader::read_dict(PyObject* dict, bool holds_fields, int depth) {
  static PyObject* const weights_name = PyUnicode_InternFromString("weights");
  add(kFields);
  add(PyDict_GET_SIZE(dict));
  PyObject *name, *value;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &name, &value);) {
    if (!holds_fields && !(PyUnicode_CheckExact(name) && add_object(name))) return false;
    if (!(holds_fields && name == weights_name ? read_weights(value) : read_value(value, depth + 1)))
      return false;
  }
  return true;
}

// The number shares a word with its tag, so one of more than 56 bits is left to Python.
bool CallReader::add_integer(PyObject* object) {
  Offset number;
  if (!read_integer(object, number) || number >> 55 != number >> 63) return false;
  add(number * 256 + kInteger);
  return true;
}

// Exact types keep 1, 1.0 and True apart.
bool CallReader::read_value(PyObject* value, int depth) {
  if (value == Py_None || value == Py_True || value == Py_False) {
    add(kSingleton);
    add(Offset(value));
    return true;
  }
  if (depth > kMostDepth) return false;
  if (is_plain_sequence(value)) {
    if (PySequence_Fast_GET_SIZE(value) > kMostItems) return false;
    add(PySequence_Fast_GET_SIZE(value) << 8 | kSequence);
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); i++) {
      PyObject* const item = PySequence_Fast_GET_ITEM(value, i);
      if (!(PyLong_CheckExact(item) ? add_integer(item) : read_value(item, depth + 1))) return false;
    }
    return true;
  }
  if (PyUnicode_CheckExact(value) || PyType_Check(value) || PyArray_DescrCheck(value) ||
      dtype_type_.is(nb::handle(value).type()) || is_device_object(value)) {
    add(kObject);
    return add_object(value);
  }
  if (add_integer(value)) return true;
  if (PyDict_CheckExact(value)) return read_dict(value, false, depth);
  if (PyRange_Check(value) || (PyArray_CheckExact(value) && PyArray_ISINTEGER(as_array(value)))) {
    const Py_ssize_t size = PyObject_Length(value);
    if (size < 0 || size > kMaxRank) return PyErr_Clear(), false;
    return read_value(checked(PySequence_Tuple(value)).ptr(), depth + 1);
  }
  for (nb::handle type : nb::borrow<nb::tuple>(value_types_))
    if (PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(type.ptr())))
      return add_object(reinterpret_cast<PyObject*>(Py_TYPE(value))) &&
             read_dict(checked(PyObject_GenericGetDict(value, nullptr)).ptr(), true, depth);
  return false;
}

CallKey::CallKey(const CallReader& call) : hash(call.hash), words_(call.words.begin(), call.words.end()) {
  objects_.reserve(call.objects.size());
  for (PyObject* object : call.objects) objects_.push_back(nb::borrow(object));
}

bool CallKey::matches(const CallReader& call) const {
  if (!std::equal(words_.begin(), words_.end(), call.words.begin(), call.words.end())) return false;
  if (objects_.size() != call.objects.size()) return false;
  for (std::size_t i = 0; i < objects_.size(); i++) {
    const nb::handle ours = objects_[i], theirs = call.objects[i];
    if (!ours.is(theirs) && !(ours.type().is(theirs.type()) && ours.equal(theirs))) return false;
  }
  return true;
}

}  // namespace cuttpy
