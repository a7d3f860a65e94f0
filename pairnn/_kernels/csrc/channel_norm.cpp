// Batch, group and instance norm, with an optional CReLU after it: two passes each way.
//
// The first pass takes sums for each channel, which are gathered into the sets that share their
// statistics. The second applies one affine map for each channel.
#include "channels.h"
#include "whitening.h"

namespace {

// In the order of `_shape` in channel_norm.py.
struct Shape {
  Index samples, channels, positions;
  Index groups;  // the sets in each sample, or 0 for one set for each channel over the whole batch
  Index channels_last;
};

// The fields of a channel. With u = x - shift, the output is matrix u + offset, and the input's
// gradient is matrix^T g + slope u + drift.
enum { SHIFT = 0, MATRIX = 2, OFFSET = 6, SLOPE = 8, DRIFT = 12, FIELDS = 14 };

// The fields of the first pass's sums: those of u or g, then of the products.
enum { SUM = 0, PRODUCTS = 2, SUMS = 6 };

// What the columns of the grid stand for.
struct Sets {
  Shape shape;
  Index width = shape.groups ? shape.channels / shape.groups : 1;  // a set's channels
  Index count = shape.groups ? shape.samples * shape.groups : shape.channels;
  Index size = shape.samples * shape.channels * shape.positions / count;
  Grid grid = !shape.channels_last ? Grid(shape.samples * shape.channels, shape.positions, 1)
              : shape.groups       ? Grid(shape.samples, shape.positions, shape.channels)
                                   : Grid(1, shape.samples* shape.positions, shape.channels);

  explicit Sets(const Index* s) : shape{s[0], s[1], s[2], s[3], s[4]} {}

  // Calls body(column, channel, set) for each column of a segment.
  template <class Body>
  void each_column(Segment segment, const Body& body) const {
    const Index cell = segment.block * grid.columns, first = cell % shape.channels;
    Index set = shape.groups ? cell / width : first, filled = cell % width;
    for (Index column = 0; column < grid.columns; column++) {
      body(column, first + column, set);
      if (++filled == width) set++, filled = 0;
    }
  }

  // Calls body(index, channel, set) for each column of every segment, in a fixed order.
  template <class Body>
  void gather(const Body& body) const {
    for (Index task = 0; task < grid.tasks; task++) {
      grid.each_segment(task, [&](Segment segment) {
        each_column(segment, [&](Index column, Index channel, Index set) {
          body(segment.slot * grid.columns + column, channel, set);
        });
      });
    }
  }

  // Calls body(task, segment) for every segment, on torch's threads.
  template <class Body>
  void pass(const Body& body) const {
    parallel(grid.tasks, [&](Index task) {
      grid.each_segment(task, [&](Segment segment) { body(task, segment); });
    });
  }

