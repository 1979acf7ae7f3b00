// The results of arithmetic must not depend on the floating-point mode of the thread that does it. A program
// can change that mode without knowing: loading a library built with -ffast-math turns on flush-to-zero.
#pragma once

#include <cfenv>

#include "arithmetic.h"

namespace cuttpy {

// While one of these lives, its thread rounds to nearest, keeps subnormals and traps on nothing.
//
// A compiler keeps loads, stores and calls inside the scope, but it may move arithmetic on registers out of
// it. So read the operands inside the scope, or leave the arithmetic to a function in another file.
class DefaultFloatMode {
 public:
  CUTTPY_INLINE DefaultFloatMode() : saved_(read()) {
    if (differs()) write((saved_ & ~kControlBits) | kDefault);
  }
  CUTTPY_INLINE ~DefaultFloatMode() {
    if (differs()) write(saved_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;

 private:
  CUTTPY_INLINE bool differs() const { return __builtin_expect((saved_ & kControlBits) != kDefault, false); }

#if defined(__x86_64__)
  // MXCSR has six status flags, and then denormals-are-zero, six trap masks, the rounding and flush-to-zero.
  using Mode = u32;
  static constexpr Mode kControlBits = 0xffc0, kDefault = 0x1f80;
  static CUTTPY_INLINE Mode read() {
    Mode mode;
    asm volatile("stmxcsr %0" : "=m"(mode) : : "memory");
    return mode;
  }
  static CUTTPY_INLINE void write(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  // FPCR has only control bits, and all of them are 0 by default.
  using Mode = u64;
  static constexpr Mode kControlBits = ~Mode(0), kDefault = 0;
  static CUTTPY_INLINE Mode read() {
    Mode mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
    return mode;
  }
  static CUTTPY_INLINE void write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  // Standard C++ knows of the rounding alone.
  using Mode = int;
  static constexpr Mode kControlBits = ~0, kDefault = FE_TONEAREST;
  static Mode read() { return std::fegetround(); }
  static void write(Mode mode) { std::fesetround(mode); }
#endif

  const Mode saved_;
};

}  // namespace cuttpy
