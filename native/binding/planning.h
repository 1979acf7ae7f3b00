#pragma once

#include "python.h"

namespace cuttpy {

// From an item size, and an Epilogue of Python's or None.
Items read_items(Offset size, nb::handle epilogue);

}  // namespace cuttpy
