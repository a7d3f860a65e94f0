// Fast convolution of overlapping tiles, with stride 1: what Winograd's and Fourier's ways share.
//
// Along one axis, a tile d of the source and a filter g give a tile of the target as
// A^T [(G g) * (B^T d)], where G and A evaluate a polynomial at the rule's points and B
// interpolates one from them. More axes are transformed one after the other. A `Rule` has:
//
//     POINTS, TAPS, OUTPUTS      the length of a source tile; the longest filter and target tile
//     input(d, v)                v = B^T d, without its scale
//     scale(point)               that scale, which is cheaper to give to the filters
//     evaluate<N>(g, u)          u = G g for N = TAPS, and A g for N = OUTPUTS
//     evaluate_transposed<N>     the transposes of these
//
// The guard's levels take one more matrix product, after those of the points: of the tiles' mean
// energies with the energies of the filters, or of the tiles of `other`.
#pragma once

#include "box.h"
#include "direct.h"
#include "guard.h"
#include "products.h"

namespace convolution {

// y[p] = sum over n of x[n * STEP] e^(2 pi i p n / N), by decimation in time, for N up to 32.
template <int N, int STEP = 1>
INLINE void fourier_sum(const Vec* x, Vec* y) {
  constexpr float COSINES[] = {
      1.f,         .980785280f, .923879533f, .831469612f, .707106781f,
      .555570233f, .382683432f, .195090322f, 0.f};  // of multiples of pi / 16
  if constexpr (N == 1) {
    y[0] = x[0];
  } else {
    Vec even[N / 2], odd[N / 2];
    fourier_sum<N / 2, 2 * STEP>(x, even);
    fourier_sum<N / 2, 2 * STEP>(x + STEP, odd);
    UNROLL for (int p = 0; p < N / 2; p++) {
      const int angle = p * 32 / N;
      const float cosine = angle <= 8 ? COSINES[angle] : -COSINES[16 - angle];
      const float sine = COSINES[angle <= 8 ? 8 - angle : angle - 8];
      const Vec turned = angle == 0 ? odd[p]
                         : angle == 8
                             ? times_i(odd[p])
                             : odd[p] * cosine + swap_parts(odd[p]) * conjugate(splat(-sine));
      y[p] = even[p] + turned, y[p + N / 2] = even[p] - turned;
    }
  }
}

// Applies LINE, from IN values to OUT, along the last RANK axes of a box.
// Values come from read(z, y, x), and go to write(z, y, x, value).
template <int RANK, int IN, int OUT, void (*LINE)(const Vec*, Vec*), class Read, class Write>
INLINE void separable(const Read& read, const Write& write) {
  if constexpr (RANK == 1) {
    Vec in[IN], out[OUT];
    UNROLL for (int x = 0; x < IN; x++) in[x] = read(0, 0, x);
    LINE(in, out);
    UNROLL for (int x = 0; x < OUT; x++) write(0, 0, x, out[x]);
  } else {
    // The inner axes of each slice, and then the outermost axis.
    constexpr int HEIGHT = RANK == 3 ? OUT : 1;
    Vec slices[IN][HEIGHT][OUT];
    for (int i = 0; i < IN; i++) {
      separable<RANK - 1, IN, OUT, LINE>(
          [&](int, int y, int x) LAMBDA { return RANK == 3 ? read(i, y, x) : read(0, i, x); },
          [&](int, int y, int x, Vec value) LAMBDA { slices[i][y][x] = value; });
    }
    for (int y = 0; y < HEIGHT; y++) {
      for (int x = 0; x < OUT; x++) {
        separable<1, IN, OUT, LINE>([&](int, int, int i) LAMBDA { return slices[i][y][x]; },
                                    [&](int, int, int i, Vec value) LAMBDA {
                                      RANK == 3 ? write(i, y, x, value) : write(0, i, x, value);
                                    });
      }
    }
  }
}

// The last RANK axes are transformed. The others have one tap.
template <class Rule, int RANK>
class Tiled : public Algorithm {
  static constexpr int POINTS = Rule::POINTS, TAPS = Rule::TAPS, OUTPUTS = Rule::OUTPUTS;
  static constexpr int ENERGY = RANK == 1 ? POINTS : POINTS * POINTS * (RANK == 3 ? POINTS : 1);

 public:
  static void run(const Convolution& conv) {
    if (Guard::doubts_all(conv)) return direct(conv);
    Tiled algorithm(conv, Phase(conv, 0));
    const Products products(algorithm);
    const Guard guard(conv, products.gradient_tasks());
    algorithm.guard_ = &guard;
    products.run(algorithm);
    products.finish();
    guard.mend();
  }

