#include "python.h"

namespace cuttpy {

void bind_batch(nb::module_&) {}

}  // namespace cuttpy
