#include "python.h"

namespace cuttpy {

void bind_inplace(nb::module_&) {}

}  // namespace cuttpy