  Index first_value(Index set) const {
    const Index cell = set * width, channel = cell % shape.channels;
    return shape.channels_last ? (cell - channel) * shape.positions + channel
                               : cell * shape.positions;
  }
};

// `count` values that start as zero.
template <class T>
struct Zeros : Scratch<T> {
  explicit Zeros(Index count) : Scratch<T>(count) { std::fill_n(&(*this)[0], count, T{}); }
  T& operator[](Index i) const { return Scratch<T>::operator[](0)[i]; }
};

void measure(const Sets& sets, const float* x, Statistics* statistics) {
  const Grid& grid = sets.grid;
  const Tables<float> tables(2, grid.columns, grid.tasks);
  const Tables<double> running_sums(SUMS, grid.columns, grid.tasks);
  const Zeros<Moments<double>> partial(grid.slots() * grid.columns), totals(sets.count);
  const Zeros<Point> origins(sets.count);
  for (Index set = 0; set < sets.count; set++) origins[set] = point_at(x, sets.first_value(set));

  sets.pass([&](Index task, Segment segment) {
    const Fields<float> fields = tables[task];
    const Fields<double> sums = running_sums[task];
    sets.each_column(segment,
                     [&](Index i, Index, Index set) { fields.set(SHIFT, i, origins[set]); });
    sums.clear(SUMS);
    grid.in_tiles(segment, [=](Index column, auto rows) INLINED {
      const Values origin = fields.values(SHIFT, column);
      Moments<Wide> m{};
      rows([&](Index at, Index n)
               INLINED { m += moments_about(origin, load_values(x, at, n), n); });
      sums.add(SUM, column, m.sum);
      sums.add(PRODUCTS, column, Parts<Wide>{m.rr, m.ri});
      sums.add(PRODUCTS + 3, column, m.ii);
    });
    for (Index i = 0; i < grid.columns; i++) {
      const Map products = sums.total_matrix(PRODUCTS, i);
      partial[segment.slot * grid.columns + i] = {sums.total_parts(SUM, i), products.a, products.b,
                                                  products.d};
    }
  });

  sets.gather([&](Index index, Index, Index set) { totals[set] += partial[index]; });
  for (Index set = 0; set < sets.count; set++) {
    statistics[set] = Statistics::of(totals[set], origins[set], sets.size);
  }
}

// Each channel's affine map. The backward pass makes it again, and from it the CReLU's mask.
class Affine {
 public:
  Affine(const Sets& sets, Mode mode, double eps, const Statistics* statistics, const float* weight,
         const float* bias)
      : sets_(sets),
        mode_(mode),
        statistics_(statistics),
        weight_(weight),
        bias_(bias),
        gains_(sets.count),
        tables_(FIELDS, sets.grid.columns, sets.grid.tasks) {
    for (Index i = 0; i < sets.count; i++) gains_[i] = Whitening(mode, statistics[i], eps).gain;
  }

  Map gain(Index set) const { return gains_[set]; }

  Fields<float> fields(Index task, Segment segment) const {
    const Fields<float> fields = tables_[task];
    sets_.each_column(segment, [&](Index column, Index channel, Index set) {
      const Map matrix = weight_at(mode_, weight_, channel) * gains_[set];
      fields.set(SHIFT, column, statistics_[set].shift());
      fields.set(MATRIX, column, matrix);
      fields.set(OFFSET, column, point_at(bias_, channel) - matrix * statistics_[set].rest());
    });
    return fields;
  }

