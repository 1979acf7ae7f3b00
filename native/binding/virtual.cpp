// Runs a call that has a virtual array, for a Bound. cuttpy/_engine/schedules/virtual.py sets it up.
#include "virtual.h"

#include <nanobind/stl/complex.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "../batch/overlap.h"
#include "../virtual/cuda.h"
#include "../virtual/host.h"
#include "bound.h"
#include "operand_list.h"
#include "planning.h"

#include "../../kernels/batch.cuh"

namespace cuttpy {
namespace {

using pieces::kResult;
using pieces::Node;
using Numbering = std::vector<Offset>;

const Scaling kNoFactors = make_scaling(1, 0);

Numbering to_vector(nb::handle numbers) {
  const nb::object items = checked(PySequence_Tuple(numbers.ptr()));
  Numbering found(PyTuple_GET_SIZE(items.ptr()));
  for (std::size_t i = 0; i < found.size(); i++) found[i] = to_offset(PyTuple_GET_ITEM(items.ptr(), i));
  return found;
}

// A Virtual knows the shapes that its arrays had when it was made, and a library may resize one in place.
void check_unchanged(bool is_unchanged) {
  if (!is_unchanged) throw nb::value_error("an array has changed its shape since the virtual array was made");
}

nb::bytes to_bytes(const std::vector<char>& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

}  // namespace

class VirtualCopy {
 public:
  // A call's addresses are those of the input's operands, and then those of a virtual `out`.
  nb::object run(const Bound&, const Arguments&);

  // Whether only Python can tell if an array that is written overlaps another.
  bool may_overlap(const Offset* addresses, Offset dst);

  // These were measured on the host, where a copy has a Program. A GPU's copies are smaller.
  Offset approximate_bytes() const {
    constexpr Offset kCopyBytes = 8 << 10, kOperandBytes = 128;
    return kCopyBytes * (plan_.copies.size() + 1) + kOperandBytes * (sources_.size() + targets_.size()) +
           plan_.constants.size();
  }

 private:
  friend void bind_virtual(nb::module_&);
  class Reader;
  struct Prepared;

  void prepare(Prepared&, const Arguments&, Offset dst) const;
  std::vector<pieces::Launch> pack(Prepared&, const Arguments&);
  void place(const Offset* addresses, Offset dst);

  pieces::Plan plan_;
  std::unique_ptr<pieces::HostCopies> on_host_;
  std::unique_ptr<pieces::GpuCopies> on_gpu_;
  std::vector<FactorArrays> factors_;  // by Kind::factors

  // The arrays that are read and those that are written, with an item's bytes as one more axis.
  batch::Layouts sources_{1}, targets_{1};
  std::vector<int> source_operands_, target_operands_;

  nb::object refuse_indices_;  // (a take's number, the bytes of its indices). It raises an error.
  nb::object written_;         // (the members of out)
  nb::object load_;            // (the numbers of some kinds, parameter bytes) -> that kernel's handle
  nb::object upload_;          // (bytes, x, stream) -> (their owner on the device, their address)
  std::vector<Offset> kernels_;
};

// Turns trees into pieces. It meets operands and fills in the order of Python's lists of them.
class VirtualCopy::Reader {
 public:
  // Each of `samples` has a Layout; a member's kind, or for indices, whether they are signed; and the unit of
  // its library's strides. With no `listed`, every operand is a sample.
  // Each of `fills` says whether it is an operand, and has an offset among the constants, a kind and strides.
  Reader(VirtualCopy& copy, const OperandList* listed, nb::list samples, nb::list fills)
      : copy_(copy), listed_(listed), fills_(fills) {
    for (nb::handle sample : samples) {
      samples_.push_back(describe(0, sample[0], to_offset(sample[1])));
      stride_bytes_.push_back(to_offset(sample[2]));
    }
  }

  pieces::Array read(nb::handle tree, bool for_writing) {
    if (!VirtualNode::is_one(tree.ptr())) {
      const Operand& member = next(for_writing);
      return copy_.plan_.strided({member.number, 0}, member.detail, member.shape, member.strides);
    }
    const VirtualNode node(tree);
    const Numbering shape = to_vector(node.shape);
    pieces::Array array = read_node(node, shape, for_writing);
    check_unchanged(array.shape == shape);
    return array;
  }

