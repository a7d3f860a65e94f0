#include "guard.h"

#include <atomic>

#include "direct.h"
#include "gradient_terms.h"

namespace convolution {

namespace {

// A term that is taken alone costs about as much as this many in a matrix product.
constexpr Index TERM_COST = 512;

// Whether the terms so far show that only cancellation made a result small.
INLINE bool dispels(const Sum& sum, double level) {
  const double size = LEAST_SIZE * level, part = LEAST_PART * level;
  return sum.real_energy + sum.imaginary_energy > size * size &&
         std::min(sum.real_energy, sum.imaginary_energy) > part * part;
}

// Gives up after a share of the terms, beyond which the direct sum is the quicker.
bool output_is_sound(const Convolution& conv, Index position, Index channel, float level) {
  Sum sum;
  const Index sources = std::min(conv.sources, std::max<Index>(conv.sources / 8, 4));
  return std::isfinite(level) &&
         add_output_terms(conv, position, channel, sources, sum,
                          [level](const Sum& sum) { return dispels(sum, level); });
}

// Whether all these values are real, or all are imaginary. Complex ones show it at once.
bool on_one_axis(const float* values, Index floats) {
  std::uint32_t lanes = 0;
  for (Index f = 0; f < floats; f += LANES) {
    lanes |= nonzero_lanes(load(values + f, floats - f));
    if (lanes & REAL_LANES && lanes & ~REAL_LANES) return false;
  }
  return true;
}

}  // namespace

bool Guard::doubts_all(const Convolution& conv) {
  const bool factor = conv.target
                          ? on_one_axis(conv.weight, conv.weight_floats())
                          : on_one_axis(conv.other, conv.target_positions() * conv.target_pitch());
  return factor && on_one_axis(conv.source, conv.source_positions() * conv.source_pitch());
}

Guard::Guard(const Convolution& conv, Index tasks, Index sets)
    : conv_(conv),
      tasks_(tasks),
      sets_(sets),
      positions_(conv.target ? conv.target_positions() : 0),
      level_pitch_(conv.other ? round_up(2 * conv.targets, LANES) : 0),
      marks_(positions_),
      levels_(conv.groups * conv.sources * level_pitch_, tasks * sets) {
  std::fill_n(marks_[0], positions_, 0);
  std::fill(levels_[0], levels_[tasks * sets], 0.f);
}

void Guard::examine(const Doubts& doubts, Index offset) const {
  const auto by_channel = [](std::uint32_t lanes) { return (lanes | lanes >> 1) & REAL_LANES; };
  // Where there is nothing but zeros, the results are exact.
  const std::uint32_t inexact = by_channel(nonzero_lanes(doubts.seen != 0 ? splat(1) : Vec{}));
  for (const Doubts::Entry* entry = doubts.begin; entry < doubts.end; entry++) {
    for (std::uint32_t lanes = by_channel(entry->lanes) & inexact; lanes; lanes &= lanes - 1) {
      const Index lane = __builtin_ctz(lanes), position = entry->at / conv_.target_pitch();
      if (__atomic_load_n(marks_[0] + position, __ATOMIC_RELAXED)) break;  // tasks may share it
      if (output_is_sound(conv_, position, (offset + lane) / 2, doubts.levels[lane])) continue;
      __atomic_store_n(marks_[0] + position, 1, __ATOMIC_RELAXED);
    }
  }
}

void Guard::mend() const {
  if (conv_.target) mend_target();
  if (!conv_.other) return;
  // Chance cancellations take a few terms for each thousand weights, and need no index. With one,
  // single weights may cost half as much as the direct sum of all, before that takes over.
  const Index weights = conv_.weight_floats() / 2;
  const Index terms =
      weights * (conv_.transposed ? conv_.source_positions() : conv_.target_positions());
  if (mend_gradient(false, terms / 16384 + weights / 16 + 1024)) return;
  if (!mend_gradient(true, terms / (2 * TERM_COST) + 1024)) direct_gradient(conv_);
}

void Guard::mend_target() const {
  const std::uint8_t* marks = marks_[0];
  if (!std::memchr(marks, 1, positions_)) return;
  const Scratch<Index> marked(positions_);
  Index count = 0;
  for (Index p = 0; p < positions_; p++) marked[0][count] = p, count += marks[p];
  direct_outputs(conv_, marked[0], count);
}

INLINE float Guard::squared_gradient_level(Index group, Index source, Index target) const {
  float highest = 0;
  for (Index set = 0; set < sets_ && std::isfinite(highest); set++) {
    float sum = 0;
    for (Index t = 0; t < tasks_; t++) sum += gradient_levels(t, set, group, source)[2 * target];
    highest = sum <= highest ? highest : sum;
  }
  return highest;
}

bool Guard::mend_gradient(bool indexed, Index most) const {
  const Convolution plain = conv_.gradient_alone();
  const GradientTerms terms(plain, indexed);
  const Index floats = 2 * plain.taps(), rows = plain.groups * plain.targets;
  const auto mend_filter = [&](Index first, float stated, Index& left) LAMBDA {
    float* filter = plain.d_weight + first;
    if (stated == 0 && std::all_of(filter, filter + floats, [](float x) { return x == 0; })) {
      return true;
    }
    const float level = std::max(stated, LOWEST_LEVEL);
    for (Index f = 0; f < floats; f += LANES) {
      const Vec z = load(filter + f, floats - f);
      std::uint32_t lanes = doubtful_lanes(z, splat(level), floats - f);
      for (; lanes; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        const float share = std::abs(z[lane ^ 1]) > LEAST_SIZE * level ? LEAST_PART : LEAST_SIZE;
        const auto outcome = terms.sum(first + f + lane, share * level, left);
        if (outcome.complete) filter[f + lane] = outcome.value;
        if ((left -= outcome.terms) < 0) return false;
      }
    }
    return true;
  };
  const Index tasks = std::min(task_count(plain.weight_floats(), GRAIN), rows);
  std::atomic<bool> mended{true};
  parallel(tasks, [&](Index task) {
    const Range mine = share(rows, task, tasks);
    Index left = most / tasks;
    for (Index row = mine.begin; row < mine.end; row++) {
      const Index group = row / plain.targets, t = row % plain.targets;
      for (Index begin = 0; begin < plain.sources; begin += LANES) {
        // Most sets of filters leave no doubt even at the highest of their levels.
        const Index count = std::min<Index>(LANES, plain.sources - begin);
        const Index first = (row * plain.sources + begin) * floats;
        float squares[LANES], highest = LOWEST_LEVEL * LOWEST_LEVEL;
        for (Index i = 0, s = begin; i < count; i++, s++) {
          squares[i] = conv_.transposed ? squared_gradient_level(group, t, s)
                                        : squared_gradient_level(group, s, t);
          if (!std::isfinite(squares[i])) return mended.store(false);
          highest = std::max(highest, squares[i]);
        }
        const Vec levels = splat(std::sqrt(highest));
        std::uint32_t lanes = 0;
        for_each_vector(count * floats, [&](Index f, Index n) LAMBDA {
          lanes |= doubtful_lanes(load(plain.d_weight + first + f, n), levels, n);
        });
        if (!lanes) continue;
        for (Index i = 0; i < count; i++) {
          if (!mend_filter(first + i * floats, std::sqrt(squares[i]), left))
            return mended.store(false);
        }
      }
    }
  });
  return mended;
}

}  // namespace convolution
