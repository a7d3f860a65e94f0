// A convolution as matrix products.
//
// Each tile of the source becomes one row of a matrix V, and the filters become a matrix U. Each
// row of M = V U then turns into a tile of the target. There is one such product for each of the
// algorithm's `points`. With the tiles of `other` as the rows of X, the gradient of U is V^T X.
#pragma once

#include "conv.h"
#include "matmul.h"

namespace convolution {

// The part of the problem that one step works on.
struct Part {
  const Tile* tiles;
  Index count, group;
  Range depth;    // columns of V, and rows of U
  Range columns;  // target channels of the group
  Index task;     // whose partial gradient it adds to
};

class Algorithm {
 public:
  Algorithm(const Convolution& conv, const Tiling& tiling, Index points, Index depth)
      : conv(conv), tiling(tiling), points(points), depth(depth) {}

  virtual void input_transform(const Part& part, Matrices v) const = 0;
  virtual void filter_transform(const Part& part, Matrices u) const = 0;
  virtual void output_transform(const Part& part, Matrices m) const = 0;
  // The transpose of output_transform, on the conjugate of `other`.
  virtual void other_transform(const Part& part, Matrices x) const = 0;
  // The transpose of filter_transform, added to `d_weight`.
  virtual void gradient_transform(const Part& part, Matrices d_u, float* d_weight) const = 0;
  // Asks for the memory that the transforms of this tile will touch.
  virtual void prefetch(const Tile&) const {}

  const Convolution& conv;
  const Tiling tiling;
  const Index points, depth;

 protected:
  // Where a part's columns start within a position of the target.
  Index target_offset(const Part& part) const {
    return 2 * (part.group * conv.targets + part.columns.begin);
  }
};

// Runs the phases of one convolution on a grid of tasks: tiles by target channels.
class Products {
 public:
  // The grid is made for this phase, and serves the others too.
  explicit Products(const Algorithm& typical);
  void run(const Algorithm& phase) const;
  void finish() const { gradients_.add_up(); }
  Index gradient_tasks() const { return grid_.tile_tasks; }

  struct Grid {
    Index tile_tasks, column_tasks;
  };

 private:
  Grid grid_;
  PartialGradients gradients_;
};

}  // namespace convolution