  pieces::Array read_node(const VirtualNode& node, const Numbering& shape, bool for_writing) {
    pieces::Plan& plan = copy_.plan_;
    const Numbering numbers = to_vector(node.numbers);
    std::vector<pieces::Array> parts;
    parts.reserve(PyTuple_GET_SIZE(node.parts.ptr()));
    Numbering own;
    for (nb::handle part : node.parts) {
      own = parts.emplace_back(read(part, for_writing)).shape;
      check_unchanged(own.size() + (node.kind == Node::stack) == shape.size());
      if (node.kind == Node::stack) own.insert(own.begin() + numbers.at(0), 1);
      if (node.kind != Node::stack && node.kind != Node::concatenate) continue;
      own.at(numbers.at(0)) = shape[numbers[0]];
      check_unchanged(own == shape);
    }
    switch (node.kind) {
      case Node::pad:
        return pad(std::move(parts.at(0)), numbers, for_writing);
      case Node::roll:
        return plan.roll(std::move(parts.at(0)), numbers);
      case Node::take: {
        const Operand& indices = next(false);
        check_unchanged(indices.shape.size() == 1);
        const pieces::Take take = {indices.number,
                                   indices.shape.at(0),
                                   indices.strides.at(0),
                                   indices.item_bytes,
                                   parts.at(0).shape.at(numbers.at(0)),
                                   bool(indices.detail),
                                   indices.on_host,
                                   for_writing};
        return plan.take(std::move(parts[0]), numbers[0], take);
      }
      default:
        return plan.concatenate(std::move(parts), numbers.at(0), node.kind == Node::stack);
    }
  }

  // For an `out` that is an ordinary array, or a fresh result.
  pieces::Array read_result(nb::handle layout, bool is_given) {
    const Operand result = describe(kResult, layout, 0);
    if (is_given) remember(result, true);
    return copy_.plan_.strided({kResult, 0}, 0, result.shape, result.strides);
  }

 private:
  struct Operand {
    int number, detail;
    Numbering shape, strides;
    Offset item_bytes;
    bool on_host;
  };

  static Operand describe(int number, nb::handle layout, int detail) {
    return {number,
            detail,
            to_vector(layout[0]),
            to_vector(layout[1]),
            to_offset(layout[3]),
            !PyUnicode_CompareWithASCIIString(nb::object(layout[4]).ptr(), "cpu")};
  }

  void remember(const Operand& operand, bool is_written) {
    Extents shape(operand.shape.data(), operand.shape.data() + operand.shape.size());
    Extents strides(operand.strides.data(), operand.strides.data() + operand.strides.size());
    shape.push(operand.item_bytes), strides.push(1);
    (is_written ? copy_.targets_ : copy_.sources_).add(0, shape, strides);
    (is_written ? copy_.target_operands_ : copy_.source_operands_).push_back(operand.number);
  }

  // The result holds until the next call.
  const Operand& next(bool is_written) {
    const OperandList::Entry* const entry = listed_ ? &listed_->entries.at(read_operands_) : nullptr;
    const int sample = entry ? entry->sample : read_operands_;
    last_ = samples_.at(sample);
    last_.number = read_operands_++;
    if (entry && !entry->is_sample) {
      last_.shape = entry->shape, last_.strides = entry->strides;
      for (Offset& stride : last_.strides) stride *= stride_bytes_[sample];
    }
    remember(last_, is_written);
    return last_;
  }

  pieces::Array pad(pieces::Array array, const Numbering& widths, bool for_writing) {
    const nb::object entry = fills_[read_fills_++];
    const bool is_operand = to_offset(entry[0]);
    const pieces::Place place = {is_operand ? read_operands_ : pieces::kConstants, to_offset(entry[1])};
    const Numbering fill_shape = is_operand ? next(false).shape : Numbering();
    if (for_writing) return copy_.plan_.pad(std::move(array), widths, nullptr);
    Numbering shape = array.shape;
    for (std::size_t axis = 0; axis < shape.size(); axis++)
      shape[axis] += widths.at(2 * axis) + widths.at(2 * axis + 1);
    check_unchanged(fill_shape.size() <= shape.size() &&
                    std::equal(fill_shape.rbegin(), fill_shape.rend(), shape.rbegin(),
                               [](Offset own, Offset padded) { return own == 1 || own == padded; }));
    Numbering strides = to_vector(entry[3]);
    check_unchanged(strides.size() <= shape.size());
    strides.insert(strides.begin(), shape.size() - strides.size(), 0);
    const pieces::Array fill = copy_.plan_.strided(place, to_offset(entry[2]), shape, strides);
    return copy_.plan_.pad(std::move(array), widths, &fill);
  }

