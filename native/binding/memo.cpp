// The memo goes from a function's arguments straight to their Bound, with no Python frame on the way.
//
// A memoized function wraps two Python functions. `describe` has the signature that users see, and turns the
// arguments into a Call. `route` runs a Call, and raises every error. It may instead give back a Bound, which
// the memo then keeps under the call's key (call_key.h) and runs. So nothing here decides anything, a call is
// kept only where its route asks for that, and a first call runs exactly as a later one does.
#include <list>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "../float_mode.h"
#include "call_key.h"
#include "function.h"

namespace cuttpy {
namespace {

// The most entries for one executable. They differ in dtype, library, keywords or dimensions of length 1.
constexpr std::size_t kMostAliases = 64;
// The Bound of a virtual array has a program for each piece, and may take megabytes. Ragged batches bring a
// new one at each call. So the memo drops the least recently used beyond so many bytes, but keeps a few.
constexpr Offset kMostVirtualBytes = 32 << 20;
constexpr std::size_t kLeastVirtualEntries = 8;

const Scaling kUnscaled = make_scaling(1, 0);
nb::handle bound_type;

const Bound& bound_of(nb::handle self) { return *nb::inst_ptr<Bound>(self); }

bool is_current(const Bound& bound) {
  bool current = !bound.current_gpu || to_offset(invoke(bound.current_gpu)) == bound.bound_for_gpu;
  bound.for_each_executable(
      [&](nb::handle each) { current &= !bound.counted || executable_of(each).cached; });
  return current;
}

// Each entry belongs to an executable, and goes when the LRU evicts that. Dropping an object can run any
// Python, so entries leave the tables before they are destroyed.
class Memo {
 public:
  nb::object find(const CallReader& reading) {
    if (entries_.empty()) return {};
    Entry*& recent = recent_for(reading.hash);
    if (!recent || recent->key.hash != reading.hash) {
      const auto found = entries_.find(reading.hash);
      if (found == entries_.end()) return {};
      recent = &found->second;
    }
    Entry& entry = *recent;
    if (std::exchange(last_hash_, reading.hash) != reading.hash) entry.prefetch();
    if (entry.virtual_bytes) by_use_.splice(by_use_.end(), by_use_, entry.place);
    return entry.key.matches(reading) ? entry.bound : nb::object();
  }

  void remember(CallKey key, nb::object bound) {
    const u64 hash = key.hash;
    if (recent_.size() <= kSpread * entries_.size())
      recent_.assign(std::max(kSpread, 2 * recent_.size()), nullptr);
    const auto replaced = take(hash);
    std::vector<u64>& aliases = aliases_[bound_of(bound).copy.executable.ptr()];
    aliases.push_back(hash);
    Entry& entry = entries_.emplace(hash, Entry{std::move(key), std::move(bound)}).first->second;
    if (bound_of(entry.bound).virtual_copy) {
      virtual_bytes_ += entry.virtual_bytes = entry.key.bytes() + bound_of(entry.bound).virtual_bytes();
      entry.place = by_use_.insert(by_use_.end(), hash);
    }
    if (aliases.size() > kMostAliases) take(aliases.front());
    while (virtual_bytes_ > kMostVirtualBytes && by_use_.size() > kLeastVirtualEntries) take(by_use_.front());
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
    CallKey key;
    nb::object bound;
    u64 uses = 0;
    Offset virtual_bytes = 0;
    std::list<u64>::iterator place = {};  // in by_use_, if it has a virtual array
    PrefetchList prefetches = {};

    // The prefetch list is made again whenever the count of uses doubles, because a full plan replaces the
    // first.
    void prefetch() {
      uses++;
      if (uses & (uses - 1)) return prefetches.prefetch();
      prefetches = {};
      key.trace(prefetches);
      prefetches.add(bound.ptr(), bound.ptr() + 1);
      bound_of(bound).trace(prefetches);
    }
  };
  using Entries = std::unordered_map<u64, Entry>;

  Entry*& recent_for(u64 hash) { return recent_[hash >> 32 & (recent_.size() - 1)]; }