  void input_transform(const Part& part, Matrices v) const override {
    const float* source = conv.source + 2 * (part.group * conv.sources + part.depth.begin);
    const Index floats = 2 * part.depth.size();
    for (Index t = 0; t < part.count; t++) {
      const Box box = Box::of_source(tiling, part.tiles[t]);
      for (Index f = 0; f < floats; f += LANES) {
        float* row = v.at(0, t) + f;
        Energy energy;
        separable<RANK, POINTS, POINTS, Rule::input>(
            [&](int z, int y, int x) LAMBDA {
              if (!box.holds(z, y, x)) return Vec{};
              return energy.add(x, load(source + (box.at(z, y, x) + f), floats - f));
            },
            [&](int z, int y, int x, Vec value)
                LAMBDA { store(row + point(z, y, x) * v.step, value); });
        store(row + ENERGY * v.step, energy.total() * (1.f / ENERGY));
      }
    }
  }

  void output_transform(const Part& part, Matrices m) const override {
    const Index offset = target_offset(part), floats = 2 * part.columns.size();
    for (Index t = 0; t < part.count; t++) {
      const Box box = Box::of_target(tiling, part.tiles[t]);
      for (Index f = 0; f < floats; f += LANES) {
        const Epilogue epilogue(conv, offset + f, floats - f);
        const float* row = m.at(0, t) + f;
        float* target = conv.target + offset + f;
        Extremes extremes;
        for_each_output(box, row, m.step, [&](Index at, Vec value) LAMBDA {
          store(target + at, epilogue(value), floats - f);
          extremes.add(value);
        });
        const Vec levels = extremes.levels(load(row + ENERGY * m.step));
        if (extremes.doubts(levels, floats - f)) {
          check_outputs(part.tiles[t], row, m.step, levels, offset + f, floats - f);
        }
      }
    }
  }

  void other_transform(const Part& part, Matrices m) const override {
    const float* other = conv.other + target_offset(part);
    const Index floats = 2 * part.columns.size();
    for (Index t = 0; t < part.count; t++) {
      const Box box = Box::of_target(tiling, part.tiles[t]);
      for (Index f = 0; f < floats; f += LANES) {
        float* row = m.at(0, t) + f;
        Energy energy;
        separable<RANK, OUTPUTS, POINTS, Rule::template evaluate<OUTPUTS>>(
            [&](int z, int y, int x) LAMBDA {
              if (!box.holds(z, y, x)) return Vec{};
              return conjugate(energy.add(x, load(other + box.at(z, y, x) + f, floats - f)));
            },
            [&](int z, int y, int x, Vec value)
                LAMBDA { store(row + point(z, y, x) * m.step, value); });
        store(row + ENERGY * m.step, energy.total());
      }
    }
  }

  // The earlier rows and columns of a source tile belong to its neighbours too, which fetch them.
  void prefetch(const Tile& tile) const override {
    const Box source = Box::of_source(tiling, tile), target = Box::of_target(tiling, tile);
    const Index* outputs = tiling.outputs;
    const Axis* axes = tiling.phase.axes;
    const auto fetch = [](const float* data, Index at, Index floats) LAMBDA {
      for (Index f = 0; data && f < floats; f += LINE) __builtin_prefetch(data + at + f, 0, 2);
    };
    for (int z = 0; z < outputs[0]; z++) {
      for (int y = 0; y < outputs[1]; y++) {
        const int depth = z + axes[0].taps - 1, row = y + axes[1].taps - 1, x = axes[2].taps - 1;
        if (source.holds(depth, row, x)) {
          fetch(conv.source, source.at(depth, row, x), outputs[2] * conv.source_pitch());
        }
        if (!target.holds(z, y, 0)) continue;
        fetch(conv.target, target.at(z, y, 0), outputs[2] * conv.target_pitch());
        fetch(conv.other, target.at(z, y, 0), outputs[2] * conv.target_pitch());
      }
    }
  }

  void filter_transform(const Part& part, Matrices u) const override {
    const Box box = Box::of_filter(tiling.phase);
    for_each_filter(part, [&](const FilterLanes& lanes, Index offset, Index s, Index f) LAMBDA {
      float* row = u.at(0, s) + f;
      Energy energy;
      separable<RANK, TAPS, POINTS, filter_line>(
          [&](int z, int y, int x) LAMBDA {
            if (!box.holds(z, y, x)) return Vec{};
            return energy.add(x, lanes.read(conv.weight + offset + box.at(z, y, x)));
          },
          [&](int z, int y, int x, Vec value)
              LAMBDA { store(row + point(z, y, x) * u.step, value); });
      store(row + ENERGY * u.step, energy.total());
    });
  }

