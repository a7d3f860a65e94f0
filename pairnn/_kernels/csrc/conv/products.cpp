// The loops around the matrix products. Tiles are taken in runs, through the input transform, the
// products and the output transform. Threads divide that work in one of two ways:
//
//   - With many tiles and small filters, each takes whole runs, which stay in its cache.
//   - Otherwise they transform a run together, and then each takes blocks of columns.
#include "products.h"

#include <vector>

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
      : pitch(pitch), step(LINE * (ceil_div(rows * pitch, LINE) | 1)), floats(matrices * step) {}
  Matrices in(float* memory, Index index = 0) const {
    return {memory + index * floats, pitch, step};
  }
};

bool has_small_filters(const Algorithm& algorithm) {
  const Index values = algorithm.depth.size() * algorithm.columns.size();
  return 8 * algorithm.conv.groups * algorithm.points * values <= KEPT_FILTER_BYTES;
}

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
      : depths(algorithm.depth.size(), ceil_div(algorithm.depth.size(), BLOCK), 8),
        columns(algorithm.columns.size(),
                round_up(ceil_div(algorithm.columns.size(), widest(algorithm, grid)), grid.team),
                algorithm.columns.size() > LANES / 2 ? LANES : LANES / 2),
        filters(algorithm.points, depths[0].size(), round_up(2 * columns[0].size(), LANES)),
        blocks(algorithm.conv.groups * columns.count * depths.count),
        keeps(grid.team == 1 && has_small_filters(algorithm) &&
              algorithm.tiling.count() > MOST_TILES * grid.shares),
        run(run_length(algorithm, grid)),
        inputs(algorithm.points, run, input_pitch(algorithm.depth)),
        outputs(algorithm.points, run, filters.pitch) {}

  Index block(Index group, Index column, Index depth) const {
    return (group * columns.count + column) * depths.count + depth;
  }

 private:
  // A block of U that is made for one run should still be in the cache when it is used.
  static Index widest(const Algorithm& algorithm, Products::Grid grid) {
    return grid.team > 1 && algorithm.points > 1 ? BLOCK / 2 : BLOCK;
  }

  // A copy that does not start at a whole vector may end with one all the same.
  Index input_pitch(const Side& depth) const {
    const bool ragged = depth.copies > 1 && depth.channels % (LANES / 2);
    return left_pitch(depths[0].size(), ragged ? LANES - 2 : 0);
  }

  Index run_length(const Algorithm& algorithm, Products::Grid grid) const {
    const Index pitch = input_pitch(algorithm.depth);
    const Index input_bytes = 4 * algorithm.points * std::max<Index>(depths.count * pitch, 1);
    const Index most = std::clamp<Index>(MOST_INPUT_BYTES / input_bytes / 8 * 8, 8, MOST_TILES);
    if (!keeps) {  // each run transforms all the filters, so take few and equal ones
      const Index tiles = ceil_div(algorithm.tiling.count(), grid.shares);
      return Blocks(tiles, ceil_div(tiles, most), 8).size;
    }
    // Filters that are larger than a run come from a slower cache, once for each run.
    if (algorithm.points == 1 && 4 * blocks * filters.floats > RUN_BYTES) return most;
    // 24 rows are a whole number of every micro-kernel's.
    const Index fit = RUN_BYTES / (input_bytes + 4 * algorithm.points * filters.pitch) / 24 * 24;
    return std::min(most, std::max(fit, pitch == GAUSS_PITCH ? FEWEST_GAUSS_TILES : FEWEST_TILES));
  }
};

// Some tiles of one share, and where their transforms are.
struct Run {
  Tile tiles[MOST_TILES];
  Index count = 0, share;
  bool opens, closes;  // it is the first, or the last, to add to the gradient of U
  float* inputs;
};

// The steps that one thread can take.
struct Worker {
  const Algorithm& algorithm;
  const Layout& layout;
  float* outputs;
  float *filters, *d_filters;  // if the layout keeps none, both are the same single block
  const PartialGradients& gradients;

  // The next run, and the share of it that has been prefetched after `done` products.
  const Run* upcoming = nullptr;
  Index done = 0;

