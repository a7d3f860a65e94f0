// What the norms share: a set's statistics, the gain that they give, and its derivative.
//
// A norm is y = W G (x - mean) + bias, with G a function of the covariance V of the two parts.
// The formulas are those of nn/functional/_norm_modes.py, in double precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "parts.h"

using Point = Parts<double>;
using Map = Matrix2<double>;

// Its value is the count of floats in one weight, or in one stored variance.
enum Mode : Index { CIRCULAR = 1, SPLIT = 2, WHITEN = 4 };

// The weight at `index` as a matrix. With no weights it is the identity.
inline Map weight_at(Mode mode, const float* weights, Index index) {
  if (!weights) return {1, 0, 0, 1};
  const float* w = weights + mode * index;
  return mode == WHITEN ? Map{w[0], w[1], w[2], w[3]} : Map{w[0], 0, 0, w[mode - 1]};
}

// The adjoint of `weight_at`. It stores a weight's gradient, or a covariance as a mode's variance.
inline void store_at(Mode mode, float* weights, Index index, Map m) {
  if (!weights) return;
  float* w = weights + mode * index;
  if (mode == WHITEN) w[0] = m.a, w[1] = m.b, w[2] = m.c, w[3] = m.d;
  else if (mode == SPLIT) w[0] = m.a, w[1] = m.d;
  else w[0] = m.a + m.d;
}

inline Point point_at(const float* pairs, Index index) {
  return pairs ? Point{pairs[2 * index], pairs[2 * index + 1]} : Point{};
}

inline void store_at(float* pairs, Index index, Point v) {
  if (pairs) pairs[2 * index] = v.re, pairs[2 * index + 1] = v.im;
}

// The sums of u and of its parts' products, for u = x - origin. In double precision the products
// neither round nor overflow, and one pass is enough if the origin is one of the values.
template <class T>
struct Moments {
  Parts<T> sum;
  T rr, ri, ii;

  INLINE void operator+=(Moments m) {
    sum += m.sum, rr = rr + m.rr, ri = ri + m.ri, ii = ii + m.ii;
  }
};

INLINE Moments<Wide> moments_about(Values origin, Values x, Index count) {
  if (count < LANES) {
    const Mask inside = lane_numbers() < int(count);
    x = {inside ? x.re : origin.re, inside ? x.im : origin.im};
  }
  const Parts<Wide> u = each(x, widen) - each(origin, widen);
  return {u, u.re * u.re, u.re * u.im, u.im * u.im};
}

struct Statistics {
  Point mean;
  double rr, ri, ii;

  static Statistics of(Moments<double> sums, Point origin, Index count) {
    const double share = 1.0 / count;
    const Point u = sums.sum * share;
    return {origin + u, std::max(sums.rr * share - u.re * u.re, 0.0), sums.ri * share - u.re * u.im,
            std::max(sums.ii * share - u.im * u.im, 0.0)};
  }

  // The mean as a float, which the vector code subtracts, and what that leaves of it.
  Point shift() const {
    const volatile float re = mean.re, im = mean.im;  // GCC 12's vectoriser would skip the rounding
    return {re, im};
  }
  Point rest() const { return mean - shift(); }
};

// What the backward pass sums over a set: h and h u^T, for an incoming gradient h.
template <class T>
struct Correlation {
  Parts<T> sum;
  Matrix2<T> products;

  INLINE void operator+=(Correlation c) { sum += c.sum, products += c.products; }
  INLINE void add(Parts<T> h, Parts<T> u) { sum += h, products += outer(h, u); }
};

// The gradient that reaches x through the statistics is slope (x - shift) + drift.
struct Feedback {
  Map slope;
  Point drift;
};

class Whitening {
 public:
  Map gain;

  Whitening(Mode mode, const Statistics& v, double eps) : mode_(mode), v_(v), eps_(eps) {
    if (mode == CIRCULAR) {
      const double g = 1 / std::sqrt(v.rr + v.ii + eps);
      gain = {g, 0, 0, g};
    } else if (mode == SPLIT) {
      gain = {1 / std::sqrt(2 * (v.rr + eps)), 0, 0, 1 / std::sqrt(2 * (v.ii + eps))};
    } else {
      // For M = V + eps I, M^(-1/2) = (adj M + s I) / (s t), with s^2 = det M, t^2 = tr M + 2 s.
      // The floor keeps the gain from raising the rounding noise of float values to unit size.
      const double noise = 16 * std::numeric_limits<float>::epsilon();
      const double det = std::max(v.rr * v.ii - v.ri * v.ri, 0.0) + eps * (v.rr + v.ii + eps);
      const double floor = noise * noise * v.rr * v.ii;
      floored_ = det < floor;
      s_ = std::sqrt(std::max(det, floor));
      t2_ = v.rr + v.ii + 2 * (eps + s_);
      factor_ = 1 / (s_ * std::sqrt(2 * t2_));
      gain = Map{v.ii + eps + s_, -v.ri, -v.ri, v.rr + eps + s_} * factor_;
    }
  }

  // From the sums of h and of h (x - mean)^T over `count` values; h is the gradient of G (x -
  // mean).
  Feedback feedback(const Correlation<double>& sums, Index count) const {
    const double share = 1.0 / count;
    const Map slope = twice_covariance_gradient(sums.products) * share;
    return {slope, (gain.transposed() * sums.sum * share + slope * v_.rest()) * -1.0};
  }

 private:
  Map twice_covariance_gradient(Map d_gain) const {
    const Map g = gain;
    if (mode_ == CIRCULAR) return g * (-g.a * g.a * (d_gain.a + d_gain.d));
    if (mode_ == SPLIT)
      return Map{g.a * g.a * g.a * d_gain.a, 0, 0, g.d * g.d * g.d * d_gain.d} * -2;
    const double d_log_factor = d_gain.a * g.a + (d_gain.b + d_gain.c) * g.b + d_gain.d * g.d;
    const double d_t2 = -d_log_factor / (2 * t2_);
    const double d_s = factor_ * (d_gain.a + d_gain.d) - d_log_factor / s_ + 2 * d_t2;
    const double d_det = floored_ ? 0 : d_s / (2 * s_);
    const double d_rr = factor_ * d_gain.d + d_t2 + d_det * (v_.ii + eps_);
    const double d_ii = factor_ * d_gain.a + d_t2 + d_det * (v_.rr + eps_);
    const double d_ri = -factor_ * (d_gain.b + d_gain.c) - 2 * d_det * v_.ri;
    return {2 * d_rr, d_ri, d_ri, 2 * d_ii};
  }

  Mode mode_;
  Statistics v_;
  double eps_, s_ = 0, t2_ = 0, factor_ = 0;
  bool floored_ = false;
};
