// Layer norm and RMS norm of (rows, features) values, a row at a time while it is in the cache.
//
// Nothing is saved for the backward pass, which measures each row again.
#include "channels.h"
#include "whitening.h"

namespace {

// The fields of a feature: its parameters, or their gradients.
enum { WEIGHT = 0, BIAS = 4, FIELDS = 6 };

// The most terms of a sum in float. Beyond them it goes on in double.
constexpr Index FLOAT_TERMS = 32;

template <class T>
INLINE auto splat_each(T numbers) {
  return each(numbers, [](double x) { return splat(x); });
}

// The parameters of each feature, or one identity for them all.
struct Parameters {
  Index columns;
  Tables<float> table{FIELDS, columns, 1};

  Parameters(Mode mode, const float* weight, const float* bias, Index columns) : columns(columns) {
    for (Index i = 0; i < columns; i++) {
      table[0].set(WEIGHT, i, weight_at(mode, weight, i));
      table[0].set(BIAS, i, point_at(bias, i));
    }
  }
};

// RMS norm takes no mean off: its statistics are about zero.
Statistics measure(const float* row, Index features, bool centred) {
  const Point origin = centred ? point_at(row, 0) : Point{};
  const Values origins = splat_each(origin);
  Moments<Wide> m{};
  each_vector(0, features, [&](Index at, Index n) INLINED {
    m += moments_about(origins, load_values(row, at, n), n);
  });
  const Point sum = centred ? each(m.sum, sum_of_lanes) : Point{};
  return Statistics::of({sum, sum_of_lanes(m.rr), sum_of_lanes(m.ri), sum_of_lanes(m.ii)}, origin,
                        features);
}

void layer_norm(const float* x, const float* weight, const float* bias, float* y, Index rows,
                Index features, Index mode_size, double eps, bool centred) {
  const Mode mode = Mode(mode_size);
  const bool affine = weight || bias;
  const Parameters parameters(mode, weight, bias, affine ? features : 1);
  const Index tasks = std::min(rows, task_count(rows * features, VALUES_FOR_A_TASK));
  parallel(tasks, [=, fields = parameters.table[0]](Index task) {
    const Range mine = share(rows, task, tasks);
    for (Index row = mine.begin; row < mine.end; row++) {
      const Index first = row * features;
      const Statistics s = measure(x + 2 * first, features, centred);
      const Matrix2<Vec> gain = splat_each(Whitening(mode, s, eps).gain);
      const Values shift = splat_each(s.shift()), rest = splat_each(s.rest());
      each_vector(0, features, [=](Index at, Index n) INLINED {
        const Index column = affine ? at : 0;
        const Values white = gain * (load_values(x, first + at, n) - shift - rest);
        store_values(y, first + at, n,
                     fields.matrices(WEIGHT, column) * white + fields.values(BIAS, column));
      });
    }
  });
}

// One row's backward pass, which adds the parameters' gradients to `sums`.
void backward_row(const float* grad, const float* x, float* d_x, Index features, Mode mode,
                  double eps, bool centred, Fields<float> parameters, Fields<float> sums) {
  const bool affine = parameters.columns == features;
  const Statistics s = measure(x, features, centred);
  const Whitening whitening(mode, s, eps);
  const Matrix2<Vec> gain = splat_each(whitening.gain);
  const Values shift = splat_each(s.shift()), rest = splat_each(s.rest());

  Correlation<double> total{};
  for (Index begin = 0; begin < features; begin += FLOAT_TERMS * LANES) {
    Correlation<Vec> c{};
    const Index end = std::min(features, begin + FLOAT_TERMS * LANES);
    each_vector(begin, end, [&](Index at, Index n) INLINED {
      const Values g = load_values(grad, at, n), u = load_values(x, at, n) - shift - rest;
      c.add(parameters.matrices(WEIGHT, affine ? at : 0).transposed() * g, u);
      if (!affine) return;
      sums.add(WEIGHT, at, outer(g, gain * u));
      sums.add(BIAS, at, g);
    });
    const auto add_up = [](Vec v) INLINED { return sum_of_lanes(widen(v)); };
    total += {centred ? each(c.sum, add_up) : Point{}, each(c.products, add_up)};
  }

  const Feedback feedback = whitening.feedback(total, features);
  const Matrix2<Vec> slope = splat_each(feedback.slope);
  const Values drift = splat_each(feedback.drift);
  each_vector(0, features, [=](Index at, Index n) INLINED {
    const Matrix2<Vec> weight = parameters.matrices(WEIGHT, affine ? at : 0);
    const Values h = weight.transposed() * load_values(grad, at, n);
    store_values(d_x, at, n,
                 gain.transposed() * h + slope * (load_values(x, at, n) - shift) + drift);
  });
}

// `d_weight` and `d_bias` may be null.
void layer_norm_backward(const float* grad, const float* x, const float* weight, float* d_x,
                         float* d_weight, float* d_bias, Index rows, Index features,
                         Index mode_size, double eps, bool centred) {
  const Mode mode = Mode(mode_size);
  const Index columns = weight || d_bias ? features : 1;
  const Index tasks = std::min(rows, task_count(rows * features, VALUES_FOR_A_TASK));
  const Parameters parameters(mode, weight, nullptr, columns);
  const Tables<float> recent(FIELDS, columns, tasks);
  const Tables<double> totals(FIELDS, columns, tasks);
  const Index size = FIELDS * totals[0].pitch;

  parallel(tasks, [&](Index task) {
    const Range mine = share(rows, task, tasks);
    totals[task].clear(FIELDS);
    for (Index begin = mine.begin; begin < mine.end; begin += FLOAT_TERMS) {
      recent[task].clear(FIELDS);
      for (Index row = begin; row < std::min(mine.end, begin + FLOAT_TERMS); row++) {
        const Index at = 2 * row * features;
        backward_row(grad + at, x + at, d_x + at, features, mode, eps, centred, parameters.table[0],
                     recent[task]);
      }
      for (Index i = 0; i < size; i += LANES) totals[task].add(0, i, recent[task].vector(0, i));
    }
  });

  const Fields<double> sums = totals[0];
  for (Index task = 1; task < tasks; task++) {
    for (Index i = 0; i < size; i++) sums.data[i] += totals[task].data[i];
  }
  for (Index i = 0; i < columns; i++) {
    store_at(mode, d_weight, i, sums.total_matrix(WEIGHT, i));
    store_at(d_bias, i, sums.total_parts(BIAS, i));
  }
}

}  // namespace

EXPORT(layer_norm)
EXPORT(layer_norm_backward)
