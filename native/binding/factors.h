// What a Bound needs to give a call its bias, or an alpha that is an array. cuttpy/_engine/factors.py makes
// it.
#pragma once

#include "library.h"

namespace cuttpy {

// A number that read_factor takes, or a NumPy array with no dimensions that holds one.
bool read_number(nb::handle, std::complex<double>&);

struct FactorArrays {
  struct Source {
    // None for a number. Else (factor, x, stream) -> a few values in the type of the arithmetic, as a NumPy
    // array; or the owner of any values, and the address of the first.
    nb::object read;
    bool is_complex;
    FactorFormat format;
    Span span;     // from that address
    Offset first;  // from there to the value for the result's lowest byte
  };

  // The objects that must outlive the launch.
  struct Owners {
    nb::object alphas, biases;
  };

  Source alpha, bias;
  Offset part_bytes;  // of the arithmetic
  bool on_host;
  Span dst_span;
  Channels channels;

  // `dst` is the address of the result's first item.
  Owners fill(Scaling&, nb::handle alpha, nb::handle bias, nb::handle x, nb::handle stream, Offset dst) const;

  // Whether a Scaling that this has filled reads any of these bytes.
  bool reads_from(const Scaling& scaling, Span bytes) const {
    auto meets = [&](const FactorValues& values, const Source& source) {
      return values.is_far && source.span.at(values.first - source.first).meets(bytes);
    };
    return meets(scaling.alphas, alpha) || meets(scaling.biases, bias);
  }
};

// With no factor arrays, alpha must be a number.
Scaling scaling_for(const FactorArrays*, nb::handle alpha, std::complex<double> beta);

void bind_factor_arrays(nb::module_&);

}  // namespace cuttpy
