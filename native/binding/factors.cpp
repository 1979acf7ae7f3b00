#include "factors.h"

#include <nanobind/stl/complex.h>

namespace cuttpy {
namespace {

std::complex<double> to_number(nb::handle given) {
  std::complex<double> value;
  return read_number(given, value) ? value : nb::cast<std::complex<double>>(given);
}

Factor hold_number(FactorValues& table, Offset part_bytes, std::complex<double> value) {
  if (part_bytes == 8) {
    table.few64[0] = value.real(), table.few64[1] = value.imag();
  } else {
    table.few32[0] = float(value.real()), table.few32[1] = float(value.imag());
  }
  return value.imag() != 0 ? kComplex : kReal;
}

// `values` is what the source's reader gave. It may be replaced by a copy that `written` does not meet.
void hold_values(FactorValues& table, const FactorArrays::Source& source, nb::object& values, Span written,
                 bool on_host) {
  table.first = source.first;
  table.format = source.format;
  if (PyArray_Check(values.ptr())) {
    PyArrayObject* const few = as_array(values);
    if (PyArray_NBYTES(few) > kFewFactorBytes) throw std::length_error("too many factors to pass by value");
    std::memcpy(table.few64, PyArray_DATA(few), PyArray_NBYTES(few));
    return;
  }
  const Span read = source.span.at(to_offset(values[1]));
  table.is_far = true;
  table.first += read.low - source.span.low;
  if (!read.meets(written)) return;
  if (!on_host) throw nb::value_error("alpha or bias lies in the memory of out; pass a copy of it");
  values = nb::bytes(reinterpret_cast<const char*>(read.low), read.bytes());
  table.first += Offset(PyBytes_AS_STRING(values.ptr())) - read.low;
}

}  // namespace

bool read_number(nb::handle object, std::complex<double>& value) {
  if (read_factor(object.ptr(), value)) return true;
  if (!PyArray_CheckExact(object.ptr()) || PyArray_NDIM(as_array(object))) return false;
  return read_factor(checked(PyArray_ToScalar(PyArray_DATA(as_array(object)), as_array(object))).ptr(),
                     value);
}

Scaling scaling_for(const FactorArrays* factors, nb::handle alpha, std::complex<double> beta) {
  return make_scaling(factors && !factors->alpha.read.is_none() ? 1.0 : to_number(alpha), beta);
}

FactorArrays::Owners FactorArrays::fill(Scaling& scaling, nb::handle given_alpha, nb::handle given_bias,
                                        nb::handle x, nb::handle stream, Offset dst) const {
  Owners owners;
  auto hold = [&](FactorValues& table, const Source& source, nb::handle given, nb::object& owner) {
    owner = invoke(source.read, given, x, stream);
    hold_values(table, source, owner, dst_span.at(dst), on_host);
    return source.is_complex ? kComplex : kReal;
  };
  scaling.alpha_kind = alpha.read.is_none() ? hold_number(scaling.alphas, part_bytes, to_number(given_alpha))
                                            : hold(scaling.alphas, alpha, given_alpha, owners.alphas);
  if (bias.read.is_none()) {
    const std::complex<double> number = given_bias.is_none() ? 0.0 : to_number(given_bias);
    scaling.bias_kind = hold_number(scaling.biases, part_bytes, number == 0.0 ? -0.0 : number);
    scaling.has_bias = number != 0.0;
  } else {
    scaling.bias_kind = hold(scaling.biases, bias, given_bias, owners.biases);
    scaling.has_bias = true;
  }
  scaling.channels = channels;
  scaling.channels.origin = dst + dst_span.low;
  return owners;
}

void bind_factor_arrays(nb::module_& m) {
  m.attr("MOST_LEVELS") = kMostLevels;
  m.attr("FEW_FACTOR_BYTES") = kFewFactorBytes;
  nb::dict formats;
#define CUTTPY_ENTER(name) formats[#name] = int(FactorFormat::name);
  CUTTPY_FACTOR_FORMATS(CUTTPY_ENTER)
#undef CUTTPY_ENTER
  m.attr("FACTOR_FORMATS") = formats;
  nb::class_<FactorArrays>(m, "FactorArrays")
      .def("__init__", [](FactorArrays* self, nb::tuple alpha, nb::tuple bias, Offset part_bytes,
                          bool on_host, nb::handle channels) {
        auto source = [&](nb::tuple given, int k) {
          return FactorArrays::Source{given[0],
                                      nb::cast<bool>(given[1]),
                                      FactorFormat(to_offset(given[2])),
                                      {to_offset(given[3]), to_offset(given[4])},
                                      to_offset(channels.attr("firsts")[k])};
        };
        auto number = [&](const char* name) { return to_offset(channels.attr(name)); };
        Channels found = {};
        found.cycle = u32(number("cycle"));
        for (nb::handle level : channels.attr("levels")) {
          if (found.count == kMostLevels) throw std::length_error("too many levels");
          found.add(to_offset(level[0]), to_offset(level[1]), to_offset(level[2]), number("itemsize"));
        }
        new (self) FactorArrays{
            source(alpha, 0), source(bias, 1), part_bytes, on_host, {number("low"), number("high")}, found};
      });
}

}  // namespace cuttpy
