// One kernel type as a shared library, called with the launch's own argument bytes.
#include CUTTPY_FILE

extern "C" bool call_kernel(const char* args, u64 bytes) {
  if (bytes != 16 + sizeof(Plan)) return false;
  CUTTPY_ENTRY(load<const char*>(args), load<char*>(args + 8), load<Plan>(args + 16));
  return true;
}
