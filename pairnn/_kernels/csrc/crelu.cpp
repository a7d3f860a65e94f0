// ReLU of each part, which to a kernel is the ReLU of a row of floats, and its leaky form.
#include "by_channel.h"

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

// Each channel has a slope below zero for each part.
void cprelu(const float* x, const float* slopes, float* y, Index outer, Index channels,
            Index inner) {
  ByChannel<2>{outer, channels, inner}.forward(x, slopes, y, [](Values z, const Vec* s) INLINED {
    return Values{z.re > 0 ? z.re : z.re * s[0], z.im > 0 ? z.im : z.im * s[1]};
  });
}

void cprelu_backward(const float* grad, const float* x, const float* slopes, float* d_x,
                     float* d_slopes, Index outer, Index channels, Index inner) {
  const auto gradient = [](Values g, Values z, const Vec* s, Vec* d_s) INLINED {
    d_s[0] += z.re > 0 ? Vec{} : g.re * z.re, d_s[1] += z.im > 0 ? Vec{} : g.im * z.im;
    return Values{z.re > 0 ? g.re : g.re * s[0], z.im > 0 ? g.im : g.im * s[1]};
  };
  ByChannel<2>{outer, channels, inner}.backward(grad, x, slopes, d_x, d_slopes, gradient);
}

}  // namespace

EXPORT(crelu)
EXPORT(crelu_backward)
EXPORT(cprelu)
EXPORT(cprelu_backward)
