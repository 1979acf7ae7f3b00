#include "program.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>

#include "pool.h"

namespace cuttpy {
namespace {

// A thread takes at least this much at a time: it cannot prefetch the first box of a share.
constexpr Offset kLeastShareBytes = 128 << 10;

// Finds the calling thread's scratch memory, which only ever grows. False if there is none to be had.
bool find_scratch(const Recipe& recipe, Scratch& scratch) {
  struct Free {
    void operator()(char* memory) const { std::free(memory); }
  };
  thread_local std::unique_ptr<char, Free> memory;
  thread_local Offset capacity = 0;
  auto whole_lines = [](Offset bytes) { return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes; };
  const Offset stage_bytes = whole_lines(recipe.stage_bytes);
  const Offset bytes = stage_bytes + whole_lines(recipe.sweep_boxes * recipe.chains * sizeof(Carry));
  if (bytes > capacity) {
    memory.reset(static_cast<char*>(std::aligned_alloc(kLineBytes, bytes)));
    capacity = memory ? bytes : 0;
    if (!memory) return false;
  }
  scratch = {memory.get(), reinterpret_cast<Carry*>(memory.get() + stage_bytes)};
  return true;
}

}  // namespace

class Program::Reader {
 public:
  explicit Reader(const std::vector<Offset>& words) : words_(words) {}
  Offset operator()() { return words_.at(at_++); }
  Loop loop() { return {(*this)(), (*this)(), (*this)()}; }

 private:
  const std::vector<Offset>& words_;
  std::size_t at_ = 0;
};

Program::Program(const std::vector<Offset>& words, RunBoxes* run_boxes) : run_boxes_(run_boxes) {
  Reader read(words);
  src_start_ = read();
  dst_start_ = read();
  bytes_ = read();
  bytes_per_thread_ = read();
  recipe_.stage_bytes = read();
  recipe_.prefetch = read();
  recipe_.stream = read();
  recipe_.epilogue = {bool(read()), Format(read()), Format(read()), bool(read())};
  recipe_.outer_count = int(read());
  recipe_.sweep_boxes = 1;
  for (int i = 0; i < recipe_.outer_count; i++) {
    const Outer& loop = recipe_.outer[i] = {read(), read(), read(), read(), int(read())};
    recipe_.sweep_boxes *= loop.sweep;
    sweeps_ *= (loop.count - 1) / loop.sweep + 1;
  }
  for (Offset i = 0, count = read(); i < count; i++) {
    const Box& box = recipe_.boxes[i] = read_box(read);
    if (recipe_.stream)
      recipe_.chains = std::max(recipe_.chains, box.flushed.starts.count / box.runs_per_chain);
  }
}

Box Program::read_box(Reader& read) {
  Box box{};
  box.move = Move(read());
  box.bytes = read();
  box.unit_bytes = read();
  box.tile_i = int(read());
  box.tile_j = int(read());
  box.inner = read.loop();
  box.along_src = read_table(read);
  box.along_dst = read_table(read);
  box.repeats = read_table(read);
  for (Runs* runs : {&box.src_runs, &box.flushed}) {
    runs->starts = read_table(read);
    runs->bytes = read();
  }
  box.runs_per_chain = read();
  box.summed = {read_table(read), read_table(read), read_table(read)};
  if (box.move == Move::split || box.move == Move::merge) box.masks = channel_masks(box);
  if (box.move == Move::blocks) box.masks = block_masks(box);
  return box;
}

Table Program::read_table(Reader& read) {
  std::vector<Step> steps(1, Step{0, 0});
  for (Offset loops = read(); loops > 0; loops--) {
    const Loop loop = read.loop();
    const Offset below = steps.size();
    steps.resize(below * loop.length);
    for (Offset i = below; i < below * loop.length; i++)
      steps[i] = {steps[i - below].from + loop.from, steps[i - below].to + loop.to};
  }
  const auto& kept = tables_.emplace_back(std::move(steps));
  return {kept.data(), Offset(kept.size())};
}

const char* Program::channel_masks(const Box& box) {
  const bool split = box.move == Move::split;
  const Offset channels = (split ? box.along_src : box.along_dst).count, unit = box.unit_bytes;
  auto& masks = masks_.emplace_back(channels * channels * 16, char(0x80));
  for (Offset in_planes = 0; in_planes < channels * 16; in_planes++) {
    const Offset channel = in_planes / 16, byte = in_planes % 16;
    const Offset in_pixels = (byte / unit * channels + channel) * unit + byte % unit;
    const Offset from = split ? in_pixels : in_planes, to = split ? in_planes : in_pixels;
    masks[(to / 16 * channels + from / 16) * 16 + to % 16] = char(from % 16);
  }
  return masks.data();
}

const char* Program::block_masks(const Box& box) {
  const Offset block = box.inner.from, step = box.tile_i * block, lanes = (step + 15) / 16;
  auto start = [&](Offset lane) { return std::min(16 * lane, step - 16); };
  std::vector<Offset> source(block);
  for (Offset i = 0; i < box.along_src.count; i++)
    for (Offset byte = 0; byte < box.unit_bytes; byte++)
      source[box.along_src.steps[i].to + byte] = box.along_src.steps[i].from + byte;
  auto& masks = masks_.emplace_back(lanes * lanes * 16, char(0x80));
  for (Offset i = 0; i < lanes * 16; i++) {
    const Offset to = start(i / 16) + i % 16, from = to / block * block + source[to % block];
    masks[(i / 16 * lanes + from / 16) * 16 + i % 16] = char(from - start(from / 16));
  }
  return masks.data();
}

void Program::run(Call call, int threads) const {
  call.src += src_start_;
  call.dst += dst_start_;
  Scratch own{};
  if (!find_scratch(recipe_, own)) throw std::bad_alloc();
  if (bytes_ < 2 * bytes_per_thread_ || threads == 1) return run_boxes_(recipe_, call, own, 0, sweeps_);

  // Shares shrink as the work runs out. Long ones keep the threads on separate pages of a fresh
  // result, and short ones let them finish together.
  const Offset team = std::min({Offset(threads), bytes_ / bytes_per_thread_, sweeps_});
  const Offset least = 1 + kLeastShareBytes / (1 + bytes_ / sweeps_);
  std::atomic<Offset> next{0};
  share_work(int(team) - 1, [&] {
    Scratch scratch{};
    if (!find_scratch(recipe_, scratch)) return;
    for (Offset first = next; first < sweeps_;) {
      const Offset left = sweeps_ - first, count = std::min(left, std::max(least, left / (2 * team)));
      if (!next.compare_exchange_weak(first, first + count)) continue;
      run_boxes_(recipe_, call, scratch, first, count);
      first = next;
    }
  });
}

}  // namespace cuttpy
