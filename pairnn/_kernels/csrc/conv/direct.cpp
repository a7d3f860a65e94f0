// The direct sum, for any rank, stride, dilation, padding and groups.
//
// A tile is one output, and its row of V is its window, tap by tap and then channel by channel. So
// the products are as deep as the whole window, even with a single source channel.
#include "direct.h"

#include <cmath>

#include "products.h"
#include "terms.h"

namespace convolution {

namespace {

// Floats that are neighbours both in the source and in a row of V.
struct Stretch {
  Index source, column, floats;
};

// Calls visit(tile, its row) for each tile. Callers put this loop inside the one over vectors, so
// that it has nothing to decide even where a row is a single vector.
template <class Visit>
INLINE void for_each_row(const Part& part, Matrices matrix, const Visit& visit) {
  float* row = matrix.data;
  for (const Tile *tile = part.tiles, *end = tile + part.count; tile < end; tile++) {
    visit(*tile, row), row += matrix.pitch;
  }
}

class Direct : public Algorithm {
 public:
  Direct(const Convolution& conv, const Tiling& tiling)
      : Algorithm(conv, tiling, 1, Side(conv.sources, tiling.phase.taps(), 1),
                  Side(conv.targets, 1, 1)) {}

  void input_transform(const Part& part, Matrices v) const override {
    // One stretch for each tap. Away from the padding, those that touch are joined.
    Tap taps[BLOCK];
    Stretch single[BLOCK], joined[BLOCK];
    Index singles = 0, joins = 0;
    for_each_tap(part, [&](const Tap& tap, Range channels, Index row) {
      const Index offset = tap.source + 2 * (part.group * conv.sources + channels.begin);
      const Stretch next{offset, 2 * row, 2 * channels.size()};
      taps[singles] = tap, single[singles++] = next;
      const bool touches = joins && joined[joins - 1].source + joined[joins - 1].floats == offset;
      if (touches) joined[joins - 1].floats += next.floats;
      else joined[joins++] = next;
    });
    const float* source = conv.source;
    for (Index i = 0; i < joins; i++) {
      const Stretch stretch = joined[i];
      for_each_vector(stretch.floats, [&](Index f, Index count) LAMBDA {
        // A partial vector is stored whole if the row has room: the next stretch overwrites the
        // rest.
        const Index from = stretch.source + f, to = stretch.column + f;
        const Index room = count == LANES ? LANES : v.pitch - to;
        for_each_row(part, v, [&](const Tile& tile, float* row) LAMBDA {
          if (tile.interior) store(row + to, load(source + (tile.source + from), count), room);
        });
      });
    }
    for_each_row(part, v, [&](const Tile& tile, float* row) {
      for (Index i = 0; i < singles && !tile.interior; i++) {
        const Stretch stretch = single[i];
        const bool reads = tile.reads(tiling.phase, taps[i]);
        for_each_vector(stretch.floats, [&](Index f, Index count) LAMBDA {
          const Vec value =
              reads ? load(source + (tile.source + stretch.source + f), count) : Vec{};
          store(row + stretch.column + f, value, count);
        });
      }
    });
  }

  void filter_transform(const Part& part, Matrices u) const override {
    for_each_filter(part, u, [weight = conv.weight](FilterLanes lanes, Index offset, float* p) {
      store(p, lanes.read(weight + offset));
    });
  }

  void gradient_transform(const Part& part, Matrices d_u, float* d_weight) const override {
    for_each_filter(part, d_u, [d_weight](FilterLanes lanes, Index offset, float* p) {
      lanes.add_gradient(d_weight + offset, load(p));
    });
  }

  void output_transform(const Part& part, Matrices m) const override {
    const Index offset = target_offset(part);
    for_each_vector(2 * part.columns.size(), [&](Index f, Index count) LAMBDA {
      const Epilogue epilogue(conv, offset + f, count);
      float* target = conv.target + offset + f;
      for_each_row(part, m, [&](const Tile& tile, float* row) LAMBDA {
        store(target + tile.target, epilogue(load(row + f)), count);
      });
    });
  }

  void other_transform(const Part& part, Matrices x) const override {
    for_each_vector(2 * part.columns.size(), [&](Index f, Index count) LAMBDA {
      const float* other = conv.other + target_offset(part) + f;
      for_each_row(part, x, [&](const Tile& tile, float* row) LAMBDA {
        store(row + f, conjugate(load(other + tile.target, count)));
      });
    });
  }

