// What all the convolution algorithms share: the problem, and its division into phases and tiles.
//
// Signals are (N, D, H, W, C, 2) in memory; lower ranks have leading axes of size 1. One call
// convolves a `source` into a `target`, and can also correlate the source with `other`, a signal of
// the target's shape, which gives the weight's gradient. That covers every pass:
//
//                               source     target    other
//     forward                   x          y
//     backward (`adjoint`)      dy         dx        x
//     weight's gradient alone   x                    dy
#pragma once

#include "../runtime.h"
#include "tuning.h"

namespace convolution {

#define LAMBDA __attribute__((always_inline))

// Calls visit(offset, count) for each vector of a row of floats. The count is a constant for all
// but a last, partial vector, so their loads and stores compile without a test.
template <class Visit>
INLINE void for_each_vector(Index floats, const Visit& visit) {
  Index f = 0;
  for (; f + LANES <= floats; f += LANES) visit(f, LANES);
  if (f < floats) visit(f, (floats - f) % LANES);
}

// In the order of `Problem` in conv/choice.py.
struct Shape {
  Index batch, groups;
  Index sources, targets;  // channels in one group
  Index transposed;        // the weight is (source, target, taps), and scatters rather than gathers
  Index adjoint;           // the weight is conjugated
  struct {
    Index source, target, taps, stride, padding, dilation;
  } axes[3];
  struct {
    Index points, segments;
  } cuts[3];  // for tiles alone: see cut.h

  Index taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  Index weight_floats() const { return 2 * groups * sources * targets * taps(); }
  Index source_pitch() const { return 2 * groups * sources; }
  Index target_pitch() const { return 2 * groups * targets; }
  Index source_positions() const {
    return batch * axes[0].source * axes[1].source * axes[2].source;
  }
  Index target_positions() const {
    return batch * axes[0].target * axes[1].target * axes[2].target;
  }

  // Where the taps that join two channels of a group start in the weight.
  Index filter(Index group, Index source, Index target) const {
    const Index joined = transposed ? source * targets + target : target * sources + source;
    return 2 * taps() * (group * sources * targets + joined);
  }
};

// `target` may be null, and so may `other` and `d_weight` together.
struct Convolution : Shape {
  const float *source, *weight;
  const float* mix;   // null, or a real 2x2 matrix for each target channel: see Epilogue
  const float* bias;  // may be null
  float* target;
  const float* other;
  float* d_weight;

  // The problem that has the same `d_weight` and no target, with the source and `other` exchanged.
  Convolution reversed() const;
  // Whichever of the two is not transposed, with no target.
  Convolution gradient_alone() const;
};

// The function that Python calls, for an algorithm.
template <void (*RUN)(const Convolution&)>
void convolution_entry(const Index* shape, const float* source, const float* weight,
                       const float* mix, const float* bias, float* target, const float* other,
                       float* d_weight) {
  Convolution conv{{}, source, weight, mix, bias, target, other, d_weight};
  std::memcpy(static_cast<Shape*>(&conv), shape, sizeof(Shape));
  RUN(conv);
}

// Along an axis, output o is the sum over taps t of weight[t] * source[first + o * stride + t *
// spacing], where the source is zero outside [0, size). Pitches are in floats.
struct Axis {
  Index outputs, taps, first, stride, spacing, size;
  Index source_pitch, target_pitch, tap_pitch;

  Index position(Index output, Index tap) const { return first + output * stride + tap * spacing; }
  bool holds(Index position) const { return std::uint64_t(position) < std::uint64_t(size); }
};

// A plain convolution is one phase. A transposed one with stride s has s phases along each axis:
// each is a plain convolution, by some of the taps in reverse, into every s-th output.
struct Phase {
  Axis axes[3];
  Index source_image, target_image;  // the pitches of the batch
  Index target_offset, tap_offset;   // where its first output and its first tap are

  Phase(const Shape& shape, Index number);
  static Index count(const Shape& shape);
  Index taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
};

// One tap of a phase, by its number in row-major order.
struct Tap {
  Index index[3];
  Index source, weight;  // offsets from a window's corner, and from a filter's start

  Tap() = default;
  Tap(const Phase& phase, Index number);
};

// A box of outputs that are computed together. For a direct sum it is a single output.
struct Tile {
  Index source, target;    // the offsets of its corners; the source's may lie in the padding
  Index image, output[3];  // its place in the batch, and its first output along each axis
  bool interior;           // the window of that output has no padding in it

