// Exact zeros for the algorithms that transform tiles.
//
// A transform spreads rounding errors over its whole tile, so a sum of nothing but zeros comes out
// as noise. Noise has a phase, which ModReLU or Adam would raise to full size. These put zero back.
#pragma once

#include "conv_products.h"

namespace convolution {

// Recomputes, as the bias alone, each output of the part whose window holds only zeros.
void clear_unreached_outputs(const Convolution& conv, const Tiling& tiling, const Part& part);

// Zeroes the gradient of each tap that never joins a value of the source to one of `other`.
void clear_unreached_taps(const Convolution& conv, const Phase& phase);

}  // namespace convolution
