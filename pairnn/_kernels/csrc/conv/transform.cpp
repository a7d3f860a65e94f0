#include "transform.h"

#include "rule.h"

namespace convolution {

// One rule's loops over lines. `height` is the number of points along the middle axis.
struct Passes {
  int points;
  Vec (*read_input)(const float* signal, const Box& box, Index floats, Slots to, int height);
  Vec (*read_other)(const float* signal, const Box& box, Index floats, Slots to, int height);
  Doubts (*write_output)(Slots from, int height, const Epilogue& epilogue, float* signal,
                         const Box& box, Index floats, const Doubts& doubts);
  // `count` lines in place. Their values are `along` floats apart, and they are `next` apart.
  void (*input)(float* line, Index along, Index next, int count, int n);
  void (*evaluate)(float* line, Index along, Index next, int count, int n);
  void (*evaluate_transposed)(float* line, Index along, Index next, int count, int n);
};

namespace {

enum Kind { INPUT, EVALUATE, TRANSPOSED };

template <int P, Kind KIND, class Read, class Write>
INLINE void apply(int n, const Read& read, const Write& write) {
  if constexpr (KIND == INPUT) Rule<P>::input(read, write);
  else if constexpr (KIND == EVALUATE) Rule<P>::evaluate(n, read, write);
  else Rule<P>::evaluate_transposed(n, read, write);
}

template <int P, Kind KIND>
void in_place(float* line, Index along, Index next, int count, int n) {
  for (; count > 0; count--, line += next) {
    apply<P, KIND>(
        n, [&](int i) LAMBDA { return load(line + i * along); },
        [&](int i, Vec value) LAMBDA { store(line + i * along, value); });
  }
}

// What `inside` is for a line that needs no test at all.
INLINE std::uint64_t whole_line(const Box& box, Index floats) {
  return floats < LANES ? ~0ull : (1ull << box.lengths[2]) - 1;
}

template <int P, Kind KIND>
Vec read_lines(const float* signal, const Box& box, Index floats, Slots to, int height) {
  const Index along = box.steps[2];
  const std::uint64_t whole = whole_line(box, floats);
  Energy energy;
  box.for_each_line([&](int z, int y, Index at, std::uint64_t inside) LAMBDA {
    const Slots line{to[(z * height + y) * P], to.step};
    const auto transform = [&](const auto& read) LAMBDA {
      apply<P, KIND>(
          box.lengths[2],
          [&](int i) LAMBDA {
            return KIND == INPUT ? energy.add(read(i)) : conjugate(energy.add(read(i)));
          },
          [&](int i, Vec value) LAMBDA { store(line[i], value); });
    };
    if (inside == whole) {
      return transform([&](int i) LAMBDA { return load(signal + (at + i * along)); });
    }
    transform([&](int i) LAMBDA {
      return inside >> i & 1 ? load(signal + (at + i * along), floats) : Vec{};
    });
  });
  if (KIND == EVALUATE) return energy.total();
  return energy.peak_and_mean(box.lengths[0] * box.lengths[1] * P);
}

template <int P>
Doubts write_lines(Slots from, int height, const Epilogue& given, float* signal, const Box& box,
                   Index floats, const Doubts& earlier) {
  const Epilogue epilogue = given;  // no store can change these copies
  Doubts doubts = earlier;
  const Index along = box.steps[2];
  const std::uint64_t whole = whole_line(box, floats);
  box.for_each_line([&](int z, int y, Index at, std::uint64_t inside) LAMBDA {
    if (!inside) return;
    const Slots line{from[(z * height + y) * P], from.step};
    const auto read = [&](int i) LAMBDA { return load(line[i]); };
    const auto write = [&](int i, Vec value, Index count) LAMBDA {
      store(signal + (at + i * along), epilogue(value), count);
      doubts.add(value, at + i * along, count);
    };
    if (inside == whole && !epilogue.mixes()) {
      return Rule<P>::evaluate_transposed(box.lengths[2], read,
                                          [&](int i, Vec value) LAMBDA { write(i, value, LANES); });
    }
    Rule<P>::evaluate_transposed(box.lengths[2], read, [&](int i, Vec value) LAMBDA {
      if (inside >> i & 1) write(i, value, floats);
    });
  });
  return doubts;
}

template <int P>
constexpr Passes passes() {
  return {P,
          read_lines<P, INPUT>,
          read_lines<P, EVALUATE>,
          write_lines<P>,
          in_place<P, INPUT>,
          in_place<P, EVALUATE>,
          in_place<P, TRANSPOSED>};
}

// `POINTS` in conv/choice.py lists the same.
constexpr Passes RULES[] = {passes<4>(),  passes<6>(),  passes<8>(),
                            passes<10>(), passes<18>(), passes<34>()};

}  // namespace

Transform::Transform(const Index* points) : points_{}, passes_{} {
  for (int a = 0; a < 3; a++) {
    points_[a] = points[a];
    for (const Passes& rule : RULES) {
      if (rule.points == points[a]) passes_[a] = &rule, scale_ /= rule.points - 2;
    }
  }
}

// The axes before this one have the box's lengths, and those after it their points.
INLINE void Transform::along(int axis, InPlace Passes::* pass, Slots slots, const Box& box) const {
  if (!passes_[axis]) return;
  const InPlace lines = passes_[axis]->*pass;
  const int n = box.lengths[axis], width = points_[2], plane = points_[1] * width;
  if (axis == 0) return lines(slots.data, plane * slots.step, slots.step, plane, n);
  for (int z = 0; z < box.lengths[0]; z++) {
    if (axis == 1) lines(slots[z * plane], width * slots.step, slots.step, width, n);
    else lines(slots[z * plane], slots.step, width * slots.step, box.lengths[1], n);
  }
}

Vec Transform::input(const float* signal, const Box& box, Index floats, Slots v) const {
  const Vec energy = passes_[2]->read_input(signal, box, floats, v, points_[1]);
  along(1, &Passes::input, v, box), along(0, &Passes::input, v, box);
  return energy;
}

Vec Transform::other(const float* signal, const Box& box, Index floats, Slots x) const {
  const Vec energy = passes_[2]->read_other(signal, box, floats, x, points_[1]);
  along(1, &Passes::evaluate, x, box), along(0, &Passes::evaluate, x, box);
  return energy;
}

Doubts Transform::output(Slots m, const Epilogue& epilogue, float* signal, const Box& box,
                         Index floats, const Doubts& doubts) const {
  along(0, &Passes::evaluate_transposed, m, box), along(1, &Passes::evaluate_transposed, m, box);
  return passes_[2]->write_output(m, points_[1], epilogue, signal, box, floats, doubts);
}

void Transform::filter(Slots u, const Box& box) const {
  UNROLL for (int a = 2; a >= 0; a--) along(a, &Passes::evaluate, u, box);
}

void Transform::gradient(Slots d_u, const Box& box) const {
  UNROLL for (int a = 0; a < 3; a++) along(a, &Passes::evaluate_transposed, d_u, box);
}

}  // namespace convolution
