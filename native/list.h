// A short list that lives where it is declared. Planning a small array must not cost an allocation for
// each of its lists, nor a copy of their spare room.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>

namespace cuttpy {

template <class T, int Capacity>
class List {
 public:
  List() {}
  List(std::initializer_list<T> items) { assign(items.begin(), items.end()); }
  List(const T* first, const T* last) { assign(first, last); }
  List(const List& other) { assign(other.begin(), other.end()); }
  List& operator=(const List& other) {
    assign(other.begin(), other.end());
    return *this;
  }

  int size() const { return size_; }
  bool empty() const { return !size_; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  T& operator[](int i) { return items_[i]; }
  const T& operator[](int i) const { return items_[i]; }
  T& back() { return items_[size_ - 1]; }
  const T& back() const { return items_[size_ - 1]; }
  bool has(const T& item) const { return std::find(begin(), end(), item) != end(); }

  void push(const T& item) {
    if (size_ == Capacity) throw std::length_error("too many loops");
    items_[size_++] = item;
  }
  void truncate(int size) { size_ = size; }
  void erase(int i) {
    std::copy(begin() + i + 1, end(), begin() + i);
    size_--;
  }

  // Stable, and quickest for a few items.
  template <class Key>
  void sort_by(Key key) {
    for (int i = 1; i < size_; i++)
      for (int k = i; k > 0 && key(items_[k]) < key(items_[k - 1]); k--) std::swap(items_[k], items_[k - 1]);
  }

 private:
  void assign(const T* first, const T* last) {
    for (size_ = 0; first != last; first++) push(*first);
  }

  int size_ = 0;
  T items_[Capacity];
};

}  // namespace cuttpy
