#include "conv_zeros.h"

#include "conv_box.h"

namespace convolution {

namespace {

// Whether any of these floats is not zero. A NaN counts.
INLINE bool occupied(const float* p, Index floats) {
  for (Index f = 0; f < floats; f += LANES) {
    if (any_nonzero(load(p + f, floats - f))) return true;
  }
  return false;
}

// The source positions of one tile, and whether each holds anything in the channels of one group.
struct Occupancy {
  const float* source;
  Index floats;
  Box box;

  INLINE bool at(int z, int y, int x) const {
    return box.holds(z, y, x) && occupied(source + box.at(z, y, x), floats);
  }
};

// A few positions along an axis of a tile, of which every window holds one. If they are all
// occupied, as is usual, no more need be read.
struct Probes {
  int count = 0, index[LONGEST_TILE];

  Probes(Index outputs, Index taps) {
    for (Index output = 0; output < outputs; output += taps) {
      index[count++] = std::min(output + taps, outputs) - 1;
    }
  }
};

INLINE bool all_occupied(const Occupancy& occupancy, const Probes* probes) {
  for (int i = 0; i < probes[0].count; i++) {
    for (int j = 0; j < probes[1].count; j++) {
      for (int k = 0; k < probes[2].count; k++) {
        if (!occupancy.at(probes[0].index[i], probes[1].index[j], probes[2].index[k])) return false;
      }
    }
  }
  return true;
}

// Calls clear(z, y, x) for each output of the tile whose window is empty.
template <class Clear>
void for_each_unreached(const Tiling& tiling, const Occupancy& occupancy, const Clear& clear) {
  const Axis* axes = tiling.phase.axes;
  const Index* outputs = tiling.outputs;
  // Bit x of a row says that the taps along the last axis find something, for output x.
  std::uint32_t rows[LONGEST_TILE][LONGEST_TILE], anything = 0;
  for (int z = 0; z < outputs[0] + axes[0].taps - 1; z++) {
    for (int y = 0; y < outputs[1] + axes[1].taps - 1; y++) {
      std::uint32_t bits = 0;
      for (int x = 0; x < outputs[2] + axes[2].taps - 1; x++) {
        bits |= std::uint32_t(occupancy.at(z, y, x)) << x;
      }
      rows[z][y] = 0, anything |= bits;
      for (int t = 0; t < axes[2].taps; t++) rows[z][y] |= bits >> t;
    }
  }
  if (!anything) return;  // the transforms of zeros are exact
  for (int z = 0; z < outputs[0]; z++) {
    for (int y = 0; y < outputs[1]; y++) {
      std::uint32_t reached = 0;
      for (int i = 0; i < axes[0].taps; i++) {
        for (int j = 0; j < axes[1].taps; j++) reached |= rows[z + i][y + j];
      }
      for (int x = 0; x < outputs[2]; x++) {
        if (!(reached >> x & 1)) clear(z, y, x);
      }
    }
  }
}

}  // namespace

void clear_unreached_outputs(const Convolution& conv, const Tiling& tiling, const Part& part) {
  const Axis* axes = tiling.phase.axes;
  const Probes probes[] = {{tiling.outputs[0], axes[0].taps},
                           {tiling.outputs[1], axes[1].taps},
                           {tiling.outputs[2], axes[2].taps}};
  const float* source = conv.source + 2 * part.group * conv.sources;
  const Index offset = 2 * (part.group * conv.targets + part.columns.begin);
  const Index floats = 2 * part.columns.size();
  for (Index t = 0; t < part.count; t++) {
    const Occupancy occupancy{source, 2 * conv.sources, Box::of_source(tiling, part.tiles[t])};
    if (all_occupied(occupancy, probes)) continue;
    const Box box = Box::of_target(tiling, part.tiles[t]);
    for_each_unreached(tiling, occupancy, [&](int z, int y, int x) {
      if (!box.holds(z, y, x)) return;
      float* target = conv.target + box.at(z, y, x) + offset;
      if (conv.bias) std::copy_n(conv.bias + offset, floats, target);
      else std::fill_n(target, floats, 0.f);
    });
  }
}

void clear_unreached_taps(const Convolution& conv, const Phase& phase) {
  const Tiling outputs(phase, conv.batch);
  const Scratch<Tap> memory(phase.taps());
  for (Index group = 0; group < conv.groups; group++) {
    const float* source = conv.source + 2 * group * conv.sources;
    const float* other = conv.other + 2 * group * conv.targets;
    Tap *unreached = memory[0], *end = unreached;
    for (Index t = 0; t < phase.taps(); t++) *end++ = Tap(phase, t);
    // With ordinary data the search ends after a row or two.
    for (Index begin = 0; begin < outputs.count() && end > unreached; begin += MOST_TILES) {
      outputs.for_each({begin, std::min(begin + MOST_TILES, outputs.count())}, [&](const Tile& o) {
        if (!occupied(other + o.target, 2 * conv.targets)) return;
        end = std::remove_if(unreached, end, [&](const Tap& tap) {
          return o.reads(phase, tap) &&
                 occupied(source + (o.source + tap.source), 2 * conv.sources);
        });
      });
    }
    for (const Tap* tap = unreached; tap < end; tap++) {
      for (Index f = conv.filter(group, 0, 0); f < conv.filter(group + 1, 0, 0);
           f += 2 * conv.taps()) {
        // A product, so that a NaN still shows.
        conv.d_weight[f + tap->weight] *= 0, conv.d_weight[f + tap->weight + 1] *= 0;
      }
    }
  }
}

}  // namespace convolution
