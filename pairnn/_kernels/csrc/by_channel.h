// Both passes of an activation that has COUNT learned numbers for each channel.
#pragma once

#include "channels.h"

// The values are (outer, channels, inner). A long run of one channel's values is a block of the
// grid, and short runs lie side by side as its columns.
template <int COUNT>
struct ByChannel {
  Index outer, channels, inner;
  bool long_runs = inner >= 4 * LANES;
  Index run = long_runs ? 1 : inner;  // the columns of one channel
  Grid grid = long_runs ? Grid(outer * channels, inner, 1) : Grid(1, outer, channels* inner);
  Tables<float> tables{COUNT, grid.columns, grid.tasks};

  // y = function(x, the numbers)
  template <class Function>
  void forward(const float* x, const float* numbers, float* y, const Function& function) const {
    parallel(grid.tasks, [&](Index task) {
      grid.each_segment(task, [&](Segment segment) {
        const Fields<float> fields = fields_of(numbers, task, segment);
        grid.stream(segment, [=](Index at, Index n, Index column) INLINED {
          Vec own[COUNT];
          UNROLL for (int i = 0; i < COUNT; i++) own[i] = fields.vector(i, column);
          store_values(y, at, n, function(load_values(x, at, n), own));
        });
      });
    });
  }

  // d_x = gradient(grad, x, the numbers, the sums to which it adds their gradients)
  template <class Gradient>
  void backward(const float* grad, const float* x, const float* numbers, float* d_x,
                float* d_numbers, const Gradient& gradient) const {
    const Tables<double> running_sums(COUNT, grid.columns, grid.tasks);
    const Scratch<double> totals(COUNT * channels, grid.tasks);
    parallel(grid.tasks, [&](Index task) {
      std::fill_n(totals[task], COUNT * channels, 0);
      grid.each_segment(task, [&](Segment segment) {
        const Fields<float> fields = fields_of(numbers, task, segment);
        const Fields<double> sums = running_sums[task];
        sums.clear(COUNT);
        grid.in_tiles(segment, [=](Index column, auto rows) INLINED {
          Vec own[COUNT], sum[COUNT] = {};
          UNROLL for (int i = 0; i < COUNT; i++) own[i] = fields.vector(i, column);
          rows([&](Index at, Index n) INLINED {
            const Values g = load_values(grad, at, n);
            store_values(d_x, at, n, gradient(g, load_values(x, at, n), own, sum));
          });
          UNROLL for (int i = 0; i < COUNT; i++) sums.add(i, column, sum[i]);
        });
        each_number(segment, [&](int i, Index column, Index number) {
          totals[task][number] += sums.total(i, column);
        });
      });
    });
    for (Index number = 0; number < COUNT * channels; number++) {
      double total = 0;
      for (Index task = 0; task < grid.tasks; task++) total += totals[task][number];
      d_numbers[number] = total;
    }
  }

  // Calls body(field, column, its place among the numbers) for each column of a segment.
  template <class Body>
  void each_number(Segment segment, const Body& body) const {
    for (Index column = 0, channel = segment.block % channels; column < grid.columns; channel++) {
      for (Index end = column + run; column < end; column++) {
        for (int i = 0; i < COUNT; i++) body(i, column, COUNT * channel + i);
      }
    }
  }

  Fields<float> fields_of(const float* numbers, Index task, Segment segment) const {
    each_number(segment, [&](int i, Index column, Index number) {
      tables[task].set(i, column, numbers[number]);
    });
    return tables[task];
  }
};
