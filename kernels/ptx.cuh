// Everything that only a GPU has. The tests' emulator replaces this header and no other.
#pragma once

#define CUTTPY_INLINE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// Shared memory is addressed by 32-bit numbers, which keeps its arithmetic out of 64-bit registers.
CUTTPY_INLINE u32 shared_base() {
  extern __shared__ __align__(16) char dynamic_shared[];
  return u32(__cvta_generic_to_shared(dynamic_shared));
}

template <class T>
CUTTPY_INLINE T& shared_at(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// These take 1, 2, 4, 8 or 16 aligned bytes at an address that came as a number. In C++ that would be a
// generic access, and a vector would be split. NVRTC 12.4 and 13.0 can hang on __cvta_global_to_generic in a
// loop.
template <class T>
CUTTPY_INLINE T load_global(u64 address) {
  u32 v[4];
  if constexpr (sizeof(T) == 1) asm volatile("ld.global.u8 %0, [%1];" : "=r"(v[0]) : "l"(address));
  if constexpr (sizeof(T) == 2) asm volatile("ld.global.u16 %0, [%1];" : "=r"(v[0]) : "l"(address));
  if constexpr (sizeof(T) == 4) asm volatile("ld.global.u32 %0, [%1];" : "=r"(v[0]) : "l"(address));
  if constexpr (sizeof(T) == 8)
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(v[0]), "=r"(v[1]) : "l"(address));
  if constexpr (sizeof(T) == 16)
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                 : "l"(address));
  T value;
  memcpy(&value, v, sizeof value);
  return value;
}

template <class T>
CUTTPY_INLINE void store_global(u64 address, const T& value) {
  u32 v[4] = {};
  memcpy(v, &value, sizeof value);
  if constexpr (sizeof(T) == 1) asm volatile("st.global.u8 [%0], %1;" ::"l"(address), "r"(v[0]));
  if constexpr (sizeof(T) == 2) asm volatile("st.global.u16 [%0], %1;" ::"l"(address), "r"(v[0]));
  if constexpr (sizeof(T) == 4) asm volatile("st.global.u32 [%0], %1;" ::"l"(address), "r"(v[0]));
  if constexpr (sizeof(T) == 8)
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(v[0]), "r"(v[1]));
  if constexpr (sizeof(T) == 16)
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(v[0]), "r"(v[1]), "r"(v[2]),
                 "r"(v[3]));
}

// Zero-extends 1, 2 or 4 bytes. Written in C++, the narrow loads would each cost a conversion too.
template <int Bytes>
CUTTPY_INLINE u32 load_shared(u32 address) {
  u32 value;
  if constexpr (Bytes == 1) asm volatile("ld.shared.u8 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  if constexpr (Bytes == 2) asm volatile("ld.shared.u16 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  if constexpr (Bytes == 4) asm volatile("ld.shared.u32 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  return value;
}

// From sm_80 on, a thread can copy to shared memory without waiting for the data.
constexpr bool kCopiesAreAsync = __CUDA_ARCH__ >= 800;

// Starts to copy 4, 8 or 16 aligned bytes. They have arrived after finish_copies(). Only the widest copy can
// bypass the L1 cache, and only that one is used before sm_80.
template <int Bytes = 16>
CUTTPY_INLINE void start_copy(u32 to, const char* from) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(Bytes) : "memory");
  }
#else
  static_assert(Bytes == 16);
  shared_at<uint4>(to) = *reinterpret_cast<const uint4*>(from);
#endif
}

CUTTPY_INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// A predicated store: a branch would keep the steps of a loop from overlapping.
CUTTPY_INLINE void store_unless(u32 skip, char* base, u64 offset, u32 value) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0; @p st.global.u32 [%1], %2; }" ::"r"(skip),
               "l"(base + offset), "r"(value));
}

CUTTPY_INLINE void store_unless(u32 skip, char* base, u32 offset, u32 value) {
  u64 to;
  asm("mad.wide.u32 %0, %1, 1, %2;" : "=l"(to) : "r"(offset), "l"(base));
  store_unless(skip, reinterpret_cast<char*>(to), u64(0), value);
}

// The whole warp must call this. The last lane gets its own value.
CUTTPY_INLINE u32 from_next_lane(u32 value) {
  u32 next;
  asm volatile("shfl.sync.down.b32 %0, %1, 1, 31, 0xffffffff;" : "=r"(next) : "r"(value));
  return next;
}

// Keeps `value` in a register. To save registers, the compiler would compute it again in each iteration of a
// loop.
CUTTPY_INLINE u32 kept(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Each hexadecimal digit of Selector picks a byte of high:low.
template <u32 Selector>
CUTTPY_INLINE u32 pick_bytes(u32 low, u32 high) {
  u32 picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "n"(Selector));
  return picked;
}

// The 32 bits that start `bits` modulo 32 into high:low.
CUTTPY_INLINE u32 funnel(u32 low, u32 high, u32 bits) { return __funnelshift_r(low, high, bits); }

CUTTPY_INLINE u32 high_product(u32 a, u32 b) { return __umulhi(a, b); }
CUTTPY_INLINE u64 high_product(u64 a, u64 b) { return __umul64hi(a, b); }

