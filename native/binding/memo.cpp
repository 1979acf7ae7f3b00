// The memo: from a call's arguments straight to its Bound.
//
//   memo.call(first_call, x, out, stream, alpha, beta, bias, *others)
//
// The key is everything that Python's checks looked at: each array's type, dtype, device and layout, what
// kind of factors and stream there are, and the values of the others. A call that is not known, or not
// plainly right, goes to first_call(ticket, x, out, ...), which checks it, words any error, and may enter a
// Bound under the ticket. So nothing here decides anything.
#include <unordered_map>
#include <utility>

#include "bound.h"

namespace cuttpy {
namespace {

// So many spellings of one plan are kept: other dtypes of its size, libraries, keywords and dimensions of 1.
constexpr std::size_t kMostAliases = 64;

enum Position { kFirstCall, kX, kOut, kStream, kAlpha, kBeta, kBias, kOthers };
constexpr int kMostOthers = 10, kMostNames = 16;

const Scaling kUnscaled = make_scaling(1, 0);

bool is_plain_sequence(PyObject* object, int depth) {
  if (!depth || !(PyList_CheckExact(object) || PyTuple_CheckExact(object))) return false;
  PyObject** const items = PySequence_Fast_ITEMS(object);
  return std::all_of(items, items + PySequence_Fast_GET_SIZE(object), [&](PyObject* item) {
    std::complex<double> number;
    return read_factor(item, number) || is_plain_sequence(item, depth - 1);
  });
}

class Reading {
 public:
  // False if the call cannot be a key.
  bool read(PyObject* const* arguments, Py_ssize_t count) {
    if (!read_array(arguments[kX], false, x)) return false;
    has_out = arguments[kOut] != Py_None;
    if (has_out && !read_array(arguments[kOut], true, out)) return false;
    if (!read_number(arguments[kBeta], beta)) return false;
    add(has_out | (arguments[kStream] != Py_None) << 1 | (beta != 0.0) << 2 | (beta.imag() != 0) << 3);
    std::complex<double> bias;
    if (!read_factors(arguments[kAlpha], 1, alpha, alphas, of_alphas)) return false;
    if (!read_factors(arguments[kBias] == Py_None ? nb::int_(0) : nb::borrow(arguments[kBias]), 0, bias,
                      biases, of_biases))
      return false;
    // Most are None, True or False, and those share a word.
    Offset singletons = 1;
    for (Py_ssize_t i = kOthers; i < count; i++) {
      const int which = arguments[i] == Py_None    ? 1
                        : arguments[i] == Py_True  ? 2
                        : arguments[i] == Py_False ? 3
                                                   : 0;
      singletons = singletons << 2 | which;
      if (!which && !read_other(arguments[i])) return false;
    }
    add(singletons);
    return true;
  }

  u64 hash = 0;
  List<Offset, (8 + kMostOthers) * (kMaxRank + 4)> words;
  List<PyObject*, 8 + kMostNames * kMostOthers> objects;
  Glance x, out, of_alphas, of_biases;  // they keep the dtypes in `objects` alive
  bool has_out;
  std::complex<double> alpha, beta;
  nb::object alphas, biases;  // as they were given, but for a list or a tuple, which is now an array

 private:
  enum Tag : Offset { kInteger, kIntegers, kNamedIntegers, kObject, kArray };

  void mix(u64 word) { hash = ((hash << 23 | hash >> 41) ^ word) * 0x9E3779B97F4A7C15; }

  void add(Offset word) {
    words.push(word);
    mix(word);
  }

  void add(const Extents& numbers) {
    add(numbers.size());
    for (Offset number : numbers) add(number);
  }

  bool add_object(PyObject* object) {
    const Py_hash_t own = PyObject_Hash(object);
    if (own == -1) PyErr_Clear();
    objects.push(object);
    mix(own);
    return own != -1;
  }

  bool read_array(PyObject* array, bool for_writing, Glance& seen) {
    const Library* library = library_of(array);
    if (!library || !library->glance(array, for_writing, seen)) return false;
    if (seen.device < 0) __builtin_prefetch(reinterpret_cast<const void*>(seen.address));
    add(seen.device);
    add(seen.mode);
    add(seen.shape);
    add(seen.strides);
    return add_object(reinterpret_cast<PyObject*>(Py_TYPE(array))) && add_object(seen.dtype.ptr());
  }

