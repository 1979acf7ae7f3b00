#include "machine.h"

#include <fstream>
#include <string>

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace cuttpy {

RunBoxes run_boxes_baseline, run_boxes_avx2;
AddTerm add_term_baseline, add_term_avx2;

const std::vector<InstructionSet>& instruction_sets() {
  static const auto* sets = [] {
    auto* found = new std::vector<InstructionSet>;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("sse4.1")) found->push_back({"sse4", run_boxes_baseline, add_term_baseline});
#ifdef CUTTPY_WIDER_SETS
    if (__builtin_cpu_supports("avx2")) found->push_back({"avx2", run_boxes_avx2, add_term_avx2});
#endif
#elif defined(__aarch64__)
    found->push_back({"neon", run_boxes_baseline, add_term_baseline});
#else
    found->push_back({"portable", run_boxes_baseline, add_term_baseline});
#endif
    return found;
  }();
  return *sets;
}

bool has_slow_uncore() {
#ifdef __x86_64__
  return __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
         __builtin_cpu_is("cooperlake");
#else
  return false;
#endif
}

bool follows_pages() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel") && cache_bytes(2) > 1 << 20;
#else
  return false;
#endif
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
