// ReLU of each part, which to a kernel is the ReLU of a row of floats.
#include "channels.h"

namespace {

constexpr Index FLOATS_FOR_A_TASK = 2 * VALUES_FOR_A_TASK;

void crelu(const float* x, float* y, Index count) {
  each_vector_in_parallel(count, FLOATS_FOR_A_TASK, [=](Index at, Index n) INLINED {
    store(y + at, relu(load(x + at, n)), n);
  });
}

void crelu_backward(const float* grad, const float* y, float* d_x, Index count) {
  each_vector_in_parallel(count, FLOATS_FOR_A_TASK, [=](Index at, Index n) INLINED {
    store(d_x + at, relu_gradient(load(y + at, n), load(grad + at, n)), n);
  });
}

}  // namespace

EXPORT(crelu)
EXPORT(crelu_backward)
