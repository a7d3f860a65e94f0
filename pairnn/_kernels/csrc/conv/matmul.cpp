// Register-blocked micro-kernels: the textbook complex product, and Gauss's, which takes three
// real multiplications in place of four. Both broadcast values of a against vectors of b, and keep
// every shuffle out of the loop over the depth.
#include "matmul.h"

#include <algorithm>

namespace convolution {

namespace {

constexpr int ACCUMULATORS = REGISTERS * 3 / 4;  // the other registers hold the operands

// One product of the stack, or a part of one.
struct Block {
  const float *a, *b;
  float* c;
  Index a_row, a_depth, b_pitch, c_pitch;  // distances in floats
  Index depth;
  bool accumulate;

  Block from(Index row, Index vector) const {
    Block part = *this;
    part.a += row * a_row, part.b += vector * LANES, part.c += row * c_pitch + vector * LANES;
    return part;
  }
};

INLINE void put(float* c, Vec value, bool accumulate) {
  store(c, accumulate ? load(c) + value : value);
}

// (x + iy) w = x w + i (y w), with one accumulator for each of the two terms.
template <int ROWS, int VECTORS>
INLINE void textbook_kernel(const Block block) {
  Vec by_real[ROWS][VECTORS], by_imaginary[ROWS][VECTORS];
  UNROLL for (int r = 0; r < ROWS; r++) {
    UNROLL for (int v = 0; v < VECTORS; v++) by_real[r][v] = by_imaginary[r][v] = Vec{};
  }
  const float *a = block.a, *b = block.b;
  for (Index k = block.depth; k > 0; k--, a += block.a_depth, b += block.b_pitch) {
    Vec w[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) w[v] = load(b + v * LANES);
    UNROLL for (int r = 0; r < ROWS; r++) {
      const float* z = a + r * block.a_row;
      UNROLL for (int v = 0; v < VECTORS; v++) by_real[r][v] += z[0] * w[v];
      UNROLL for (int v = 0; v < VECTORS; v++) by_imaginary[r][v] += z[1] * w[v];
    }
  }
  float* c = block.c;
  UNROLL for (int r = 0; r < ROWS; r++, c += block.c_pitch) {
    UNROLL for (int v = 0; v < VECTORS; v++) {
      put(c + v * LANES, by_real[r][v] + times_i(by_imaginary[r][v]), block.accumulate);
    }
  }
}

constexpr int HALF = 0;  // a strip's width in vectors, where that is half of one
constexpr int parts_apart(int i) { return i < LANES / 2 ? i & ~1 : (i - LANES / 2) | 1; }
constexpr int upper_swapped(int i) { return (i % (LANES / 2) + LANES / 2) ^ 1; }

// Columns that fill half a vector at most, as the last of 10, 20 or 50 do, take half the work:
// z (c + id) = z c + i (z d), with one term in each half of the accumulator.
template <int ROWS>
INLINE void half_kernel(const Block block) {
  Vec terms[ROWS];
  UNROLL for (int r = 0; r < ROWS; r++) terms[r] = Vec{};
  const float *a = block.a, *b = block.b;
  for (Index k = block.depth; k > 0; k--, a += block.a_depth, b += block.b_pitch) {
    const Vec w = shuffle<parts_apart>(load(b), Vec{});
    UNROLL for (int r = 0; r < ROWS; r++) terms[r] += splat_pair(a + r * block.a_row) * w;
  }
  float* c = block.c;
  UNROLL for (int r = 0; r < ROWS; r++, c += block.c_pitch) {
    put(c, terms[r] - conjugate(shuffle<upper_swapped>(terms[r], Vec{})), block.accumulate);
  }
}

// All the rows of a strip that is VECTORS wide.
template <int VECTORS, int ROWS = VECTORS == HALF ? 8 : std::min(8, ACCUMULATORS / (2 * VECTORS))>
__attribute__((noinline)) void textbook_strip(Block block, Index rows) {
  // A last row is not left alone: it would have too few accumulators to hide their latency.
  while (rows >= ROWS && (ROWS < 3 || rows != ROWS + 1)) {
    if constexpr (VECTORS == HALF) half_kernel<ROWS>(block);
    else textbook_kernel<ROWS, VECTORS>(block);
    rows -= ROWS, block = block.from(ROWS, 0);
  }
  if constexpr (ROWS > 1) {
    if (rows > 0) textbook_strip<VECTORS, ROWS - 1>(block, rows);
  }
}

// The vectors that these columns fill by more than half.
constexpr Index full_vectors(Index columns) { return (2 * columns + LANES / 2 - 1) / LANES; }

void textbook(const Block& block, Index rows, Index columns) {
  if (rows == 0) return;
  const Index vectors = full_vectors(columns);
  Index v = 0;
  if (vectors == 1) textbook_strip<1>(block, rows), v = 1;
  else if (vectors % 2) textbook_strip<3>(block, rows), v = 3;
  for (; v < vectors; v += 2) textbook_strip<2>(block.from(0, v), rows);
  if (v * LANES < 2 * columns) textbook_strip<HALF>(block.from(0, v), rows);
}

// Gauss: (x + iy)(c + id) = [x (c + d) - (x + y) d] + i [y (c - d) + (x + y) d].
//
// The pair (x, y), broadcast whole, times a vector of pairs (c + d, c - d) gives both first terms.
// The shared term is real, so one vector of it serves two vectors of pairs. A panel of b is two
// vectors wide, and is packed as these three.
constexpr int GAUSS_ROWS = ACCUMULATORS / 3;
static_assert(GAUSS_COLUMNS >= LANES, "a product must hold one panel at least");
constexpr Index LONGEST = std::max(MOST_TILES, BLOCK);

struct PanelRow {
  Vec first, second;  // (c + d, c - d) of each vector
  Vec shared;         // the d of the first vector in the even lanes, and of the second in the odd
};

void pack_panel(const Block& block, PanelRow* panel) {
  const float* b = block.b;
  for (Index k = 0, depth = block.depth, pitch = block.b_pitch; k < depth; k++, b += pitch) {
    const Vec first = load(b), second = load(b + LANES);
    panel[k] = {swap_parts(first) + conjugate(first), swap_parts(second) + conjugate(second),
                alternate(swap_parts(first), second)};
  }
}

constexpr int even_lane(int i) { return 2 * i; }
constexpr int odd_lane(int i) { return 2 * i + 1; }

// x + y for each value of a stored matrix, in the same order at half the pitch.
void add_parts(const float* a, Index rows, Index columns, float* sums) {
  for (Index r = 0; r < rows; r++, a += GAUSS_PITCH, sums += GAUSS_PITCH / 2) {
    for (Index j = 0; j < columns; j += LANES) {
      const Vec low = load(a + 2 * j), high = load(a + 2 * j + LANES);
      store(sums + j, shuffle<even_lane>(low, high) + shuffle<odd_lane>(low, high));
    }
  }
}

// Each step also asks for the memory at `ahead`, and moves that on by `stride` bytes.
template <bool TRANSPOSED>
INLINE void gauss_kernel(const Block block, const float* sums, const PanelRow* panel,
                         const char*& ahead, Index stride) {
  constexpr Index ROW = TRANSPOSED ? 2 : GAUSS_PITCH, DEPTH = TRANSPOSED ? GAUSS_PITCH : 2;
  Vec first[GAUSS_ROWS], second[GAUSS_ROWS], shared[GAUSS_ROWS];
  UNROLL for (int r = 0; r < GAUSS_ROWS; r++) {
    first[r] = second[r] = shared[r] = Vec{};
    UNROLL for (int j = 0; j < 2 * LANES; j += LINE) {
      __builtin_prefetch(block.c + r * block.c_pitch + j, 1);
    }
  }
  const float* a = block.a;
  for (const PanelRow* end = panel + block.depth; panel < end; panel++) {
    const Vec w_first = panel->first, w_second = panel->second, w_shared = panel->shared;
    UNROLL for (int r = 0; r < GAUSS_ROWS; r++) {
      const Vec z = splat_pair(a + r * ROW);
      first[r] += z * w_first;
      second[r] += z * w_second;
      shared[r] += sums[r * ROW / 2] * w_shared;
    }
    a += DEPTH, sums += DEPTH / 2;
    __builtin_prefetch(ahead += stride, 0, 2);
  }
  float* c = block.c;
  UNROLL for (int r = 0; r < GAUSS_ROWS; r++, c += block.c_pitch) {
    put(c, first[r] - conjugate(real_twice(shared[r])), block.accumulate);
    put(c + LANES, second[r] - conjugate(imaginary_twice(shared[r])), block.accumulate);
  }
}

// Brings a matrix into the L2 cache, an equal piece on each of a known number of calls.
class Prefetcher {
 public:
  Prefetcher(const float* data, Index floats, Index calls)
      : data_(data), left_(floats), piece_(round_up(ceil_div(floats, calls), LINE)) {}

