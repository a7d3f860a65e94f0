#include "conv.h"

#include <atomic>
#include <numeric>

namespace convolution {

namespace {
constexpr Index COPY_GRAIN = 1 << 16;  // the floats that are worth a thread, to fill or to add
}

Convolution Convolution::reversed() const {
  Convolution twin = *this;
  twin.target = nullptr, twin.transposed = !transposed, twin.adjoint = !adjoint;
  std::swap(twin.source, twin.other), std::swap(twin.sources, twin.targets);
  for (auto& axis : twin.axes) std::swap(axis.source, axis.target);
  return twin;
}

Convolution Convolution::gradient_alone() const {
  return transposed ? reversed() : reversed().reversed();
}

Index Phase::count(const Shape& shape) {
  const auto& axes = shape.axes;
  return shape.transposed ? axes[0].stride * axes[1].stride * axes[2].stride : 1;
}

Phase::Phase(const Shape& shape, Index number) : target_offset(0), tap_offset(0) {
  Index source_pitch = shape.source_pitch(), target_pitch = shape.target_pitch(), tap_pitch = 2;
  for (int a = 2; a >= 0; a--) {
    const auto [source, target, taps, stride, padding, dilation] = shape.axes[a];
    Axis& axis = axes[a];
    axis = {target, taps,         -padding,     stride,   dilation,
            source, source_pitch, target_pitch, tap_pitch};
    if (shape.transposed) {
      // Tap t carries source i to target i * stride - padding + t * dilation.
      const Index residue = number % stride, common = std::gcd(stride, dilation);
      const Index tap_step = stride / common;
      number /= stride;
      Index last = taps - 1;
      while (last >= 0 && (residue + padding - last * dilation) % stride != 0) last--;
      axis.outputs = ceil_div(target - residue, stride);
      axis.taps = last < 0 ? 0 : last / tap_step + 1;
      axis.first = (residue + padding - last * dilation) / stride;
      axis.stride = 1, axis.spacing = dilation / common;
      axis.target_pitch *= stride, axis.tap_pitch *= -tap_step;
      target_offset += residue * target_pitch, tap_offset += last * tap_pitch;
    }
    source_pitch *= source, target_pitch *= target, tap_pitch *= taps;
  }
  source_image = source_pitch, target_image = target_pitch;
}

Tap::Tap(const Phase& phase, Index number) : source(0), weight(phase.tap_offset) {
  for (int a = 2; a >= 0; a--) {
    const Axis& axis = phase.axes[a];
    index[a] = number % axis.taps, number /= axis.taps;
    source += index[a] * axis.spacing * axis.source_pitch, weight += index[a] * axis.tap_pitch;
  }
}

Tiling::Tiling(const Phase& phase, Index batch, Index depth, Index height, Index width)
    : phase(phase), outputs{depth, height, width}, count_(batch) {
  for (int a = 0; a < 3; a++) {
    interleaved_[a] = outputs[a] > 1 ? phase.axes[a].spacing : 1;
    counts_[a] = ceil_div(phase.axes[a].outputs, outputs[a] * interleaved_[a]) * interleaved_[a];
    count_ *= counts_[a];
  }
}

Tiling::Tiling(const Phase& phase, const Index* chosen, Index count) : Tiling(phase, 1) {
  chosen_ = chosen, count_ = count;
}

void Tiling::locate(Range range, Tile* tiles) const {
  if (!chosen_) return locate_in_whole(range, tiles);
  for (Index t = range.begin; t < range.end; t++) {
    locate_in_whole({chosen_[t], chosen_[t] + 1}, tiles++);
  }
}

void Tiling::locate_in_whole(Range range, Tile* tiles) const {
  // Moves a tile to its place along one axis, from the start of that axis.
  const auto place = [this](Tile tile, int a, Index index) {
    const Axis axis = phase.axes[a];
    const Index residue = interleaved_[a] > 1 ? index % interleaved_[a] : 0;
    const Index output = (index - residue) * outputs[a] + residue;
    const Index corner = axis.position(output, 0);
    tile.output[a] = output;
    tile.source += corner * axis.source_pitch, tile.target += output * axis.target_pitch;
    tile.interior &= corner >= 0 && axis.position(output, axis.taps - 1) < axis.size;
    return tile;
  };
  for (Index t = range.begin; t < range.end;) {
    const Index row = t / counts_[2], plane = row / counts_[1], image = plane / counts_[0];
    Tile start{
        image * phase.source_image, image * phase.target_image + phase.target_offset, image, {}, 1};
    start = place(place(start, 0, plane % counts_[0]), 1, row % counts_[1]);
    const Index first = row * counts_[2], end = std::min(range.end, first + counts_[2]);
    for (; t < end; t++) *tiles++ = place(start, 2, t - first);
  }
}

Index PartialGradients::most_tasks(const Convolution& conv) {
  return conv.d_weight ? 1 + MOST_PARTIAL_BYTES / (4 * conv.weight_floats()) : INT64_MAX;
}

PartialGradients::PartialGradients(const Convolution& conv, Index tasks)
    : total_(conv.d_weight),
      floats_(conv.d_weight ? conv.weight_floats() : 0),
      tasks_(tasks),
      others_(floats_, tasks - 1) {
  const Index parts = task_count(floats_ * tasks, COPY_GRAIN);
  parallel(parts, [&](Index part) {
    const Range range = share(floats_, part, parts);
    for (Index t = 0; t < tasks; t++) std::fill_n((*this)[t] + range.begin, range.size(), 0.f);
  });
}

void PartialGradients::add_up() const {
  const Index parts = task_count(floats_ * (tasks_ - 1), COPY_GRAIN);
  parallel(parts, [&](Index part) {
    const Range range = share(floats_, part, parts);
    for (Index t = 1; t < tasks_; t++) {
      const float* partial = (*this)[t];
      for (Index i = range.begin; i < range.end; i++) total_[i] += partial[i];
    }
  });
}

// The sum of the rows of a (rows, floats) matrix.
static void conv_bias_gradient(const float* grad, Index rows, Index floats, float* d_bias) {
  const Index tasks = task_count(rows * floats, COPY_GRAIN);
  Scratch<double> sums(round_up(floats, LANES), tasks);
  parallel(tasks, [&](Index task) {
    const Range mine = share(rows, task, tasks);
    double* total = sums[task];
    std::fill_n(total, round_up(floats, LANES), 0.0);
    for (Index begin = mine.begin; begin < mine.end; begin += SUM_LENGTH) {
      const Index end = std::min(begin + SUM_LENGTH, mine.end);
      for (Index f = 0; f < floats; f += LANES) {
        Vec sum{};
        for (Index row = begin; row < end; row++) sum += load(grad + row * floats + f, floats - f);
        for (int i = 0; i < LANES; i++) total[f + i] += sum[i];
      }
    }
  });
  for (Index f = 0; f < floats; f++) {
    for (Index task = 1; task < tasks; task++) sums[0][f] += sums[task][f];
    d_bias[f] = sums[0][f];
  }
}
EXPORT(conv_bias_gradient)

// Whether a weight is, bit for bit, the one that something was derived from.
static void conv_same_weight(const float* weight, const float* copy, Index floats, bool* same) {
  const Index tasks = task_count(floats, COPY_GRAIN);
  std::atomic<bool> differs{false};
  parallel(tasks, [&](Index task) {
    const Range mine = share(floats, task, tasks);
    if (std::memcmp(weight + mine.begin, copy + mine.begin, 4 * mine.size())) differs = true;
  });
  *same = !differs;
}
EXPORT(conv_same_weight)

}  // namespace convolution
