// The Python module. It words no error about an argument: where a call is not plainly right, it declines,
// and Python looks into it.
#define CUTTPY_IMPORTS_NUMPY
#include "virtual.h"

NB_MODULE(_cuttpy_native, m) {
  using namespace cuttpy;
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::set_leak_warnings(false);  // daemon threads may hold plans until the very end
  bind_planning(m);
  bind_programs(m);
  bind_launches(m);
  bind_library(m);
  bind_executable(m);
  bind_bound(m);
  bind_memo(m);
  bind_key(m);
  bind_dlpack(m);
  bind_layouts(m);
  bind_batch(m);
  bind_sum(m);
  bind_virtual_nodes(m);
  bind_builders(m);
  bind_operand_list(m);
  bind_virtual(m);
  bind_inplace(m);
  bind_nibbles(m);
}
