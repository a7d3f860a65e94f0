// |z|, sgn z and the activations built on them, over the whole range of a float.
//
// With z = r u, a gradient g has the part dot(u, g) along z and the part dot(i u, g) across it.
#include "channels.h"

namespace {

// z = radius unit. Zero has the unit 0, and whatever is divided by its radius is 0.
class Polar {
 public:
  Vec radius;
  Values unit;

  INLINE explicit Polar(Values z) {
    // Where the squares would overflow or vanish, scale by a power of two, which is exact.
    const Vec size = absolute(z.re) + absolute(z.im);
    const Mask large = size > 0x1p40f, small = size < 0x1p-40f;
    scale_ = large ? splat(0x1p-80f) : small ? splat(0x1p100f) : splat(1);
    const Values scaled = z * scale_;
    const Vec length = square_root(dot(scaled, scaled));
    inverse_ = length == 0 ? Vec{} : 1 / length;
    unit = scaled * inverse_;
    radius = length * (large ? splat(0x1p80f) : small ? splat(0x1p-100f) : splat(1));
  }

  INLINE Vec over_radius(Vec x) const { return x * inverse_ * scale_; }

 private:
  static INLINE Vec absolute(Vec x) { return Vec(Mask(x) & 0x7fffffff); }
  Vec scale_, inverse_;
};

// Calls body(at, n, z) for the vectors of `count` values, on torch's threads.
template <class Body>
void pointwise(const float* x, Index count, const Body& body) {
  each_vector_in_parallel(count, VALUES_FOR_A_TASK,
                          [=](Index at, Index n) INLINED { body(at, n, load_values(x, at, n)); });
}

void magnitude(const float* x, float* y, Index count) {
  pointwise(x, count,
            [=](Index at, Index n, Values z) INLINED { store(y + at, Polar(z).radius, n); });
}

void magnitude_backward(const float* grad, const float* x, float* d_x, Index count) {
  pointwise(x, count, [=](Index at, Index n, Values z) INLINED {
    store_values(d_x, at, n, Polar(z).unit * load(grad + at, n));
  });
}

void sgn(const float* x, float* y, Index count) {
  pointwise(x, count,
            [=](Index at, Index n, Values z) INLINED { store_values(y, at, n, Polar(z).unit); });
}

void sgn_backward(const float* grad, const float* x, float* d_x, Index count) {
  pointwise(x, count, [=](Index at, Index n, Values z) INLINED {
    const Polar p(z);
    const Values across = p.unit.turned();
    store_values(d_x, at, n, across * p.over_radius(dot(across, load_values(grad, at, n))));
  });
}

// z (1 + cos arg z) / 2
void cardioid(const float* x, float* y, Index count) {
  pointwise(x, count, [=](Index at, Index n, Values z) INLINED {
    store_values(y, at, n, z * (0.5f + 0.5f * Polar(z).unit.re));
  });
}

void cardioid_backward(const float* grad, const float* x, float* d_x, Index count) {
  pointwise(x, count, [=](Index at, Index n, Values z) INLINED {
    const Values u = Polar(z).unit, g = load_values(grad, at, n);
    store_values(d_x, at, n, g * (0.5f + 0.5f * u.re) - u.turned() * (0.5f * u.im * dot(u, g)));
  });
}

// (outer, channels, inner) values with a bias for each channel. A long run of one channel's values
// is a block of the grid, and short runs lie side by side as its columns.
struct Biased {
  Index outer, channels, inner;
  bool long_runs = inner >= 4 * LANES;
  Index run = long_runs ? 1 : inner;  // the columns of one channel
  Grid grid = long_runs ? Grid(outer * channels, inner, 1) : Grid(1, outer, channels* inner);
  Tables<float> tables{1, grid.columns, grid.tasks};

  // Calls body(column, channel) for each column of a segment.
  template <class Body>
  void each_column(Segment segment, const Body& body) const {
    for (Index column = 0, channel = segment.block % channels; column < grid.columns; channel++) {
      for (Index i = 0; i < run; i++) body(column++, channel);
    }
  }

  Fields<float> biases(const float* bias, Index task, Segment segment) const {
    each_column(segment, [&](Index i, Index channel) { tables[task].set(0, i, bias[channel]); });
    return tables[task];
  }
};

// relu(r + bias) u
void modrelu(const float* x, const float* bias, float* y, Index outer, Index channels,
             Index inner) {
  const Biased signal{outer, channels, inner};
  parallel(signal.grid.tasks, [&](Index task) {
    signal.grid.each_segment(task, [&](Segment segment) {
      const Fields<float> biases = signal.biases(bias, task, segment);
      signal.grid.stream(segment, [=](Index at, Index n, Index column) INLINED {
        const Polar p(load_values(x, at, n));
        store_values(y, at, n, p.unit * relu(p.radius + biases.vector(0, column)));
      });
    });
  });
}

void modrelu_backward(const float* grad, const float* x, const float* bias, float* d_x,
                      float* d_bias, Index outer, Index channels, Index inner) {
  const Biased signal{outer, channels, inner};
  const Grid& grid = signal.grid;
  const Tables<double> running_sums(1, grid.columns, grid.tasks);
  const Scratch<double> totals(channels, grid.tasks);
  parallel(grid.tasks, [&](Index task) {
    std::fill_n(totals[task], channels, 0);
    grid.each_segment(task, [&](Segment segment) {
      const Fields<float> biases = signal.biases(bias, task, segment);
      const Fields<double> sums = running_sums[task];
      sums.clear(1);
      grid.in_tiles(segment, [=](Index column, auto rows) INLINED {
        Vec sum{};
        rows([&](Index at, Index n) INLINED {
          const Polar p(load_values(x, at, n));
          const Values g = load_values(grad, at, n), turned = p.unit.turned();
          const Vec size = relu(p.radius + biases.vector(0, column));
          // Along z the slope is 1 where the unit is on; across z it is size / r.
          const Vec along = relu_gradient(size, dot(p.unit, g));
          const Vec across = dot(turned, g) * p.over_radius(size);
          store_values(d_x, at, n, p.unit * along + turned * across);
          sum += along;
        });
        sums.add(0, column, sum);
      });
      signal.each_column(segment, [&](Index i, Index c) { totals[task][c] += sums.total(0, i); });
    });
  });
  for (Index channel = 0; channel < channels; channel++) {
    double total = 0;
    for (Index task = 0; task < grid.tasks; task++) total += totals[task][channel];
    d_bias[channel] = total;
  }
}

}  // namespace

EXPORT(magnitude)
EXPORT(magnitude_backward)
EXPORT(sgn)
EXPORT(sgn_backward)
EXPORT(cardioid)
EXPORT(cardioid_backward)
EXPORT(modrelu)
EXPORT(modrelu_backward)
