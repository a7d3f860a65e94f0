// The direct sum, as the other algorithms fall back on it.
#pragma once

#include "conv.h"

namespace convolution {

void direct(const Convolution& conv);

// Fills the target at these positions, given by their numbers in memory, and nowhere else.
void direct_outputs(const Convolution& conv, const Index* positions, Index count);

// Call it after a direct sum that took zeros for what a transposed convolution's windows lack.
void mend_borders(const Convolution& conv);

// Fills the weight's gradient alone.
void direct_gradient(const Convolution& conv);

}  // namespace convolution
