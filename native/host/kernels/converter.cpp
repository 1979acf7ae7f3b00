#include "conversions.h"

namespace cuttpy {
namespace {

template <class Wide>
constexpr Wide kUnit = 1;
template <class Wide>
constexpr Wide kNoBias = -Wide(0);

template <class Wide>
using Real = typename Choose<sizeof(Wide) == 8, format::float64, format::float32>::Type;

// A loop that decodes, and its two forms that scale as well, if it has them.
struct Decoder {
  Converter::Loop *plain, *uniform, *by_element;
};

template <class Format, class Wide>
constexpr Decoder scaling_decoder() {
  return {decode<Format, Wide, Factors::none>, decode<Format, Wide, Factors::uniform>,
          decode<Format, Wide, Factors::by_element>};
}

struct Codec {
  int part_bytes, parts;
  bool in_double;
  Decoder decoder;  // null where the parts are floats or doubles already
  Converter::Loop *decode_to_odd, *encode;
};

template <class Format>
constexpr Codec make_codec() {
  using Stored = typename Format::Stored;
  using Wide = typename Format::Wide;
  Codec codec = {sizeof(Stored), Format::parts, sizeof(Wide) == 8, {}, nullptr, nullptr};
  if constexpr (!kSameType<Stored, Wide>) {
    // These take so long to decode that a second pass is not noticed.
    if constexpr (kSameType<Format, format::float16> || kSameType<Format, format::float8_e4m3fn> ||
                  kSameType<Format, format::float8_e5m2> || kWiderThanDouble<Format>) {
      codec.decoder.plain = decode<Format, Wide, Factors::none>;
    } else {
      codec.decoder = scaling_decoder<Format, Wide>();
    }
    if constexpr (kWiderThanDouble<Format>) codec.decode_to_odd = decode_to_odd<Stored>;
    if constexpr (Format::encodes) codec.encode = encode<Format>;
  }
  return codec;
}

const Codec& codec_of(Format given) {
#define CUTTPY_CODEC(name) make_codec<format::name>(),
  static constexpr Codec codecs[] = {CUTTPY_FORMATS(CUTTPY_CODEC)};
#undef CUTTPY_CODEC
  return codecs[int(unswapped(given))];
}

Converter::Loop* reverser(const Codec& codec) {
  const int bytes = codec.part_bytes;
  return bytes == 2 ? reverse<2> : bytes == 4 ? reverse<4> : bytes == 8 ? reverse<8> : reverse<16>;
}

template <class Wide>
const Wide* choose(const double* by64, const float* by32) {
  if constexpr (sizeof(Wide) == 8) {
    return by64;
  } else {
    return by32;
  }
}

}  // namespace

namespace CUTTPY_ISA {

int Converter::append(Loop* loop, int from, int parts, Operands operands) {
  int to = kBuffers;
  while (to == from || to == held_) to++;
  passes_[length_++] = {loop, loop, from, to, parts, operands};
  return to;
}

void Converter::link(const Epilogue& epilogue) {
  const Codec &from = codec_of(epilogue.from), &to = codec_of(epilogue.to);
  from_bytes = from.part_bytes * from.parts;
  to_bytes = to.part_bytes * to.parts;
  parts_ = to.parts;
  in_double_ = from.in_double || to.in_double;
  held_ = kSource;
  factors_ = {};

  if (unswapped(epilogue.from) == unswapped(epilogue.to) && !epilogue.conjugate &&
      scaling_->changes_nothing()) {
    epilogue.from == epilogue.to ? append(copy_bytes, kSource, int(to_bytes))
                                 : append(reverser(to), kSource, to.parts);
  } else {
    in_double_ ? link_arithmetic<double>(epilogue) : link_arithmetic<float>(epilogue);
  }
  passes_[length_ - 1].to = kOut;
  const bool buffers = length_ > 1 || scaling_->has_factor_arrays();
  most_ = buffers ? kBufferBytes / (parts_ * (in_double_ ? 8 : 4)) : Offset(1) << 62;
  if (scaling_->has_factor_arrays()) window_.open(*scaling_, in_double_, parts_, to_bytes);
}

// Adds the passes that decode a format to Wides, and gives the place where those end up.
template <class Wide>
int Converter::link_reading(Format format, int place, bool rounds_again) {
  const Codec& codec = codec_of(format);
  if (is_swapped(format)) place = append(reverser(codec), place, codec.parts);
  if (codec.decoder.plain)
    place = append(rounds_again && codec.decode_to_odd ? codec.decode_to_odd : codec.decoder.plain, place,
                   codec.parts);
  if (sizeof(Wide) == 8 && !codec.in_double)
    place = append(decode<format::float32, double, Factors::none>, place, codec.parts);
  return place;
}

// A real factor joins the pass before it, if that has a form that scales.
template <class Wide>
void Converter::link_scaling(Format source, int& place) {
  Decoder scaler = scaling_decoder<Real<Wide>, Wide>();
  if (scaling_->alpha_kind == kComplex) {
    scaler = {nullptr, scale_complex<Wide>, scale_complex_by_element<Wide>};
  } else if (length_) {
    const Pass& last = passes_[length_ - 1];
    const Decoder widening = scaling_decoder<format::float32, double>();
    const Decoder& candidate = last.loop == widening.plain ? widening : codec_of(source).decoder;
    if (last.loop == candidate.plain && candidate.uniform) {
      scaler = candidate;
      place = last.from;
      length_--;
    }
  }
  scales_at_ = length_;
  place = append(scaler.uniform, place, parts_, factors_);
  passes_[scales_at_].by_element = scaler.by_element;
}

template <class Wide>
void Converter::link_arithmetic(const Epilogue& epilogue) {
  const Scaling& scaling = *scaling_;
  const Codec &from = codec_of(epilogue.from), &to = codec_of(epilogue.to);
  int place = link_reading<Wide>(epilogue.from, kSource, !to.in_double && scaling.changes_nothing());
  if (from.parts < to.parts) place = append(make_complex<Wide>, place, 1);
  if (epilogue.conjugate) place = append(conjugate<Wide>, place, 2);

  const Wide* alpha = choose<Wide>(scaling.alpha, scaling.alpha32);
  factors_ = {alpha, &kNoBias<Wide>};
  const bool adds = scaling.beta_kind != kZero;
  if (scaling.has_factor_arrays() || scaling.alpha_kind == kComplex ||
      (scaling.alpha_kind == kReal && !adds)) {
    link_scaling<Wide>(epilogue.from, place);
    alpha = &kUnit<Wide>;
  }
  if (adds) {
    held_ = place;
    place = link_reading<Wide>(epilogue.to, kOut, false);
    Loop* const loop = scaling.beta_kind == kComplex ? accumulate_complex<Wide> : accumulate<Wide>;
    passes_[length_++] = {loop,  loop,   held_,
                          place, parts_, {alpha, choose<Wide>(scaling.beta, scaling.beta32)}};
    held_ = kSource;
  }

  if (in_double_ && !to.in_double)
    place = append(to.encode ? narrow_each<true> : narrow_each<false>, place, parts_);
  if (to.encode) place = append(to.encode, place, parts_);
  if (is_swapped(epilogue.to)) append(reverser(to), place, parts_);
}

void Converter::run(const char* from, const char* to, char* out, Offset count) {
  char* places[kPlaces] = {const_cast<char*>(from), out, buffers_[0], buffers_[1], buffers_[2]};
  while (count) {
    const Piece piece = first_piece(to, least(count, most_));
    if (scaling_->has_factor_arrays()) passes_[scales_at_].operands = piece.factors;
    for (const Pass* pass = passes_; pass != passes_ + length_; pass++) {
      Loop* const loop = piece.sharing == Sharing::by_element ? pass->by_element : pass->loop;
      loop(places[pass->from], places[pass->to], piece.count * pass->parts, pass->operands);
    }
    count -= piece.count;
    places[kSource] += piece.count * from_bytes;
    places[kOut] += piece.count * to_bytes;
    to += piece.count * to_bytes;
  }
}

}  // namespace CUTTPY_ISA
}  // namespace cuttpy