  void transform(const Run& run, Index group, Range tiles) const {
    for (Index d = 0; d < layout.depths.count; d++) {
      Matrices v = layout.inputs.in(run.inputs, d);
      v.data = v.at(0, tiles.begin);
      const Part part{run.tiles + tiles.begin, tiles.size(), group,
                      layout.depths[d],        {},           run.share};
      algorithm.input_transform(part, v);
    }
  }

  void finish(const Run& run, Index group, Index column) {
    const Part part{run.tiles, run.count, group, {}, layout.columns[column], run.share};
    if (algorithm.conv.target) convolve(run, part, column);
    if (algorithm.conv.other) correlate(run, part, column);
  }

 private:
  Matrices filter_block(float* memory, Index group, Index column, Index depth) const {
    return layout.filters.in(memory, layout.keeps ? layout.block(group, column, depth) : 0);
  }

  // The transforms wait for memory and the products do not touch it, so the next run is fetched
  // between them.
  void multiply_and_prefetch(Product product) {
    if (!upcoming) return multiply(product);
    const Index passes = bool(algorithm.conv.target) + bool(algorithm.conv.other);
    const Index matrices = std::exchange(product.matrices, 1);
    for (Index i = 0; i < matrices; i++) {
      const Range mine = share(upcoming->count, done++, layout.blocks * passes * matrices);
      for (Index t = mine.begin; t < mine.end; t++) algorithm.prefetch(upcoming->tiles[t]);
      multiply(product);
      for (Matrices* m : {&product.a, &product.b, &product.c}) m->data += m->step;
    }
  }

  // M = V U
  void convolve(const Run& run, Part part, Index column) {
    const Matrices m = layout.outputs.in(outputs);
    if (layout.depths.count == 0) std::fill_n(outputs, layout.outputs.floats, 0.f);  // no taps
    for (Index d = 0; d < layout.depths.count; d++) {
      part.depth = layout.depths[d];
      const Matrices u = filter_block(filters, part.group, column, d);
      if (!layout.keeps) algorithm.filter_transform(part, u);
      multiply_and_prefetch({layout.inputs.in(run.inputs, d), u, m, algorithm.points, part.count,
                             part.depth.size(), part.columns.size(), false, d > 0});
    }
    algorithm.output_transform(part, m);
  }

  // dU = V^T X
  void correlate(const Run& run, Part part, Index column) {
    const Matrices x = layout.outputs.in(outputs);
    algorithm.other_transform(part, x);
    for (Index d = 0; d < layout.depths.count; d++) {
      part.depth = layout.depths[d];
      const Matrices d_u = filter_block(d_filters, part.group, column, d);
      multiply_and_prefetch({layout.inputs.in(run.inputs, d), x, d_u, algorithm.points,
                             part.depth.size(), part.count, part.columns.size(), true, !run.opens});
      if (run.closes) algorithm.gradient_transform(part, d_u, gradients[run.share]);
    }
  }
};

// One phase's work, and its memory.
class Schedule {
 public:
  Schedule(const Algorithm& algorithm, Products::Grid grid, const PartialGradients& gradients)
      : algorithm_(algorithm),
        grid_(grid),
        gradients_(gradients),
        layout_(algorithm, grid),
        kept_(layout_.keeps ? layout_.blocks * layout_.filters.floats : 0),
        inputs_(layout_.depths.count * layout_.inputs.floats, grid.shares),
        outputs_(layout_.outputs.floats, grid.threads()),
        one_block_(layout_.keeps ? 0 : layout_.filters.floats, grid.threads()),
        filters_(algorithm.conv.target ? kept_ : 0),
        d_filters_(algorithm.conv.other ? kept_ : 0, grid.threads()) {}

  void by_runs() const {
    if (layout_.keeps && algorithm_.conv.target) transform_all_filters();
    parallel(grid_.shares, [&](Index share) {
      Worker worker = worker_of(share);
      Run runs[2];
      locate(runs[0], share, 0, inputs_[share]);
      for (Index number = 0; runs[number % 2].count; number++) {
        Run &run = runs[number % 2], &next = runs[1 - number % 2];
        locate(next, share, number + 1, inputs_[share]);
        worker.upcoming = algorithm_.points > 1 && layout_.keeps ? &next : nullptr, worker.done = 0;
        for (Index group = 0; group < algorithm_.conv.groups; group++) {
          worker.transform(run, group, {0, run.count});
          for (Index c = 0; c < layout_.columns.count; c++) worker.finish(run, group, c);
        }
      }
    });
  }

