// Stands in for libcuda.so.1. It keeps each thread's context as the driver does, and hands the work to
// callbacks of driver.py.
#include <cstddef>
#include <cstdint>
#include <vector>

namespace {

using Address = std::uint64_t;
constexpr int kInvalidValue = 1, kInvalidContext = 201;

thread_local std::vector<void*> contexts;
int primary;

}  // namespace

extern "C" {

int (*on_launch)(void* function, unsigned blocks, unsigned threads, unsigned shared_bytes, void** arguments);
int (*on_copy)(Address to, Address from, std::size_t bytes);
int (*on_fill)(Address to, unsigned char value, std::size_t bytes);
const char* last_error;

int cuInit(unsigned) { return 0; }
int cuDeviceGet(int* device, int number) { return *device = number; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &primary, 0; }
int cuCtxGetDevice(int* device) { return *device = 0, contexts.empty() ? kInvalidContext : 0; }
int cuCtxPushCurrent_v2(void* context) { return contexts.push_back(context), 0; }
int cuCtxPopCurrent_v2(void**) { return contexts.pop_back(), 0; }
int cuGetErrorString(int, const char** text) { return *text = last_error, 0; }
int cuStreamIsCapturing(void*, int* status) { return *status = 0; }
int cuEventCreate(void**, unsigned) { return 0; }
int cuEventRecord(void*, void*) { return 0; }
int cuStreamWaitEvent(void*, void*, unsigned) { return 0; }
int cuEventDestroy_v2(void*) { return 0; }

int cuLaunchKernel(void* function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,
                   unsigned tz, unsigned shared_bytes, void*, void** arguments, void**) {
  if (!blocks || y * z * ty * tz != 1) return kInvalidValue;
  return contexts.empty() ? kInvalidContext : on_launch(function, blocks, threads, shared_bytes, arguments);
}

int cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t bytes, void*) {
  return contexts.empty() ? kInvalidContext : on_copy(to, from, bytes);
}

int cuMemsetD8Async(Address to, unsigned char value, std::size_t bytes, void*) {
  return contexts.empty() ? kInvalidContext : on_fill(to, value, bytes);
}
}
