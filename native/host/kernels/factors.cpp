#include "factors.h"

#include "simd.h"

namespace cuttpy {
namespace {

// With fewer neighbours of one channel than this, writing out their factors costs less than a call does.
constexpr Offset kLeastUniform = 512;

template <class Wide, class Format>
CUTTPY_INLINE Wide read(const char* from) {
  return decode_factor<Wide, Format>(load<typename Format::Stored>(from));
}

template <class Wide, class Format>
void expand_real(FactorWindow::Steps steps, Factor, bool, char* __restrict to, Offset count) {
  using Wides = typename VectorOf<Wide, kBlocks>::Type;
  constexpr Offset kStored = sizeof(typename Format::Stored), kWide = sizeof(Wide);
  const char* __restrict from = steps.from;
  if (steps.each == 1 && steps.step == kStored) {
    for (Offset i = 0; i < count; i++) store(to + i * kWide, read<Wide, Format>(from + i * kStored));
  } else if (steps.each == 1) {
    // Stores wait behind the non-temporal ones before them, so the values are first gathered in registers.
    constexpr Offset kLanes = kVectorBytes / kWide;
    Offset i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      Wides values = {};
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; lane++, from += steps.step) values[lane] = read<Wide, Format>(from);
      store(to + i * kWide, values);
    }
    for (; i < count; i++, from += steps.step) store(to + i * kWide, read<Wide, Format>(from));
  } else {
    for (Offset now = steps.first; count > 0;
         count -= now, to += now * kWide, now = steps.each, from += steps.step) {
      // Subtracting zero fills a vector, and keeps the sign of a zero.
      const Wides values = read<Wide, Format>(from) - Wides();
      for (Offset at = 0; at < least(now, count) * kWide; at += kVectorBytes) store(to + at, values);
    }
  }
}

// A real alpha scales both parts of a complex number, and a real bias adds -0.0 to the second.
template <class Wide, class Format>
void expand_complex(FactorWindow::Steps steps, Factor kind, bool is_bias, char* to, Offset count) {
  for (Offset left = steps.first; count--; to += 2 * sizeof(Wide)) {
    const Wide real = read<Wide, Format>(steps.from);
    store(to, real);
    store(to + sizeof(Wide), kind == kComplex ? load<Wide>(steps.from + sizeof(Wide))
                             : is_bias        ? -Wide(0)
                                              : real);
    if (!--left) left = steps.each, steps.from += steps.step;
  }
}

template <class Wide>
FactorWindow::Expand* expander(FactorFormat given, int parts) {
  FactorWindow::Expand* found;
  visit_format<Wide>(given, [&](auto format) {
    found = parts == 2 ? expand_complex<Wide, decltype(format)> : expand_real<Wide, decltype(format)>;
  });
  return found;
}

// Leaves the remainder in `rest`.
CUTTPY_INLINE u64 divide(u64& rest, const Channels::Level& level) {
  u64 steps = u64((unsigned __int128)rest * level.magic >> 64);
  rest -= steps * level.stride;
  if (rest >= level.stride) steps++, rest -= level.stride;
  return steps;
}

}  // namespace

