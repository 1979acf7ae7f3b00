#include "python.h"

namespace cuttpy {

void bind_sum(nb::module_&) {}

}  // namespace cuttpy
