// One filter for each channel. No sum runs over channels, so a vector holds neighbouring channels
// of the source, the filters and the target alike.
#include "conv.h"

namespace convolution {

namespace {

// A tap that lies inside the source, for the output at hand.
struct Term {
  const float* source;
  Index filter;  // where its row starts in the packed filters, and in their gradient
};

class Depthwise {
 public:
  Depthwise(const Convolution& conv, const Phase& phase)
      : conv_(conv),
        tiling_(phase, conv.batch),
        floats_(conv.target_pitch()),
        pitch_(round_up(floats_, LANES)),
        taps_(phase.taps()),
        filters_(phase.taps() * pitch_) {
    for (Index t = 0; t < phase.taps(); t++) taps_[0][t] = Tap(phase, t);
    for_each_filter([&](FilterLanes lanes, Index offset, Index packed) {
      store(filters_[0] + packed, lanes.read(conv.weight + offset));
    });
  }

  void run(const PartialGradients& gradients, Index tasks) const {
    const Index taps = tiling_.phase.taps(), sum_floats = conv_.other ? taps * pitch_ : 0;
    const Scratch<Term> all_terms(taps, tasks);
    const Scratch<> all_sums(2 * sum_floats, tasks);
    parallel(tasks, [&](Index task) {
      const Range mine = share(tiling_.count(), task, tasks);
      Term* terms = all_terms[task];
      // The gradient is summed in three levels: `recent`, `earlier`, and the weight's own.
      float *recent = all_sums[task], *earlier = recent + sum_floats;
      std::fill_n(recent, 2 * sum_floats, 0.f);
      Index done = 0;
      tiling_.for_each(mine, [&](const Tile& tile) {
        const Index count = find_terms(tile, terms);
        if (conv_.target) convolve(terms, count, conv_.target + tile.target);
        if (!conv_.other) return;
        correlate(terms, count, conv_.other + tile.target, recent);
        const bool last = ++done == mine.size();
        if (last || done % SUM_LENGTH == 0) {
          for (Index i = 0; i < sum_floats; i++) earlier[i] += std::exchange(recent[i], 0.f);
        }
        if (last || done % (SUM_LENGTH * SUM_LENGTH) == 0) {
          for_each_filter([&](FilterLanes lanes, Index offset, Index packed) {
            lanes.add_gradient(gradients[task] + offset, load(earlier + packed));
          });
          std::fill_n(earlier, sum_floats, 0.f);
        }
      });
    });
  }

 private:
  // visit(lanes, where a vector of filters starts in the weight, and where it is when packed)
  template <class Visit>
  void for_each_filter(const Visit& visit) const {
    for (Index f = 0; f < floats_; f += LANES) {
      const FilterLanes lanes(conv_, conv_.filter(1, 0, 0), floats_ - f);
      for (Index t = 0; t < tiling_.phase.taps(); t++) {
        visit(lanes, conv_.filter(f / 2, 0, 0) + taps_[0][t].weight, t * pitch_ + f);
      }
    }
  }

  INLINE Index find_terms(const Tile tile, Term* terms) const {
    const Tap* taps = taps_[0];
    const float* source = conv_.source;
    Index count = 0;
    for (Index t = 0, end = tiling_.phase.taps(), pitch = pitch_; t < end; t++) {
      if (!tile.reads(tiling_.phase, taps[t])) continue;
      terms[count++] = {source + (tile.source + taps[t].source), t * pitch};
    }
    return count;
  }

  INLINE void convolve(const Term* terms, Index count, float* target) const {
    const float* filters = filters_[0];
    for_each_vector(floats_, [&](Index f, Index floats) LAMBDA {
      Vec by_real{}, by_imaginary{};
      for (Index i = 0; i < count; i++) {
        const Vec z = load(terms[i].source + f, floats);
        const Vec w = load(filters + terms[i].filter + f);
        by_real += z * real_twice(w), by_imaginary += z * imaginary_twice(w);
      }
      const Epilogue epilogue(conv_, f, floats);
      store(target + f, epilogue(by_real + times_i(by_imaginary)), floats);
    });
  }

  // sums += source * conj(other)
  INLINE void correlate(const Term* terms, Index count, const float* other, float* sums) const {
    for_each_vector(floats_, [&](Index f, Index floats) LAMBDA {
      const Vec o = load(other + f, floats);
      const Vec straight = real_twice(o), crossed = conjugate(imaginary_twice(o));
      for (Index i = 0; i < count; i++) {
        const Vec z = load(terms[i].source + f, floats);
        float* sum = sums + terms[i].filter + f;
        store(sum, load(sum) + z * straight + swap_parts(z) * crossed);
      }
    });
  }

  const Convolution& conv_;
  const Tiling tiling_;
  const Index floats_, pitch_;  // of all the channels: exactly, and in whole vectors
  const Scratch<Tap> taps_;
  const Scratch<> filters_;
};

void depthwise(const Convolution& conv) {
  // A product here costs several times what it does in a matrix.
  const Index work = 4 * Tiling(Phase(conv, 0), conv.batch).count() * conv.groups * conv.taps();
  const Index tasks = std::min(task_count(work, GRAIN), PartialGradients::most_tasks(conv));
  const PartialGradients gradients(conv, tasks);
  for (Index p = 0; p < Phase::count(conv); p++) {
    Depthwise(conv, Phase(conv, p)).run(gradients, tasks);
  }
  gradients.add_up();
}

constexpr auto conv_depthwise = convolution_entry<depthwise>;

}  // namespace

EXPORT(conv_depthwise)

}  // namespace convolution
