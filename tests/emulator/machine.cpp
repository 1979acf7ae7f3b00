// Runs launches, one for each line of its input, and answers each with the size of the kernel's plan and, if
// asked, the traffic of its last block. A launch of no threads only asks for the size. A block's threads are
// fibers that take turns, each running until it has to wait. So a missing barrier or wait always reads stale
// bytes.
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
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

Dim threadIdx, blockIdx, blockDim;

namespace {

using Address = std::uintptr_t;
// Under ASan, a kernel has two copies of its parameters on the stack.
constexpr std::size_t kStackBytes = 96 << 10;

void require(bool holds, const char* what) {
  if (holds) return;
  std::cerr << what << " in block " << blockIdx.x << ", thread " << threadIdx.x << std::endl;
  _exit(1);
}

// Pages of a file at fixed addresses, of which only some spans may be touched.
class Memory {
 public:
  Memory() {
    std::string path;
    std::size_t count;
    std::cin >> std::quoted(path) >> count;
    const int file = open(path.c_str(), O_RDWR);
    for (Address begin, end, place; count-- && std::cin >> begin >> end >> place;) {
      void* const mapped = mmap((void*)begin, end - begin, PROT_READ | PROT_WRITE, MAP_SHARED, file, place);
      require(mapped == (void*)begin, "no mapping");
      pages_.emplace_back(begin, end);
    }
    close(file);
    std::cin >> count;
    for (Address begin, end; count-- && std::cin >> begin >> end;) spans_.emplace_back(begin, end);
    std::sort(spans_.begin(), spans_.end());
    for_each_gap([](Address begin, Address end) { ASAN_POISON_MEMORY_REGION((void*)begin, end - begin); });
  }

  ~Memory() {
    for_each_gap([](Address begin, Address end) { ASAN_UNPOISON_MEMORY_REGION((void*)begin, end - begin); });
    for (auto [begin, end] : pages_) munmap((void*)begin, end - begin);
  }

  bool holds(Address begin, Address end) const {
    return std::any_of(spans_.begin(), spans_.end(),
                       [&](auto span) { return span.first <= begin && end <= span.second; });
  }

 private:
  template <class Visit>
  void for_each_gap(Visit visit) const {
    auto span = spans_.begin();
    for (auto [at, end] : pages_) {
      for (; span != spans_.end() && span->first < end; at = std::max(at, span++->second))
        if (span->first > at) visit(at, span->first);
      visit(at, end);
    }
  }

