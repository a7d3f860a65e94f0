// A walk over a signal with a few numbers for each channel, in whole vectors whatever the count.
#pragma once

#include <numeric>

#include "parts.h"
#include "runtime.h"

// A thread is worth waking for this many complex values.
constexpr Index VALUES_FOR_A_TASK = 8192;

// `each_vector` from 0 to `count`, on torch's threads, with at least about `grain` for each.
template <class Body>
void each_vector_in_parallel(Index count, Index grain, const Body& body) {
  const Index tasks = task_count(count, grain);
  parallel(tasks, [=](Index task) {
    const Range mine = share(ceil_div(count, LANES), task, tasks);
    each_vector(mine.begin * LANES, std::min(count, mine.end * LANES), body);
  });
}

// Some numbers, the fields, for each column of a signal. Each field is stored along the columns and
// then wraps around, so the vector loaded at any column matches the values that start there.
template <class T>
struct Fields {
  T* data;
  Index columns, pitch;

  void set(int field, Index column, double value) const {
    for (Index i = column; i < pitch; i += columns) data[field * pitch + i] = value;
  }
  void set(int field, Index column, Parts<double> v) const {
    set(field, column, v.re), set(field + 1, column, v.im);
  }
  void set(int field, Index column, Matrix2<double> m) const {
    set(field, column, Parts<double>{m.a, m.b}), set(field + 2, column, Parts<double>{m.c, m.d});
  }

  INLINE Vec vector(int field, Index column) const { return load(data + field * pitch + column); }
  INLINE Values values(int field, Index column) const {
    return {vector(field, column), vector(field + 1, column)};
  }
  INLINE Matrix2<Vec> matrices(int field, Index column) const {
    const Values top = values(field, column), bottom = values(field + 2, column);
    return {top.re, top.im, bottom.re, bottom.im};
  }

  // As sums: clear them, add vectors, then read each column's total.
  void clear(int fields) const { std::fill_n(data, fields * pitch, 0); }

  INLINE void add(int field, Index column, Wide x) const {
    Doubles* sums = reinterpret_cast<Doubles*>(data + field * pitch + column);
    sums[0] += x.low, sums[1] += x.high;
  }
  INLINE void add(int field, Index column, Vec x) const {
    if constexpr (std::is_same_v<T, double>) add(field, column, widen(x));
    else store(data + field * pitch + column, vector(field, column) + x);
  }
  template <class V>
  INLINE void add(int field, Index column, Parts<V> v) const {
    add(field, column, v.re), add(field + 1, column, v.im);
  }
  INLINE void add(int field, Index column, Matrix2<Vec> m) const {
    add(field, column, Values{m.a, m.b}), add(field + 2, column, Values{m.c, m.d});
  }

  double total(int field, Index column) const {
    double sum = 0;
    for (Index i = column; i < pitch; i += columns) sum += data[field * pitch + i];
    return sum;
  }
  Parts<double> total_parts(int field, Index column) const {
    return {total(field, column), total(field + 1, column)};
  }
  Matrix2<double> total_matrix(int field, Index column) const {
    const Parts<double> top = total_parts(field, column), bottom = total_parts(field + 2, column);
    return {top.re, top.im, bottom.re, bottom.im};
  }
};

// Room for each task's own Fields.
template <class T>
class Tables {
 public:
  Tables(int fields, Index columns, Index tasks)
      : columns_(columns),
        pitch_(round_up(columns + LANES - 1, LANES)),
        memory_(fields * pitch_, tasks) {}
  Fields<T> operator[](Index task) const { return {memory_[task], columns_, pitch_}; }

 private:
  Index columns_, pitch_;
  Scratch<T> memory_;
};

// The part of one block that falls to one task: values [begin, end) of the whole signal.
struct Segment {
  Index block, begin, end;
  Index slot;  // its own number, below Grid::slots()
};

// A dense signal as (blocks, positions, columns) complex values. If channels run fastest in memory
// they are the columns; otherwise each block is one channel's plane, with a single column.
class Grid {
 public:
  const Index blocks, positions, columns, tasks;

  Grid(Index blocks, Index positions, Index columns)
      : blocks(blocks),
        positions(positions),
        columns(columns),
        tasks(task_count(blocks * positions * columns, VALUES_FOR_A_TASK)),
        stripe_(std::lcm(columns, LANES)),
        advance_(LANES % columns) {}

  Index slots() const { return blocks + tasks; }

  template <class Body>
  void each_segment(Index task, const Body& body) const {
    const Range all = share(blocks * positions, task, tasks);
    for (Index first = all.begin; first < all.end;) {
      const Index block = first / positions, last = std::min(all.end, (block + 1) * positions);
      body(Segment{block, first * columns, last * columns, block + task});
      first = last;
    }
  }

  // Calls body(at, count, column) for a segment's vectors, in order.
  template <class Body>
  INLINE void stream(Segment segment, const Body& body) const {
    const Index wrap = columns, advance = advance_;
    Index column = 0;
    each_vector(segment.begin, segment.end, [&](Index at, Index count) INLINED {
      body(at, count, column);
      column += column + advance < wrap ? advance : advance - wrap;
    });
  }

  // For sums. Vectors that lie one stripe apart start at the same column, so a few of them can be
  // added in registers. This calls body(column, rows) for each such set, and rows(f) calls
  // f(at, count) for the set's vectors.
  template <class Body>
  INLINE void in_tiles(Segment segment, const Body& body) const {
    const Index stripe = stripe_;
    for (Index tile = segment.begin; tile < segment.end; tile += TILE_ROWS * stripe) {
      const Index end = std::min(segment.end, tile + TILE_ROWS * stripe);
      Index column = 0;
      for (Index first = tile; first < std::min(end, tile + stripe); first += LANES) {
        body(column, [&](const auto& f) INLINED {
          Index at = first;
          for (; at + LANES <= end; at += stripe) f(at, LANES);
          if (at < end) f(at, end - at);
        });
        column += column + advance_ < columns ? advance_ : advance_ - columns;
      }
    }
  }

 private:
  static constexpr Index TILE_ROWS = 8;
  const Index stripe_;   // the fewest values that make whole positions and whole vectors
  const Index advance_;  // from one vector's first column to the next one's
};