  // No value is in the key: only whether a number changes anything, and whether it is complex.
  bool read_factors(nb::handle given, double neutral, std::complex<double>& number, nb::object& kept,
                    Glance& seen) {
    kept = nb::borrow(given);
    if (read_number(given, number)) {
      add((number != neutral) | (number.imag() != 0) << 1);
      return true;
    }
    number = neutral;
    if (PyList_CheckExact(given.ptr()) || PyTuple_CheckExact(given.ptr())) {
      if (!is_plain_sequence(given.ptr(), kMaxRank)) return false;
      kept = nb::steal(PyArray_FROM_O(given.ptr()));
      if (!kept) return PyErr_Clear(), false;
    }
    add(kArray);
    // Python takes any other array of NumPy's with no dimensions as a number.
    return read_array(kept.ptr(), false, seen) && !(seen.shape.empty() && PyArray_Check(kept.ptr()));
  }

  bool read_named_integers(PyObject* dict) {
    if (PyDict_GET_SIZE(dict) > kMostNames) return false;
    add(kNamedIntegers);
    add(PyDict_GET_SIZE(dict));
    PyObject *name, *value;
    Offset number;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &name, &value); add(number))
      if (!PyUnicode_CheckExact(name) || !read_integer(value, number) || !add_object(name)) return false;
    return true;
  }

  // Exact types keep 1, 1.0 and True apart.
  bool read_other(PyObject* value) {
    Offset number;
    Extents numbers;
    if (PyUnicode_CheckExact(value)) {
      add(kObject);
      return add_object(value);
    } else if (PyDict_CheckExact(value)) {
      return read_named_integers(value);
    } else if (read_integers(value, numbers)) {
      add(kIntegers);
      add(numbers);
    } else if (read_integer(value, number)) {
      add(kInteger);
      add(number);
    } else {
      add(kObject);
      return (PyType_Check(value) || PyArray_DescrCheck(value) || Py_TYPE(value) == Py_TYPE(x.dtype.ptr())) &&
             add_object(value);
    }
    return true;
  }
};

struct Key {
  explicit Key(const Reading& reading)
      : hash(reading.hash), words(reading.words.begin(), reading.words.end()) {
    objects.reserve(reading.objects.size());
    for (PyObject* object : reading.objects) objects.push_back(nb::borrow(object));
  }

  bool matches(const Reading& reading) const {
    if (!std::equal(words.begin(), words.end(), reading.words.begin(), reading.words.end())) return false;
    for (std::size_t i = 0; i < objects.size(); i++) {
      const nb::handle ours = objects[i], theirs = reading.objects[int(i)];
      if (!ours.is(theirs) && !(ours.type().is(theirs.type()) && ours.equal(theirs))) return false;
    }
    return true;
  }

  u64 hash;
  std::vector<Offset> words;
  std::vector<nb::object> objects;
};

const Bound& bound_of(nb::handle self) { return *nb::inst_ptr<Bound>(self); }

bool is_current(const Bound& bound) {
  bool current = true;
  bound.for_each_executable(
      [&](nb::handle each) { current &= !bound.counted || executable_of(each).cached; });
  return current;
}

// Each entry belongs to an executable, and goes when the LRU evicts that. Dropping an object can run any
// Python, so entries leave the tables before they are destroyed.
class Memo {
 public:
  nb::object find(const Reading& reading) {
    Entry*& recent = recent_for(reading.hash);
    if (!recent || recent->key.hash != reading.hash) {
      const auto found = entries_.find(reading.hash);
      if (found == entries_.end()) return {};
      recent = &found->second;
    }
    Entry& entry = *recent;
    if (std::exchange(last_hash_, reading.hash) != reading.hash) entry.prefetch();
    return entry.key.matches(reading) ? entry.bound : nb::object();
  }

  void remember(Key key, nb::object bound) {
    const u64 hash = key.hash;
    const auto replaced = take(hash);
    std::vector<u64>& aliases = aliases_[bound_of(bound).copy.executable.ptr()];
    aliases.push_back(hash);
    entries_.emplace(hash, Entry{std::move(key), std::move(bound)});
    if (aliases.size() > kMostAliases) take(aliases.front());
  }

  void forget(nb::handle executable) {
    const auto aliases = aliases_.extract(executable.ptr());
    std::vector<Entries::node_type> dropped;
    if (aliases)
      for (u64 hash : aliases.mapped()) dropped.push_back(extract(hash));
  }

  std::size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    Key key;
    nb::object bound;
    u64 uses = 0;
    Trail trail = {};

