// Packs the copies of a virtual array into the tables of kernels/pieces.cu, as many to a launch as fit. It
// needs no GPU.
#pragma once

#include <optional>

#include "cuda/tile.h"

namespace cuttpy::pieces {

struct Launch {
  int group;  // of kinds; see GpuCopies::groups
  int parameter_bytes;
  Offset blocks, threads, shared_bytes;
  std::vector<char> plan;
};

class GpuCopies {
 public:
  // The most members in one lookup, so that a table has room for those of both ends.
  static Offset most_members(bool wide);

  // The plan must outlive this. `wide` allows the larger size of kernel parameter, and `sm_bytes` is an SM's
  // shared memory.
  GpuCopies(const Plan&, bool wide, Offset sm_bytes);

  // The constants and the host's indices, which a kernel must be given.
  std::vector<char> host_values(const Operands&) const;

  // `uploaded` is the address of those values on the device, unless they travel in each table. This keeps
  // the tiles that it chooses, so only one thread may call it at a time.
  std::vector<Launch> pack(const Operands&, const std::vector<char>& values, Offset uploaded);

  // The kinds with an epilogue that share a Scaling, and so a launch. The first group also takes plain moves.
  std::vector<std::vector<int>> groups;
  bool needs_upload;

 private:
  class Table;

  const Plan& plan_;
  bool wide_;
  Offset tile_bytes_;
  std::vector<FieldGroup> field_groups_;
  std::vector<Offset> values_at_;  // for each take
  Offset value_bytes_;
  std::vector<std::optional<Tile>> tiles_;
};

}  // namespace cuttpy::pieces
