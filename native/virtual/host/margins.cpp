#include "margins.h"

namespace cuttpy::pieces {
namespace {

// A box has room for about so many rows of the greatest length.
constexpr Offset kLongestRowsInBox = 16;

// Gives the length of the copy's runs in the result, or 0 if they have a lookup or are too long for a box.
Offset find_row_bytes(const Copy& copy, Offset item_bytes, Offset most_row_bytes) {
  Offset bytes = item_bytes;
  for (const CopyLoop& loop : copy.loops) {
    if (loop.stride[kTo] != bytes) break;
    if (!loop.is_plain()) return 0;
    bytes *= loop.length;
  }
  if (bytes == item_bytes || bytes > most_row_bytes) return 0;
  // A box has whole rows. Where they cross the source, each of their elements should bring a run of it.
  const Offset source_run_bytes = std::min(std::abs(copy.loops[0].stride[kFrom]), kGatheredRunBytes);
  return bytes / item_bytes * source_run_bytes <= kLongestRowsInBox * most_row_bytes ? bytes : 0;
}

// Whether the two copies differ only on the part that ends the inner one's rows.
bool has_same_rows(const Copy& padding, const Copy& inner, Offset row_bytes) {
  int different = 0;
  for (std::size_t i = 0; i < inner.parts.size(); i++) {
    const CopyLoop& part = inner.parts[i];
    if (padding.low[i] == inner.low[i] && padding.parts[i].length == part.length) continue;
    if (different++ || part.at * part.length != row_bytes) return false;
  }
  return true;
}

}  // namespace

std::optional<Margins> as_fill(const Plan& plan, const Copy& copy) {
  const Offset size = plan.kinds[copy.kind].items.dst_size;
  if (!is_constant(copy) || !copy.ends[kFrom].lookups.empty() || kLineBytes % size) return {};
  for (const CopyLoop& loop : copy.loops)
    if (loop.stride[kFrom] || loop.stride[kTo] < 0) return {};
  Margins margins = {};
  for (std::size_t at = 0; at < sizeof margins.fill; at += size)
    std::memcpy(margins.fill + at, &plan.constants[copy.ends[kFrom].place.offset], size);
  return margins;
}

std::optional<Padded> find_margins(const Plan& plan, const Copies& copies, Offset most_row_bytes) {
  const Copy* inner = nullptr;
  for (const Copy* copy : copies) {
    if (is_constant(*copy) ? !copy->ends[kFrom].lookups.empty() : inner != nullptr) return {};
    if (!is_constant(*copy)) inner = copy;
  }
  if (!inner) return {};
  const Offset row_bytes = find_row_bytes(*inner, plan.kinds[inner->kind].items.dst_size, most_row_bytes);
  if (row_bytes < kLineBytes) return {};

  Padded padded = {inner, {}, {}};
  const Copy* margin = nullptr;
  Offset before = 0, after = 0;
  for (const Copy* copy : copies) {
    if (copy == inner) continue;
    const Offset bytes = copy->elements() * row_bytes / inner->elements();
    if ((copy->at == inner->at + row_bytes || copy->at + bytes == inner->at) &&
        has_same_rows(*copy, *inner, row_bytes) &&
        (!margin || margin->ends[kFrom].place.offset == copy->ends[kFrom].place.offset) &&
        as_fill(plan, *copy)) {
      (copy->at < inner->at ? before : after) = bytes;
      margin = copy;
    } else {
      padded.other_padding.push_back(copy);
    }
  }
  if (!margin) return {};
  padded.margins = *as_fill(plan, *margin);
  padded.margins.before = before, padded.margins.after = after;
  return padded;
}

}  // namespace cuttpy::pieces
