// Runs a file of cases through the host back end, with no Python in the process, so that sanitizers and
// other processors can check it. tests/native_cases.py writes the file, in the order in which it is read
// here.
//
// Each case runs on every instruction set, once with its arrays ending at an unmapped page and once with them
// starting after one. Three callers share the pool, and two of them are in an unusual floating-point mode.
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cstdio>
#include <deque>
#include <fstream>
#include <map>
#include <thread>

#include "batch/host.h"
#include "batch/overlap.h"
#include "float_mode.h"
#include "host/inplace.h"
#include "host/sum.h"
#include "virtual/host.h"

using namespace cuttpy;

namespace {

class Fenced {
 public:
  Fenced(std::string_view bytes, bool at_end, int protection) {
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

// One run of a case. It reads the case's fields in turn, and keeps its arrays until they are checked.
class Case {
 public:
  Case(std::string_view fields, const InstructionSet& set, bool at_end, std::size_t seed)
      : next_(fields.data()), at_end_(at_end), seed_(2 * seed + at_end) {
    static_cast<InstructionSet&>(machine_) = set;
#define READ(name) machine_.name = number();
    CUTTPY_MACHINE_FIELDS(READ)
    threads_ = int(number());
  }

  bool passes() {
    const std::map<std::string_view, void (Case::*)()> kinds = {{"copy", &Case::copy},
                                                                {"sum", &Case::sum},
                                                                {"batch", &Case::batch},
                                                                {"inplace", &Case::inplace},
                                                                {"virtual", &Case::nests}};
    (this->*kinds.at(bytes()))();
    return std::all_of(expected_.begin(), expected_.end(), [](const auto& each) {
      return std::string_view(each.first, each.second.size()) == each.second;
    });
  }

 private:
  void copy() {
    const Items read = items();
    const char* const src = array();
    char* const dst = array();
    const Scaling scaling = factors(Offset(dst), read.dst_size);
    program(read).run({src, dst, &scaling}, threads_);
  }

  void sum() {
    Sum total = {{}, array(), extents(), extents(), extents(), bool(number())};
    for (Offset terms = number(); terms--;)
      total.terms.push_back({items(), array(), extents(), factor(), factor()});
    total.run(machine_, threads_);
  }

  void batch() {
    const Items converted = items();
    const Offset count = number();
    batch::Layouts sources(converted.src_size), results(converted.dst_size);
    for (batch::Layouts* layouts : {&sources, &results}) {
      for (Offset i = 0; i < count; i++) {
        const Offset address = Offset(array());
        const Extents shape = extents();
        layouts->add(address, shape, extents());
      }
    }
    // Every array has pages of its own, so any doubt is a fault.
    batch::find_overlaps(sources, results, [](Offset, Offset, bool) { std::abort(); });
    batch::Blocks blocks(sources, converted.dst_size);
    std::vector<Offset> numbers;
    std::vector<std::complex<double>> alphas;
    for (Offset i = 0; i < count; i++) {
      blocks.permute_next(extents());
      numbers.push_back(i);
      alphas.push_back(factor());
    }
    blocks.write_to(results);
    const Items plain = {converted.src_size, converted.src_size, {}};
    const bool converts = converted.epilogue.from != converted.epilogue.to;
    const batch::Work work = {sources.addresses, results.addresses, numbers, plain,
                              converted,         converts,          alphas,  factor()};
    if (at_end_) return run_on_host(blocks, work, {}, machine_, threads_);
    const batch::Programs moving(blocks, numbers, plain, machine_),
        scaling(blocks, numbers, converted, machine_);
    run_on_host(blocks, work, {&moving, &scaling}, machine_, threads_);
  }

  void inplace() {
    char *const data = array(), *const scratch = array();
    const Scaling unscaled = make_scaling(1, 0);
    auto address = [&] {
      char* const base = number() ? scratch : data;
      return base + number();
    };
    for (Offset steps = number(); steps--; programs_.clear()) {
      const std::string_view kind = bytes();
      if (kind == "Copy") {
        const Call call = {address(), address(), &unscaled};
        program(items()).run(call, threads_);
      } else if (kind == "Cycles") {
        const Loops runs = loops();
        const Extents n = extents();
        move_cycles(make_cycles(n[0], runs, n[1], n[2], int(n[3]), n[4], n[5]), data, scratch, threads_);
      } else {
        Exchange pairs = {Footprint{number(), loops()},
                          Footprint{number(), loops()},
                          &program(items()),
                          &program(items()),
                          {},
                          loops(),
                          number()};
        if (const Extents square = extents(); !square.empty())
          pairs.square = {square[0], square[1], square[2]};
        const Extents n = extents();
        pairs.run(data + n[0], data + n[1], scratch, int(n[2]));
      }
    }
  }

  void nests() {
    pieces::Plan plan;
    for (Offset kinds = number(); kinds--;) plan.kinds.push_back({items(), int(number())});
    const std::string_view constants = bytes();
    plan.constants.assign(constants.begin(), constants.end());
    plan.bytes = number(), plan.factors_vary = number(), plan.has_virtual_out = number();
    const pieces::Array x = nest(plan), out = nest(plan);
    const pieces::Arrangement arrangement = {numbers(), numbers(), numbers(), numbers()};
    plan.join(x, out, arrangement, numbers());

    const Offset result = plan.has_virtual_out ? 0 : addresses_.back();
    const Scaling scaling = factors(result, plan.kinds[0].items.dst_size), unscaled = make_scaling(1, 0);
    pieces::Operands operands = {addresses_.data(), result, {&unscaled, &scaling, &scaling}, {}};
    std::deque<std::vector<Offset>> indices;
    for (const pieces::Take& take : plan.takes) {
      if (!read_indices(take, addresses_[take.operand], indices.emplace_back())) std::abort();
      operands.indices.push_back(Offset(indices.back().data()));
    }
    pieces::HostCopies(plan, machine_).run(operands, threads_);
  }

  pieces::Array nest(pieces::Plan& plan) {
    const std::string_view node = bytes();
    auto operand = [&] { return addresses_.push_back(Offset(array())), int(addresses_.size() - 1); };
    if (node == "member" || node == "fill" || node == "result") {
      pieces::Place place =
          node == "fill" ? pieces::Place{pieces::kConstants, number()} : pieces::Place{operand(), 0};
      if (node == "result") place.operand = pieces::kResult;
      const int kind = int(number());
      const std::vector<Offset> shape = numbers();
      return plan.strided(place, kind, shape, numbers());
    }
    std::vector<pieces::Array> parts;
    for (Offset count = number(); count--;) parts.push_back(nest(plan));
    const std::vector<Offset> given = numbers();
    if (node == "pad") return plan.pad(parts[0], given, parts.size() > 1 ? &parts[1] : nullptr);
    if (node == "roll") return plan.roll(parts[0], given);
    if (node != "take") return plan.concatenate(parts, int(given[0]), node == "stack");
    const Offset length = parts[0].shape[given[0]];
    return plan.take(parts[0], int(given[0]),
                     {operand(), number(), number(), number(), length, true, true, bool(number())});
  }

  Scaling factors(Offset dst, Offset dst_size) {
    const std::complex<double> alpha = factor(), beta = factor();
    Scaling scaling;
    {
      const DefaultFloatMode as_in_the_binding;
      scaling = make_scaling(alpha, beta);
    }
    if (number()) {
      scaling.alpha_kind = factor_table(scaling.alphas);
      scaling.bias_kind = factor_table(scaling.biases);
      Channels& channels = scaling.channels;
      channels.origin = u64(dst + number());
      channels.cycle = u32(number());
      for (Offset levels = number(); levels--;) {
        const Offset stride = number(), alpha_weight = number(), bias_weight = number();
        channels.add(stride, alpha_weight, bias_weight, dst_size);
      }
    }
    return scaling;
  }

  // The cases take turns among the planner's first few choices, and the rule.
  const Program& program(const Items& read) {
    Problem problem(read);
    for (const Loop& loop : loops()) problem.loops.push(loop);
    simplify(problem);
    Program& made = programs_.emplace_back();
    const std::vector<Choice> listed = choices(problem, machine_);
    const std::size_t pick = seed_ % 7;
    if (pick >= listed.size() || !made.lay_out(problem, listed[pick], machine_))
      lay_out_by_rule(made, problem, machine_);
    return made;
  }

  Offset number() { return load<Offset>(std::exchange(next_, next_ + sizeof(Offset))); }

  std::string_view bytes() {
    const std::size_t size = number();
    return {std::exchange(next_, next_ + size), size};
  }

  std::complex<double> factor() { return load<std::complex<double>>(bytes().data()); }

  Extents extents() {
    Extents list;
    for (Offset size = number(); size--;) list.push(number());
    return list;
  }

  std::vector<Offset> numbers() {
    const Extents list = extents();
    return {list.begin(), list.end()};
  }

  Loops loops() {
    Loops list;
    for (Offset size = number(); size--;) list.push({number(), number(), number()});
    return list;
  }

  Items items() {
    const Offset size = number();
    const std::string_view from = bytes(), to = bytes();
    const bool conjugate = number();
    if (from.empty()) return {size, size, {}};
    return {size, size_of(format_named(to)), {true, format_named(from), format_named(to), conjugate}};
  }

  // Gives the address of its first item.
  char* array() {
    const std::string_view before = bytes(), after = bytes();
    const bool writable = number();
    char* const data =
        arrays_.emplace_back(before, at_end_, writable ? PROT_READ | PROT_WRITE : PROT_READ).data;
    if (!after.empty()) expected_.emplace_back(data, after);
    return data + number();
  }

  Factor factor_table(FactorValues& table) {
    const Factor kind = number() ? kComplex : kReal;
    table.format = FactorFormat(number());
    table.first = number();
    table.first += u64(array());
    table.is_far = true;
    return kind;
  }

  const char* next_;
  const bool at_end_;
  const std::size_t seed_;
  Machine machine_;
  int threads_;
  std::deque<Fenced> arrays_;
  std::deque<Program> programs_;
  std::vector<Offset> addresses_;  // of a virtual array's operands
  std::vector<std::pair<const char*, std::string_view>> expected_;
};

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

// Every index must be taken exactly once, also in a tree of four levels, and with workers that find no
// memory.
bool pool_shares_every_index() {
  for (int threads : {2, 5, 6, 23, 90}) {
    for (Offset count : {0, 1, 7, 1000}) {
      std::vector<int> times(count), bodies(threads);
      parallel_for(threads, count, 1 + count % 3, [&](WorkQueue& queue) {
        if (bodies.at(queue.thread)++) std::abort();
        if (queue.thread % 5 == 1) throw std::bad_alloc();
        for (Offset index; queue.take(index); std::this_thread::yield()) times.at(index)++;
      });
      if (std::count(times.begin(), times.end(), 1) != count) return false;
    }
  }
  return true;
}

bool pool_reports_lost_work() {
  try {
    parallel_for(9, 100, 1, [](WorkQueue& queue) {
      for (Offset index; queue.take(index); std::this_thread::yield())
        if (index == 77) throw std::bad_alloc();
    });
  } catch (const std::bad_alloc&) {
    return true;
  }
  return false;
}

void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
  u64 mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  asm volatile("msr fpcr, %0" : : "r"(mode | 1 << 24));
#endif
}

// These two results differ from one floating-point mode to another.
std::pair<u32, u32> observe_float_mode() {
  static const volatile float tiny = 1e-40f, third = 3;
  const volatile float doubled = tiny * 2, quotient = 1 / third;
  return {bits_of(doubled), bits_of(quotient)};
}

// Then there are more threads than cores on any machine.
void keep_two_cores() {
#ifdef __linux__
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  for (int core = 0; CPU_COUNT(&cores) > 2; core++) CPU_CLR(core, &cores);
  sched_setaffinity(0, sizeof cores, &cores);
#endif
}

}  // namespace

int main(int, char** arguments) {
  keep_two_cores();
  std::ifstream file(arguments[1], std::ios::binary);
  std::vector<std::string> cases;
  for (Offset size; file.read(reinterpret_cast<char*>(&size), sizeof size);)
    file.read(cases.emplace_back(size, '\0').data(), size);

  std::atomic<std::size_t> next{0}, wrong{0};
  auto expect = [&](bool holds, const std::string& what) {
    if (!holds) std::printf("%s is wrong\n", what.c_str()), wrong++;
  };
  expect(divides<u32>() && divides<u64>(), "a divider");
  std::vector<std::thread> callers;
  for (int i = 0; i < 3; i++) {
    callers.emplace_back([&, i] {
      if (i > 0) std::fesetround(i == 1 ? FE_DOWNWARD : FE_TOWARDZERO), flush_subnormals();
      const auto mode = observe_float_mode();
      expect(pool_shares_every_index() && pool_reports_lost_work(), "the pool");
      for (std::size_t n; (n = next++) < cases.size();)
        for (const InstructionSet& set : instruction_sets())
          for (bool at_end : {false, true})
            expect(Case(cases[n], set, at_end, n).passes(), "case " + std::to_string(n) + " on " + set.name);
      expect(observe_float_mode() == mode, "the caller's floating-point mode");
    });
  }
  for (std::thread& caller : callers) caller.join();
  std::printf("%zu cases, %zu wrong\n", cases.size(), wrong.load());
  return wrong != 0;
}
