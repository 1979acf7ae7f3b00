// A call's key in the memo: everything that Python's checks looked at. That is each array's type, dtype,
// device and layout, what kind of factors and stream there are, and the values of the other arguments.
#pragma once

#include <vector>

#include "bound.h"

namespace cuttpy {

// The parameters that the memo knows by name. A function's others follow them, and are part of the key.
enum Slot { kSelf, kX, kOut, kStream, kAlpha, kBeta, kBias, kFirstKeyed };
constexpr int kMostSlots = 24;

// A vector that takes no allocation while it is short.
template <class T, int Inline>
class SmallVector {
 public:
  SmallVector() {}
  SmallVector(const SmallVector&) = delete;

  std::size_t size() const { return size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  const T& operator[](std::size_t i) const { return items_[i]; }

  void push(const T& item) {
    if (size_ == capacity_) grow();
    items_[size_++] = item;
  }

 private:
  [[gnu::noinline]] void grow() {
    if (heap_.empty()) heap_.assign(begin(), end());
    heap_.resize(capacity_ *= 2);
    items_ = heap_.data();
  }

  std::size_t size_ = 0, capacity_ = Inline;
  T* items_ = inline_;
  std::vector<T> heap_;
  T inline_[Inline];
};

// One call, as read from its arguments: its key, and the values that may differ between calls with that key.
class CallReader {
 public:
  // Instances of the classes in the tuple `value_types` are keyed by their fields.
  CallReader(nb::handle function, nb::handle value_types) : value_types_(value_types) {
    add(Offset(function.ptr()));
  }
  ~CallReader() {
    for (PyObject* object : objects) Py_DECREF(object);
  }

  // These are false if the call cannot be a key. An argument that is its parameter's default is not read.
  bool read(PyObject* const* slots, PyObject* const* defaults, int count);
  bool read_keyword(PyObject* name, PyObject* value) { return add_object(name) && read_value(value, 0); }

  u64 hash = 0;
  SmallVector<Offset, 64> words;
  SmallVector<PyObject*, 12> objects;

  SmallVector<Offset, 8> inputs;  // the address of each, and then of each operand of a virtual `out`
  nb::object first_input;
  Offset out = 0;
  bool has_out;
  std::complex<double> alpha, beta;
  SmallVector<Weight, 8> weights;  // of the terms of a sum
  nb::object alphas, biases;       // as Python's numbers or as arrays

 private:
  enum Tag : Offset { kSingleton, kInteger, kSequence, kFields, kObject, kArray, kVirtual, kNumber };

  void mix(u64 word) { hash = ((hash << 23 | hash >> 41) ^ word) * 0x9E3779B97F4A7C15; }
  void add(Offset word) {
    words.push(word);
    mix(word);
  }
  bool add_object(PyObject*);
  bool add_integer(PyObject*);
  bool read_array(PyObject*, bool for_writing, Offset& address);
  bool read_inputs(PyObject*, bool for_writing, int depth);
  bool read_virtual(PyObject*, bool for_writing);
  bool read_fill(PyObject*, int depth);
  bool read_factor_argument(PyObject*, double neutral, std::complex<double>& number, nb::object& kept);
  bool read_weights(PyObject*);
  bool read_dict(PyObject*, bool holds_fields, int depth);
  bool read_value(PyObject*, int depth);

  nb::handle value_types_, dtype_type_;
  FingerprintReader fingerprints_;
  Offset longest_axis_ = 1;
};

class CallKey {
 public:
  explicit CallKey(const CallReader&);
  bool matches(const CallReader&) const;
  Offset bytes() const { return sizeof(Offset) * (words_.size() + objects_.size()); }
  void trace(PrefetchList& prefetches) const {
    prefetches.add(words_.data(), words_.data() + words_.size());
    prefetches.add(objects_.data(), objects_.data() + objects_.size());
  }

  u64 hash;

 private:
  std::vector<Offset> words_;
  std::vector<nb::object> objects_;
};

}  // namespace cuttpy
