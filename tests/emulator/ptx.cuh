// Stands in for kernels/ptx.cuh, so that the host compiler can build the kernels unchanged.
#pragma once

#include "arithmetic.h"
#include "machine.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

// A test defines CUTTPY_ARCHITECTURE to run the code for an older GPU.
#ifndef CUTTPY_ARCHITECTURE
#define CUTTPY_ARCHITECTURE 90
#endif
constexpr bool kCopiesAreAsync = CUTTPY_ARCHITECTURE >= 80;

inline void __syncthreads() { wait_for_block(); }
inline u32 __umulhi(u32 a, u32 b) { return u64(a) * b >> 32; }
inline u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }
inline u32 high_product(u32 a, u32 b) { return __umulhi(a, b); }
inline u64 high_product(u64 a, u64 b) { return __umul64hi(a, b); }
inline u16 reverse_bytes(u16 bits) { return __builtin_bswap16(bits); }
inline u32 reverse_bytes(u32 bits) { return __builtin_bswap32(bits); }
inline u64 reverse_bytes(u64 bits) { return __builtin_bswap64(bits); }
inline const void* advance(const void* base, u64 count, u64 step_bytes) {
  return (const void*)(u64(base) + count * step_bytes);
}
inline u32 kept(u32 value) { return value; }
inline u32 min(u32 a, u32 b) { return a < b ? a : b; }

inline u32 __byte_perm(u32 low, u32 high, u32 selector) {
  u32 picked = 0;
  for (int i = 0; i < 4; i++)
    picked |= u32(u8((u64(high) << 32 | low) >> 8 * (selector >> 4 * i & 7))) << 8 * i;
  return picked;
}

template <u32 Selector>
u32 pick_bytes(u32 low, u32 high) {
  return __byte_perm(low, high, Selector);
}

inline u32 funnel(u32 low, u32 high, u32 bits) { return u32((u64(high) << 32 | low) >> bits % 32); }
inline u32 shared_base() { return kSharedBase; }

template <class T>
T& shared_at(u32 address) {
  return *reinterpret_cast<T*>(find_shared(address, sizeof(T)));
}

template <class T>
T load_global(u64 address) {
  return *reinterpret_cast<const T*>(address);
}

template <class T>
void store_global(u64 address, const T& value) {
  *reinterpret_cast<T*>(address) = value;
}

template <int Bytes = 16>
void start_copy(u32 to, const char* from) {
  queue_copy(to, from, Bytes);
}

template <int Bytes>
u32 load_shared(u32 address) {
  return Bytes == 1 ? shared_at<u8>(address) : Bytes == 2 ? shared_at<u16>(address) : shared_at<u32>(address);
}

inline void store_unless(u32 skip, char* base, u64 offset, u32 value) {
  if (!skip) *reinterpret_cast<u32*>(base + offset) = value;
}