namespace CUTTPY_ISA {

void FactorWindow::open(const Scaling& scaling, bool in_double, int parts, Offset element_bytes) {
  const Channels& channels = *(channels_ = &scaling.channels);
  element_shift_ = __builtin_ctzll(element_bytes);
  wide_shift_ = 1 + in_double + parts;
  for (int k = 0; k < 2; k++) {
    const FactorValues& array = k ? scaling.biases : scaling.alphas;
    expand_[k] = in_double ? expander<double>(array.format, parts) : expander<float>(array.format, parts);
    values_[k] = array.start();
    kinds_[k] = k ? scaling.bias_kind : scaling.alpha_kind;
    varies_[k] = false;
    for (u32 level = 0; level < channels.count; level++) varies_[k] |= channels.levels[level].weights[k] != 0;
  }
  is_uniform_ = parts == 1 && (!channels.count || Offset(channels.levels[channels.count - 1].stride >>
                                                         element_shift_) >= kLeastUniform);
  has_blocks_ = !is_uniform_ && element_bytes == 1 && channels.levels[channels.count - 1].stride > 1 &&
                !((channels.origin | channels.stride_bits) % (1 << kBlockShift));
  by_block_ = false;
  cycle_ = channels.cycle;
  start_ = {};
  length_ = constants_ = 0;
}

CUTTPY_INLINE FactorWindow::Spot FactorWindow::find(int levels, u64 offset) const {
  Spot spot = {{0, 0}, offset, u64(1) << 62};
  for (const Channels::Level* level = channels_->levels; level != channels_->levels + levels; level++) {
    const u64 steps = divide(spot.rest, *level);
    for (int k = 0; k < 2; k++) spot.places[k] = Offset(spot.places[k] + steps * level->weights[k]);
    if (level->stride - spot.rest < spot.room) spot.room = level->stride - spot.rest;
  }
  return spot;
}

CUTTPY_INLINE Offset FactorWindow::elements_within(u64 bytes, Offset most) const {
  return least(most, Offset((bytes - 1) >> element_shift_) + 1);
}

// Writes the factors of `count` neighbours to the window, from its element `at` on.
void FactorWindow::expand(u64 offset, Offset at, Offset count) {
  if (const Offset end = at + count; constants_ < end) {
    for (int k = 0; k < 2; k++)
      if (!varies_[k]) expand_[k]({values_[k], 0, end, end}, kinds_[k], k, windows_[k], end);
    constants_ = end;
  }
  if (!channels_->count) return;
  const Channels::Level& last = channels_->levels[channels_->count - 1];
  const Offset each = elements_within(last.stride, Offset(1) << 32);
  for (Offset now; count; count -= now, at += now, offset += now << element_shift_) {
    Spot spot = find(channels_->count - 1, offset);
    now = elements_within(spot.room, count);
    const u64 steps = divide(spot.rest, last);
    const Offset first = elements_within(last.stride - spot.rest, each);
    for (int k = 0; k < 2; k++) {
      const Offset step = last.weights[k], place = spot.places[k] + Offset(steps) * step;
      if (varies_[k])
        expand_[k]({values_[k] + place, step, step ? first : now, step ? each : now}, kinds_[k], k,
                   windows_[k] + (at << wide_shift_), now);
    }
  }
}

// The window holds a short cycle of channels, several times over.
Offset FactorWindow::place_cycle(u64 offset, Offset& count) {
  Spot spot = find(channels_->repeating - 1, offset);
  divide(spot.rest, channels_->levels[channels_->repeating - 1]);
  const Offset cycle = cycle_, phase = spot.rest >> element_shift_;
  count = elements_within(spot.room, count);
  if (!length_ || spot.places[0] != start_.places[0] || spot.places[1] != start_.places[1]) {
    expand(offset - spot.rest, 0, length_ = cycle);
    start_ = spot;
  }
  for (Offset more; length_ < phase + count; length_ += more) {
    const Offset whole_cycles = length_ / cycle * cycle;
    more = least(whole_cycles, phase + count - length_);
    for (char* window : windows_)
      std::memcpy(window + (length_ << wide_shift_), window + ((length_ - whole_cycles) << wide_shift_),
                  more << wide_shift_);
  }
  return phase;
}

// The window holds a part of one step of the repeating level, and serves that part of each other step.
Offset FactorWindow::place_part(u64 offset, Offset count) {
  const Spot spot = find(channels_->repeating, offset);
  const Offset apart = Offset(spot.rest - start_.rest);
  Offset at = apart >> element_shift_;
  if (!length_ || spot.places[0] != start_.places[0] || spot.places[1] != start_.places[1] || at < 0 ||
      at > length_ || at << element_shift_ != apart || (at + count) << wide_shift_ > kWindowBytes) {
    start_ = spot;
    at = length_ = 0;
  }
  if (at + count > length_) {
    expand(offset + ((length_ - at) << element_shift_), length_, at + count - length_);
    // Whatever lies past the end of the step has other factors in other steps.
    length_ = at + elements_within(spot.room, count);
  }
  return at;
}

Piece FactorWindow::first_piece(const char* to, Offset count, bool by_block) {
  const u64 offset = u64(to) - channels_->origin;
  if (by_block != by_block_) {
    by_block_ = by_block;
    element_shift_ = by_block ? kBlockShift : 0;
    cycle_ = channels_->cycle >> element_shift_;
    length_ = 0;
  }
  if (is_uniform_ || count == 1) {
    const Spot spot = find(channels_->count, offset);
    for (int k = 0; k < 2; k++)
      expand_[k]({values_[k] + spot.places[k], 0, 1, 1}, kinds_[k], k, singles_[k], 1);
    return {elements_within(spot.room, count),
            {singles_[0], singles_[1]},
            is_uniform_ ? Sharing::all : Sharing::by_element};
  }
  const int shift = by_block ? kBlockShift : 0;
  count = least(count >> shift, kMostPieceBytes >> wide_shift_);
  const bool is_cyclic = cycle_ && cycle_ << wide_shift_ <= kMostCycleBytes;
  const Offset at = (is_cyclic ? place_cycle(offset, count) : place_part(offset, count)) << wide_shift_;
  return {count << shift,
          {windows_[0] + at, windows_[1] + at},
          by_block ? Sharing::by_block : Sharing::by_element};
}

LikeRuns FactorWindow::runs_like(const char* to, Offset bytes) const {
  if (is_uniform_)
    if (const u64 room = find(channels_->count, u64(to) - channels_->origin).room; room >= 2 * u64(bytes))
      return {0, reinterpret_cast<const char*>(u64(to) + room - bytes)};
  if (!channels_->repeating) return {0, to};
  const u64 room = find(channels_->repeating - 1, u64(to) - channels_->origin).room;
  return {Offset(channels_->levels[channels_->repeating - 1].stride),
          reinterpret_cast<const char*>(u64(to) + room - bytes)};
}

}  // namespace CUTTPY_ISA
}  // namespace cuttpy