CUTTPY_INLINE u16 reverse_bytes(u16 bits) { return u16(pick_bytes<0x01>(bits, 0)); }
CUTTPY_INLINE u32 reverse_bytes(u32 bits) { return pick_bytes<0x0123>(bits, 0); }
CUTTPY_INLINE u64 reverse_bytes(u64 bits) {
  return u64(reverse_bytes(u32(bits))) << 32 | reverse_bytes(u32(bits >> 32));
}

// `base` plus `count` times `step_bytes`, which may wrap. The compiler would split a step that it knows to be
// a multiple of 4 into a multiplication and a shift.
CUTTPY_INLINE const void* advance(const void* base, u64 count, u64 step_bytes) {
  const void* address;
  asm("mad.lo.u64 %0, %1, %2, %3;" : "=l"(address) : "l"(count), "l"(step_bytes), "l"(base));
  return address;
}

CUTTPY_INLINE u32 bits_of(float value) { return __float_as_uint(value); }
CUTTPY_INLINE float float_of(u32 bits) { return __uint_as_float(bits); }
CUTTPY_INLINE double negate(double value) {
  return __longlong_as_double(__double_as_longlong(value) ^ (1ull << 63));
}
CUTTPY_INLINE double magnitude(double value) { return fabs(value); }

// CuPy always compiles with -ftz=true, which makes every float operation in C++ flush subnormals. These
// name their own rounding, and are never contracted.
#define CUTTPY_ROUNDED(Result, result, ptx, ...) \
  Result value;                                  \
  asm(ptx : result(value) : __VA_ARGS__);        \
  return value

CUTTPY_INLINE float add(float a, float b) {
  CUTTPY_ROUNDED(float, "=f", "add.rn.f32 %0, %1, %2;", "f"(a), "f"(b));
}
CUTTPY_INLINE float multiply(float a, float b) {
  CUTTPY_ROUNDED(float, "=f", "mul.rn.f32 %0, %1, %2;", "f"(a), "f"(b));
}
// The compiler would recognise a flip of the sign bit, and make it a flushing negation.
CUTTPY_INLINE float negate(float a) { CUTTPY_ROUNDED(float, "=f", "xor.b32 %0, %1, 0x80000000;", "f"(a)); }
CUTTPY_INLINE double add(double a, double b) { return __dadd_rn(a, b); }
CUTTPY_INLINE double multiply(double a, double b) { return __dmul_rn(a, b); }
CUTTPY_INLINE double widen(float a) { CUTTPY_ROUNDED(double, "=d", "cvt.f64.f32 %0, %1;", "f"(a)); }
CUTTPY_INLINE float narrow(double a) { CUTTPY_ROUNDED(float, "=f", "cvt.rn.f32.f64 %0, %1;", "d"(a)); }
CUTTPY_INLINE float half_to_float(u16 a) { CUTTPY_ROUNDED(float, "=f", "cvt.f32.f16 %0, %1;", "h"(a)); }
CUTTPY_INLINE u16 float_to_half(float a) { CUTTPY_ROUNDED(u16, "=h", "cvt.rn.f16.f32 %0, %1;", "f"(a)); }
#if __CUDA_ARCH__ >= 800
#define CUTTPY_HAS_BFLOAT16
CUTTPY_INLINE u16 float_to_bfloat16(float a) { CUTTPY_ROUNDED(u16, "=h", "cvt.rn.bf16.f32 %0, %1;", "f"(a)); }
// The first value goes to the low half.
CUTTPY_INLINE u32 floats_to_bfloat16(float a, float b) {
  CUTTPY_ROUNDED(u32, "=r", "mov.b32 %0, {%1, %2};", "h"(float_to_bfloat16(a)), "h"(float_to_bfloat16(b)));
}
CUTTPY_INLINE float bfloat16_to_float(u16 a) {
  CUTTPY_ROUNDED(float, "=f", "shl.b32 %0, %1, 16;", "r"(u32(a)));
}
#endif
#if __CUDA_ARCH__ >= 890
// These round, saturate and encode a NaN as format::Float8 does. The first value goes to the low byte.
#define CUTTPY_HAS_FLOAT8
CUTTPY_INLINE u16 floats_to_e4m3(float a, float b) {
  CUTTPY_ROUNDED(u16, "=h", "cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;", "f"(a), "f"(b));
}
CUTTPY_INLINE u16 floats_to_e5m2(float a, float b) {
  CUTTPY_ROUNDED(u16, "=h", "cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;", "f"(a), "f"(b));
}
CUTTPY_INLINE u32 e4m3_to_halves(u16 a) { CUTTPY_ROUNDED(u32, "=r", "cvt.rn.f16x2.e4m3x2 %0, %1;", "h"(a)); }
#endif

// The limits are those of an 8- or 16-bit integer, at which the conversion saturates. A NaN gives 0.
CUTTPY_INLINE int round_within(float a, int, int high) {
  int value;
  if (high == 127) asm("cvt.rni.s8.f32 %0, %1;" : "=r"(value) : "f"(a));
  if (high == 255) asm("cvt.rni.u8.f32 %0, %1;" : "=r"(value) : "f"(a));
  if (high == 32767) asm("cvt.rni.s16.f32 %0, %1;" : "=r"(value) : "f"(a));
  if (high == 65535) asm("cvt.rni.u16.f32 %0, %1;" : "=r"(value) : "f"(a));
  return value;
}
