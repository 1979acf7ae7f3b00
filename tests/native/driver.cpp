// Runs a file of cases through the host back end, with no Python in the process, so that sanitizers and
// other processors can check it. test_native.py writes the file.
//
// Each case runs on every instruction set, once with both arrays ending at an unmapped page and once with
// both starting after one. Several callers share the pool, each with its own cases.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <fstream>
#include <thread>

#include "isa.h"
#include "program.h"

using namespace cuttpy;

namespace {

struct Case {
  std::vector<Offset> words, firsts;  // firsts: where each array's first item is in its bytes
  std::vector<char> scaling, src, dst, expected;
};

template <class T>
bool read(std::istream& file, std::vector<T>& items) {
  Offset bytes = 0;
  file.read(reinterpret_cast<char*>(&bytes), sizeof bytes);
  items.resize(bytes / sizeof(T));
  return bool(file.read(reinterpret_cast<char*>(items.data()), bytes));
}

class Fenced {
 public:
  Fenced(const std::vector<char>& bytes, bool at_end, int protection) {
    const std::size_t page = sysconf(_SC_PAGESIZE), inside = (bytes.size() + page - 1) / page * page;
    size_ = inside + 2 * page;
    base_ = static_cast<char*>(mmap(nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    data = base_ + page + (at_end ? inside - bytes.size() : 0);
    mprotect(base_ + page, inside, PROT_READ | PROT_WRITE);
    std::memcpy(data, bytes.data(), bytes.size());
    mprotect(base_ + page, inside, protection);
  }
  ~Fenced() { munmap(base_, size_); }

  char* data;

 private:
  char* base_;
  std::size_t size_;
};

bool passes(const Case& c, const InstructionSet& set, bool at_end, int threads) {
  const Fenced src(c.src, at_end, PROT_READ), dst(c.dst, at_end, PROT_READ | PROT_WRITE);
  const auto scaling = load<Scaling>(c.scaling.data());
  Program(c.words, set.run_boxes).run({src.data + c.firsts[0], dst.data + c.firsts[1], &scaling}, threads);
  return std::memcmp(dst.data, c.expected.data(), c.expected.size()) == 0;
}

}  // namespace

int main(int, char** arguments) {
  std::ifstream file(arguments[1], std::ios::binary);
  std::vector<Case> cases;
  for (Case c; read(file, c.words) && read(file, c.firsts) && read(file, c.scaling) && read(file, c.src) &&
               read(file, c.dst) && read(file, c.expected);)
    cases.push_back(c);

  std::atomic<std::size_t> next{0}, wrong{0};
  std::vector<std::thread> callers;
  for (int i = 0; i < 3; i++) {
    callers.emplace_back([&] {
      for (std::size_t n; (n = next++) < cases.size();)
        for (const InstructionSet& set : instruction_sets())
          for (bool at_end : {false, true})
            if (!passes(cases[n], set, at_end, 1 + n % 4)) {
              std::printf("case %zu is wrong on %s\n", n, set.name);
              wrong++;
            }
    });
  }
  for (std::thread& caller : callers) caller.join();
  std::printf("%zu cases, %zu wrong\n", cases.size(), wrong.load());
  return wrong != 0;
}
