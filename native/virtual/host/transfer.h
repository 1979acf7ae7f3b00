// Gathers a box from memory into a buffer, or scatters it back.
//
// A box has an address in memory for each of its entries, which are the indices of a loop with a lookup. A
// box with no such loop is one entry.
#pragma once

#include "nontemporal.h"

namespace cuttpy::pieces {

// This stands for the address of an entry that belongs to another copy.
constexpr Offset kSkipped = 0;

struct Entries {
  Offset* addresses;
  Offset count;
};

struct BufferLayout {
  Extents strides;
  Offset bytes;
};

// A buffer is dense, with its loops in the given order. But a transpose visits many indices of the loop
// `across` at once, so those are kept out of one another's sets of the cache.
BufferLayout lay_out_buffer(const Extents& box, const Numbers& order, int across, Offset item_bytes,
                            const Machine&);

// One side of a transfer.
struct Strided {
  Offset item_bytes;
  const Extents& strides;
};

class Transfer {
 public:
  Transfer() = default;
  // `order` has the box's loops, the fastest first. `entry_loop` may be kNone.
  Transfer(const Extents& box, const Numbers& order, int entry_loop, Strided in_memory, Strided in_buffer);

  // With `paced`, the memory should be in the cache already, and these advance that Prefetcher as they work.
  // With null, they prefetch their own memory.
  void gather(Entries, char* buffer, Prefetcher* paced) const;
  void scatter(Entries, const char* buffer, Prefetcher* paced) const;
  // This scatter has non-temporal stores. Only it can have an epilogue, and so items of another size in the
  // buffer. With a null buffer, it writes the margins' fill throughout.
  void scatter(Entries, const char* buffer, const Epilogue&, const Scaling*, const Margins*,
               NontemporalWriter&) const;

  Offset run_bytes() const { return run_bytes_; }
  Offset entry_pitch() const { return entry_pitch_; }
  Offset work_per_entry() const { return runs_per_entry() * std::max(run_bytes_, kLeastRunWork); }
  Offset runs_per_entry() const { return inner_.length * repeats_.size(); }

 private:
  // A shorter run takes as long as one of so many bytes.
  static constexpr Offset kLeastRunWork = 8;

  template <bool Gathers>
  void copy(Entries, char* buffer, Prefetcher* paced) const;
  template <bool Gathers, int Bytes>
  void copy_sized(Entries, char* buffer, Prefetcher* paced) const;

  Offset run_bytes_ = 0, entry_pitch_ = 0;
  Loop inner_ = {1, 0, 0};  // `from` is in memory, and `to` in the buffer
  std::vector<Offsets> repeats_;
  bool entries_are_fastest_ = false;  // The innermost loop is the one over entries.
};

}  // namespace cuttpy::pieces