 private:
  // Where a part's columns start within a position of the target.
  Index target_offset(const Part& part) const {
    return 2 * (part.group * conv.targets + part.columns.begin);
  }

  // visit(tap, its source channels in this part, their first row in the block of U)
  template <class Visit>
  INLINE void for_each_tap(const Part& part, const Visit& visit) const {
    depth.for_each(part.depth, [&](Index tap, Range channels, Index row)
                                   LAMBDA { visit(Tap(tiling.phase, tap), channels, row); });
  }

  // visit(lanes, where a vector of the block starts in the weight, that vector)
  template <class Visit>
  INLINE void for_each_filter(const Part& part, Matrices u, const Visit& visit) const {
    const Index floats = 2 * part.columns.size(), source_step = conv.filter(0, 1, 0);
    for (Index f = 0; f < floats; f += LANES) {
      const FilterLanes lanes(conv, conv.filter(0, 0, 1), floats - f);
      const Index start = conv.filter(part.group, 0, part.columns.begin + f / 2);
      for_each_tap(part, [&](const Tap& tap, Range channels, Index row) {
        for (Index s = channels.begin; s < channels.end; s++, row++) {
          visit(lanes, start + s * source_step + tap.weight, u.at(0, row) + f);
        }
      });
    }
  }
};

void sum_all(const Convolution& conv) {
  const auto phase = [&](Index p) { return Direct(conv, Tiling(Phase(conv, p), conv.batch)); };
  const Products products(phase(0));
  for (Index p = 0; p < Phase::count(conv); p++) products.run(phase(p));
  products.finish();
}

// A transposed convolution has no padding, but its windows are filled up with zeros all the same.
// Their products with NaN or infinity are no terms of the sum, and have to be taken out again.
bool may_be_spoilt(const Convolution& conv, const float* weights) {
  if (!conv.transposed || conv.taps() == 1) return false;
  std::uint32_t lanes = 0;
  for_each_vector(conv.weight_floats(), [&](Index f, Index count) LAMBDA {
    lanes |= nonzero_lanes(load(weights + f, count) * 0);
  });
  return lanes;
}

constexpr auto conv_direct = convolution_entry<direct>;

}  // namespace

EXPORT(conv_direct)

void mend_borders(const Convolution& conv) {
  if (!may_be_spoilt(conv, conv.weight)) return;
  const auto lost = [](const Sum& sum) { return std::isnan(sum.real); };
  for (Index p = 0; p < Phase::count(conv); p++) {
    const Tiling outputs(Phase(conv, p), conv.batch);
    outputs.for_each({0, outputs.count()}, [&](const Tile& tile) {
      for (Index f = 0; f < conv.target_pitch() && !tile.interior; f += 2) {
        float* target = conv.target + tile.target + f;
        if (std::isfinite(target[0]) && std::isfinite(target[1])) continue;
        Sum sum;
        const Index position = tile.target / conv.target_pitch();
        if (add_output_terms(conv, position, f / 2, conv.sources, sum, lost)) continue;
        store(target, Epilogue(conv, f, 2)(Vec{float(sum.real), float(sum.imaginary)}), 2);
      }
    });
  }
}

void direct(const Convolution& conv) {
  sum_all(conv);
  if (conv.target) mend_borders(conv);
  if (conv.other && may_be_spoilt(conv, conv.d_weight)) direct_gradient(conv);
}

void direct_outputs(const Convolution& whole, const Index* positions, Index count) {
  Convolution conv = whole;
  conv.other = conv.d_weight = nullptr;
  const Scratch<Index> chosen(count);
  for (Index p = 0; p < Phase::count(conv); p++) {
    const Phase phase(conv, p);
    Index found = 0;
    for (Index i = 0; i < count; i++) {
      const Place place(conv, positions[i]);
      Index its_phase = 0, number = place.image;
      for (int a = 0; a < 3; a++) {
        const Index phases = conv.transposed ? conv.axes[a].stride : 1;
        its_phase = its_phase * phases + place.index[a] % phases;
        number = number * phase.axes[a].outputs + place.index[a] / phases;
      }
      if (its_phase == p) chosen[0][found++] = number;
    }
    const Direct algorithm(conv, Tiling(phase, chosen[0], found));
    if (found) Products(algorithm).run(algorithm);
  }
  mend_borders(conv);
}

void direct_gradient(const Convolution& conv) { sum_all(conv.gradient_alone()); }

}  // namespace convolution