  Entries::node_type extract(u64 hash) {
    recent_for(hash) = nullptr;
    auto node = entries_.extract(hash);
    if (node && node.mapped().virtual_bytes) {
      virtual_bytes_ -= node.mapped().virtual_bytes;
      by_use_.erase(node.mapped().place);
    }
    return node;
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
  // The map reaches an entry in three dependent loads, and this direct-mapped cache in one. It grows with the
  // map, and has this many places for each entry, so that few entries share one.
  static constexpr std::size_t kSpread = 4;
  std::vector<Entry*> recent_;
  u64 last_hash_ = 0;
  std::unordered_map<PyObject*, std::vector<u64>> aliases_;
  std::list<u64> by_use_;  // the hashes of the entries with virtual arrays, from the least recently used
  Offset virtual_bytes_ = 0;
};

// A function's parameters. Its objects are never released, because memoized functions last as long as the
// process.
struct Signature {
  Signature(nb::tuple names, nb::dict given_defaults, int positional_only, int positional, bool has_others)
      : positional_only(positional_only), positional(positional), has_other_keywords(has_others) {
    static const std::unordered_map<std::string_view, Slot> known = {
        {"self", kSelf},     {"x", kX},         {"grad", kX},    {"out", kOut},
        {"stream", kStream}, {"alpha", kAlpha}, {"beta", kBeta}, {"bias", kBias}};
    PyObject* const zero = nb::int_(0).release().ptr();
    defaults = {Py_None, nullptr, Py_None, Py_None, nb::int_(1).release().ptr(), zero, zero};
    for (nb::handle name : names) {
      const auto found = known.find(nb::str(name).c_str());
      const int slot = found == known.end() ? defaults.size() : found->second;
      if (slot == defaults.size()) defaults.push(nullptr);
      defaults[slot] =
          given_defaults.contains(name) ? nb::object(given_defaults[name]).release().ptr() : nullptr;
      parameters.push({name.inc_ref().ptr(), slot});
      required += !defaults[slot];
    }
  }

  // The slot of a keyword that follows `count` positional arguments, or -1.
  int slot_of(PyObject* name, Py_ssize_t count) const {
    const int first = std::max<int>(count, positional_only);
    for (int i = first; i < parameters.size(); i++)
      if (parameters[i].name == name) return parameters[i].slot;
    for (int i = first; i < parameters.size(); i++)
      if (!PyUnicode_Compare(parameters[i].name, name)) return parameters[i].slot;
    return -1;
  }

