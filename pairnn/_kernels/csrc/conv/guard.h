// Holds an algorithm that transforms tiles to the accuracy of the direct sum.
//
// A transform spreads the rounding errors of its largest values, and any NaN, over a whole tile.
// So the algorithm states the `level` of each result: the size that it would have if the tile's
// energy were spread evenly over it, and the filter's over its taps. Errors are about 1e-6 of that.
//
// A result is in doubt if it is far below its level, or has a part that may be a rounded zero, or
// if the level is not finite. Most doubts are chance cancellations, which a look at a few terms
// dispels. The other results are summed directly. None of this depends on how tiles are cut.
#pragma once

#include <cmath>

#include "conv.h"

namespace convolution {

// A sum of squared moduli for each channel of a vector.
class Energy {
 public:
  // Gives `z` back. Two sums take turns, so that one value does not wait for the last.
  INLINE Vec add(Vec z) {
    sums_[0] = std::exchange(sums_[1], sums_[0] + z * z);
    return z;
  }
  // As complex values with no imaginary part, which a matrix product can take.
  INLINE Vec total() const {
    const Vec sum = sums_[0] + sums_[1];
    return alternate(sum + swap_parts(sum), Vec{});
  }

 private:
  Vec sums_[2] = {};
};

// The squared level of some results, from what the energies state and from the energy of the
// products that are transformed into them. Terms that agree in phase make the products and their
// errors larger than is stated, even where the transform cancels them again. NaN in either stays.
INLINE Vec squared_level(Vec stated, Vec products) {
  const Vec measured = products * .25f;
  return measured < stated || stated != stated ? stated : measured;
}

// The shares of its level that a result must reach, and that each of its parts must.
constexpr float LEAST_SIZE = 1.f / 64, LEAST_PART = 1.f / 32768;
// The square of a lower level may have underflowed.
constexpr float LOWEST_LEVEL = 1e-18f;

// The extremes of some results, lane by lane.
class Extremes {
 public:
  Extremes() = default;
  INLINE explicit Extremes(Vec z) { add(z); }

  INLINE void add(Vec z) {
    const Vec parts = magnitude(z), size = larger(parts, swap_parts(parts));
    peak_ = larger(peak_, size);
    least_part_ = smaller(least_part_, parts), least_size_ = smaller(least_size_, size);
  }

  // From squared levels. Zero, and the results exact, where there is nothing but zeros.
  INLINE Vec levels(Vec squared) const {
    const Vec level = larger(peak_ * .5f, magnitude(square_root(real_twice(squared))));
    return peak_ + level == 0 ? Vec{} : larger(level, splat(LOWEST_LEVEL));
  }

  // A bit for each of the first `floats` lanes that is in doubt.
  INLINE std::uint32_t doubts(Vec levels, Index floats) const {
    const Vec tolerated = smaller(least_part_ * (1 / LEAST_PART), least_size_ * (1 / LEAST_SIZE));
    const std::uint32_t in_use = (1u << std::min<Index>(floats, LANES)) - 1;
    return nonzero_lanes(tolerated > levels ? Vec{} : levels) & in_use;
  }

 private:
  static INLINE Vec magnitude(Vec x) { return (Vec)((Mask)x & 0x7fffffff); }
  // The bits of magnitudes compare sooner as integers. NaN is then the largest.
  static INLINE Vec larger(Vec a, Vec b) { return (Vec)((Mask)a > (Mask)b ? (Mask)a : (Mask)b); }
  static INLINE Vec smaller(Vec a, Vec b) { return (Vec)((Mask)a < (Mask)b ? (Mask)a : (Mask)b); }

  Vec peak_{}, least_part_ = splat(INFINITY), least_size_ = least_part_;
};

class Guard {
 public:
  // Each filter's taps lie in `sets` that are transformed apart, and so have levels of their own.
  Guard(const Convolution& conv, Index tasks, Index sets);

  // Whether every result would be in doubt, as where the data and the weights are all real.
  static bool doubts_all(const Convolution& conv);

  // Notes the position if it needs the direct sum. `z` is a vector before the epilogue, and goes to
  // this offset in the target. It need be called only for a tile whose Extremes leave doubts.
  INLINE void check(Vec z, Vec levels, Index offset, Index floats) const {
    if (const std::uint32_t lanes = Extremes(z).doubts(levels, floats))
      examine(lanes, levels, offset);
  }

  // Where a task adds the squared levels of the gradients of one source channel's filters.
  // Each target channel has a pair of floats, and the row has room for whole vectors.
  float* gradient_levels(Index task, Index set, Index group, Index source) const {
    return levels_[task * sets_ + set] + (group * conv_.sources + source) * level_pitch_;
  }

  // Replaces what is in doubt. Call it once the target and the weight's gradient are complete.
  void mend() const;

 private:
  void examine(std::uint32_t doubts, Vec levels, Index offset) const;
  void mend_target() const;
  // Gives up, and says so, once a task has looked at more than its share of `most` terms.
  bool mend_gradient(bool indexed, Index most) const;
  float squared_gradient_level(Index group, Index source, Index target) const;

  const Convolution& conv_;
  const Index tasks_, sets_, positions_, level_pitch_;
  const Scratch<std::uint8_t> marks_;  // for each position of the target
  const Scratch<> levels_;
};

}  // namespace convolution
