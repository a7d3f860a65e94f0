// The loops around the matrix products. A task takes a run of tiles through the input transform,
// the products and the output transform while they are in its cache. Tasks never wait for each
// other.
#include "products.h"

namespace convolution {

namespace {

// [0, total) in about `wanted` equal blocks, each a multiple of `unit` long but for the last.
struct Blocks {
  Index total, size, count;

  Blocks(Index total, Index wanted, Index unit)
      : total(total),
        size(std::max(unit, round_up(ceil_div(total, std::max<Index>(wanted, 1)), unit))),
        count(ceil_div(total, size)) {}
  Range operator[](Index i) const { return {i * size, std::min(total, (i + 1) * size)}; }
};

// The memory of one stack of matrices. The step is an odd number of cache lines, since a transform
// touches the same place in every matrix.
struct Stack {
  Index pitch, step, floats;

  Stack(Index matrices, Index rows, Index pitch)
      : pitch(pitch), step(16 * (ceil_div(rows * pitch, 16) | 1)), floats(matrices * step) {}
  Matrices in(float* memory, Index index = 0) const {
    return {memory + index * floats, pitch, step};
  }
};

// The blocks, and the memory that they need.
struct Layout {
  Blocks depths, columns;
  Stack filters;  // one block of U, or of its gradient
  Index blocks;   // of U
  bool keeps;     // all of U, and of its gradient, rather than one block at a time
  Index run;      // tiles
  Stack inputs;   // one block of V
  Stack outputs;  // one block of M or X

  Layout(const Algorithm& algorithm, Products::Grid grid)
      : depths(algorithm.depth, ceil_div(algorithm.depth, BLOCK), 8),
        columns(algorithm.conv.targets,
                round_up(ceil_div(algorithm.conv.targets, BLOCK), grid.column_tasks),
                algorithm.conv.targets > LANES / 2 ? LANES : LANES / 2),
        filters(algorithm.points, depths[0].size(), round_up(2 * columns[0].size(), LANES)),
        blocks(algorithm.conv.groups * columns.count * depths.count),
        keeps(should_keep(algorithm, grid)),
        run(run_length(algorithm, grid)),
        inputs(algorithm.points, run, left_pitch(depths[0].size())),
        outputs(algorithm.points, run, filters.pitch) {}

  Index block(Index group, Index column, Index depth) const {
    return (group * columns.count + column) * depths.count + depth;
  }

 private:
  bool should_keep(const Algorithm& algorithm, Products::Grid grid) const {
    const Index limit = std::max(KEPT_FILTER_BYTES / 4, 2 * algorithm.conv.weight_floats());
    const bool reused = algorithm.tiling.count() > MOST_TILES * grid.tile_tasks;
    return reused && blocks * filters.floats <= limit;
  }

  Index run_length(const Algorithm& algorithm, Products::Grid grid) const {
    const Index pitch = left_pitch(depths[0].size());
    const Index input_bytes = 4 * algorithm.points * std::max<Index>(depths.count * pitch, 1);
    const Index most = std::clamp<Index>(MOST_INPUT_BYTES / input_bytes / 8 * 8, 8, MOST_TILES);
    if (!keeps) {  // each run transforms all the filters, so take few and equal ones
      const Index tiles = ceil_div(algorithm.tiling.count(), grid.tile_tasks);
      return Blocks(tiles, ceil_div(tiles, most), 8).size;
    }
    // 24 rows are a whole number of every micro-kernel's.
    const Index fit = RUN_BYTES / (input_bytes + 4 * algorithm.points * filters.pitch) / 24 * 24;
    return std::min(most, std::max(fit, pitch == GAUSS_PITCH ? FEWEST_GAUSS_TILES : FEWEST_TILES));
  }
};

// One task: some tiles, and some blocks of columns.
struct Task {
  const Algorithm& algorithm;
  const Layout& layout;
  Range tiles, columns;
  float *inputs, *outputs;
  float *filters, *d_filters;  // if the layout keeps none, both are the same single block
  float* d_weight;
  Index row;  // of the grid

  // The next run's tiles, and the share of them that has been prefetched after `done` products.
  Tile upcoming[MOST_TILES] = {};
  Index upcoming_count = 0, done = 0;

  void run() {
    Tile located[MOST_TILES];
    Index number = 0;
    for (Index begin = tiles.begin; begin < tiles.end; begin += layout.run, number++) {
      const Range range{begin, std::min(begin + layout.run, tiles.end)};
      // A kept gradient is moved into the weight's every SUM_LENGTH runs, which blocks the sum.
      const bool opens = !layout.keeps || number % SUM_LENGTH == 0;
      const bool closes = !layout.keeps || (number + 1) % SUM_LENGTH == 0 || range.end == tiles.end;
      const Range next{range.end, std::min(range.end + layout.run, tiles.end)};
      algorithm.tiling.locate(range, located);
      upcoming_count = algorithm.points > 1 ? next.size() : 0, done = 0;
      if (upcoming_count) algorithm.tiling.locate(next, upcoming);
      for (Index group = 0; group < algorithm.conv.groups; group++) {
        Part part{located, range.size(), group, {}, {}, row};
        for (Index d = 0; d < layout.depths.count; d++) {
          part.depth = layout.depths[d];
          algorithm.input_transform(part, layout.inputs.in(inputs, d));
        }
        for (Index column = columns.begin; column < columns.end; column++) {
          part.columns = layout.columns[column];
          if (algorithm.conv.target) convolve(part, column);
          if (algorithm.conv.other) correlate(part, column, opens, closes);
        }
      }
    }
  }

