#include "factors.h"

#include "../../list.h"

namespace cuttpy::pieces {
namespace {

// Gives the places of an element's two factors as the weights of a level.
Channels::Level find_places(const Channels& channels, Offset address) {
  Channels::Level found = {};
  u64 rest = address - channels.origin;
  for (const Channels::Level* level = channels.levels; level != channels.levels + channels.count; level++) {
    for (int k = 0; k < 2; k++) found.weights[k] += rest / level->stride * level->weights[k];
    rest %= level->stride;
  }
  return found;
}

// Whether dividing by the lower stride alone gives the same factors.
bool continues(const Channels::Level& above, const Channels::Level& below) {
  const u64 steps = above.stride / below.stride;
  return above.stride == steps * below.stride && above.weights[0] == steps * below.weights[0] &&
         above.weights[1] == steps * below.weights[1];
}

}  // namespace

// The levels follow the rules of cuttpy/_request/channels.py.
void move_factors(Scaling& scaling, Offset at, Offset buffer, const std::vector<Loop>& loops,
                  Offset item_bytes) {
  Channels& channels = scaling.channels;
  const Channels::Level first = find_places(channels, at);
  List<Channels::Level, kMostLevels> levels;
  Offset elements = 1, cycle = -1;
  for (const Loop& loop : loops) {
    Channels::Level level = find_places(channels, at + loop.from);
    level.stride = loop.to;
    for (int k = 0; k < 2; k++) level.weights[k] -= first.weights[k];
    if (!levels.empty() && !level.has_weight() && cycle < 0)
      cycle = elements * item_bytes == loop.to ? elements : 0;
    if (levels.empty() ? level.has_weight() : !continues(level, levels.back())) levels.push(level);
    elements *= loop.length;
  }
  scaling.alphas.first += first.weights[0];
  scaling.biases.first += first.weights[1];
  channels = {};
  channels.origin = buffer;
  channels.cycle = u32(std::max<Offset>(cycle, 0));
  for (int i = levels.size(); i--;)
    channels.add(levels[i].stride, levels[i].weights[0], levels[i].weights[1], item_bytes);
}

}  // namespace cuttpy::pieces