  void gradient_transform(const Part& part, Matrices d_u, float* d_weight) const override {
    const Box box = Box::of_filter(tiling.phase);
    for_each_filter(part, [&](const FilterLanes& lanes, Index offset, Index s, Index f) LAMBDA {
      const float* row = d_u.at(0, s) + f;
      Energy energy;
      separable<RANK, POINTS, TAPS, gradient_line>(
          [&](int z, int y, int x) LAMBDA {
            const Vec value = load(row + point(z, y, x) * d_u.step);
            energy.add(x, value * scale(z, y, x));
            return value;
          },
          [&](int z, int y, int x, Vec value) LAMBDA {
            if (box.holds(z, y, x)) lanes.add_gradient(d_weight + offset + box.at(z, y, x), value);
          });
      // Tiles that agree in phase make a sum, and its errors, larger than their energies say.
      const Vec summed = energy.total() * .25f, stated = load(row + ENERGY * d_u.step);
      float* levels = guard_->gradient_levels(part.task, part.group, part.depth.begin + s);
      levels += 2 * part.columns.begin + f;
      store(levels, load(levels) + (summed > stated ? summed : stated));
    });
  }

 private:
  Tiled(const Convolution& conv, const Phase& phase)
      : Algorithm(
            conv,
            Tiling(phase, conv.batch, outputs(phase, 0), outputs(phase, 1), outputs(phase, 2)),
            ENERGY + 1, conv.sources) {}

  static Index outputs(const Phase& phase, int axis) {
    return axis < 3 - RANK ? 1 : POINTS - phase.axes[axis].taps + 1;
  }

  static INLINE Index point(int z, int y, int x) { return (z * POINTS + y) * POINTS + x; }

  static INLINE float scale(int z, int y, int x) {
    return (RANK > 2 ? Rule::scale(z) : 1) * (RANK > 1 ? Rule::scale(y) : 1) * Rule::scale(x);
  }

  static INLINE void filter_line(const Vec* g, Vec* u) {
    Rule::template evaluate<TAPS>(g, u);
    UNROLL for (int p = 0; p < POINTS; p++) u[p] *= Rule::scale(p);
  }

  static INLINE void gradient_line(const Vec* u, Vec* g) {
    Vec scaled[POINTS];
    UNROLL for (int p = 0; p < POINTS; p++) scaled[p] = u[p] * Rule::scale(p);
    Rule::template evaluate_transposed<TAPS>(scaled, g);
  }

  // visit(where a position of the tile is in the target, its value)
  template <class Visit>
  static INLINE void for_each_output(const Box& box, const float* row, Index step,
                                     const Visit& visit) {
    separable<RANK, POINTS, OUTPUTS, Rule::template evaluate_transposed<OUTPUTS>>(
        [&](int z, int y, int x) LAMBDA { return load(row + point(z, y, x) * step); },
        [&](int z, int y, int x, Vec value) LAMBDA {
          if (box.holds(z, y, x)) visit(box.at(z, y, x), value);
        });
  }

  // Doubts are rare, so it is cheaper to transform a tile again than to keep the values of all.
  __attribute__((noinline)) void check_outputs(const Tile& tile, const float* row, Index step,
                                               Vec levels, Index offset, Index floats) const {
    for_each_output(Box::of_target(tiling, tile), row, step, [&](Index at, Vec value) LAMBDA {
      guard_->check(value, levels, at + offset, floats);
    });
  }

  // visit(lanes, where a vector of the block starts in the weight, its row, its offset in that row)
  template <class Visit>
  INLINE void for_each_filter(const Part& part, const Visit& visit) const {
    const Index floats = 2 * part.columns.size(), vectors = ceil_div(floats, LANES);
    const Index rows = part.depth.size();
    for (Index i = 0; i < rows * vectors; i++) {  // in the order of the weight's memory
      const Index row = conv.transposed ? i / vectors : i % rows;
      const Index f = LANES * (conv.transposed ? i % vectors : i / rows);
      visit(FilterLanes(conv, conv.filter(0, 0, 1), floats - f),
            conv.filter(part.group, part.depth.begin + row, part.columns.begin + f / 2), row, f);
    }
  }

  const Guard* guard_ = nullptr;
};

}  // namespace convolution