    // The trail is traced again now and then, because a shape's program changes once it has earned a plan.
    void prefetch() {
      uses++;
      if (uses & (uses - 1)) return trail.prefetch();
      trail = {};
      trail.add(key.words.data(), key.words.data() + key.words.size());
      trail.add(key.objects.data(), key.objects.data() + key.objects.size());
      trail.add(bound.ptr(), bound.ptr() + 1);
      bound_of(bound).trace(trail);
    }
  };
  using Entries = std::unordered_map<u64, Entry>;

  Entry*& recent_for(u64 hash) { return recent_[hash >> (64 - kRecentBits)]; }

  Entries::node_type extract(u64 hash) {
    recent_for(hash) = nullptr;
    return entries_.extract(hash);
  }

  Entries::node_type take(u64 hash) {
    auto node = extract(hash);
    if (!node) return node;
    const auto owner = aliases_.find(bound_of(node.mapped().bound).copy.executable.ptr());
    owner->second.erase(std::find(owner->second.begin(), owner->second.end(), hash));
    if (owner->second.empty()) aliases_.erase(owner);
    return node;
  }

  Entries entries_;
  // The map reaches an entry in three dependent loads, and this in one.
  static constexpr int kRecentBits = 15;
  std::vector<Entry*> recent_ = std::vector<Entry*>(1 << kRecentBits);
  u64 last_hash_ = 0;
  std::unordered_map<PyObject*, std::vector<u64>> aliases_;
};

// The key of a call that missed.
struct Ticket {
  nb::object memo;
  Key key;
  PyObject *x, *out;  // only compared

  void redeem(nb::handle_t<Bound> bound, nb::handle checked_x, nb::handle checked_out) {
    if (!memo || !checked_x.is(x) || !checked_out.is(out) || !is_current(bound_of(bound))) return;
    const nb::object owner = std::move(memo);
    nb::inst_ptr<Memo>(owner)->remember(std::move(key), nb::borrow(bound));
  }
};

bool applies(const Bound& bound, const Reading& call) {
  const bool may_overlap =
      call.has_out && bound.src_span.at(call.x.address).meets(bound.dst_span.at(call.out.address));
  return !may_overlap && is_current(bound);
}

nb::object call(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  Reading reading;
  nb::object ticket = nb::none();
  if (reading.read(arguments, count)) {
    const nb::object found = nb::inst_ptr<Memo>(self)->find(reading);
    if (found && applies(bound_of(found), reading)) {
      const Bound& bound = bound_of(found);
      if (bound.counted) bound.for_each_executable(note_use);
      const nb::handle x = arguments[kX];
      if (bound.through)
        return invoke(bound.through, x,
                      nb::make_tuple(found, reading.x.address, reading.alphas, reading.biases));
      auto run = [&](const Scaling& scaling) {
        return bound.run({x, arguments[kOut], arguments[kStream], reading.x.address,
                          reading.has_out ? reading.out.address : 0, scaling, reading.alphas,
                          reading.biases});
      };
      return reading.alpha == 1.0 && reading.beta == 0.0 ? run(kUnscaled)
                                                         : run(make_scaling(reading.alpha, reading.beta));
    }
    ticket = nb::cast(Ticket{nb::borrow(self), Key(reading), arguments[kX], arguments[kOut]});
  }
  List<PyObject*, kOthers + kMostOthers> passed(arguments, arguments + count);
  passed[kFirstCall] = ticket.ptr();
  return checked(or_sleep_at_exit(
      [&] { return PyObject_Vectorcall(arguments[kFirstCall], passed.begin(), count, nullptr); }));
}

// Whether call() would run a Bound at once. It runs nothing, and counts nothing.
nb::object knows(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  Reading reading;
  const nb::object found =
      reading.read(arguments, count) ? nb::inst_ptr<Memo>(self)->find(reading) : nb::object();
  return nb::bool_(found && applies(bound_of(found), reading) && !bound_of(found).through);
}

// Not through nanobind, whose dispatch would be a tenth of a small call.
template <auto Method>
PyObject* from_python(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  try {
    try {
      if (count < kOthers || count > kOthers + kMostOthers)
        throw std::invalid_argument("wrong count of arguments");
      return Method(self, arguments, count).release().ptr();
    } catch (const DriverError& error) {
      raise_backend_error(error);
    }
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_SystemError, error.what());
  }
  return nullptr;
}

PyMethodDef methods[] = {{"call", (PyCFunction)(void (*)())from_python<call>, METH_FASTCALL, nullptr},
                         {"knows", (PyCFunction)(void (*)())from_python<knows>, METH_FASTCALL, nullptr},
                         {}};
PyType_Slot slots[] = {{Py_tp_methods, methods}, {}};

}  // namespace

void bind_memo(nb::module_& m) {
  nb::class_<Memo>(m, "Memo", nb::type_slots(slots))
      .def(nb::init<>())
      .def("forget", &Memo::forget)
      .def("__len__", &Memo::size);
  nb::class_<Ticket>(m, "Ticket").def("redeem", &Ticket::redeem, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace cuttpy
