// Fast convolution of overlapping tiles, for any filter, stride and dilation.
//
// Along each axis the problem is cut into short filters of stride 1, which a Rule can take:
//
//   - With stride s, every s-th tap meets every s-th value. These phases of the source count as
//     further source channels. In a transposed convolution they are phases of the target, and count
//     as further target channels. All are read and written in place.
//   - A long filter is a sum of segments, each on a shifted source: further source channels again.
//     An axis that is not transformed has a segment for each tap.
//
// The guard's levels take one more matrix product, after those of the points: of the tiles' mean
// energies with the energies of the filters, or of the tiles of `other`.
#include <array>
#include <numeric>

#include "direct.h"
#include "products.h"
#include "transform.h"

namespace convolution {

namespace {

// One axis, cut so. Its `steps` are the outputs of one phase. `Cut` in conv/choice.py counts alike.
class Cut {
 public:
  int axis;
  Index points, steps, spacing;  // the steps of a tile are `spacing` apart
  Index source_copies, target_copies;
  Comb source, target, filter;

  Cut() = default;
  Cut(const Shape& shape, int a) : axis(a), points(shape.cuts[a].points) {
    const auto [sources, targets, taps, stride, padding, dilation] = shape.axes[a];
    Index source_pitch = shape.source_pitch(), target_pitch = shape.target_pitch(), tap_pitch = 2;
    for (int inner = a + 1; inner < 3; inner++) {
      source_pitch *= shape.axes[inner].source, target_pitch *= shape.axes[inner].target;
      tap_pitch *= shape.axes[inner].taps;
    }
    const Index common = std::gcd(stride, dilation), period = stride / common;
    const Index segments = shape.cuts[a].segments;
    const Index length = ceil_div(ceil_div(taps, period), segments), outputs = points - length + 1;
    spacing = dilation / common, dilation_ = dilation;
    if (shape.transposed) {
      // Step q of phase p is target q * stride + p * dilation - padding. The taps run backwards.
      const Index reach = (period - 1) * dilation + common - 1 - padding;
      const Index first = reach > 0 ? -(reach / stride) : ceil_div(-reach, stride);
      steps = (targets - 1 + padding) / stride - first + 1;
      source_phases_ = 1, target_copies = stride;
      source = {points, spacing, sources, source_pitch};
      target = {outputs, stride * spacing, targets, target_pitch};
      filter = {length, -period, taps, tap_pitch};
      source_first_ = first - (length - 1) * spacing, target_first_ = first * stride - padding;
      tap_first_ = (length - 1) * period, source_stride_ = 1, target_stride_ = stride;
    } else {
      steps = targets;
      source_phases_ = std::min(period, taps), target_copies = 1;
      source = {points, stride * spacing, sources, source_pitch};
      target = {outputs, spacing, targets, target_pitch};
      filter = {length, period, taps, tap_pitch};
      source_first_ = -padding, target_first_ = 0;
      tap_first_ = 0, source_stride_ = stride, target_stride_ = 1;
    }
    source_copies = source_phases_ * segments;
  }

  // The index at which each Comb starts is a part for the tile, plus one for each side's copy.
  INLINE Index source_of(const Tile& tile) const {
    return source_first_ + tile.output[axis] * source_stride_;
  }
  INLINE Index target_of(const Tile& tile) const {
    return target_first_ + tile.output[axis] * target_stride_;
  }

  // What all the phases of a tile touch first, in floats. Earlier tiles touch the rest of a source.
  struct Span {
    Index begin, end, step;
  };
  INLINE Span own_source(const Tile& tile) const {
    return span(source, source_of(tile) + (filter.length - 1) * source.step);
  }
  INLINE Span own_target(const Tile& tile) const { return span(target, target_of(tile)); }

