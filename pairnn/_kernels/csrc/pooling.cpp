// Average pooling and pooling by magnitude, fixed or adaptive, of (blocks, D, H, W, channels)
// values.
//
// Both passes gather, so each result is written once: an output from its window, and an input's
// gradient from the outputs whose windows hold that input.
#include <array>

#include "channels.h"

namespace {

// In the order of `_geometry` in pooling.py. A kernel of 0 stands for adaptive windows.
struct Geometry {
  Index blocks, channels;
  struct Axis {
    Index size, pooled, kernel, stride, padding, dilation;
  } axes[3];
};

// For one index along one axis: the indices on the other side that it meets, and its own factor.
struct Span {
  Index begin, end;
  float weight;
};

using Box = std::array<Span, 3>;

Span window(const Geometry::Axis& a, Index i, bool count_padding) {
  if (a.kernel == 0) {
    const Index begin = i * a.size / a.pooled, end = ceil_div((i + 1) * a.size, a.pooled);
    return {begin, end, 1.0f / (end - begin)};
  }
  Index begin = i * a.stride - a.padding;
  const Index padded_end = std::min(begin + (a.kernel - 1) * a.dilation + 1, a.size + a.padding);
  const Index padded_size = padded_end - begin, end = std::min(padded_end, a.size);
  if (begin < 0) begin += round_up(-begin, a.dilation);
  return {begin, end, 1.0f / (count_padding ? padded_size : end - begin)};
}

// The input's or the output's positions.
struct Side {
  Index sizes[3], steps[3];
  Span* spans[3];

  Index positions() const { return sizes[0] * sizes[1] * sizes[2]; }

  // Calls body(position, weight) for each of this side's positions in a box.
  template <class Body>
  INLINE void each_in(const Box& box, const Body& body) const {
    const auto& [z, y, x] = box;
    if (z.end - z.begin == 1 && y.end - y.begin == 1 && x.end - x.begin == 1) {
      // So it is in the backward pass of windows that do not overlap, where loops would cost most.
      return body((z.begin * sizes[1] + y.begin) * sizes[2] + x.begin,
                  spans[0][z.begin].weight * spans[1][y.begin].weight * spans[2][x.begin].weight);
    }
    for (Index d = z.begin; d < z.end; d += steps[0]) {
      for (Index h = y.begin; h < y.end; h += steps[1]) {
        const Index row = (d * sizes[1] + h) * sizes[2];
        const float weight = spans[0][d].weight * spans[1][h].weight;
        for (Index w = x.begin; w < x.end; w += steps[2]) {
          body(row + w, weight * spans[2][w].weight);
        }
      }
    }
  }
};

class Pooling {
  const Geometry g_;
  const Scratch<Span> memory_;

  static Geometry read(const Index* numbers) {
    Geometry g;
    std::memcpy(&g, numbers, sizeof g);
    return g;
  }

  Index count_spans() const {
    Index count = 0;
    for (const auto& axis : g_.axes) count += axis.size + axis.pooled;
    return count;
  }

 public:
  const Index width = 2 * g_.channels;  // the floats at one position
  Side input, output;

  // A divisor other than 0 replaces the size of each window.
  explicit Pooling(const Index* geometry, bool count_padding = false, Index divisor = 0)
      : g_(read(geometry)), memory_(count_spans()) {
    Span* next = memory_[0];
    for (int k = 0; k < 3; k++) {
      const auto& axis = g_.axes[k];
      input.sizes[k] = axis.size, input.steps[k] = axis.dilation, input.spans[k] = next;
      next = std::fill_n(next, axis.size, Span{0, 0, 1});
      output.sizes[k] = axis.pooled, output.steps[k] = 1, output.spans[k] = next;
      for (Index i = 0; i < axis.pooled; i++) {
        Span& span = *next++ = window(axis, i, count_padding);
        if (divisor) span.weight = k == 0 ? 1.0f / divisor : 1;
        for (Index j = span.begin; j < span.end; j += axis.dilation) {
          Span& holders = input.spans[k][j];
          if (holders.end == 0) holders.begin = i;
          holders.end = i + 1;
        }
      }
    }
  }

