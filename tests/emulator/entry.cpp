// One kernel type as a shared library, called with the launch's own argument bytes.
#include CUTTPY_FILE

extern "C" u64 plan_bytes() { return sizeof(Plan); }

extern "C" void call_kernel(const char* args) {
  static_assert(sizeof(Plan) + 16 <= 32764, "no driver takes more");
  CUTTPY_ENTRY(load<const char*>(args), load<char*>(args + 8), *reinterpret_cast<const Plan*>(args + 16));
}
