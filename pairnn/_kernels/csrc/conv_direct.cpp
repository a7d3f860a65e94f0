// The direct sum, for any rank, stride, dilation, padding and groups.
//
// A tile is one output, and its row of V is its window, tap by tap and then channel by channel. So
// the products are as deep as the whole window, even with a single source channel.
#include "conv_products.h"

namespace convolution {

namespace {

// Floats that are neighbours both in the source and in a row of V.
struct Stretch {
  Index source, column, floats;
};

INLINE void copy(const float* from, float* to, Index floats) {
  for (; floats > LANES; floats -= LANES, from += LANES, to += LANES) store(to, load(from));
  store(to, load(from, floats), floats);
}

class Direct : public Algorithm {
 public:
  Direct(const Convolution& conv, const Phase& phase)
      : Algorithm(conv, Tiling(phase, conv.batch), 1, phase.taps() * conv.sources) {}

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
    for (Index t = 0; t < part.count; t++) {
      const Tile& tile = part.tiles[t];
      float* row = v.at(0, t);
      for (Index i = 0, count = tile.interior ? joins : singles; i < count; i++) {
        const auto [offset, column, floats] = tile.interior ? joined[i] : single[i];
        if (tile.reads(tiling.phase, taps[i])) {
          copy(source + (tile.source + offset), row + column, floats);
        } else {
          std::fill_n(row + column, floats, 0.f);
        }
      }
    }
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
    const Index offset = target_offset(part), floats = 2 * part.columns.size();
    for (Index f = 0; f < floats; f += LANES) {
      const Epilogue epilogue(conv, offset + f, floats - f);
      float* target = conv.target + offset + f;
      for (Index t = 0; t < part.count; t++) {
        store(target + part.tiles[t].target, epilogue(load(m.at(0, t) + f)), floats - f);
      }
    }
  }

  void other_transform(const Part& part, Matrices x) const override {
    const Index offset = target_offset(part), floats = 2 * part.columns.size();
    for (Index t = 0; t < part.count; t++) {
      const float* other = conv.other + offset + part.tiles[t].target;
      for (Index f = 0; f < floats; f += LANES) {
        store(x.at(0, t) + f, conjugate(load(other + f, floats - f)));
      }
    }
  }

 private:
  // visit(tap, its source channels in this part, their first row in the block of U)
  template <class Visit>
  INLINE void for_each_tap(const Part& part, const Visit& visit) const {
    for (Index k = part.depth.begin; k < part.depth.end;) {
      const Index first = k % conv.sources;
      const Range channels{first, std::min(conv.sources, first + part.depth.end - k)};
      visit(Tap(tiling.phase, k / conv.sources), channels, k - part.depth.begin);
      k += channels.size();
    }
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

void direct(const Convolution& conv) {
  const Products products(Direct(conv, Phase(conv, 0)));
  for (Index p = 0; p < Phase::count(conv); p++) products.run(Direct(conv, Phase(conv, p)));
  products.finish();
}

constexpr auto conv_direct = convolution_entry<direct>;

}  // namespace

EXPORT(conv_direct)

}  // namespace convolution
