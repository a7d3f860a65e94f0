// Complex matrix products of blocks that fit the cache.
#pragma once

#include "tuning.h"

namespace convolution {

// A stack of row-major complex matrices. Distances are in floats, and rows are whole vectors long.
struct Matrices {
  float* data;
  Index pitch;  // from row to row
  Index step;   // from matrix to matrix
  float* at(Index matrix, Index row) const { return data + matrix * step + row * pitch; }
};

// An odd number of cache lines, so that the rows of a block spread over all the sets of the cache.
constexpr Index GAUSS_PITCH = 2 * BLOCK + 16;

// The pitch for a left factor with this many columns, and `spare` floats after them, at most a
// vector. GAUSS_PITCH allows three multiplications.
constexpr Index left_pitch(Index columns, Index spare) {
  return columns > GAUSS_DEPTH ? GAUSS_PITCH : round_up(2 * columns + spare, LANES);
}

// c = a b, for each matrix of the stacks. c is (rows, columns), and b is (depth, columns).
// No side of `a` exceeds MOST_TILES or BLOCK, whichever is more.
struct Product {
  Matrices a, b, c;
  Index matrices, rows, depth, columns;
  bool transposed;  // a is stored as (depth, rows)
  bool accumulate;  // add to c
};

void multiply(const Product& product);

// With four multiplications, and sides of any length.
void multiply_plainly(const Product& product);

}  // namespace convolution