  Matrices filter_block(float* memory, Index group, Index column, Index depth) const {
    return layout.filters.in(memory, layout.keeps ? layout.block(group, column, depth) : 0);
  }

  // The transforms wait for memory and the products do not touch it, so the next run is fetched
  // between them.
  void multiply_and_prefetch(Product product) {
    const Convolution& conv = algorithm.conv;
    const Index passes = bool(conv.target) + bool(conv.other), matrices = product.matrices;
    const Index total = conv.groups * columns.size() * layout.depths.count * passes * matrices;
    product.matrices = 1;
    for (Index i = 0; i < matrices; i++) {
      const Range mine = share(upcoming_count, done++, total);
      for (Index t = mine.begin; t < mine.end; t++) algorithm.prefetch(upcoming[t]);
      multiply(product);
      for (Matrices* m : {&product.a, &product.b, &product.c}) m->data += m->step;
    }
  }

  // M = V U
  void convolve(Part part, Index column) {
    const Matrices m = layout.outputs.in(outputs);
    if (layout.depths.count == 0) std::fill_n(outputs, layout.outputs.floats, 0.f);  // no taps
    for (Index d = 0; d < layout.depths.count; d++) {
      part.depth = layout.depths[d];
      const Matrices u = filter_block(filters, part.group, column, d);
      if (!layout.keeps) algorithm.filter_transform(part, u);
      multiply_and_prefetch({layout.inputs.in(inputs, d), u, m, algorithm.points, part.count,
                             part.depth.size(), part.columns.size(), false, d > 0});
    }
    algorithm.output_transform(part, m);
  }

  // dU = V^T X
  void correlate(Part part, Index column, bool opens, bool closes) {
    const Matrices x = layout.outputs.in(outputs);
    algorithm.other_transform(part, x);
    for (Index d = 0; d < layout.depths.count; d++) {
      part.depth = layout.depths[d];
      const Matrices d_u = filter_block(d_filters, part.group, column, d);
      multiply_and_prefetch({layout.inputs.in(inputs, d), x, d_u, algorithm.points,
                             part.depth.size(), part.count, part.columns.size(), true, !opens});
      if (closes) algorithm.gradient_transform(part, d_u, d_weight);
    }
  }
};

// Tasks that share tiles repeat the input transform, and tasks that share columns repeat the work
// on the filters. So columns are divided only where tiles are too few.
Products::Grid make_grid(const Algorithm& algorithm) {
  const Convolution& conv = algorithm.conv;
  const Index tiles = std::max<Index>(algorithm.tiling.count(), 1);
  const Index columns = conv.groups * round_up(conv.targets, LANES / 2);
  const Index work = tiles * algorithm.points * std::max(algorithm.depth, conv.sources) * columns;
  const Index tasks = task_count(work, GRAIN), most = PartialGradients::most_tasks(conv);
  Index column_tasks = 1;
  for (Index more = 2; more <= std::min(tasks, conv.targets / FEWEST_TASK_COLUMNS); more++) {
    const Index tile_tasks = tasks / column_tasks;
    if (tiles >= MOST_TILES * tile_tasks && tile_tasks <= most) break;
    if (tasks % more == 0) column_tasks = more;
  }
  return {std::min({tasks / column_tasks, tiles, most}), column_tasks};
}

void transform_all_filters(const Algorithm& algorithm, const Layout& layout, float* filters) {
  const Index work = layout.blocks * layout.filters.floats;
  const Index tasks = std::min(task_count(work, GRAIN), layout.blocks);
  parallel(tasks, [&](Index task) {
    const Range mine = share(layout.blocks, task, tasks);
    for (Index block = mine.begin; block < mine.end; block++) {
      const Index strip = block / layout.depths.count, depth = block % layout.depths.count;
      const Index group = strip / layout.columns.count, column = strip % layout.columns.count;
      const Part part{nullptr, 0, group, layout.depths[depth], layout.columns[column], 0};
      algorithm.filter_transform(part, layout.filters.in(filters, block));
    }
  });
}

}  // namespace

Products::Products(const Algorithm& typical)
    : grid_(make_grid(typical)), gradients_(typical.conv, grid_.tile_tasks) {}

void Products::run(const Algorithm& algorithm) const {
  const Convolution& conv = algorithm.conv;
  const Layout layout(algorithm, grid_);
  const Index tasks = grid_.tile_tasks * grid_.column_tasks;
  const Index kept = layout.keeps ? layout.blocks * layout.filters.floats : 0;
  const Scratch<> inputs(layout.depths.count * layout.inputs.floats, tasks);
  const Scratch<> outputs(layout.outputs.floats, tasks);
  const Scratch<> one_block(layout.keeps ? 0 : layout.filters.floats, tasks);
  const Scratch<> filters(conv.target ? kept : 0);
  const Scratch<> d_filters(conv.other ? kept : 0, grid_.tile_tasks);
  if (layout.keeps && conv.target) transform_all_filters(algorithm, layout, filters[0]);
  parallel(tasks, [&](Index task) {
    const Index row = task / grid_.column_tasks, column = task % grid_.column_tasks;
    Task{algorithm,
         layout,
         share(algorithm.tiling.count(), row, grid_.tile_tasks),
         share(layout.columns.count, column, grid_.column_tasks),
         inputs[task],
         outputs[task],
         layout.keeps ? filters[0] : one_block[task],
         layout.keeps ? d_filters[row] : one_block[task],
         gradients_[row],
         row}
        .run();
  });
}

}  // namespace convolution