  struct Parameter {
    PyObject* name;  // interned, as the names in a call nearly always are
    int slot;
  };
  List<Parameter, kMostSlots> parameters;
  List<PyObject*, kMostSlots> defaults;  // by slot
  int positional_only, positional, required = 0;
  bool has_other_keywords;
};

struct Memoized {
  Function function;  // Its original is `describe`.
  PyObject *memo, *route, *value_types, *traceable;
  const Signature* signature;
};

// False if the call cannot be a key. One that does not fit the signature is left to Python to refuse.
bool read_call(const Signature& signature, PyObject* const* given, Py_ssize_t count, PyObject* names,
               PyObject** slots, CallReader& call, std::optional<DefaultFloatMode>& mode) {
  if (count > signature.positional) return false;
  std::copy(signature.defaults.begin(), signature.defaults.end(), slots);
  for (int i = 0; i < count; i++) slots[signature.parameters[i].slot] = given[i];
  for (Py_ssize_t k = 0; names && k < PyTuple_GET_SIZE(names); k++) {
    PyObject* const name = PyTuple_GET_ITEM(names, k);
    if (const int slot = signature.slot_of(name, count); slot >= 0)
      slots[slot] = given[count + k];
    else if (!signature.has_other_keywords || !call.read_keyword(name, given[count + k]))
      return false;
  }
  for (int i = count; i < signature.required; i++)
    if (!slots[signature.parameters[i].slot]) return false;
  // Even reading or comparing a factor is arithmetic. The terms of a sum have their factors with them.
  bool has_factors = PyTuple_Check(slots[kX]) || PyList_Check(slots[kX]);
  for (Slot slot : {kAlpha, kBeta, kBias}) has_factors |= slots[slot] != signature.defaults[slot];
  if (has_factors) mode.emplace();
  return call.read(slots, signature.defaults.begin(), signature.defaults.size());
}

nb::object run(nb::handle bound, PyObject* const* slots, const CallReader& call) {
  auto with = [&](const Scaling& scaling) {
    return Bound::call(bound, {call.first_input, slots[kOut], slots[kStream], call.inputs.begin(), call.out,
                               scaling, call.alphas, call.biases, call.weights.begin()});
  };
  const std::complex<double> alpha = call.weights.size() ? call.weights[0].value() : call.alpha;
  return alpha == 1.0 && call.beta == 0.0 ? with(kUnscaled) : with(make_scaling(alpha, call.beta));
}

nb::object look_up_and_run(const Memoized& function, PyObject* const* given, std::size_t flagged_count,
                           PyObject* names) {
  PyObject* slots[kMostSlots];
  PyObject* const describe = function.function.original;
  CallReader call(describe, function.value_types);
  std::optional<DefaultFloatMode> mode;
  const bool is_key =
      read_call(*function.signature, given, PyVectorcall_NARGS(flagged_count), names, slots, call, mode);
  nb::object memo = nb::borrow(function.memo);
  if (is_key && slots[kSelf] != Py_None) {
    static const nb::handle name = PyUnicode_InternFromString("_memo");
    memo = nb::getattr(slots[kSelf], name);
    if (!memo.type().is(Py_TYPE(function.memo))) throw nb::type_error("a memoized method needs a memo");
  }
  if (const nb::object found = is_key ? nb::inst_ptr<Memo>(memo)->find(call) : nb::object()) {
    const Bound& bound = bound_of(found);
    const bool is_aligned =
        !((call.inputs[0] & bound.src_misalignment) | (call.out & bound.dst_misalignment));
    if (is_aligned && is_current(bound) &&
        !(call.has_out && bound.may_overlap(call.inputs.begin(), call.out))) {
      if (bound.counted) bound.for_each_executable(note_use);
      return run(found, slots, call);
    }
  }
  if (!mode) mode.emplace();
  const nb::object described =
      checked(or_sleep_at_exit([&] { return PyObject_Vectorcall(describe, given, flagged_count, names); }));
  const nb::object result = invoke(function.route, described, nb::bool_(is_key));
  if (!is_key || !result.type().is(bound_type)) return result;
  if (is_current(bound_of(result))) nb::inst_ptr<Memo>(memo)->remember(CallKey(call), result);
  return run(result, slots, call);
}

// torch.compile and some debuggers replace the interpreter's loop, and must be shown a Python function. Only
// a private function of CPython's tells. Without it, cuttpy/_engine/memo.py always goes through that
// function.
#ifdef CUTTPY_SEES_FRAME_HOOKS
constexpr bool kSeesFrameHooks = true;
bool frames_are_watched() {
  return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault;
}
#else
constexpr bool kSeesFrameHooks = false;
bool frames_are_watched() { return true; }
#endif

PyObject* vectorcall(PyObject* self, PyObject* const* given, std::size_t flagged_count, PyObject* names) {
  const Memoized& function = *reinterpret_cast<Memoized*>(self);
  if (function.traceable && frames_are_watched())
    return PyObject_Vectorcall(function.traceable, given, flagged_count, names);
  try {
    return look_up_and_run(function, given, flagged_count, names).release().ptr();
  } catch (const std::exception&) {
    return raise_in_python();
  }
}

nb::object memoized(const Signature& signature, nb::handle_t<Memo> memo, nb::callable describe,
                    nb::callable route, nb::tuple value_types, nb::handle traceable, nb::dict methods) {
  nb::object self = make_function(sizeof(Memoized), vectorcall, describe, methods);
  Memoized& function = *reinterpret_cast<Memoized*>(self.ptr());
  function.memo = memo.inc_ref().ptr();
  function.route = route.release().ptr();
  function.value_types = value_types.release().ptr();
  function.traceable = traceable.is_none() ? nullptr : traceable.inc_ref().ptr();
  function.signature = new Signature(signature);
  return self;
}

}  // namespace

void bind_memo(nb::module_& m) {
  bound_type = nb::type<Bound>();
  nb::class_<Memo>(m, "Memo").def(nb::init<>()).def("forget", &Memo::forget).def("__len__", &Memo::size);
  nb::class_<Signature>(m, "Signature").def(nb::init<nb::tuple, nb::dict, int, int, bool>());
  m.def("memoized", memoized, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
        nb::arg());
  m.def("in_default_float_mode", [](nb::callable call) -> nb::object {
    const DefaultFloatMode mode;
    return invoke(call);
  });
  m.attr("SEES_FRAME_HOOKS") = kSeesFrameHooks;
}

}  // namespace cuttpy