  struct Shift {
    Index signal, tap;
  };
  Shift of_source_copy(Index copy) const {
    const Index phase = copy % source_phases_, earlier = copy / source_phases_ * filter.length;
    return {phase * dilation_ + earlier * (filter.step > 0 ? source.step : -source.step),
            tap_first_ + phase + earlier * std::abs(filter.step)};
  }
  // If the stride and the dilation share a factor, the later copies are targets that no tap
  // reaches.
  Shift of_target_copy(Index copy) const {
    const Index period = std::abs(filter.step), phase = copy % period, gap = copy / period;
    return {phase * dilation_ + gap, gap ? filter.size : phase};
  }

 private:
  INLINE Span span(const Comb& comb, Index first) const {
    const Index end = std::min(first + target.length * comb.step, comb.size);
    return {std::max<Index>(first, 0) * comb.pitch, end * comb.pitch, spacing * comb.pitch};
  }

  Index dilation_, source_phases_;
  Index source_first_, target_first_, tap_first_, source_stride_, target_stride_;
};

using Cuts = std::array<Cut, 3>;

// With the axes that are not transformed first.
Cuts cuts_of(const Shape& shape) {
  Cuts cuts;
  int count = 0;
  for (const bool tiled : {false, true}) {
    for (int a = 0; a < 3; a++) {
      if ((shape.cuts[a].points > 1) == tiled) cuts[count++] = Cut(shape, a);
    }
  }
  return cuts;
}

Tiling tiling_of(Shape steps, const Cuts& cuts) {
  Index outputs[3];
  steps.transposed = false;
  for (const Cut& cut : cuts) {
    steps.axes[cut.axis] = {cut.steps, cut.steps, 1, 1, 0, cut.spacing};
    outputs[cut.axis] = cut.target.length;
  }
  return Tiling(Phase(steps, 0), steps.batch, outputs[0], outputs[1], outputs[2]);
}

Index copies(const Cuts& cuts, Index Cut::* count) {
  return cuts[0].*count * cuts[1].*count * cuts[2].*count;
}

// The channels of one copy that lie in a block, from its row or column `at`.
struct Piece {
  Index copy, channel, floats, at;
  Cut::Shift shifts[3];
};

class Pieces {
 public:
  Pieces(const Cuts& cuts, const Side& side, Range block, Index Cut::* count,
         Cut::Shift (Cut::*shift)(Index) const) {
    side.for_each(block, [&](Index copy, Range channels, Index at) {
      Piece& piece = pieces_[count_++];
      piece = {copy, channels.begin, 2 * channels.size(), at, {}};
      for (int a = 2; a >= 0; a--) {
        piece.shifts[a] = (cuts[a].*shift)(copy % (cuts[a].*count)), copy /= cuts[a].*count;
      }
    });
  }
  const Piece* begin() const { return pieces_; }
  const Piece* end() const { return pieces_ + count_; }

 private:
  Piece pieces_[BLOCK];
  Index count_ = 0;
};

class Tiled : public Algorithm {
 public:
  static void run(const Convolution& conv) {
    if (Guard::doubts_all(conv)) return direct(conv);
    const Cuts cuts = cuts_of(conv);
    const Index points[] = {cuts[0].points, cuts[1].points, cuts[2].points};
    Tiled algorithm(conv, cuts, Transform(points));
    const Products products(algorithm);
    const Guard guard(conv, products.gradient_tasks(),
                      algorithm.depth.copies * algorithm.columns.copies);
    algorithm.guard_ = &guard;
    products.run(algorithm);
    products.finish();
    guard.mend();
  }

  // A partial vector is stored whole. The next piece overwrites the rest.
  void input_transform(const Part& part, Matrices v) const override {
    const Pieces pieces = row_pieces(part);
    const float share = 1.f / energy_;
    for (Index t = 0; t < part.count; t++) {
      for (const Piece& piece : pieces) {
        const Box box = source_box(part.tiles[t], piece);
        const float* source = conv.source + 2 * (part.group * conv.sources + piece.channel);
        for (Index f = 0; f < piece.floats; f += LANES) {
          const Slots slots{v.at(0, t) + 2 * piece.at + f, v.step};
          store(slots[energy_], transform_.input(source + f, box, piece.floats - f, slots) * share);
        }
      }
    }
  }

