#include "machine.h"

#include <fstream>
#include <string>

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace cuttpy {

RunTasks run_boxes_baseline, run_boxes_avx2;
RunTasks run_lines_baseline, run_lines_avx2, run_lines_avx512, run_lines_avx512vbmi;
FindFused find_fused_baseline, find_fused_avx2, find_fused_avx512;
AddTerm add_term_baseline, add_term_avx2;
Scatter scatter_baseline, scatter_avx2;
FinishScatter finish_scatter_baseline, finish_scatter_avx2;

namespace {

// The compiler's test of an extension includes whether the system saves its registers.
std::vector<InstructionSet> find_instruction_sets() {
  InstructionSet set = {"portable", 1, run_boxes_baseline, add_term_baseline, run_lines_baseline, nullptr};
  set.scatter = scatter_baseline, set.finish_scatter = finish_scatter_baseline;
#if defined(__x86_64__)
  std::vector<InstructionSet> sets;
  // Each set starts as the one before it.
  auto add = [&](const char* name) { set.name = name, sets.push_back(set); };
  if (!__builtin_cpu_supports("sse4.1")) return sets;
  add("sse4");
#if CUTTPY_WIDER_SETS > 0
  if (!__builtin_cpu_supports("avx2")) return sets;
  set = {"", 2, run_boxes_avx2, add_term_avx2, run_lines_avx2, find_fused_avx2};
  set.scatter = scatter_avx2, set.finish_scatter = finish_scatter_avx2;
  add("avx2");
#endif
#if CUTTPY_WIDER_SETS > 1
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512dq"))
    return sets;
  set.run_lines = run_lines_avx512;
  set.find_fused = find_fused_avx512;
  add("avx512");
  if (!__builtin_cpu_supports("avx512vbmi")) return sets;
  set.run_lines = run_lines_avx512vbmi;
  add("avx512vbmi");
#endif
  return sets;
#elif defined(__aarch64__)
  set.name = "neon";
  set.find_fused = find_fused_baseline;
  return {set};
#else
  return {set};
#endif
}

}  // namespace

const std::vector<InstructionSet>& instruction_sets() {
  // It is never destroyed, because a daemon thread may still use it at exit.
  static const auto* sets = new std::vector(find_instruction_sets());
  return *sets;
}

const char* core_name() {
#ifdef __x86_64__
  if (__builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") || __builtin_cpu_is("cooperlake"))
    return "skylake-server";
  // These are Ice Lake's server core, and every later one.
  if (__builtin_cpu_is("intel") && cache_bytes(2) > 1 << 20) return "intel-large-l2";
#endif
  return "generic";
}

Offset cache_bytes(int level) {
  Offset size = 0;
#ifdef __APPLE__
  std::size_t length = sizeof size;
  sysctlbyname(level == 2 ? "hw.l2cachesize" : "hw.l3cachesize", &size, &length, nullptr, 0);
  return size;
#else
  // sysconf adds up the L3 caches of a whole AMD socket; this is the one that a core can use.
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(level) + "/size") >> size;
  return size * 1024;
#endif
}

}  // namespace cuttpy
