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

#include "cuda/digits.h"
#include "host/program.h"

using namespace cuttpy;

namespace {

struct Case {
  std::vector<Offset> machine, loops;
  std::vector<Offset> items;    // each side's size, and where its start is in its bytes
  std::vector<char> from, to;   // the formats' names, if there is an epilogue
  std::vector<double> factors;  // alpha, beta, and whether to conjugate
  std::vector<char> src, dst, expected;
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

void lay_out(Program& program, const Case& c, const InstructionSet& set, std::size_t pick) {
  Machine machine;
  auto number = c.machine.begin();
#define READ(name) machine.name = *number++;
  CUTTPY_MACHINE_FIELDS(READ)
  static_cast<InstructionSet&>(machine) = set;

  auto format = [](const std::vector<char>& name) { return format_named({name.data(), name.size()}); };
  Problem problem({c.items[0], c.items[1], {true, {}, {}, false}});
  problem.epilogue =
      c.from.empty() ? Epilogue{} : Epilogue{true, format(c.from), format(c.to), c.factors[4] != 0};
  for (std::size_t i = 0; i < c.loops.size(); i += 3)
    problem.loops.push({c.loops[i], c.loops[i + 1], c.loops[i + 2]});
  // The cases take turns among the planner's first few choices, and the rule.
  const std::vector<Choice> listed = choices(problem, machine);
  pick %= 7;
  if (pick >= listed.size() || !program.lay_out(problem, listed[pick], machine))
    lay_out_by_rule(program, problem, machine);
}

bool passes(const Case& c, const InstructionSet& set, bool at_end, std::size_t n) {
  const Fenced src(c.src, at_end, PROT_READ), dst(c.dst, at_end, PROT_READ | PROT_WRITE);
  const Scaling scaling = make_scaling({c.factors[0], c.factors[1]}, {c.factors[2], c.factors[3]});
  thread_local Program program;
  lay_out(program, c, set, 2 * n + at_end);
  program.run({src.data + c.items[2], dst.data + c.items[3], &scaling}, 1 + n % 4);
  return std::memcmp(dst.data, c.expected.data(), c.expected.size()) == 0;
}

// The constants by which the CUDA kernels divide, at the edges of their ranges.
template <class Index>
bool divides() {
  constexpr u64 top = Index(-1) / 2;
  std::vector<u64> divisors = {46341, 65535, 65537, top / 3, top - 1, top};
  for (u64 divisor = 1; divisor < 300; divisor++) divisors.push_back(divisor);
  for (u64 divisor : divisors) {
    const auto [magic, shift] = divider<Index>(divisor);
    for (u64 n : {u64(0), divisor - 1, divisor, top / divisor * divisor - 1, top / divisor * divisor, top})
      if ((unsigned __int128)(2 * n) * magic >> (8 * sizeof(Index) + shift) != n / divisor) return false;
  }
  for (u64 divisor = 2; divisor < 1 << 16; divisor++)
    for (u64 last = 0xffff / divisor * divisor, n = last - 1; n <= last; n++)
      if (n * small_divider(divisor) >> 32 != n / divisor) return false;
  return true;
}

}  // namespace

int main(int, char** arguments) {
  std::ifstream file(arguments[1], std::ios::binary);
  std::vector<Case> cases;
  auto read_all = [&](auto&... parts) { return (read(file, parts) && ...); };
  for (Case c; read_all(c.machine, c.loops, c.items, c.from, c.to, c.factors, c.src, c.dst, c.expected);)
    cases.push_back(c);

  std::atomic<std::size_t> next{0}, wrong{!divides<u32>() || !divides<u64>()};
  std::vector<std::thread> callers;
  for (int i = 0; i < 3; i++) {
    callers.emplace_back([&] {
      for (std::size_t n; (n = next++) < cases.size();)
        for (const InstructionSet& set : instruction_sets())
          for (bool at_end : {false, true})
            if (!passes(cases[n], set, at_end, n)) {
              std::printf("case %zu is wrong on %s\n", n, set.name);
              wrong++;
            }
    });
  }
  for (std::thread& caller : callers) caller.join();
  std::printf("%zu cases, %zu wrong\n", cases.size(), wrong.load());
  return wrong != 0;
}