  void output_transform(const Part& part, Matrices m) const override {
    for_each_target(part, m, [&](const Box& box, Index offset, Index floats, Slots slots) LAMBDA {
      const Vec squared = level_of(slots, 1);
      const Extremes extremes = transform_.output(slots, Epilogue(conv, offset, floats),
                                                  conv.target + offset, box, floats);
      const Vec levels = extremes.levels(squared);
      if (!extremes.doubts(levels, floats)) return;
      // Doubts are rare, so it is cheaper to find a tile's values again than to keep those of all.
      transform_.finish(slots, box);
      transform_.for_each_value(box, slots, [&](Index at, bool exists, float* slot) LAMBDA {
        if (exists) guard_->check(load(slot), levels, at + offset, floats);
      });
    });
  }

  void other_transform(const Part& part, Matrices x) const override {
    for_each_target(part, x, [&](const Box& box, Index offset, Index floats, Slots slots) LAMBDA {
      store(slots[energy_], transform_.other(conv.other + offset, box, floats, slots));
    });
  }

  void filter_transform(const Part& part, Matrices u) const override {
    const float scale = transform_.scale();
    for_each_filter(part, u, conv.weight, [&](const Filters& filters, Slots slots) LAMBDA {
      const float* weight = conv.weight + filters.offset;
      Energy energy;
      transform_.for_each_value(filters.box, slots, [&](Index at, bool exists, float* slot) LAMBDA {
        store(slot, exists ? energy.add(filters.lanes.read(weight + at)) * scale : Vec{});
      });
      transform_.filter(slots, filters.box);
      store(slots[energy_], energy.total());
    });
  }

  void gradient_transform(const Part& part, Matrices d_u, float* d_weight) const override {
    const float scale = transform_.scale();
    for_each_filter(part, d_u, d_weight, [&](const Filters& filters, Slots slots) LAMBDA {
      const Vec squared = level_of(slots, scale);
      transform_.gradient(slots, filters.box);
      transform_.for_each_value(filters.box, slots, [&](Index at, bool exists, float* slot) LAMBDA {
        if (exists) filters.lanes.add_gradient(d_weight + filters.offset + at, load(slot) * scale);
      });
      float* levels = guard_->gradient_levels(part.task, filters.set, part.group, filters.source) +
                      2 * filters.target;
      store(levels, load(levels) + squared);
    });
  }

  void prefetch(const Tile& tile) const override {
    fetch(conv.source, tile.image * source_image_,
          [&](const Cut& cut) { return cut.own_source(tile); });
    for (const float* signal : {static_cast<const float*>(conv.target), conv.other}) {
      if (signal)
        fetch(signal, tile.image * target_image_,
              [&](const Cut& cut) { return cut.own_target(tile); });
    }
  }

 private:
  Tiled(const Convolution& conv, const Cuts& cuts, const Transform& transform)
      : Algorithm(conv, tiling_of(conv, cuts), transform.points() + 1,
                  Side(conv.sources, copies(cuts, &Cut::source_copies), 1),
                  Side(conv.targets, copies(cuts, &Cut::target_copies), LANES / 2)),
        cuts_(cuts),
        transform_(transform),
        energy_(transform.points()),
        source_image_(conv.source_positions() / conv.batch * conv.source_pitch()),
        target_image_(conv.target_positions() / conv.batch * conv.target_pitch()) {}

  // Each line is fetched whole, so it must lie along the axis that runs fastest in memory.
  template <class Own>
  INLINE void fetch(const float* signal, Index image, const Own& own) const {
    if (cuts_[2].axis != 2) return;
    const Cut::Span planes = own(cuts_[0]), lines = own(cuts_[1]), places = own(cuts_[2]);
    for (Index z = planes.begin; z < planes.end; z += planes.step) {
      for (Index y = lines.begin; y < lines.end; y += lines.step) {
        const float* line = signal + (image + z + y);
        for (Index f = places.begin; f < places.end; f += LINE) __builtin_prefetch(line + f, 0, 2);
      }
    }
  }

