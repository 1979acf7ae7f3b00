// Fills in a launch for one problem. It needs no GPU.
#pragma once

#include <string>
#include <vector>

#include "digits.h"

namespace cuttpy {

struct Launch {
  void* function = nullptr;  // a CUfunction, once the kernel has been loaded
  int index_bits = 0, loop_capacity = 0;
  Offset blocks = 0, threads = 0, shared_bytes = 0;
  Offset src_low = 0, dst_low = 0;  // a kernel's pointers are to each side's lowest byte
  Offset copied_bytes = 0;          // for a device copy, which has no plan
  std::vector<char> plan;
  std::size_t scaling_at = 0;

  explicit Launch(const Problem&);

  // `numbered` is the count of what the kernel divides: elements, or boxes.
  void choose_index(const Problem&, Offset numbered);

  // Makes a plan of zeros, with an alpha of 1 and a beta of 0.
  template <class Plan>
  Plan& start_plan() {
    static_assert(sizeof(Plan) <= kMostPlanBytes && alignof(Plan) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
    plan.assign(sizeof(Plan), 0);
    scaling_at = offsetof(Plan, scaling);
    Plan& started = *reinterpret_cast<Plan*>(plan.data());
    started.scaling = make_scaling(1, 0);
    return started;
  }

  void write_plan(char* to, const Scaling& scaling) const {
    std::memcpy(to, plan.data(), plan.size());
    if (scaling_at) std::memcpy(to + scaling_at, &scaling, sizeof scaling);
  }

  // Every driver allows 4 KiB of parameters, and the two pointers take some of that.
  static constexpr std::size_t kMostPlanBytes = 4096 - 16;
};

// Which runs consecutive blocks continue: the destination's, the source's, or some of both.
enum class BlockOrder { dst, src, grouped };

// The grouped order takes this many boxes along one side's runs before it moves along the other's. With runs
// of 256 bytes, that covers the pages of any DRAM, and it leaves most of a wave of blocks to the other side.
constexpr Offset kStripWidth = 16;

// `length` values of a loop's index, `unit` apart.
struct Piece {
  Offset length, shared_stride, unit;
  int loop;
};

// The `loop` of a piece that counts columns.
constexpr int kColumns = -1;

struct Counter {
  int loop, shift, bits;
};

// How kernels/tiled.cu treats a box, as cuttpy/_backends/cuda/launches.py gives it, by these names. It has
// no length or stride of a whole array, so it serves a family of problems.
// clang-format off
#define CUTTPY_TILING_NUMBERS(X) \
  X(block_threads) X(shared_bytes) X(pitch) X(group_shift) X(group_pad) X(row_lanes) X(warp_lanes) \
  X(store_threads) X(store_columns) X(last_column) X(walk) X(padded_walk) X(step_count) X(rotation_mask) \
  X(width) X(aligned) X(front) X(linear_rows) X(src_alignment)
// clang-format on
#define CUTTPY_TILING_LOOPS(X) X(cut) X(src_run) X(src_rows) X(column_loops)

struct Tiling {
#define CUTTPY_MEMBER(name) Offset name;
  CUTTPY_TILING_NUMBERS(CUTTPY_MEMBER)
#undef CUTTPY_MEMBER
#define CUTTPY_MEMBER(name) Numbers name;
  CUTTPY_TILING_LOOPS(CUTTPY_MEMBER)
#undef CUTTPY_MEMBER
  BlockOrder block_order;
  Extents box;
  std::vector<Piece> threads, steps;
  std::vector<Counter> counters;

  // Whether this problem's last boxes end on whole words, which an aligned store needs.
  bool ends_well(const Problem&) const;
};

// Chooses which way to walk each loop: the destination forwards, so that its runs stay whole. A reversed
// source run that lies far apart in the destination is turned round instead, for the walking store.
void orient(Problem&);

Launch device_copy(const Problem&);
Launch generic_launch(const Problem&, BlockOrder);
Launch tiled_launch(const Problem&, const Tiling&);

// C++ that asserts the size and the offsets of every plan, as this build has them.
std::string layout_assertions();

}  // namespace cuttpy
