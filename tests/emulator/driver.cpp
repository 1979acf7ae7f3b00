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
int (*on_copy)(Address to, Address from, std::size_t bytes, void* stream);
int (*on_fill)(Address to, unsigned char value, std::size_t bytes, void* stream);
int (*on_record)(Address event, void* stream);
int (*on_elapsed)(float* milliseconds, Address start, Address stop, int capture_mode);
// This takes the calls that only transfers make, by name. Each has at most four arguments that matter.
int (*on_call)(const char* name, Address, Address, Address, Address);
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
int cuStreamWaitEvent(Address stream, Address event) { return on_call("order", stream, event, 0, 0); }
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

int cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t bytes, void* stream) {
  return contexts.empty() ? kInvalidContext : on_copy(to, from, bytes, stream);
}

int cuMemsetD8Async(Address to, unsigned char value, std::size_t bytes, void* stream) {
  return contexts.empty() ? kInvalidContext : on_fill(to, value, bytes, stream);
}

static int call(const char* name, Address a, Address b = 0, Address c = 0, Address d = 0) {
  return contexts.empty() ? kInvalidContext : on_call(name, a, b, c, d);
}

int cuStreamCreate(Address out, unsigned flags) { return call("create_stream", out, flags); }
int cuStreamSynchronize(Address stream) { return call("wait_for_stream", stream, capture_mode); }
int cuEventSynchronize(Address event) { return call("wait_for_event", event, capture_mode); }
int cuMemHostAlloc(Address out, Address bytes) { return call("allocate_pinned", out, bytes, capture_mode); }
int cuMemFreeHost(Address memory) { return call("free_pinned", memory); }
int cuPointerGetAttribute(Address out, int what, Address memory) {
  return call("describe", out, what, memory);
}

int cuMemcpyHtoDAsync_v2(Address to, Address from, Address bytes, Address stream) {
  return call("up", to, from, bytes, stream);
}

int cuMemcpyDtoHAsync_v2(Address to, Address from, Address bytes, Address stream) {
  return call("down", to, from, bytes, stream);
}

int cuMemcpyPeerAsync(Address to, void* target, Address from, void* source, Address bytes, Address stream) {
  return target == source ? kInvalidContext : call("across", to, from, bytes, stream);
}
}
