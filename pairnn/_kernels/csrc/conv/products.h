// A convolution as matrix products.
//
// Each tile of the source becomes one row of a matrix V, and the filters become a matrix U. Each
// row of M = V U then turns into a tile of the target. There is one such product for each of the
// algorithm's `points`. With the tiles of `other` as the rows of X, the gradient of U is V^T X.
#pragma once

#include "conv.h"
#include "matmul.h"

namespace convolution {

// One side of U: `copies` sets of channels, such as one for each tap. All the copies of BLOCK
// channels come before those of the next, so that their filters stay in the cache meanwhile.
struct Side {
  Index channels, copies;
  Index padded;  // the places of one copy. With several, each starts at a multiple of `unit`.

  Side(Index channels, Index copies, Index unit)
      : channels(channels), copies(copies), padded(round_up(channels, copies > 1 ? unit : 1)) {}
  Index size() const { return copies * padded; }

  // visit(copy, its channels in this block, where in the block they start)
  template <class Visit>
  INLINE void for_each(Range block, const Visit& visit) const {
    for (Index k = block.begin; k < block.end;) {
      const Index first = k / (copies * BLOCK) * BLOCK, span = std::min(BLOCK, padded - first);
      const Index copy = (k - first * copies) / span, begin = (k - first * copies) % span;
      const Index count = std::min(span - begin, block.end - k);
      visit(copy, Range{first + begin, std::min(first + begin + count, channels)}, k - block.begin);
      k += count;
    }
  }
};

// The part of the problem that one step works on.
struct Part {
  const Tile* tiles;
  Index count, group;
  Range depth;    // columns of V, and rows of U
  Range columns;  // of U and M
  Index task;     // whose partial gradient it adds to
};

class Algorithm {
 public:
  Algorithm(const Convolution& conv, const Tiling& tiling, Index points, Side depth, Side columns)
      : conv(conv), tiling(tiling), points(points), depth(depth), columns(columns) {}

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
  const Index points;
  const Side depth, columns;
};

// Runs the phases of one convolution on torch's threads.
class Products {
 public:
  // The grid is made for this phase, and serves the others too.
  explicit Products(const Algorithm& typical);
  void run(const Algorithm& phase) const;
  void finish() const { gradients_.add_up(); }
  Index gradient_tasks() const { return grid_.shares; }

  struct Grid {
    Index shares;  // of the tiles, each with its own partial gradient
    Index team;    // the threads that work on one share
    Index threads() const { return shares * team; }
  };

 private:
  Grid grid_;
  PartialGradients gradients_;
};

}  // namespace convolution
