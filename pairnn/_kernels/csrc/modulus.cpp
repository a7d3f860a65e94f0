// |z|, sgn z and the activations built on them, over the whole range of a float.
//
// With z = r u, a gradient g has the part dot(u, g) along z and the part dot(i u, g) across it.
#include "by_channel.h"

namespace {

// z = radius unit. Zero has the unit 0, and whatever is divided by its radius is 0.
class Polar {
 public:
  Vec radius;
  Values unit;

  INLINE explicit Polar(Values z) {
    // Where the squares would overflow or vanish, scale by a power of two, which is exact.
    const Vec size = absolute(z.re) + absolute(z.im);
    const Mask large = size > 0x1p40f, small = size < 0x1p-40f;
    scale_ = large ? splat(0x1p-80f) : small ? splat(0x1p100f) : splat(1);
    const Values scaled = z * scale_;
    const Vec length = square_root(dot(scaled, scaled));
    inverse_ = length == 0 ? Vec{} : 1 / length;
    unit = scaled * inverse_;
    radius = length * (large ? splat(0x1p80f) : small ? splat(0x1p-100f) : splat(1));
  }

  INLINE Vec over_radius(Vec x) const { return x * inverse_ * scale_; }

 private:
  static INLINE Vec absolute(Vec x) { return Vec(Mask(x) & 0x7fffffff); }
  Vec scale_, inverse_;
};

// Calls body(at, n, z) for the vectors of `count` values, on torch's threads.
template <class Body>
void pointwise(const float* x, Index count, const Body& body) {
  each_vector_in_parallel(count, VALUES_FOR_A_TASK,
                          [=](Index at, Index n) INLINED { body(at, n, load_values(x, at, n)); });
}

void magnitude(const float* x, float* y, Index count) {
  pointwise(x, count,
            [=](Index at, Index n, Values z) INLINED { store(y + at, Polar(z).radius, n); });
}

void magnitude_backward(const float* grad, const float* x, float* d_x, Index count) {
  pointwise(x, count, [=](Index at, Index n, Values z) INLINED {
    store_values(d_x, at, n, Polar(z).unit * load(grad + at, n));
  });
}

void sgn(const float* x, float* y, Index count) {
  pointwise(x, count,
            [=](Index at, Index n, Values z) INLINED { store_values(y, at, n, Polar(z).unit); });
}

void sgn_backward(const float* grad, const float* x, float* d_x, Index count) {
  pointwise(x, count, [=](Index at, Index n, Values z) INLINED {
    const Polar p(z);
    const Values across = p.unit.turned();
    store_values(d_x, at, n, across * p.over_radius(dot(across, load_values(grad, at, n))));
  });
}

// z (1 + cos arg z) / 2
void cardioid(const float* x, float* y, Index count) {
  pointwise(x, count, [=](Index at, Index n, Values z) INLINED {
    store_values(y, at, n, z * (0.5f + 0.5f * Polar(z).unit.re));
  });
}

void cardioid_backward(const float* grad, const float* x, float* d_x, Index count) {
  pointwise(x, count, [=](Index at, Index n, Values z) INLINED {
    const Values u = Polar(z).unit, g = load_values(grad, at, n);
    store_values(d_x, at, n, g * (0.5f + 0.5f * u.re) - u.turned() * (0.5f * u.im * dot(u, g)));
  });
}

// relu(r + bias) u
void modrelu(const float* x, const float* bias, float* y, Index outer, Index channels,
             Index inner) {
  ByChannel<1>{outer, channels, inner}.forward(x, bias, y, [](Values z, const Vec* b) INLINED {
    const Polar p(z);
    return p.unit * relu(p.radius + *b);
  });
}

void modrelu_backward(const float* grad, const float* x, const float* bias, float* d_x,
                      float* d_bias, Index outer, Index channels, Index inner) {
  const auto gradient = [](Values g, Values z, const Vec* b, Vec* d_b) INLINED {
    const Polar p(z);
    const Values turned = p.unit.turned();
    const Vec size = relu(p.radius + *b);
    // Along z the slope is 1 where the unit is on; across z it is size / r.
    const Vec along = relu_gradient(size, dot(p.unit, g));
    *d_b += along;
    return p.unit * along + turned * (dot(turned, g) * p.over_radius(size));
  };
  ByChannel<1>{outer, channels, inner}.backward(grad, x, bias, d_x, d_bias, gradient);
}

}  // namespace

EXPORT(magnitude)
EXPORT(magnitude_backward)
EXPORT(sgn)
EXPORT(sgn_backward)
EXPORT(cardioid)
EXPORT(cardioid_backward)
EXPORT(modrelu)
EXPORT(modrelu_backward)
