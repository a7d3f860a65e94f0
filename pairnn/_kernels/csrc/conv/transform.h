// The transforms of one vector of channels of one tile: a Rule along each axis in turn.
//
// Each axis has its own number of points, chosen at run time. The last axis moves values between a
// signal and the matrices; the others work in place, while those values are in the first cache.
#pragma once

#include "box.h"
#include "guard.h"

namespace convolution {

// A vector's place in each matrix of a stack. Matrices are numbered by point, in row-major order.
struct Slots {
  float* data;
  Index step;
  INLINE float* operator[](Index point) const { return data + point * step; }
};

constexpr int MOST_POINTS = 256;  // as in conv/choice.py

struct Passes;

class Transform {
 public:
  // An axis of one point is left alone. Such axes come first, and the last is not one.
  explicit Transform(const Index* points);

  Index points() const { return points_[0] * points_[1] * points_[2]; }
  // What the rules leave out.
  float scale() const { return scale_; }

  // B^T of a box of a signal, and A of the conjugate of one. They give the box's Energy: its peak
  // and mean, and its total.
  Vec input(const float* signal, const Box& box, Index floats, Slots v) const;
  Vec other(const float* signal, const Box& box, Index floats, Slots x) const;

  // A^T, stored through the epilogue. It spoils `m`, and gives `doubts` with those of these values.
  Doubts output(Slots m, const Epilogue& epilogue, float* signal, const Box& box, Index floats,
                const Doubts& doubts) const;

  // G and its transpose, in place. The box's values are where `for_each_value` finds them.
  void filter(Slots u, const Box& box) const;
  void gradient(Slots d_u, const Box& box) const;

  // visit(a place's offset in the box's memory, whether it exists, its slot)
  template <class Visit>
  INLINE void for_each_value(const Box& box, Slots slots, const Visit& visit) const {
    box.for_each_line([&](int z, int y, Index at, std::uint64_t inside) LAMBDA {
      float* slot = slots[(z * points_[1] + y) * points_[2]];
      for (int x = 0; x < box.lengths[2]; x++, at += box.steps[2], slot += slots.step) {
        visit(at, inside >> x & 1, slot);
      }
    });
  }

 private:
  using InPlace = void (*)(float* line, Index along, Index next, int count, int n);
  void along(int axis, InPlace Passes::* pass, Slots slots, const Box& box) const;

  int points_[3];
  const Passes* passes_[3];
  float scale_ = 1;
};

}  // namespace convolution
