// One layer and direction of a GRU. Samples do not depend on each other, so each task takes its own
// through all the steps. Tensors are (steps, batch, width, 2), and products have three blocks of
// that width: for the reset gate, the update gate and the new value.
#include "conv/matmul.h"
#include "elementary.h"
#include "runtime.h"

namespace {

using convolution::Matrices;

// In the order of `_shape` in recurrent/cpu.py.
struct Sequence {
  Index steps, batch, width, reverse;

  Index floats() const { return 2 * width; }
  // The row of a sample at the i-th step to be computed.
  Index row(Index i, Index sample) const { return (reverse ? steps - 1 - i : i) * batch + sample; }
  Index tasks() const {
    return std::min(task_count(steps * batch * width * (width + 32), convolution::GRAIN), batch);
  }
};

// The weight, (3 width, width, 2), as a right factor whose rows are whole vectors.
class Factor {
 public:
  // It takes a state to its product, or with `adjoint` a product's gradient to the state's.
  Factor(const float* weight, Index width, bool adjoint)
      : depth(adjoint ? 3 * width : width),
        columns(adjoint ? width : 3 * width),
        pitch(round_up(2 * columns, LANES)),
        memory_(depth * pitch) {
    std::fill_n(memory_[0], depth * pitch, 0.f);
    for (Index out = 0; out < 3 * width; out++) {
      for (Index in = 0; in < width; in++, weight += 2) {
        float* to = memory_[0] + (adjoint ? out * pitch + 2 * in : in * pitch + 2 * out);
        to[0] = weight[0], to[1] = adjoint ? -weight[1] : weight[1];
      }
    }
  }

  // c = a b, or c += a b. The rows of `c` have this factor's pitch.
  void apply(float* a, Index a_pitch, Index rows, float* c, bool accumulate) const {
    convolution::multiply_plainly({Matrices{a, a_pitch, 0}, Matrices{memory_[0], pitch, 0},
                                   Matrices{c, pitch, 0}, 1, rows, depth, columns, false,
                                   accumulate});
  }

  const Index depth, columns, pitch;

 private:
  const Scratch<> memory_;
};

// One vector of each of a product's blocks.
struct Blocks {
  Vec reset, update, value;

  static INLINE Blocks at(const float* p, Index floats, Index n) {
    return {load(p, n), load(p + floats, n), load(p + 2 * floats, n)};
  }
  INLINE void put(float* p, Index floats, Index n) const {
    store(p, reset, n), store(p + floats, update, n), store(p + 2 * floats, value, n);
  }
  INLINE Blocks operator+(Blocks other) const {
    return {reset + other.reset, update + other.update, value + other.value};
  }
};

// From the products of the input and of the state. A gate is real, and stands in both its lanes.
INLINE Blocks gates(Blocks x, Blocks h) {
  const Vec first = both_parts(x.reset + h.reset), second = both_parts(x.update + h.update);
  const Vec opened = elementary::sigmoid(alternate(first, second)), reset = real_twice(opened);
  return {reset, imaginary_twice(opened), elementary::tanh(x.value + reset * h.value)};
}

// `state` goes in as the first, and comes out as the last. For the backward pass, `before` and
// `from_hidden` receive each step's state and its product, unless they are null.
void gru(const Index* shape, const float* from_input, const float* weight, const float* bias,
         float* state, float* output, float* before, float* from_hidden) {
  const Sequence s{shape[0], shape[1], shape[2], shape[3]};
  const Index tasks = s.tasks(), floats = s.floats(), most = ceil_div(s.batch, tasks);
  const Factor factor(weight, s.width, false);
  const Scratch<> products(most * factor.pitch, tasks), states(most * floats, tasks);
  parallel(tasks, [&](Index task) {
    const Range mine = share(s.batch, task, tasks);
    std::copy_n(state + mine.begin * floats, mine.size() * floats, states[task]);
    for (Index i = 0; i < s.steps; i++) {
      factor.apply(states[task], floats, mine.size(), products[task], false);
      for (Index r = 0; r < mine.size(); r++) {
        const Index at = s.row(i, mine.begin + r) * floats;
        float* current = states[task] + r * floats;
        each_vector(0, floats, [&](Index f, Index n) INLINED {
          Blocks h = Blocks::at(products[task] + r * factor.pitch + f, floats, n);
          if (bias) h = h + Blocks::at(bias + f, floats, n);
          const Blocks g = gates(Blocks::at(from_input + 3 * at + f, floats, n), h);
          const Vec old = load(current + f, n), next = g.value + g.update * (old - g.value);
          store(current + f, next, n), store(output + at + f, next, n);
          if (before) store(before + at + f, old, n), h.put(from_hidden + 3 * at + f, floats, n);
        });
      }
    }
    std::copy_n(states[task], mine.size() * floats, state + mine.begin * floats);
  });
}

// `d_state` goes in as the gradient of the last state, and comes out as that of the first.
void gru_backward(const Index* shape, const float* grad, const float* from_input,
                  const float* weight, const float* before, const float* from_hidden,
                  float* d_state, float* d_input, float* d_hidden) {
  const Sequence s{shape[0], shape[1], shape[2], shape[3]};
  const Index tasks = s.tasks(), floats = s.floats();
  const Factor factor(weight, s.width, true);
  const Scratch<> carried(ceil_div(s.batch, tasks) * factor.pitch, tasks);
  parallel(tasks, [&](Index task) {
    const Range mine = share(s.batch, task, tasks);
    const auto carry = [&](Index r) { return carried[task] + r * factor.pitch; };
    for (Index r = 0; r < mine.size(); r++) {
      std::fill_n(carry(r), factor.pitch, 0.f);
      std::copy_n(d_state + (mine.begin + r) * floats, floats, carry(r));
    }
    for (Index i = s.steps - 1; i >= 0; i--) {
      for (Index r = 0; r < mine.size(); r++) {
        const Index at = s.row(i, mine.begin + r) * floats;
        each_vector(0, floats, [&](Index f, Index n) INLINED {
          const Blocks h = Blocks::at(from_hidden + 3 * at + f, floats, n);
          const Blocks g = gates(Blocks::at(from_input + 3 * at + f, floats, n), h);
          const Vec d_next = load(grad + at + f, n) + load(carry(r) + f);
          const Vec d_value = d_next * (1 - g.update) * (1 - g.value * g.value);
          const Vec change = load(before + at + f, n) - g.value;
          const Vec d_update = both_parts(d_next * change) * g.update * (1 - g.update);
          const Vec d_reset = both_parts(d_value * h.value) * g.reset * (1 - g.reset);
          Blocks{d_reset, d_update, d_value}.put(d_input + 3 * at + f, floats, n);
          Blocks{d_reset, d_update, d_value * g.reset}.put(d_hidden + 3 * at + f, floats, n);
          store(carry(r) + f, d_next * g.update);
        });
      }
      float* rows = d_hidden + 3 * s.row(i, mine.begin) * floats;
      factor.apply(rows, 3 * floats, mine.size(), carried[task], true);
    }
    for (Index r = 0; r < mine.size(); r++) {
      std::copy_n(carry(r), floats, d_state + (mine.begin + r) * floats);
    }
  });
}

}  // namespace

EXPORT(gru)
EXPORT(gru_backward)
