// Fast convolution of overlapping tiles, for any filter, stride and dilation.
//
// The guard's levels take one more matrix product, after those of the points: of the tiles'
// energies with the energies of the filters, or of the tiles of `other`.
#include "cut.h"
#include "direct.h"
#include "products.h"
#include "transform.h"

namespace convolution {

namespace {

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
    for (Index t = 0; t < part.count; t++) {
      for (const Piece& piece : pieces) {
        const Box box = source_box(part.tiles[t], piece);
        const float* source = conv.source + 2 * (part.group * conv.sources + piece.channel);
        for (Index f = 0; f < piece.floats; f += LANES) {
          const Slots slots{v.at(0, t) + 2 * piece.at + f, v.step};
          store(slots[energy_], transform_.input(source + f, box, piece.floats - f, slots));
        }
      }
    }
  }

  void output_transform(const Part& part, Matrices m) const override {
    const float margin = output_margin(depth.size());
    for_each_target(part, m, [&](const Box& box, Index offset, Index floats, Slots slots) LAMBDA {
      Doubts::Entry room[MOST_POINTS];
      const Doubts none(level_of(slots, margin, 1), room);
      const Epilogue epilogue(conv, offset, floats);
      const Doubts found =
          transform_.output(slots, epilogue, conv.target + offset, box, floats, none);
      if (found.end > found.begin) guard_->examine(found, offset);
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
      const Vec squared = level_of(slots, GRADIENT_MARGIN, scale);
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
      if (!signal) continue;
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
  INLINE Vec level_of(Slots products, float margin, float scale) const {
    Energy even, odd;
    for (Index p = 0; p < energy_; p += 2) {
      even.add(load(products[p]) * scale), odd.add(load(products[p + 1]) * scale);
    }
    const Vec energies = load(products[energy_]), by_mean = imaginary_twice(energies);
    const Vec stated = larger(magnitude(energies * margin), magnitude(by_mean));
    return squared_level(stated, by_mean, even.total() + odd.total());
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
    const Index source_step = conv.filter(0, 1, 0), target_step = conv.filter(0, 0, 1);
    const Index start = conv.filter(part.group, 0, 0), taps = conv.taps();
    const Index ahead = conv.transposed ? 2 : 6;  // the source channels by which fetching leads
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
          if (source + ahead < conv.sources) {
            lanes.prefetch(weight + offset + ahead * source_step, 2 * taps);
          }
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
