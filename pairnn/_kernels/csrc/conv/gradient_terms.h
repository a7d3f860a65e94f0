// The terms of the gradient of one weight, for the few weights that are summed alone.
//
// After a ReLU, many such sums have hardly a term that is not zero, or none in one of their parts.
// An index of the floats that are not zero finds these terms 64 positions at a time.
#pragma once

#include "terms.h"

namespace convolution {

// The source with its padding is a grid of cells, and each position of `other` lies on the cell
// where its window starts. A tap then joins cells that are a fixed distance apart.
class GradientTerms {
 public:
  // `conv` is not transposed, and its values are finite.
  GradientTerms(const Convolution& conv, bool indexed);

  struct Outcome {
    bool complete;
    float value;  // if complete
    Index terms;  // that were looked at
  };

  // Sums one float of the gradient, by its offset in memory. Stops early once the root sum of
  // squares of the terms exceeds `enough`, or their number exceeds `most`.
  Outcome sum(Index offset, double enough, Index most) const;

 private:
  struct Signal {
    const float* values;
    Index floats;                      // at a position
    Index size[3], first[3], step[3];  // its positions along each axis, and their cells
  };

  static Index side(const Shape& shape, int axis);
  void make_index(const Signal& signal, std::uint64_t* rows) const;
  // Null if the signal has no position on this cell.
  const float* at(const Signal& signal, Index cell) const;

  const Convolution& conv_;
  const bool indexed_;
  Signal source_, other_;
  const Index sides_[3];
  const Index image_words_, row_words_;
  const Scratch<std::uint64_t> index_;  // a row of bits for each float of a position of either
};

}  // namespace convolution
