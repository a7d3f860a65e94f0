// Holds an algorithm that transforms tiles to the accuracy of the direct sum.
//
// A transform spreads the rounding errors of its largest values, and any NaN, over a whole tile.
// So the algorithm states the `level` of each result: the size that it would have if every value of
// the tile were its largest. Errors are at most about 1e-6 of that.
//
// A result is in doubt if it is far below its level, or has a part that may be a rounded zero, or
// if the level is not finite. Most doubts are chance cancellations, which a look at a few terms
// dispels. The other results are summed directly. None of this depends on how tiles are cut.
#pragma once

#include <cfloat>
#include <cmath>

#include "conv.h"

namespace convolution {

constexpr std::uint32_t REAL_LANES = 0x55555555;

INLINE Vec magnitude(Vec x) { return (Vec)((Mask)x & 0x7fffffff); }
// The bits of magnitudes compare sooner as integers. NaN is then the largest.
INLINE Vec larger(Vec a, Vec b) { return (Vec)((Mask)a > (Mask)b ? (Mask)a : (Mask)b); }
INLINE Vec smaller(Vec a, Vec b) { return (Vec)((Mask)a < (Mask)b ? (Mask)a : (Mask)b); }

// The squared moduli of each channel of a vector. Results are complex values, which a matrix
// product can take.
class Energy {
 public:
  // Gives `z` back. Two sums take turns, so that one value does not wait for the last.
  INLINE Vec add(Vec z) {
    sums_[0] = std::exchange(sums_[1], sums_[0] + z * z), peak_ = larger(peak_, magnitude(z));
    return z;
  }
  // With no imaginary part.
  INLINE Vec total() const { return alternate(kept(both_parts(sums_[0] + sums_[1])), Vec{}); }
  // A bound on the largest, and as the imaginary part the mean of `count`.
  INLINE Vec peak_and_mean(int count) const {
    const Vec mean = both_parts(sums_[0] + sums_[1]) * (1.f / count);
    return kept(alternate(both_parts(peak_ * peak_), mean));
  }

 private:
  // Squares that have underflowed must not pass for zeros.
  INLINE Vec kept(Vec energy) const {
    return both_parts(peak_) == 0 ? Vec{} : larger(magnitude(energy), splat(FLT_MIN));
  }

  Vec sums_[2] = {}, peak_{};
};

// The squared level of some results, from the energy of the products that are transformed into
// them. Terms of random phase would give about `expected`, and errors that `stated` covers.
//
// Terms that agree in phase make larger sums, and larger errors. That shows in products that are
// large or, if those sums cancelled in the end, in products that are small.
INLINE Vec squared_level(Vec stated, Vec expected, Vec products) {
  const Vec covered = products < expected * .125f ? stated * 64 : stated;
  return larger(magnitude(covered), magnitude(products * .25f));
}

// Factors on a stated squared level. Sums over many channels can stray further before they cancel.
// The weight's gradient sums over tiles, whose largest values seldom lie at one place.
constexpr float output_margin(Index depth) { return std::clamp(depth / 48.f, 1.f, 4.f); }
constexpr float GRADIENT_MARGIN = .25f;

// The shares of its level that a result must reach, and that each of its parts must.
constexpr float LEAST_SIZE = 1.f / 64, LEAST_PART = 1.f / 32768;
// The square of a lower level may have underflowed.
constexpr float LOWEST_LEVEL = 1e-18f;

// A bit for each of the first `floats` lanes that is in doubt.
INLINE std::uint32_t doubtful_lanes(Vec z, Vec levels, Index floats) {
  const Vec parts = magnitude(z), size = larger(parts, swap_parts(parts));
  const Vec least = smaller(parts * (LEAST_SIZE / LEAST_PART), size);
  return lanes_not_above(least, levels * LEAST_SIZE) & ((1u << std::min<Index>(floats, LANES)) - 1);
}

// The doubts about one vector of channels of one tile, listed as its results are stored.
struct Doubts {
  struct Entry {
    Index at;  // in the target
    std::uint32_t lanes;
  };

  Vec levels;
  Mask seen;  // not zero once the level or any result is not
  Entry *begin, *end;

  INLINE Doubts(Vec squared_levels, Entry* room) : begin(room), end(room) {
    const Vec stated = magnitude(square_root(real_twice(squared_levels)));
    levels = larger(stated, splat(LOWEST_LEVEL)), seen = (Mask)stated;
  }

  INLINE void add(Vec z, Index at, Index floats) {
    seen |= (Mask)magnitude(z);
    const std::uint32_t lanes = doubtful_lanes(z, levels, floats);
    if (__builtin_expect(lanes != 0, 0)) *end++ = {at, lanes};
  }
};

class Guard {
 public:
  // Each filter's taps lie in `sets` that are transformed apart, and so have levels of their own.
  Guard(const Convolution& conv, Index tasks, Index sets);

  // Whether every result would be in doubt, as where the data and the weights are all real.
  static bool doubts_all(const Convolution& conv);

  // Notes the positions that need the direct sum. The vector starts at `offset` within a position.
  void examine(const Doubts& doubts, Index offset) const;

  // Where a task adds the squared levels of the gradients of one source channel's filters.
  // Each target channel has a pair of floats, and the row has room for whole vectors.
  float* gradient_levels(Index task, Index set, Index group, Index source) const {
    return levels_[task * sets_ + set] + (group * conv_.sources + source) * level_pitch_;
  }

  // Replaces what is in doubt. Call it once the target and the weight's gradient are complete.
  void mend() const;

 private:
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
