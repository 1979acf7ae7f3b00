// One kernel type as a shared library, called with the launch's own argument bytes.
#include CUTTPY_FILE

extern "C" bool call_kernel(const char* args, u64 bytes) {
  if (bytes != 16 + sizeof(Plan) + sizeof(Scaling)) return false;
  CUTTPY_ENTRY(load<const char*>(args), load<char*>(args + 8), load<Plan>(args + 16),
               load<Scaling>(args + 16 + sizeof(Plan)));
  return true;
}
