// ReLU of each part, which to a kernel is the ReLU of a row of floats.
#include "channels.h"

namespace {

// Calls body(at, n) for the vectors of `count` floats, on torch's threads.
template <class Body>
void each_float_vector(Index count, const Body& body) {
  const Index tasks = task_count(count, 2 * VALUES_FOR_A_TASK);
  parallel(tasks, [=](Index task) {
    const Range mine = share(ceil_div(count, LANES), task, tasks);
    each_vector(mine.begin * LANES, std::min(count, mine.end * LANES), body);
  });
}

void crelu(const float* x, float* y, Index count) {
  each_float_vector(count,
                    [=](Index at, Index n) INLINED { store(y + at, relu(load(x + at, n)), n); });
}

void crelu_backward(const float* grad, const float* y, float* d_x, Index count) {
  each_float_vector(count, [=](Index at, Index n) INLINED {
    store(d_x + at, relu_gradient(load(y + at, n), load(grad + at, n)), n);
  });
}

}  // namespace

EXPORT(crelu)
EXPORT(crelu_backward)