 private:
  const Sets& sets_;
  Mode mode_;
  const Statistics* statistics_;
  const float *weight_, *bias_;
  Zeros<Map> gains_;
  Tables<float> tables_;
};

INLINE Values apply(Fields<float> fields, Index column, Values u) {
  return fields.matrices(MATRIX, column) * u + fields.values(OFFSET, column);
}

INLINE Values through_crelu(Values y, Values grad) {
  return {relu_gradient(y.re, grad.re), relu_gradient(y.im, grad.im)};
}

// It normalises by `given_mean` and `given_variance`, or if they are null by the statistics of x.
// It writes those that it used, and `saved` gets five doubles for each set for the backward pass.
void channel_norm(const float* x, const float* weight, const float* bias, const float* given_mean,
                  const float* given_variance, float* y, float* mean, float* variance,
                  double* saved, const Index* shape, Index mode_size, double eps, bool crelu) {
  const Sets sets(shape);
  const Mode mode = Mode(mode_size);
  Statistics* statistics = reinterpret_cast<Statistics*>(saved);
  if (!given_variance) measure(sets, x, statistics);
  for (Index set = 0; set < sets.count; set++) {
    Statistics& s = statistics[set];
    if (given_variance) {
      const Map v = weight_at(mode, given_variance, set) * (mode == CIRCULAR ? 0.5 : 1.0);
      s = {point_at(given_mean, set), v.a, v.b, v.d};
    }
    store_at(mean, set, s.mean);
    store_at(mode, variance, set, {s.rr, s.ri, s.ri, s.ii});
  }

  const Affine affine(sets, mode, eps, statistics, weight, bias);
  sets.pass([&](Index task, Segment segment) {
    const Fields<float> fields = affine.fields(task, segment);
    sets.grid.stream(segment, [=](Index at, Index n, Index column) INLINED {
      const Values v = apply(fields, column, load_values(x, at, n) - fields.values(SHIFT, column));
      store_values(y, at, n, crelu ? each(v, relu) : v);
    });
  });
}

// A null gradient is not wanted.
void channel_norm_backward(const float* grad, const float* x, const float* weight,
                           const float* bias, const double* saved, float* d_x, float* d_weight,
                           float* d_bias, const Index* shape, Index mode_size, double eps,
                           bool given, bool crelu) {
  const Sets sets(shape);
  const Grid& grid = sets.grid;
  const Mode mode = Mode(mode_size);
  const Statistics* statistics = reinterpret_cast<const Statistics*>(saved);
  const Affine affine(sets, mode, eps, statistics, weight, bias);
  const Tables<double> running_sums(SUMS, grid.columns, grid.tasks);
  const Zeros<Correlation<double>> partial(grid.slots() * grid.columns);
  const Zeros<Correlation<double>> of_channel(sets.shape.channels), of_set(sets.count);
  const Zeros<Feedback> feedback(sets.count);

  const auto correlate = [&](Index task, Segment segment) {
    const Fields<float> fields = affine.fields(task, segment);
    const Fields<double> sums = running_sums[task];
    sums.clear(SUMS);
    grid.in_tiles(segment, [=](Index column, auto rows) INLINED {
      Correlation<Vec> c{};
      rows([&](Index at, Index n) INLINED {
        const Values u = load_values(x, at, n) - fields.values(SHIFT, column);
        const Values g = load_values(grad, at, n);
        c.add(crelu ? through_crelu(apply(fields, column, u), g) : g, u);
      });
      sums.add(SUM, column, c.sum);
      sums.add(PRODUCTS, column, c.products);
    });
    for (Index i = 0; i < grid.columns; i++) {
      partial[segment.slot * grid.columns + i] = {sums.total_parts(SUM, i),
                                                  sums.total_matrix(PRODUCTS, i)};
    }
  };
  if (!given || d_weight || d_bias) sets.pass(correlate);

  sets.gather([&](Index index, Index channel, Index set) {
    const Point sum = partial[index].sum;
    const Map products = partial[index].products + outer(sum, statistics[set].rest() * -1.0);
    const Map adjoint = weight_at(mode, weight, channel).transposed();
    of_channel[channel] += {sum, products * affine.gain(set).transposed()};
    of_set[set] += {adjoint * sum, adjoint * products};
  });
  for (Index channel = 0; channel < sets.shape.channels; channel++) {
    store_at(mode, d_weight, channel, of_channel[channel].products);
    store_at(d_bias, channel, of_channel[channel].sum);
  }
  if (!d_x) return;
  for (Index set = 0; set < sets.count && !given; set++) {
    feedback[set] = Whitening(mode, statistics[set], eps).feedback(of_set[set], sets.size);
  }

  sets.pass([&](Index task, Segment segment) {
    const Fields<float> fields = affine.fields(task, segment);
    sets.each_column(segment, [&](Index column, Index, Index set) {
      fields.set(SLOPE, column, feedback[set].slope);
      fields.set(DRIFT, column, feedback[set].drift);
    });
    grid.stream(segment, [=](Index at, Index n, Index column) INLINED {
      const Values u = load_values(x, at, n) - fields.values(SHIFT, column);
      Values g = load_values(grad, at, n);
      if (crelu) g = through_crelu(apply(fields, column, u), g);
      Values d = fields.matrices(MATRIX, column).transposed() * g;
      if (!given) d += fields.matrices(SLOPE, column) * u + fields.values(DRIFT, column);
      store_values(d_x, at, n, d);
    });
  });
}

// Moves each channel towards a batch's statistics over `count` values, if those are finite.
void update_running(float* running_mean, float* running_var, const float* mean,
                    const float* variance, Index channels, Index mode_size, Index count,
                    double momentum) {
  const double unbias = double(count) / (count - 1);
  const auto move = [&](float& running, double batch) { running += momentum * (batch - running); };
  for (Index channel = 0; channel < channels; channel++) {
    const Index first = channel * mode_size, last = first + mode_size;
    const float total = unbias * std::accumulate(variance + first, variance + last, 0.0f);
    if (!std::isfinite(total)) continue;
    for (Index i = 2 * channel; i < 2 * channel + 2; i++) move(running_mean[i], mean[i]);
    for (Index i = first; i < last; i++) move(running_var[i], unbias * variance[i]);
  }
}

}  // namespace

EXPORT(channel_norm)
EXPORT(channel_norm_backward)
EXPORT(update_running)