  // The squared level of what these products become. Every rule has an even number of points.
  INLINE Vec level_of(Slots products, float scale) const {
    Energy even, odd;
    for (Index p = 0; p < energy_; p += 2) {
      even.add(load(products[p]) * scale), odd.add(load(products[p + 1]) * scale);
    }
    return squared_level(load(products[energy_]), even.total() + odd.total());
  }

  Pieces row_pieces(const Part& part) const {
    return {cuts_, depth, part.depth, &Cut::source_copies, &Cut::of_source_copy};
  }
  Pieces column_pieces(const Part& part) const {
    return {cuts_, columns, part.columns, &Cut::target_copies, &Cut::of_target_copy};
  }

  INLINE Box source_box(const Tile& tile, const Piece& piece) const {
    return Box(
        tile.image * source_image_, [&](int a) LAMBDA { return cuts_[a].source; },
        [&](int a) LAMBDA { return cuts_[a].source_of(tile) + piece.shifts[a].signal; });
  }

  // visit(a tile's box, a vector's offset within a position, the floats from there on, its slots)
  template <class Visit>
  INLINE void for_each_target(const Part& part, Matrices m, const Visit& visit) const {
    const Pieces pieces = column_pieces(part);
    for (Index t = 0; t < part.count; t++) {
      const Tile& tile = part.tiles[t];
      for (const Piece& piece : pieces) {
        const Box box(
            tile.image * target_image_, [&](int a) LAMBDA { return cuts_[a].target; },
            [&](int a) LAMBDA { return cuts_[a].target_of(tile) + piece.shifts[a].signal; });
        const Index offset = 2 * (part.group * conv.targets + piece.channel);
        for (Index f = 0; f < piece.floats; f += LANES) {
          visit(box, offset + f, piece.floats - f, Slots{m.at(0, t) + 2 * piece.at + f, m.step});
        }
      }
    }
  }

  // The filters from one source channel to a vector of target channels, for one copy of each.
  struct Filters {
    const Box& box;
    FilterLanes lanes;
    Index offset;  // in the weight
    Index source, target, set;
  };

  template <class Visit>
  INLINE void for_each_filter(const Part& part, Matrices u, const float* weight,
                              const Visit& visit) const {
    const Index ahead = conv.transposed ? 2 : 6, taps = conv.taps();
    const Index source_step = conv.filter(0, 1, 0), target_step = conv.filter(0, 0, 1),
                start = conv.filter(part.group, 0, 0);
    const Pieces rows = row_pieces(part), strips = column_pieces(part);
    for (const Piece& strip : strips) {
      for (const Piece& band : rows) {
        const Box box(
            0, [&](int a) LAMBDA { return cuts_[a].filter; },
            [&](int a) LAMBDA { return band.shifts[a].tap + strip.shifts[a].tap; });
        const auto one = [&](Index row, Index f) LAMBDA {
          const Index source = band.channel + row, target = strip.channel + f / 2;
          const FilterLanes lanes(conv, target_step, strip.floats - f);
          const Index offset = start + source * source_step + target * target_step;
          if (source + ahead < conv.sources)
            lanes.prefetch(weight + offset + ahead * source_step, 2 * taps);
          visit(
              Filters{box, lanes, offset, source, target, band.copy * columns.copies + strip.copy},
              Slots{u.at(0, band.at + row) + 2 * strip.at + f, u.step});
        };
        // In the order of the weight's memory.
        const Index count = band.floats / 2, vectors = ceil_div(strip.floats, LANES);
        for (Index i = 0; i < (conv.transposed ? count : vectors); i++) {
          for (Index j = 0; j < (conv.transposed ? vectors : count); j++) {
            one(conv.transposed ? i : j, LANES * (conv.transposed ? j : i));
          }
        }
      }
    }
  }

  const Cuts cuts_;
  const Transform transform_;
  const Index energy_;  // the matrix that follows those of the points
  const Index source_image_, target_image_;
  const Guard* guard_ = nullptr;
};

constexpr auto conv_tiled = convolution_entry<Tiled::run>;

}  // namespace

EXPORT(conv_tiled)

}  // namespace convolution
