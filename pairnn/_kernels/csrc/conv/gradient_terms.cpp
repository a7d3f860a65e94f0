#include "gradient_terms.h"

namespace convolution {

namespace {

using Word = std::uint64_t;

// The 64 bits of a row that start `shift` bits into a word.
INLINE Word shifted(const Word* word, int shift) {
  return word[0] >> shift | word[1] << 1 << (63 - shift);
}

}  // namespace

Index GradientTerms::side(const Shape& shape, int a) {
  const auto [source, target, taps, stride, padding, dilation] = shape.axes[a];
  return std::max(padding + source, (target - 1) * stride + (taps - 1) * dilation + 1);
}

GradientTerms::GradientTerms(const Convolution& conv, bool indexed)
    : conv_(conv),
      indexed_(indexed),
      source_{conv.source, conv.source_pitch(), {}, {}, {}},
      other_{conv.other, conv.target_pitch(), {}, {}, {}},
      sides_{side(conv, 0), side(conv, 1), side(conv, 2)},
      image_words_(ceil_div(sides_[0] * sides_[1] * sides_[2], 64)),
      row_words_((conv.batch * image_words_ + 1) | 1),
      index_(indexed ? (source_.floats + other_.floats) * row_words_ : 0) {
  for (int a = 0; a < 3; a++) {
    const auto& axis = conv.axes[a];
    source_.size[a] = axis.source, source_.first[a] = axis.padding, source_.step[a] = 1;
    other_.size[a] = axis.target, other_.step[a] = axis.stride;
  }
  if (!indexed) return;
  std::fill_n(index_[0], (source_.floats + other_.floats) * row_words_, 0);
  make_index(source_, index_[0]);
  make_index(other_, index_[0] + source_.floats * row_words_);
}

void GradientTerms::make_index(const Signal& signal, Word* rows) const {
  const Index lines = signal.size[0] * signal.size[1], width = signal.size[2];
  const Index vectors = ceil_div(signal.floats, LANES), jobs = conv_.batch * vectors;
  const Index tasks =
      std::min(task_count(conv_.batch * lines * width * signal.floats, GRAIN), jobs);
  const auto index_line = [&](const float* values, Index floats, Index cell, Word* row) {
    for (Index x = 0; x < width;) {
      const Index half = cell / 32;  // of a word, which is what a lane holds
      Mask bits{};
      for (; x < width && cell / 32 == half; x++, cell += signal.step[2]) {
        bits |= (load(values + x * signal.floats, floats) != 0) & std::int32_t(1u << cell % 32);
      }
      for (Index i = 0; i < floats; i++) {
        row[i * row_words_ + half / 2] |= Word(std::uint32_t(bits[i])) << half % 2 * 32;
      }
    }
  };
  parallel(tasks, [&](Index task) {
    const Range mine = share(jobs, task, tasks);
    for (Index job = mine.begin; job < mine.end; job++) {
      const Index image = job / vectors, f = job % vectors * LANES;
      for (Index line = 0; line < lines; line++) {
        const Index z = signal.first[0] + line / signal.size[1] * signal.step[0];
        const Index y = signal.first[1] + line % signal.size[1] * signal.step[1];
        index_line(signal.values + (image * lines + line) * width * signal.floats + f,
                   std::min<Index>(signal.floats - f, LANES),
                   (z * sides_[1] + y) * sides_[2] + signal.first[2],
                   rows + f * row_words_ + image * image_words_);
      }
    }
  });
}

const float* GradientTerms::at(const Signal& signal, Index cell) const {
  const Index image = cell / (64 * image_words_);
  Index offset = 0, pitch = signal.floats;
  cell %= 64 * image_words_;
  for (int a = 2; a >= 0; a--) {
    Index index = (a ? cell % sides_[a] : cell) - signal.first[a];
    cell /= sides_[a];
    if (signal.step[a] > 1) index = index % signal.step[a] ? -1 : index / signal.step[a];
    if (index < 0 || index >= signal.size[a]) return nullptr;
    offset += index * pitch, pitch *= signal.size[a];
  }
  return signal.values + image * pitch + offset;
}

GradientTerms::Outcome GradientTerms::sum(Index offset, double enough, Index most) const {
  const Index part = offset % 2;
  Index filter = offset / 2, distance = 0, pitch = 1;
  for (int a = 2; a >= 0; a--) {
    distance += filter % conv_.axes[a].taps * conv_.axes[a].dilation * pitch;
    filter /= conv_.axes[a].taps, pitch *= sides_[a];
  }
  const Index target = filter / conv_.sources;
  const Index source = target / conv_.targets * conv_.sources + filter % conv_.sources;
  // The real part joins like parts of the two signals, and the imaginary part unlike ones.
  const auto nonzero_terms = [&](Index word) LAMBDA {
    const Word* z = index_[0] + 2 * source * row_words_ + word + distance / 64;
    const Word* w = index_[0] + (source_.floats + 2 * target) * row_words_ + word;
    return (shifted(z, distance % 64) & w[part * row_words_]) |
           (shifted(z + row_words_, distance % 64) & w[(1 - part) * row_words_]);
  };
  Sum sum;
  Index terms = 0;
  for (Index word = 0; word < conv_.batch * image_words_ - distance / 64; word++) {
    for (Word bits = indexed_ ? nonzero_terms(word) : ~Word(0); bits; bits &= bits - 1) {
      const Index cell = 64 * word + __builtin_ctzll(bits);
      const float* w = at(other_, cell);
      const float* z = w ? at(source_, cell + distance) : nullptr;
      if (z) sum.add(z + 2 * source, w + 2 * target, true);
      const double energy = part ? sum.imaginary_energy : sum.real_energy;
      if (++terms > most || energy > enough * enough) return {false, 0, terms};
    }
  }
  return {true, float(!part ? sum.real : conv_.adjoint ? sum.imaginary : -sum.imaginary), terms};
}

}  // namespace convolution
