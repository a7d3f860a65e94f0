// The places in memory of a tile's values, or of a filter's taps, and which of them exist.
#pragma once

#include "conv.h"

namespace convolution {

// Along one axis: `length` places that are `step` apart, of which those in [0, size) exist.
struct Comb {
  Index length, step, size;
  Index pitch;  // the floats from one index to the next

  // Bit i is set if place i exists.
  INLINE std::uint64_t inside(Index first) const {
    const auto exists = [this](Index index) { return std::uint64_t(index) < std::uint64_t(size); };
    if (exists(first) && exists(first + (length - 1) * step)) return ~0ull >> (64 - length);
    std::uint64_t bits = 0;
    for (int i = 0; i < length; i++) bits |= std::uint64_t(exists(first + i * step)) << i;
    return bits;
  }
};

struct Box {
  Index corner, steps[3];  // in floats
  std::uint64_t inside[3];
  int lengths[3];

  Box() = default;
  // comb(a) is the Comb of each axis, and first(a) the index at which it starts.
  template <class Combs, class First>
  INLINE Box(Index origin, const Combs& comb, const First& first) : corner(origin) {
    UNROLL for (int a = 0; a < 3; a++) {
      const Comb& axis = comb(a);
      const Index index = first(a);
      corner += index * axis.pitch, steps[a] = axis.step * axis.pitch;
      inside[a] = axis.inside(index), lengths[a] = axis.length;
    }
  }

  // visit(z, y, where the line along the last axis starts, which of its places exist)
  template <class Visit>
  INLINE void for_each_line(const Visit& visit) const {
    for (int z = 0; z < lengths[0]; z++) {
      for (int y = 0; y < lengths[1]; y++) {
        const bool exists = inside[0] >> z & inside[1] >> y & 1;
        visit(z, y, corner + z * steps[0] + y * steps[1], exists ? inside[2] : 0);
      }
    }
  }
};

}  // namespace convolution