  std::vector<std::pair<Address, Address>> pages_, spans_;
};

enum class State { running, at_barrier, at_shuffle, at_vote, done };

struct Fiber {
  ucontext_t context;
  State state;
  std::vector<std::tuple<char*, const char*, unsigned>> copies;
  std::vector<std::pair<unsigned, unsigned>> shared_accesses;  // addresses and sizes, if they are counted
  unsigned offered, received;
  std::vector<char> stack = std::vector<char>(kStackBytes);
};

std::vector<Fiber> fibers(512);
std::vector<char> shared, args;
const Memory* memory;
bool counting;
ucontext_t scheduler;
void (*call_kernel)(const char*);

void pause_in(State state) {
  fibers[threadIdx.x].state = state;
  swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

void run_thread() {
  call_kernel(args.data());
  fibers[threadIdx.x].state = State::done;
}

// Lets go every group of this size that is waiting, whole, in this state.
bool release(unsigned size, State state) {
  bool any = false;
  for (auto group = fibers.begin(); group != fibers.begin() + blockDim.x; group += size) {
    if (!std::all_of(group, group + size, [&](const Fiber& fiber) { return fiber.state == state; })) continue;
    const bool vote = std::any_of(group, group + size, [](const Fiber& fiber) { return fiber.offered; });
    for (unsigned i = 0; i < size; i++) {
      group[i].received = state == State::at_vote ? vote : group[std::min(i + 1, size - 1)].offered;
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
    fiber.shared_accesses.clear();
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
  } while (release(32, State::at_shuffle) || release(32, State::at_vote) ||
           release(blockDim.x, State::at_barrier));
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
    require(fibers[threadIdx.x].state == State::done, "a barrier or shuffle that others never reach");
}

std::size_t count_sectors_copied() {
  std::set<Address> sectors;
  for (unsigned thread = 0; thread < blockDim.x; thread++)
    for (auto [to, from, bytes] : fibers[thread].copies) sectors.insert(Address(from) / 32);
  return sectors.size();
}

// The nth access of each thread of a warp is taken to be one instruction. A wavefront serves 128 bytes, and
// one word from each bank.
std::size_t count_wavefronts() {
  std::map<std::tuple<unsigned, unsigned>, std::map<unsigned, std::set<unsigned>>> words_by_bank;
  for (unsigned thread = 0; thread < blockDim.x; thread++) {
    unsigned nth = 0;
    for (auto [address, bytes] : fibers[thread].shared_accesses) {
      const unsigned word = std::max(bytes, 4u), lanes = 128 / word;
      words_by_bank[{thread / lanes, nth++}][address / word % lanes].insert(address / word);
    }
  }
  std::size_t total = 0;
  for (const auto& [instruction, banks] : words_by_bank) {
    std::size_t deepest = 0;
    for (const auto& [bank, words] : banks) deepest = std::max(deepest, words.size());
    total += deepest;
  }
  return total;
}

char* checked_shared(unsigned address, unsigned bytes) {
  require(address % bytes == 0, "misaligned shared access");
  require(address >= kSharedBase && address - kSharedBase + std::size_t(bytes) <= shared.size(),
          "stray shared access");
  return shared.data() + (address - kSharedBase);
}

}  // namespace

char* find_shared(unsigned address, unsigned bytes) {
  if (counting) fibers[threadIdx.x].shared_accesses.emplace_back(address, bytes);
  return checked_shared(address, bytes);
}

void queue_copy(unsigned to, const char* from, unsigned bytes) {
  require(Address(from) % bytes == 0, "misaligned copy");
  require(memory->holds(Address(from), Address(from) + bytes), "stray copy");
  fibers[threadIdx.x].copies.emplace_back(checked_shared(to, bytes), from, bytes);
}

void finish_copies() {
  for (auto [to, from, bytes] : fibers[threadIdx.x].copies) std::memcpy(to, from, bytes);
}

void wait_for_block() { pause_in(State::at_barrier); }

unsigned from_next_lane(unsigned value) {
  fibers[threadIdx.x].offered = value;
  pause_in(State::at_shuffle);
  return fibers[threadIdx.x].received;
}

bool __any_sync(unsigned lanes, bool holds) {
  require(lanes == ~0u, "a vote of part of a warp");
  fibers[threadIdx.x].offered = holds;
  pause_in(State::at_vote);
  return fibers[threadIdx.x].received;
}

int main() {
  std::uint64_t (*plan_bytes)();
  auto answer = [&] {
    std::cout << plan_bytes();
    if (counting) std::cout << ' ' << count_sectors_copied() << ' ' << count_wavefronts();
    std::cout << std::endl;
  };
  for (std::string library, hex; std::cin >> std::quoted(library) >> counting; answer()) {
    void* const loaded = dlopen(library.c_str(), RTLD_NOW);
    require(loaded, "no kernel");
    call_kernel = (decltype(call_kernel))dlsym(loaded, "call_kernel");
    plan_bytes = (decltype(plan_bytes))dlsym(loaded, "plan_bytes");
    if (std::cin >> blockDim.x; !blockDim.x) continue;
    std::size_t shared_bytes, blocks;
    std::cin >> shared_bytes >> hex;
    require(blockDim.x % 32 == 0 && blockDim.x <= fibers.size() && shared_bytes <= 114 << 10, "bad launch");
    shared = std::vector<char>(shared_bytes);
    args.resize(hex.size() / 2);
    for (std::size_t i = 0; i < args.size(); i++)
      args[i] = char(std::stoi(hex.substr(2 * i, 2), nullptr, 16));
    const Memory mapped;
    memory = &mapped;
    for (std::cin >> blocks; blocks > 0; blocks--) {
      std::cin >> blockIdx.x;
      run_block(shared_bytes > 0);
    }
  }
}
