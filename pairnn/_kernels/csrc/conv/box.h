// The places in memory of a tile's values, or of a filter's taps, and which of them exist.
#pragma once

#include "conv.h"

namespace convolution {

constexpr int LONGEST_TILE = 32;  // one bit for each place along an axis

struct Box {
  Index corner, steps[3];   // in floats
  std::uint32_t inside[3];  // bit i is set if index i along this axis exists

  INLINE Index at(int z, int y, int x) const {
    return corner + z * steps[0] + y * steps[1] + x * steps[2];
  }
  INLINE bool holds(int z, int y, int x) const {
    return __builtin_expect(inside[0] >> z & inside[1] >> y & inside[2] >> x & 1, 1);
  }

  static INLINE Box of_source(const Tiling& tiling, const Tile& tile) {
    Box box{tile.source, {}, {}};
    UNROLL for (int a = 0; a < 3; a++) {
      const Axis& axis = tiling.phase.axes[a];
      const Index length = tiling.outputs[a] + axis.taps - 1;
      box.steps[a] = axis.spacing * axis.source_pitch;
      box.inside[a] = within(axis.position(tile.output[a], 0), axis.spacing, length, axis.size);
    }
    return box;
  }

  static INLINE Box of_target(const Tiling& tiling, const Tile& tile) {
    Box box{tile.target, {}, {}};
    UNROLL for (int a = 0; a < 3; a++) {
      const Axis& axis = tiling.phase.axes[a];
      box.steps[a] = axis.spacing * axis.target_pitch;
      box.inside[a] = within(tile.output[a], axis.spacing, tiling.outputs[a], axis.outputs);
    }
    return box;
  }

  static INLINE Box of_filter(const Phase& phase) {
    Box box{phase.tap_offset, {}, {}};
    UNROLL for (int a = 0; a < 3; a++) {
      box.steps[a] = phase.axes[a].tap_pitch, box.inside[a] = all(phase.axes[a].taps);
    }
    return box;
  }

 private:
  static INLINE std::uint32_t all(Index length) { return ~0u >> (LONGEST_TILE - length); }

  // Which of first, first + spacing, ... lie in [0, size).
  static INLINE std::uint32_t within(Index first, Index spacing, Index length, Index size) {
    if (first >= 0 && first + (length - 1) * spacing < size) return all(length);
    std::uint32_t bits = 0;
    for (int i = 0; i < length; i++, first += spacing) {
      bits |= std::uint32_t(first >= 0 && first < size) << i;
    }
    return bits;
  }
};

}  // namespace convolution
