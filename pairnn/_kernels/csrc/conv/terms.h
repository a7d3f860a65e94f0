// The terms of one output, one at a time: the definition of a convolution, for rare outputs.
#pragma once

#include "conv.h"

namespace convolution {

// A sum of products z w, with the energy of the terms of each of its parts.
struct Sum {
  double real = 0, imaginary = 0, real_energy = 0, imaginary_energy = 0;

  INLINE void add(const float* z, const float* w, bool conjugate_w) {
    const double x = z[0], y = z[1], c = w[0], d = conjugate_w ? -w[1] : w[1];
    const double xc = x * c, yd = y * d, xd = x * d, yc = y * c;
    real += xc - yd, imaginary += xd + yc;
    real_energy += xc * xc + yd * yd, imaginary_energy += xd * xd + yc * yc;
  }
};

// A position of the target, by its number in memory.
struct Place {
  Index image, index[3];

  INLINE Place(const Shape& shape, Index position) {
    for (int a = 2; a >= 0; a--) {
      index[a] = position % shape.axes[a].target, position /= shape.axes[a].target;
    }
    image = position;
  }
};

// Where along an axis of the source a tap finds its value for a target. Negative if nowhere.
INLINE Index source_index(const Shape& shape, int a, Index target, Index tap) {
  const auto& axis = shape.axes[a];
  Index index = target * axis.stride - axis.padding + tap * axis.dilation;
  if (shape.transposed) {
    index = target + axis.padding - tap * axis.dilation;
    if (axis.stride > 1) index = index % axis.stride ? -1 : index / axis.stride;
  }
  return index < axis.source ? index : -1;
}

// Adds the terms of one output from the first `sources` channels of its group, and none from the
// padding. Stops, and says so, once done(sum) holds.
template <class Done>
INLINE bool add_output_terms(const Convolution& conv, Index position, Index channel, Index sources,
                             Sum& sum, const Done& done) {
  const Place place(conv, position);
  const auto& axes = conv.axes;
  const Index group = channel / conv.targets, step = conv.filter(0, 1, 0);
  const float* filter = conv.weight + conv.filter(group, 0, channel % conv.targets);
  for (Index i = 0; i < axes[0].taps; i++) {
    const Index z = source_index(conv, 0, place.index[0], i);
    for (Index j = 0; j < axes[1].taps && z >= 0; j++) {
      const Index y = source_index(conv, 1, place.index[1], j);
      for (Index k = 0; k < axes[2].taps && y >= 0; k++) {
        const Index x = source_index(conv, 2, place.index[2], k);
        if (x < 0) continue;
        const Index row = (place.image * axes[0].source + z) * axes[1].source + y;
        const float* values = conv.source + (row * axes[2].source + x) * conv.source_pitch();
        const float* tap = filter + 2 * ((i * axes[1].taps + j) * axes[2].taps + k);
        for (Index s = 0; s < sources; s++) {
          sum.add(values + 2 * (group * conv.sources + s), tap + s * step, conv.adjoint);
          if (done(sum)) return true;
        }
      }
    }
  }
  return false;
}

}  // namespace convolution
