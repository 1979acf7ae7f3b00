// Exchanges nibbles in a stage, which turns a permutation of bytes into one of 4-bit values.
//
// Two bytes of the source hold the same four values as two bytes of the result. The staged route moves such
// a pair of bytes to the pair's place, and then they exchange one nibble each:
//
//   first byte    a0 a1          a0 b0
//   second byte   b0 b1    -->   a1 b1
#include "moves.h"

namespace cuttpy {
namespace {

// Words is a byte, an integer, or a vector of integers.
template <class Words>
CUTTPY_INLINE void exchange_at(char* first, char* second) {
  const Words a = load<Words>(first), b = load<Words>(second);
  const Words changes = (a >> 4 ^ b) & Words(Words{} + 0x0f0f0f0f0f0f0f0f);
  store(first, Words(a ^ changes << 4));
  store(second, Words(b ^ changes));
}

using Longs = VectorOf<u64, kBlocks>::Type;

// An exchange undoes itself, so the last vector cannot overlap the one before.
CUTTPY_INLINE void exchange_runs(char* first, char* second, Offset bytes) {
  Offset at = 0;
#pragma GCC unroll 2
  for (; at + kVectorBytes <= bytes; at += kVectorBytes) exchange_at<Longs>(first + at, second + at);
  for (; at + 8 <= bytes; at += 8) exchange_at<u64>(first + at, second + at);
  for (; at < bytes; at++) exchange_at<u8>(first + at, second + at);
}

// For pairs that lie inside one 128-bit block. Gives the number of bytes that it has done.
CUTTPY_INLINE Offset exchange_neighbours(char* row, const NibbleExchange& exchange) {
  const u8 apart = u8(exchange.apart), first = exchange.reversed ? apart : 0;
  const Register partners = (counting() & 15) ^ apart;
  const Longs is_first = (Longs)((counting() & apart) == first);
  const Longs high = is_first & 0xf0f0f0f0f0f0f0f0, low = ~is_first & 0x0f0f0f0f0f0f0f0f,
              kept = ~(high | low);
  const Offset bytes = exchange.row_bytes / kVectorBytes * kVectorBytes;
#pragma GCC unroll 2
  for (Offset at = 0; at < bytes; at += kVectorBytes) {
    const Longs own = load<Longs>(row + at), other = (Longs)lookup((Register)own, partners);
    store(row + at, (own & kept) | (other << 4 & high) | (other >> 4 & low));
  }
  return bytes;
}

}  // namespace

void CUTTPY_ISA::exchange_nibbles(const NibbleExchange& given, char* stage) {
  const NibbleExchange exchange = given;
  const Offset apart = exchange.apart, first = exchange.reversed ? apart : 0;
  for (Offset row = 0; row < exchange.rows; row++, stage += exchange.pitch) {
    Offset at = kHasLookup && 8 % apart == 0 ? exchange_neighbours(stage, exchange) : 0;
    for (; at < exchange.row_bytes; at += 2 * apart)
      exchange_runs(stage + at + first, stage + at + apart - first, apart);
  }
}

}  // namespace cuttpy
