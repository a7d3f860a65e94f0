// Along each axis the problem is cut into short filters of stride 1, which a Rule can take:
//
//   - With stride s, every s-th tap meets every s-th value. These phases of the source count as
//     further source channels. In a transposed convolution they are phases of the target, and count
//     as further target channels. All are read and written in place.
//   - A long filter is a sum of segments, each on a shifted source: further source channels again.
//     An axis that is not transformed has a segment for each tap.
#pragma once

#include <array>
#include <numeric>

#include "box.h"
#include "products.h"

namespace convolution {

// One axis. Its `steps` are the outputs of one phase. `_cuts` in conv/choice.py counts alike.
class Cut {
 public:
  int axis;
  Index points, steps, spacing;  // the steps of a tile are `spacing` apart
  Index source_copies, target_copies;
  Comb source, target, filter;

  Cut() = default;
  Cut(const Shape& shape, int a) : axis(a), points(shape.cuts[a].points) {
    const auto [sources, targets, taps, stride, padding, dilation] = shape.axes[a];
    Index source_pitch = shape.source_pitch(), target_pitch = shape.target_pitch(), tap_pitch = 2;
    for (int inner = a + 1; inner < 3; inner++) {
      source_pitch *= shape.axes[inner].source, target_pitch *= shape.axes[inner].target;
      tap_pitch *= shape.axes[inner].taps;
    }
    const Index common = std::gcd(stride, dilation), period = stride / common;
    const Index segments = shape.cuts[a].segments;
    const Index length = ceil_div(ceil_div(taps, period), segments), outputs = points - length + 1;
    spacing = dilation / common, dilation_ = dilation;
    if (shape.transposed) {
      // Step q of phase p is target q * stride + p * dilation - padding. The taps run backwards.
      const Index reach = (period - 1) * dilation + common - 1 - padding;
      const Index first = reach > 0 ? -(reach / stride) : ceil_div(-reach, stride);
      steps = (targets - 1 + padding) / stride - first + 1;
      source_phases_ = 1, target_copies = stride;
      source = {points, spacing, sources, source_pitch};
      target = {outputs, stride * spacing, targets, target_pitch};
      filter = {length, -period, taps, tap_pitch};
      source_first_ = first - (length - 1) * spacing, target_first_ = first * stride - padding;
      tap_first_ = (length - 1) * period, source_stride_ = 1, target_stride_ = stride;
    } else {
      steps = targets;
      source_phases_ = std::min(period, taps), target_copies = 1;
      source = {points, stride * spacing, sources, source_pitch};
      target = {outputs, spacing, targets, target_pitch};
      filter = {length, period, taps, tap_pitch};
      source_first_ = -padding, target_first_ = 0;
      tap_first_ = 0, source_stride_ = stride, target_stride_ = 1;
    }
    source_copies = source_phases_ * segments;
  }

  // The index at which each Comb starts is a part for the tile, plus one for each side's copy.
  INLINE Index source_of(const Tile& tile) const {
    return source_first_ + tile.output[axis] * source_stride_;
  }
  INLINE Index target_of(const Tile& tile) const {
    return target_first_ + tile.output[axis] * target_stride_;
  }

  // What all the phases of a tile touch first, in floats. Earlier tiles touch the rest of a source.
  struct Span {
    Index begin, end, step;
  };
  INLINE Span own_source(const Tile& tile) const {
    return span(source, source_of(tile) + (filter.length - 1) * source.step);
  }
  INLINE Span own_target(const Tile& tile) const { return span(target, target_of(tile)); }

  struct Shift {
    Index signal, tap;
  };
  Shift of_source_copy(Index copy) const {
    const Index phase = copy % source_phases_, earlier = copy / source_phases_ * filter.length;
    return {phase * dilation_ + earlier * (filter.step > 0 ? source.step : -source.step),
            tap_first_ + phase + earlier * std::abs(filter.step)};
  }
  // If the stride and the dilation share a factor, the later copies are targets that no tap
  // reaches.
  Shift of_target_copy(Index copy) const {
    const Index period = std::abs(filter.step), phase = copy % period, gap = copy / period;
    return {phase * dilation_ + gap, gap ? filter.size : phase};
  }

 private:
  INLINE Span span(const Comb& comb, Index first) const {
    const Index end = std::min(first + target.length * comb.step, comb.size);
    return {std::max<Index>(first, 0) * comb.pitch, end * comb.pitch, spacing * comb.pitch};
  }

  Index dilation_, source_phases_;
  Index source_first_, target_first_, tap_first_, source_stride_, target_stride_;
};

using Cuts = std::array<Cut, 3>;

// With the axes that are not transformed first.
inline Cuts cuts_of(const Shape& shape) {
  Cuts cuts;
  int count = 0;
  for (const bool tiled : {false, true}) {
    for (int a = 0; a < 3; a++) {
      if ((shape.cuts[a].points > 1) == tiled) cuts[count++] = Cut(shape, a);
    }
  }
  return cuts;
}

inline Tiling tiling_of(Shape steps, const Cuts& cuts) {
  Index outputs[3];
  steps.transposed = false;
  for (const Cut& cut : cuts) {
    steps.axes[cut.axis] = {cut.steps, cut.steps, 1, 1, 0, cut.spacing};
    outputs[cut.axis] = cut.target.length;
  }
  return Tiling(Phase(steps, 0), steps.batch, outputs[0], outputs[1], outputs[2]);
}

inline Index copies(const Cuts& cuts, Index Cut::* count) {
  return cuts[0].*count * cuts[1].*count * cuts[2].*count;
}

// The channels of one copy that lie in a block, from its row or column `at`.
struct Piece {
  Index copy, channel, floats, at;
  Cut::Shift shifts[3];
};

class Pieces {
 public:
  Pieces(const Cuts& cuts, const Side& side, Range block, Index Cut::* count,
         Cut::Shift (Cut::*shift)(Index) const) {
    side.for_each(block, [&](Index copy, Range channels, Index at) {
      Piece& piece = pieces_[count_++];
      piece = {copy, channels.begin, 2 * channels.size(), at, {}};
      for (int a = 2; a >= 0; a--) {
        piece.shifts[a] = (cuts[a].*shift)(copy % (cuts[a].*count)), copy /= cuts[a].*count;
      }
    });
  }
  const Piece* begin() const { return pieces_; }
  const Piece* end() const { return pieces_ + count_; }

 private:
  Piece pieces_[BLOCK];
  Index count_ = 0;
};

}  // namespace convolution
