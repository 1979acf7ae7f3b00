// Runs launches, one for each line of its input. A block's threads are fibers that take turns, each
// running until it has to wait. So a missing barrier or wait always reads stale bytes.
#include "machine.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>

Dim threadIdx, blockIdx, blockDim;

namespace {

using Address = std::uintptr_t;
constexpr std::size_t kStackBytes = 64 << 10;

void require(bool holds, const char* what) {
  if (holds) return;
  std::cerr << what << " in block " << blockIdx.x << ", thread " << threadIdx.x << std::endl;
  _exit(1);
}

// A file mapped at a fixed address, of which only bytes `begin` to `end` may be touched.
struct Mapping {
  Address base, bytes, begin, end;

  Mapping() {
    std::string path;
    std::cin >> std::quoted(path) >> base >> bytes >> begin >> end;
    const int file = open(path.c_str(), O_RDWR);
    require(mmap((void*)base, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) == (void*)base,
            "no mapping");
    close(file);
    ASAN_POISON_MEMORY_REGION((void*)base, begin - base);
    ASAN_POISON_MEMORY_REGION((void*)end, base + bytes - end);
  }

  ~Mapping() {
    ASAN_UNPOISON_MEMORY_REGION((void*)base, begin - base);
    ASAN_UNPOISON_MEMORY_REGION((void*)end, base + bytes - end);
    munmap((void*)base, bytes);
  }
};

enum class State { running, at_barrier, at_shuffle, done };

struct Fiber {
  ucontext_t context;
  State state;
  std::vector<std::pair<char*, const char*>> copies;
  unsigned offered, received;
  std::vector<char> stack = std::vector<char>(kStackBytes);
};

std::vector<Fiber> fibers(512);
std::vector<char> shared, args;
const Mapping* source;
ucontext_t scheduler;
bool (*call_kernel)(const char*, std::uint64_t);

void pause_in(State state) {
  fibers[threadIdx.x].state = state;
  swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

void run_thread() {
  require(call_kernel(args.data(), args.size()), "arguments of the wrong size");
  fibers[threadIdx.x].state = State::done;
}

// Lets go every group of this size that is waiting, whole, in this state.
bool release(unsigned size, State state) {
  bool any = false;
  for (auto group = fibers.begin(); group != fibers.begin() + blockDim.x; group += size) {
    if (!std::all_of(group, group + size, [&](const Fiber& fiber) { return fiber.state == state; })) continue;
    for (unsigned i = 0; i < size; i++) {
      group[i].received = group[std::min(i + 1, size - 1)].offered;
      group[i].state = State::running;
    }
    any = true;
  }
  return any;
}

void run_block(bool has_barrier) {
  std::fill(shared.begin(), shared.end(), char(0xCD));
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = State::running;
    fiber.copies.clear();
    if (!has_barrier) {
      run_thread();
      continue;
    }
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.data(), 0, kStackBytes};
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, run_thread, 0);
  }
  do {
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
      if (fibers[threadIdx.x].state == State::running) swapcontext(&scheduler, &fibers[threadIdx.x].context);
  } while (release(32, State::at_shuffle) || release(blockDim.x, State::at_barrier));
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
    require(fibers[threadIdx.x].state == State::done, "a barrier or shuffle that others never reach");
}

}  // namespace

char* find_shared(unsigned address, unsigned bytes) {
  require(address % bytes == 0, "misaligned shared access");
  require(address >= kSharedBase && address - kSharedBase + std::size_t(bytes) <= shared.size(),
          "stray shared access");
  return shared.data() + (address - kSharedBase);
}

void start_copy(unsigned to, const char* from) {
  require(Address(from) % 16 == 0, "misaligned copy");
  require(Address(from) >= source->begin && Address(from) + 16 <= source->end, "stray copy");
  fibers[threadIdx.x].copies.emplace_back(find_shared(to, 16), from);
}

void finish_copies() {
  for (auto [to, from] : fibers[threadIdx.x].copies) std::memcpy(to, from, 16);
}

void wait_for_block() { pause_in(State::at_barrier); }

unsigned from_next_lane(unsigned value) {
  fibers[threadIdx.x].offered = value;
  pause_in(State::at_shuffle);
  return fibers[threadIdx.x].received;
}

int main() {
  for (std::string library, hex; std::cin >> std::quoted(library); std::cout << "done" << std::endl) {
    std::size_t shared_bytes, blocks;
    std::cin >> blockDim.x >> shared_bytes >> hex;
    require(blockDim.x % 32 == 0 && blockDim.x <= fibers.size() && shared_bytes <= 48 << 10, "bad launch");
    call_kernel = (decltype(call_kernel))dlsym(dlopen(library.c_str(), RTLD_NOW), "call_kernel");
    require(call_kernel, "no kernel");
    shared = std::vector<char>(shared_bytes);
    args.resize(hex.size() / 2);
    for (std::size_t i = 0; i < args.size(); i++)
      args[i] = char(std::stoi(hex.substr(2 * i, 2), nullptr, 16));
    const Mapping src, dst;
    source = &src;
    mprotect((void*)src.base, src.bytes, PROT_READ);
    for (std::cin >> blocks; blocks > 0; blocks--) {
      std::cin >> blockIdx.x;
      run_block(shared_bytes > 0);
    }
  }
}