  bool reads(const Phase& phase, const Tap& tap) const {
    const auto inside = [&](int a) {
      return phase.axes[a].holds(phase.axes[a].position(output[a], tap.index[a]));
    };
    return interior || (inside(2) && inside(1) && inside(0));
  }
};

// The tiles that cover a phase. A tile's outputs are as far apart as the taps, so that its windows
// overlap under dilation too; neighbouring tiles then interleave.
class Tiling {
 public:
  Tiling(const Phase& phase, Index batch, Index depth = 1, Index height = 1, Index width = 1);
  // The single outputs with these numbers alone.
  Tiling(const Phase& phase, const Index* chosen, Index count);
  Index count() const { return count_; }
  void locate(Range range, Tile* tiles) const;

  // Calls visit(tile) for each tile of the range.
  template <class Visit>
  void for_each(Range range, const Visit& visit) const {
    Tile tiles[MOST_TILES];
    for (Index begin = range.begin; begin < range.end; begin += MOST_TILES) {
      const Range run{begin, std::min(begin + MOST_TILES, range.end)};
      locate(run, tiles);
      for (Index i = 0; i < run.size(); i++) visit(tiles[i]);
    }
  }

  const Phase phase;
  const Index outputs[3];  // of a tile

 private:
  void locate_in_whole(Range range, Tile* tiles) const;

  Index count_, counts_[3], interleaved_[3];
  const Index* chosen_ = nullptr;
};

// What happens to one vector of target channels as it is stored: z * mix[0] + swap(z) * mix[1] +
// bias, lane by lane. That is any real 2x2 matrix and offset, such as a frozen batch norm.
class Epilogue {
 public:
  INLINE Epilogue(const Convolution& conv, Index offset, Index floats) : mixes_(conv.mix) {
    if (conv.bias) bias_ = load(conv.bias + offset, floats);
    if (mixes_) {
      straight_ = load(conv.mix + offset, floats);
      crossed_ = load(conv.mix + conv.target_pitch() + offset, floats);
    }
  }
  INLINE bool mixes() const { return mixes_; }
  INLINE Vec operator()(Vec z) const {
    return mixes_ ? z * straight_ + (swap_parts(z) * crossed_ + bias_) : z + bias_;
  }

 private:
  Vec straight_{}, crossed_{}, bias_{};
  bool mixes_;
};

// One tap of the filters of several channels, which lie `step` floats apart in the weight.
// Lanes beyond `floats` repeat the last channel.
class FilterLanes {
 public:
  INLINE FilterLanes(const Shape& shape, Index step, Index floats)
      : step_(step), count_(std::min<Index>(floats, LANES) / 2), adjoint_(shape.adjoint) {}

  INLINE Vec read(const float* weight) const {
    const Vec w = gather(weight, std::make_integer_sequence<int, LANES / 2>{});
    return adjoint_ ? conjugate(w) : w;
  }

  // `sum` is of source * conj(other). The gradient is of dy * conj(x), whichever the source is.
  INLINE void add_gradient(float* d_weight, Vec sum) const {
    typedef float Value __attribute__((vector_size(8), aligned(4)));
    float values[LANES];
    store(values, adjoint_ ? sum : conjugate(sum));
    UNROLL for (int j = 0; j < LANES / 2; j++, d_weight += step_) {
      if (j < count_)
        *reinterpret_cast<Value*>(d_weight) += *reinterpret_cast<Value*>(values + 2 * j);
    }
  }

  // Asks for the whole filters that start here, which are `floats` long.
  INLINE void prefetch(const float* weight, Index floats) const {
    const bool touch = step_ == floats;
    for (Index j = 0; j < (touch ? 1 : count_); j++) {
      for (Index f = 0; f < (touch ? count_ * floats : floats); f += LINE) {
        __builtin_prefetch(weight + j * step_ + f, 0, 2);
      }
    }
  }

 private:
  template <int... J>
  INLINE Vec gather(const float* weight, std::integer_sequence<int, J...>) const {
    return (Vec)Pairs{pair_at(weight + std::min<Index>(J, count_ - 1) * step_)...};
  }

  Index step_, count_;
  bool adjoint_;
};

// One zeroed weight gradient for each task that sums over its own positions.
class PartialGradients {
 public:
  PartialGradients(const Convolution& conv, Index tasks);
  static Index most_tasks(const Convolution& conv);
  float* operator[](Index task) const { return task == 0 ? total_ : others_[task - 1]; }
  // Leaves their sum in the convolution's `d_weight`.
  void add_up() const;

 private:
  float* total_;
  Index floats_, tasks_;
  Scratch<> others_;
};

}  // namespace convolution
