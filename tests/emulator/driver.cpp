// Stands in for libcuda.so.1. It keeps each thread's context as the driver does, and hands the work to
// callbacks of driver.py.
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace {

using Address = std::uint64_t;
constexpr int kInvalidValue = 1, kInvalidContext = 201;

thread_local std::vector<void*> contexts;
thread_local int capture_mode;
char primaries[2];  // the address of each is a device's context
std::atomic<Address> events;

}  // namespace

extern "C" {

int (*on_launch)(void* function, unsigned blocks, unsigned threads, unsigned shared_bytes, void** arguments,
                 void* stream);
int (*on_copy)(Address to, Address from, std::size_t bytes);
int (*on_fill)(Address to, unsigned char value, std::size_t bytes);
int (*on_record)(Address event, void* stream);
int (*on_elapsed)(float* milliseconds, Address start, Address stop, int capture_mode);
const char* last_error;
void* capturing_stream;
std::atomic<int> live_events;

int cuInit(unsigned) { return 0; }
int cuDeviceGet(int* device, int number) { return *device = number, 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return *context = primaries + device, 0; }
int cuCtxPushCurrent_v2(void* context) { return contexts.push_back(context), 0; }
int cuCtxPopCurrent_v2(void**) { return contexts.pop_back(), 0; }
int cuGetErrorString(int, const char** text) { return *text = last_error, 0; }
int cuStreamIsCapturing(void* stream, int* status) { return *status = stream == capturing_stream, 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), 0; }
int cuEventCreate(Address* event, unsigned) { return *event = ++events, live_events++, 0; }
int cuEventRecord(Address event, void* stream) { return on_record(event, stream); }
int cuStreamWaitEvent(void*, void*, unsigned) { return 0; }
int cuEventDestroy_v2(void*) { return live_events--, 0; }

int cuEventElapsedTime(float* milliseconds, Address start, Address stop) {
  return on_elapsed(milliseconds, start, stop, capture_mode);
}

int cuCtxGetDevice(int* device) {
  if (contexts.empty()) return kInvalidContext;
  return *device = int(static_cast<char*>(contexts.back()) - primaries), 0;
}

int cuCtxSetCurrent(void* context) {
  if (!contexts.empty()) contexts.pop_back();
  return cuCtxPushCurrent_v2(context);
}

int cuLaunchKernel(void* function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,
                   unsigned tz, unsigned shared_bytes, void* stream, void** arguments, void**) {
  if (!blocks || y * z * ty * tz != 1) return kInvalidValue;
  return contexts.empty() ? kInvalidContext
                          : on_launch(function, blocks, threads, shared_bytes, arguments, stream);
}

int cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t bytes, void*) {
  return contexts.empty() ? kInvalidContext : on_copy(to, from, bytes);
}

int cuMemsetD8Async(Address to, unsigned char value, std::size_t bytes, void*) {
  return contexts.empty() ? kInvalidContext : on_fill(to, value, bytes);
}
}
