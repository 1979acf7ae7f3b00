// What a Bound needs to give a call its bias, or an alpha for each channel. cuttpy/_engine/factors.py makes
// it.
#pragma once

#include "library.h"

namespace cuttpy {

// A number that read_factor takes, or a NumPy array with no dimensions that holds one.
bool read_number(nb::handle, std::complex<double>&);

struct FactorArrays {
  struct Source {
    // None for a number. Else (factor, x, stream) -> its values in the type of the arithmetic: a few, as a
    // NumPy array, or (their owner, the first's address, the bytes from each to the next).
    nb::object read;
    bool is_complex;
  };

  // The objects that must outlive the launch.
  struct Owners {
    nb::object alphas, biases;
  };

  Source alpha, bias;
  Offset part_bytes, length;  // of the arithmetic, and of the channels' axis
  Span dst_span;
  Channels channels;

  // `dst` is the address of the result's first item.
  Owners fill(Scaling&, nb::handle alpha, nb::handle bias, nb::handle x, nb::handle stream, Offset dst) const;
};

// With no factor arrays, alpha must be a number.
Scaling scaling_for(const FactorArrays*, nb::handle alpha, std::complex<double> beta);

void bind_factor_arrays(nb::module_&);

}  // namespace cuttpy