  // There is one team for each share, and all take their steps together.
  void by_columns() const {
    std::vector<Run> runs(grid_.shares);
    const Index longest = ceil_div(algorithm_.tiling.count(), grid_.shares);
    const Index slices = JOBS_FOR_A_THREAD * grid_.team, columns = layout_.columns.count;
    for (Index number = 0; number * layout_.run < longest; number++) {
      for (Index s = 0; s < grid_.shares; s++) locate(runs[s], s, number, inputs_[s]);
      for (Index group = 0; group < algorithm_.conv.groups; group++) {
        in_turns(grid_.shares * slices, grid_.threads(), [&](Index job, Index thread) {
          const Run& run = runs[job / slices];
          worker_of(thread).transform(run, group, share(run.count, job % slices, slices));
        });
        in_turns(grid_.shares * columns, grid_.threads(), [&](Index job, Index thread) {
          const Run& run = runs[job / columns];
          if (run.count) worker_of(thread).finish(run, group, job % columns);
        });
      }
    }
  }

 private:
  Worker worker_of(Index thread) const {
    const bool keeps = layout_.keeps;
    return {algorithm_,
            layout_,
            outputs_[thread],
            keeps ? filters_[0] : one_block_[thread],
            keeps ? d_filters_[thread] : one_block_[thread],
            gradients_};
  }

  void locate(Run& run, Index part, Index number, float* inputs) const {
    const Range all = share(algorithm_.tiling.count(), part, grid_.shares);
    const Index begin = std::min(all.begin + number * layout_.run, all.end);
    const Index end = std::min(begin + layout_.run, all.end);
    algorithm_.tiling.locate({begin, end}, run.tiles);
    run.count = end - begin, run.share = part, run.inputs = inputs;
    // A kept gradient is moved into the weight's every SUM_LENGTH runs, which blocks the sum.
    run.opens = !layout_.keeps || number % SUM_LENGTH == 0;
    run.closes = !layout_.keeps || (number + 1) % SUM_LENGTH == 0 || end == all.end;
  }

  void transform_all_filters() const {
    const Index threads = std::min(task_count(kept_, GRAIN), layout_.blocks);
    in_turns(layout_.blocks, threads, [&](Index block, Index) {
      const Index strip = block / layout_.depths.count, depth = block % layout_.depths.count;
      const Index group = strip / layout_.columns.count, column = strip % layout_.columns.count;
      const Part part{nullptr, 0, group, layout_.depths[depth], layout_.columns[column], 0};
      algorithm_.filter_transform(part, layout_.filters.in(filters_[0], block));
    });
  }

  const Algorithm& algorithm_;
  const Products::Grid grid_;
  const PartialGradients& gradients_;
  const Layout layout_;
  const Index kept_;  // the floats of U, if it is kept
  const Scratch<> inputs_, outputs_, one_block_, filters_, d_filters_;
};

// Each share of the tiles repeats the work on the gradient, and on filters that are not kept.
Products::Grid make_grid(const Algorithm& algorithm) {
  const Convolution& conv = algorithm.conv;
  const Index tiles = std::max<Index>(algorithm.tiling.count(), 1);
  const Index columns = round_up(algorithm.columns.size(), LANES / 2);
  const Index depth = std::max(algorithm.depth.size(), conv.sources);
  const Index threads = task_count(tiles * algorithm.points * depth * conv.groups * columns, GRAIN);
  const Index most = std::min(tiles, PartialGradients::most_tasks(conv));
  const bool small = has_small_filters(algorithm);
  Index team = 1;
  for (Index more = 2; more <= std::min(threads, columns / FEWEST_TASK_COLUMNS); more++) {
    if (small && threads / team <= std::min(most, tiles / MOST_TILES)) break;
    if (threads % more == 0) team = more;
  }
  return {std::min(threads / team, most), team};
}

}  // namespace

Products::Products(const Algorithm& typical)
    : grid_(make_grid(typical)), gradients_(typical.conv, grid_.shares) {}

void Products::run(const Algorithm& algorithm) const {
  const Schedule schedule(algorithm, grid_, gradients_);
  grid_.team > 1 ? schedule.by_columns() : schedule.by_runs();
}

}  // namespace convolution