  void advance() {
    const Index floats = std::min(piece_, left_);
    for (Index i = 0; i < floats; i += LINE) __builtin_prefetch(data_ + i, 0, 2);
    data_ += floats, left_ -= floats;
  }

 private:
  const float* data_;
  Index left_, piece_;
};

// Packing would wait for memory with nothing to compute, so the matrices that follow these in
// memory, which are the next to be multiplied, are fetched meanwhile.
template <bool TRANSPOSED>
void gauss(const Block& block, Index rows, Index vectors, Index a_step, Index b_step) {
  alignas(64) float sums[LONGEST * GAUSS_PITCH / 2];
  PanelRow panel[LONGEST];
  const Index stored_rows = TRANSPOSED ? block.depth : rows;
  const Index calls = rows / GAUSS_ROWS * (vectors / 2);
  const char* ahead = reinterpret_cast<const char*>(block.a + a_step);
  const Index stride =
      std::min(4 * LINE, ceil_div(4 * stored_rows * GAUSS_PITCH, calls * block.depth));
  Prefetcher next_b(block.b + b_step, block.depth * block.b_pitch, calls);
  add_parts(block.a, stored_rows, TRANSPOSED ? rows : block.depth, sums);
  for (Index v = 0; v < vectors; v += 2) {
    pack_panel(block.from(0, v), panel);
    for (Index r = 0; r < rows; r += GAUSS_ROWS) {
      next_b.advance();
      gauss_kernel<TRANSPOSED>(block.from(r, v), sums + r * block.a_row / 2, panel, ahead, stride);
    }
  }
}

Block block_of(const Product& p, Index i) {
  const Index a_row = p.transposed ? 2 : p.a.pitch, a_depth = p.transposed ? p.a.pitch : 2;
  return {p.a.at(i, 0), p.b.at(i, 0), p.c.at(i, 0), a_row,       a_depth,
          p.b.pitch,    p.c.pitch,    p.depth,      p.accumulate};
}

}  // namespace

void multiply_plainly(const Product& p) {
  for (Index i = 0; i < p.matrices; i++) textbook(block_of(p, i), p.rows, p.columns);
}

void multiply(const Product& p) {
  // With fewer than two kernels' rows, packing a panel costs more than Gauss saves.
  if (p.a.pitch != GAUSS_PITCH || p.columns < GAUSS_COLUMNS || p.rows < 2 * GAUSS_ROWS) {
    return multiply_plainly(p);
  }
  const Index whole_rows = p.rows / GAUSS_ROWS * GAUSS_ROWS;
  const Index whole_vectors = full_vectors(p.columns) / 2 * 2;
  for (Index i = 0; i < p.matrices; i++) {
    const Block current = block_of(p, i);
    (p.transposed ? gauss<true> : gauss<false>)(current, whole_rows, whole_vectors, p.a.step,
                                                p.b.step);
    textbook(current.from(0, whole_vectors), whole_rows,
             std::max<Index>(p.columns - whole_vectors * LANES / 2, 0));
    textbook(current.from(whole_rows, 0), p.rows - whole_rows, p.columns);
  }
}

}  // namespace convolution
