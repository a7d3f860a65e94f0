// The direct sum into very few target channels, as in a network's last layer.
//
// A vector of target channels would be nearly empty. So a vector holds source channels, read in
// place, and its lanes are added at the end.
#include "direct.h"

namespace convolution {

namespace {

constexpr int ROWS = 4;  // the outputs that share each vector of filters

template <int DISTANCE>
constexpr int across(int i) {
  return i ^ DISTANCE;
}

// The sum of a vector's complex values, in each pair of lanes.
template <int DISTANCE = LANES / 2>
INLINE Vec sum_of_pairs(Vec z) {
  if constexpr (DISTANCE < 2) return z;
  else return sum_of_pairs<DISTANCE / 2>(z + shuffle<across<DISTANCE>>(z, z));
}

class Narrow {
 public:
  Narrow(const Convolution& conv, const Phase& phase)
      : conv_(conv),
        tiling_(phase, conv.batch),
        pitch_(round_up(2 * conv.sources, LANES)),
        taps_(phase.taps()),
        filters_(conv.groups * conv.targets * phase.taps() * 2 * pitch_),
        zeros_(pitch_) {
    std::fill_n(zeros_[0], pitch_, 0.f);
    for (Index t = 0; t < phase.taps(); t++) taps_[0][t] = Tap(phase, t);
    float* packed = filters_[0];
    for (Index channel = 0; channel < conv.groups * conv.targets; channel++) {
      for (Index t = 0; t < phase.taps(); t++) {
        for (Index f = 0; f < pitch_; f += LANES, packed += 2 * LANES) {
          const Index at = conv.filter(channel / conv.targets, f / 2, channel % conv.targets);
          const FilterLanes lanes(conv, conv.filter(0, 1, 0), 2 * conv.sources - f);
          const Vec w = lanes.read(conv.weight + at + taps_[0][t].weight);
          store(packed, real_twice(w)), store(packed + LANES, imaginary_twice(w));
        }
      }
    }
  }

  void run() const {
    const Index work = conv_.groups * conv_.targets * tiling_.phase.taps() * pitch_;
    const Index tasks = task_count(tiling_.count() * work, GRAIN);
    parallel(tasks, [&](Index task) {
      const Range mine = share(tiling_.count(), task, tasks);
      Tile tiles[MOST_TILES + ROWS];
      for (Index begin = mine.begin; begin < mine.end; begin += MOST_TILES) {
        const Index count = std::min(MOST_TILES, mine.end - begin);
        tiling_.locate({begin, begin + count}, tiles);
        std::fill_n(tiles + count, ROWS, tiles[count - 1]);
        for (Index t = 0; t < count; t += ROWS) {
          for (Index group = 0; group < conv_.groups; group++) {
            for (Index c = 0; c < conv_.targets; c++) sum(tiles + t, group, c);
          }
        }
      }
    });
  }

 private:
  INLINE void sum(const Tile* tiles, Index group, Index target) const {
    const Index taps = tiling_.phase.taps(), channel = group * conv_.targets + target;
    const float* w = filters_[0] + channel * taps * 2 * pitch_;
    const float* source = conv_.source + 2 * group * conv_.sources;
    Vec by_real[ROWS] = {}, by_imaginary[ROWS] = {};
    for (const Tap *tap = taps_[0], *end = tap + taps; tap < end; tap++) {
      const float* rows[ROWS];
      UNROLL for (int r = 0; r < ROWS; r++) {
        const bool reads = tiles[r].reads(tiling_.phase, *tap);
        rows[r] = reads ? source + (tiles[r].source + tap->source) : zeros_[0];
      }
      for_each_vector(2 * conv_.sources, [&](Index f, Index floats) LAMBDA {
        const Vec c = load(w), d = load(w + LANES);
        UNROLL for (int r = 0; r < ROWS; r++) {
          const Vec z = load(rows[r] + f, floats);
          by_real[r] += z * c, by_imaginary[r] += z * d;
        }
        w += 2 * LANES;
      });
    }
    const Epilogue epilogue(conv_, 2 * channel, 2);
    UNROLL for (int r = 0; r < ROWS; r++) {
      const Vec value = epilogue(sum_of_pairs(by_real[r] + times_i(by_imaginary[r])));
      std::memcpy(conv_.target + tiles[r].target + 2 * channel, &value, 2 * sizeof(float));
    }
  }

  const Convolution& conv_;
  const Tiling tiling_;
  const Index pitch_;  // the floats of a group's source channels, in whole vectors
  const Scratch<Tap> taps_;
  const Scratch<> filters_, zeros_;
};

void narrow(const Convolution& conv) {
  if (conv.target) {
    for (Index p = 0; p < Phase::count(conv); p++) Narrow(conv, Phase(conv, p)).run();
    mend_borders(conv);
  }
  if (conv.other) direct(conv.reversed());  // whose targets are the many channels
}

constexpr auto conv_narrow = convolution_entry<narrow>;

}  // namespace

EXPORT(conv_narrow)

}  // namespace convolution