  // Calls body(here, there, n, position, box) for each vector of `to`, on torch's threads. Its n
  // floats are at `here`, and the same channels of the block's first position in `from` at `there`.
  template <class Body>
  void sweep(const Side& to, const Side& from, const Body& body) const {
    const Index positions = to.positions(), length = to.sizes[2], floats = width;
    const Index tasks = task_count(g_.blocks * input.positions() * g_.channels, VALUES_FOR_A_TASK);
    parallel(tasks, [&](Index task) {
      const Range mine = share(g_.blocks * positions, task, tasks);
      const Body own = body;  // a copy, which the stores cannot be suspected of changing
      Index block = mine.begin / positions, position = mine.begin % positions;
      Index w = position % length, h = position / length % to.sizes[1],
            d = position / length / to.sizes[1];
      for (Index at = mine.begin; at < mine.end; w = 0) {
        const Index origin = block * from.positions() * floats;
        const Span *along = to.spans[2], depth = to.spans[0][d], height = to.spans[1][h];
        for (const Index end = std::min(mine.end, at + length - w); at < end; at++, position++) {
          const Box box{depth, height, along[w++]};
          each_vector(0, floats, [&](Index f, Index n) INLINED {
            own(at * floats + f, origin + f, n, position, box);
          });
        }
        if (++h == to.sizes[1]) h = 0, d++;
        if (d == to.sizes[0]) d = 0, position = 0, block++;
      }
    });
  }
};

// The most terms of a sum in float.
constexpr Index FLOAT_TERMS = 64;

Index largest_box(const Side& side) {
  Index volume = 1;
  for (int k = 0; k < 3; k++) {
    Index longest = 0;
    for (const Span* s = side.spans[k]; s < side.spans[k] + side.sizes[k]; s++) {
      longest = std::max(longest, s->end - s->begin);
    }
    volume *= longest;
  }
  return volume;
}

// Only an output has a weight other than 1, so this is the forward pass and its adjoint alike.
template <class Sum>
void weighted_sums(const Pooling& pooling, const Side& to, Side from, const float* x, float* y) {
  const Index width = pooling.width;
  pooling.sweep(to, from, [=](Index here, Index there, Index n, Index, const Box& box) INLINED {
    Sum sum{};
    from.each_in(box, [&](Index position, float weight) INLINED {
      const Vec term = weight * load(x + there + position * width, n);
      if constexpr (std::is_same_v<Sum, Wide>) sum = sum + widen(term);
      else sum += term;
    });
    const float weight = box[0].weight * box[1].weight * box[2].weight;
    if constexpr (std::is_same_v<Sum, Wide>) store(y + here, weight * narrow(sum), n);
    else store(y + here, weight * sum, n);
  });
}

// With `adjoint`, x is the output's gradient and y the input's.
void average_pool(const float* x, float* y, const Index* geometry, bool count_padding,
                  Index divisor, bool adjoint) {
  const Pooling pooling(geometry, count_padding, divisor);
  const Side& to = adjoint ? pooling.input : pooling.output;
  const Side& from = adjoint ? pooling.output : pooling.input;
  if (largest_box(to) > FLOAT_TERMS) weighted_sums<Wide>(pooling, to, from, x, y);
  else weighted_sums<Vec>(pooling, to, from, x, y);
}

// A complex value, its squared magnitude as a double and its index all take 64 bits, so one
// comparison chooses among all three.
typedef Index Lanes64 __attribute__((vector_size(4 * LANES)));

constexpr int parts_apart(int i) { return i < LANES / 2 ? 2 * i : 2 * i + 1 - LANES; }

// In double precision, where it cannot overflow or vanish.
INLINE Doubles squared_magnitudes(Vec z) {
  const Wide parts = widen(shuffle<parts_apart>(z, z));
  return parts.low * parts.low + parts.high * parts.high;
}

// As in torch, the first of equals wins, and a NaN beats all that came before it.
void max_pool(const float* x, float* y, Index* indices, const Index* geometry) {
  const Pooling pooling(geometry);
  const Side input = pooling.input;
  const Index width = pooling.width;
  pooling.sweep(pooling.output, input,
                [=](Index here, Index there, Index n, Index, const Box& box) INLINED {
                  Doubles largest = Doubles{} - 1;
                  Lanes64 winner{}, index{};
                  input.each_in(box, [&](Index position, float) INLINED {
                    const Vec z = load(x + there + position * width, n);
                    const Doubles power = squared_magnitudes(z);
                    const auto wins = (power > largest) | (power != power);
                    largest = wins ? power : largest;
                    winner = wins ? Lanes64(z) : winner;
                    index = wins ? Lanes64{} + position : index;
                  });
                  store(y + here, Vec(winner), n);
                  store(reinterpret_cast<float*>(indices) + here, Vec(index), n);
                });
}

void max_pool_backward(const float* grad, const Index* indices, float* d_x, const Index* geometry) {
  const Pooling pooling(geometry);
  const Side output = pooling.output;
  const Index width = pooling.width;
  pooling.sweep(pooling.input, output,
                [=](Index here, Index there, Index n, Index self, const Box& box) INLINED {
                  Vec sum{};
                  output.each_in(box, [&](Index position, float) INLINED {
                    const Index at = there + position * width;
                    const Lanes64 index =
                        Lanes64(load(reinterpret_cast<const float*>(indices) + at, n));
                    sum += Vec(index == self ? Lanes64(load(grad + at, n)) : Lanes64{});
                  });
                  store(d_x + here, sum, n);
                });
}

}  // namespace

EXPORT(average_pool)
EXPORT(max_pool)
EXPORT(max_pool_backward)