  VirtualCopy& copy_;
  const OperandList* listed_;
  std::vector<Operand> samples_;
  Numbering stride_bytes_;
  Operand last_;
  nb::list fills_;
  int read_operands_ = 0, read_fills_ = 0;
};

// What one call has made, and keeps until its work has been started.
struct VirtualCopy::Prepared {
  Prepared() {}

  pieces::Operands operands;
  std::vector<Offset> indices;
  Scaling scalings[2];
  FactorArrays::Owners factor_owners[2];
  nb::object uploaded;
};

void VirtualCopy::prepare(Prepared& prepared, const Arguments& call, Offset dst) const {
  pieces::Operands& operands = prepared.operands;
  operands.addresses = call.inputs;
  operands.result = dst;
  Offset total = 0;
  for (const pieces::Take& take : plan_.takes) total += take.on_host * take.count;
  prepared.indices.reserve(total);
  for (const pieces::Take& take : plan_.takes) {
    const Offset address = call.inputs[take.operand];
    operands.indices.push_back(take.on_host ? Offset(prepared.indices.data() + prepared.indices.size())
                                            : address);
    if (!take.on_host && take.count && (address | (take.count > 1 ? take.stride : 0)) % take.item_bytes)
      throw nb::value_error(
          "on a GPU, the address and stride of indices must be multiples of their item size");
    if (!take.on_host || read_indices(take, address, prepared.indices)) continue;
    std::vector<char> given(take.count * take.item_bytes);
    for (Offset i = 0; i < take.count; i++)
      std::memcpy(&given[i * take.item_bytes], reinterpret_cast<const char*>(address + i * take.stride),
                  take.item_bytes);
    invoke(refuse_indices_, nb::int_(&take - plan_.takes.data()), to_bytes(given));
    throw nb::value_error("the indices changed during the call");
  }

  operands.scalings[0] = &kNoFactors;
  operands.scalings[1] = operands.scalings[2] = &call.scaling;
  for (std::size_t k = 0; k < factors_.size(); k++) {
    prepared.factor_owners[k] = factors_[k].fill(prepared.scalings[k] = call.scaling, call.alpha, call.bias,
                                                 call.x, call.stream, dst);
    operands.scalings[k + 1] = &prepared.scalings[k];
  }
  // FactorArrays has compared the factors with an ordinary result only.
  for (std::size_t k = 0; k < factors_.size() && plan_.has_virtual_out; k++)
    for (Offset i = 0; i < targets_.size(); i++)
      if (factors_[k].reads_from(prepared.scalings[k],
                                 targets_[i].span().at(call.inputs[target_operands_[i]])))
        throw nb::value_error("alpha or bias lies in the memory of out; pass a copy of it");
}

std::vector<pieces::Launch> VirtualCopy::pack(Prepared& prepared, const Arguments& call) {
  const std::vector<char> values = on_gpu_->host_values(prepared.operands);
  if (!on_gpu_->needs_upload) return on_gpu_->pack(prepared.operands, values, 0);
  prepared.uploaded = invoke(upload_, to_bytes(values), call.x, call.stream);
  return on_gpu_->pack(prepared.operands, values, to_offset(prepared.uploaded[1]));
}

nb::object VirtualCopy::run(const Bound& bound, const Arguments& call) {
  const bool is_fresh = call.out.is_none();
  Offset dst = call.dst;
  nb::object result = is_fresh ? bound.allocate(call, dst) : nb::borrow(call.out);

  // Whatever can be refused is, before anything is written.
  Prepared prepared;
  prepare(prepared, call, dst);
  if (on_host_) {
    const int threads = on_host_->shares() ? bound.library->threads(bound.threads) : 1;
    auto run = [&] { on_host_->run(prepared.operands, threads); };
    plan_.bytes < kReleaseGilBytes ? run() : without_gil(run);
  } else {
    const Stream stream = bound.library->stream(call.stream, nb::inst_ptr<Gpu>(bound.gpu)->number);
    std::vector<pieces::Launch> launches = pack(prepared, call);
    std::vector<Offset> functions;
    for (const pieces::Launch& launch : launches) {
      Offset& kernel = kernels_[2 * launch.group + (launch.parameter_bytes == kWideParameterBytes)];
      if (!kernel)
        kernel = to_offset(
            invoke(load_, nb::cast(on_gpu_->groups[launch.group]), nb::int_(launch.parameter_bytes)));
      functions.push_back(kernel);
    }
    const Numbering others = bound.other_streams
                                 ? to_vector(invoke(bound.other_streams, call.x, call.out, nb::int_(stream)))
                                 : Numbering();
    on_gpu(bound.gpu, [&](Device& device) {
      for (Stream other : others) device.order(other, stream);
      for (std::size_t i = 0; i < launches.size(); i++) {
        pieces::Launch& launch = launches[i];
        void* arguments[] = {&dst, &dst, launch.plan.data()};
        device.start(reinterpret_cast<void*>(functions[i]), launch.blocks, launch.threads,
                     launch.shared_bytes, arguments, stream);
      }
      for (Stream other : others) device.order(stream, other);
    });
  }
  if (!written_.is_none()) invoke(written_, VirtualNode::members(result));
  return result;
}

void VirtualCopy::place(const Offset* addresses, Offset dst) {
  for (Offset i = 0; i < sources_.size(); i++) sources_.addresses[i] = addresses[source_operands_[i]];
  for (Offset i = 0; i < targets_.size(); i++)
    targets_.addresses[i] = target_operands_[i] == kResult ? dst : addresses[target_operands_[i]];
}

bool VirtualCopy::may_overlap(const Offset* addresses, Offset dst) {
  place(addresses, dst);
  bool may = false;
  if (targets_.size() == 1) {
    const Span written = targets_[0].span().at(targets_.addresses[0]);
    for (Offset i = 0; i < sources_.size(); i++)
      may |= sources_[i].span().at(sources_.addresses[i]).meets(written);
    if (!std::exchange(may, false)) return false;
  }
  batch::find_overlaps(sources_, targets_, [&](Offset, Offset, bool) { may = true; });
  return may;
}

void bind_virtual(nb::module_& m) {
  using pieces::GpuCopies;
  m.attr("MOST_PIECES") = pieces::kMostPieces;
  nb::class_<VirtualCopy>(m, "VirtualCopy")
      .def(nb::init<>())
      .def(
          "add_kind",
          [](VirtualCopy& self, Offset item_bytes, nb::handle epilogue, int factors) {
            self.plan_.kinds.push_back({read_items(item_bytes, epilogue), factors});
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def("add_factor_arrays",
           [](VirtualCopy& self, const FactorArrays& factors) { self.factors_.push_back(factors); })
      // `result` is the Layout of the result, as the factors see it, and `at_strides` are those of its parts.
      // `target` is a Machine, or for a GPU, whether its kernels take the larger size of parameter, and an
      // SM's bytes of shared memory.
      .def(
          "lower",
          [](VirtualCopy& self, nb::handle x, nb::handle out, const OperandList* listed, nb::list samples,
             nb::list fills, nb::bytes constants, nb::handle arrangement, nb::handle result,
             nb::handle at_strides, Offset bytes, bool factors_vary, nb::handle target) {
            pieces::Plan& plan = self.plan_;
            const bool on_gpu = PyTuple_Check(target.ptr()), wide = on_gpu && nb::cast<bool>(target[0]);
            plan.constants.assign(constants.c_str(), constants.c_str() + constants.size());
            plan.bytes = bytes;
            plan.factors_vary = factors_vary;
            plan.has_virtual_out = VirtualNode::is_one(out.ptr());
            if (on_gpu) plan.most_members = GpuCopies::most_members(wide);
            VirtualCopy::Reader reader(self, listed, samples, fills);
            const pieces::Array source = reader.read(x, false);
            const pieces::Array written =
                plan.has_virtual_out ? reader.read(out, true) : reader.read_result(result, !out.is_none());
            auto numbers = [&](const char* name) { return to_vector(arrangement.attr(name)); };
            if (bytes)
              plan.join(source, written,
                        {numbers("parts"), numbers("splits"), numbers("axes"), numbers("merges")},
                        to_vector(at_strides));
            if (on_gpu) {
              self.on_gpu_ = std::make_unique<GpuCopies>(plan, wide, to_offset(target[1]));
              self.kernels_.resize(2 * self.on_gpu_->groups.size());
            } else {
              self.on_host_ = std::make_unique<pieces::HostCopies>(plan, nb::cast<const Machine&>(target));
            }
          },
          nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def_rw("refuse_indices", &VirtualCopy::refuse_indices_)
      .def_rw("written", &VirtualCopy::written_, nb::arg().none())
      .def_rw("load", &VirtualCopy::load_)
      .def_rw("upload", &VirtualCopy::upload_)
      .def_prop_ro("copies", [](const VirtualCopy& self) { return self.plan_.copies.size(); })
      .def_prop_ro("lookups",
                   [](const VirtualCopy& self) {
                     Offset count = 0;
                     for (const pieces::Copy& copy : self.plan_.copies)
                       count +=
                           copy.ends[pieces::kFrom].lookups.size() + copy.ends[pieces::kTo].lookups.size();
                     return count;
                   })
      .def_prop_ro("buffer_bytes",
                   [](const VirtualCopy& self) { return self.on_host_ ? self.on_host_->buffer_bytes() : 0; })
      // The operands that are written, and whose items may overlap one another.
      .def("not_nested",
           [](const VirtualCopy& self) {
             Numbering numbers;
             for (Offset i = 0; i < self.targets_.size(); i++)
               if (self.target_operands_[i] >= 0 && !batch::nests(self.targets_[i]))
                 numbers.push_back(self.target_operands_[i]);
             return numbers;
           })
      // It calls doubt(an operand that is written, another) for each pair that may overlap. A number below 0
      // stands for an ordinary `out`.
      .def("find_overlaps",
           [](VirtualCopy& self, const Numbering& addresses, Offset dst, nb::handle doubt) {
             self.place(addresses.data(), dst);
             batch::find_overlaps(
                 self.sources_, self.targets_, [&](Offset target, Offset other, bool is_target) {
                   invoke(doubt, nb::int_(self.target_operands_[target]),
                          nb::int_((is_target ? self.target_operands_ : self.source_operands_)[other]));
                 });
           })
      .def(
          "run",
          [](VirtualCopy& self, const Bound& bound, nb::handle x, const Numbering& addresses, nb::handle out,
             Offset dst, nb::handle stream, nb::handle alpha, std::complex<double> beta, nb::handle bias) {
            const Scaling scaling =
                scaling_for(self.factors_.empty() ? nullptr : &self.factors_[0], alpha, beta);
            return self.run(bound, {x, out, stream, addresses.data(), dst, scaling, alpha, bias});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(),
          nb::arg(), nb::arg().none())
      // Each has the kinds of its kernel, its parameter bytes, blocks, threads and shared bytes, and its
      // plan.
      .def("launches", [](VirtualCopy& self, const Numbering& addresses, Offset dst, nb::handle alpha,
                          std::complex<double> beta, nb::handle bias) {
        const Scaling scaling = scaling_for(self.factors_.empty() ? nullptr : &self.factors_[0], alpha, beta);
        const Arguments call = {Py_None, Py_None, Py_None, addresses.data(), dst, scaling, alpha, bias};
        VirtualCopy::Prepared prepared;
        self.prepare(prepared, call, dst);
        nb::list listed;
        for (const pieces::Launch& launch : self.pack(prepared, call))
          listed.append(nb::make_tuple(self.on_gpu_->groups[launch.group], launch.parameter_bytes,
                                       launch.blocks, launch.threads, launch.shared_bytes,
                                       to_bytes(launch.plan)));
        return listed;
      });
}

// Bound knows no more of a VirtualCopy than these.
Offset Bound::virtual_bytes() const { return nb::inst_ptr<VirtualCopy>(virtual_copy)->approximate_bytes(); }

nb::object Bound::run_virtual(const Arguments& call) const {
  return nb::inst_ptr<VirtualCopy>(virtual_copy)->run(*this, call);
}

bool Bound::virtual_may_overlap(const Offset* inputs, Offset out) const {
  return nb::inst_ptr<VirtualCopy>(virtual_copy)->may_overlap(inputs, out);
}

}  // namespace cuttpy
