#include "banks.h"

namespace cuttpy {
namespace {

constexpr int kSampledWarps = 5, kSampledColumns = 4;

ReadDigit weigh(const std::vector<ReadDigit>& digits, u32 number) {
  ReadDigit sum = {};
  for (const ReadDigit& digit : digits) {
    const Offset index = number % u32(digit.length);
    number /= u32(digit.length);
    sum.shared += index * digit.shared;
    sum.column += index * digit.column;
    sum.dst += index * digit.dst;
    sum.row += index * digit.row;
    sum.src_gap += index * digit.src_gap;
  }
  return sum;
}

}  // namespace

SampledReads::SampledReads(const Reading& reading)
    : cell_bytes_(std::max<Offset>(reading.src_size, kBankBytes)) {
  for (int sample = 0; sample < kSampledWarps; sample++) sample_warp(reading, sample);
}

// Each sample is of another warp, step, skew and choice of columns.
void SampledReads::sample_warp(const Reading& reading, int sample) {
  const Offset first =
      sample * ceil_div(reading.store_threads, reading.warp_lanes) / kSampledWarps * reading.warp_lanes;
  const Offset lanes = std::min(reading.warp_lanes, reading.store_threads - first);
  const Offset skew = 5 * sample * reading.src_align;
  const Offset origin = reading.back + sample * reading.step;
  const int count = std::min<Offset>(reading.width, kSampledColumns), apart = reading.width / count;
  Cells reads[kSampledColumns];
  int most_words = 2;
  for (int lane = 0; lane < lanes; lane++) {
    const ReadDigit thread = weigh(reading.threads, first + lane);
    const Offset head = (-thread.dst & (reading.width * reading.dst_size - 1)) / reading.dst_size;
    Cells mine;
    for (int j = 0; j < count; j++) {
      const Offset which = (j * apart + sample % apart + (lane / 8 & reading.rotation_mask)) % reading.width;
      const ReadDigit column = weigh(reading.columns, thread.column + head + which);
      const u32 offset =
          origin + thread.shared + column.shared + ((skew + column.src_gap) & (kWordBytes - 1));
      const Cell cell = {u32(column.row), offset & -cell_bytes_};
      if (!reading.picks || !mine.has(cell)) mine.push(cell);
    }
    most_words = std::max(most_words, mine.size());
    while (mine.size() < count) mine.push({0, u32(origin + skew % kWordBytes) & -cell_bytes_});
    for (int j = 0; j < count; j++) reads[j].push(mine[j]);
  }
  for (int j = 0; j < (reading.picks ? most_words : count); j++) add(reads[j]);
  samples_ += reading.picks ? 1 : count;
}

// Elements over 4 bytes are served half or a quarter of a warp at a time.
void SampledReads::add(const Cells& lanes) {
  const int at_once = kWavefrontBytes / cell_bytes_;
  for (int lane = 0; lane < lanes.size(); lane++) {
    if (lane % at_once == 0) reads_.emplace_back();
    if (!reads_.back().has(lanes[lane])) reads_.back().push(lanes[lane]);
  }
}

double SampledReads::wavefronts(u32 pitch, u32 group_shift, u32 group_pad) const {
  int total = 0;
  for (const Cells& read : reads_) {
    u8 depths[kWavefrontBytes / kBankBytes] = {}, deepest = 0;
    for (const auto [row, offset] : read) {
      const u32 address = row * pitch + (row >> group_shift) * group_pad + offset;
      deepest = std::max(deepest, ++depths[address % kWavefrontBytes / kBankBytes]);
    }
    total += deepest;
  }
  return double(total) / samples_;
}

}  // namespace cuttpy
