// Complex values as their two parts, and the real 2x2 matrices that act on them.
//
// T is a double for the algebra of one channel, or a Vec for LANES values at once.
#pragma once

#include "vector.h"

// For a lambda in an inner loop.
#define INLINED __attribute__((always_inline))

template <class T>
struct Parts {
  T re, im;

  friend INLINE Parts operator+(Parts u, Parts v) { return {u.re + v.re, u.im + v.im}; }
  friend INLINE Parts operator-(Parts u, Parts v) { return {u.re - v.re, u.im - v.im}; }
  friend INLINE Parts operator*(Parts u, T s) { return {u.re * s, u.im * s}; }
  INLINE void operator+=(Parts v) { *this = *this + v; }
  INLINE Parts turned() const { return {-im, re}; }  // times i
};

template <class T>
INLINE T dot(Parts<T> u, Parts<T> v) {
  return u.re * v.re + u.im * v.im;
}

// u v, and u conj(v)
template <class T>
INLINE Parts<T> times(Parts<T> u, Parts<T> v) {
  return {u.re * v.re - u.im * v.im, u.re * v.im + u.im * v.re};
}

template <class T>
INLINE Parts<T> times_conjugate(Parts<T> u, Parts<T> v) {
  return {u.re * v.re + u.im * v.im, u.im * v.re - u.re * v.im};
}

// [[a, b], [c, d]]
template <class T>
struct Matrix2 {
  T a, b, c, d;

  friend INLINE Matrix2 operator+(Matrix2 m, Matrix2 n) {
    return {m.a + n.a, m.b + n.b, m.c + n.c, m.d + n.d};
  }
  friend INLINE Matrix2 operator*(Matrix2 m, T s) { return {m.a * s, m.b * s, m.c * s, m.d * s}; }
  friend INLINE Parts<T> operator*(Matrix2 m, Parts<T> v) {
    return {m.a * v.re + m.b * v.im, m.c * v.re + m.d * v.im};
  }
  friend INLINE Matrix2 operator*(Matrix2 m, Matrix2 n) {
    return {m.a * n.a + m.b * n.c, m.a * n.b + m.b * n.d,  //
            m.c * n.a + m.d * n.c, m.c * n.b + m.d * n.d};
  }
  INLINE void operator+=(Matrix2 n) { *this = *this + n; }
  INLINE Matrix2 transposed() const { return {a, c, b, d}; }
};

// u v^T
template <class T>
INLINE Matrix2<T> outer(Parts<T> u, Parts<T> v) {
  return {u.re * v.re, u.re * v.im, u.im * v.re, u.im * v.im};
}

// A function of each entry.
template <class T, class F>
INLINE auto each(Parts<T> v, F f) -> Parts<decltype(f(v.re))> {
  return {f(v.re), f(v.im)};
}

template <class T, class F>
INLINE auto each(Matrix2<T> m, F f) -> Matrix2<decltype(f(m.a))> {
  return {f(m.a), f(m.b), f(m.c), f(m.d)};
}

// ---- LANES complex values at once ----

using Values = Parts<Vec>;

namespace lanes {
constexpr int even(int i) { return 2 * i; }
constexpr int odd(int i) { return 2 * i + 1; }
constexpr int first_pairs(int i) { return i / 2 + i % 2 * LANES; }
constexpr int last_pairs(int i) { return first_pairs(i) + LANES / 2; }
}  // namespace lanes

// Values `at` to `at + count` of a pair tensor. Lanes beyond them are zero.
INLINE Values load_values(const float* pairs, Index at, Index count) {
  const float* p = pairs + 2 * at;
  const Vec a = load(p, 2 * count),
            b = 2 * count > LANES ? load(p + LANES, 2 * count - LANES) : Vec{};
  return {shuffle<lanes::even>(a, b), shuffle<lanes::odd>(a, b)};
}

INLINE void store_values(float* pairs, Index at, Index count, Values v) {
  float* p = pairs + 2 * at;
  store(p, shuffle<lanes::first_pairs>(v.re, v.im), 2 * count);
  if (2 * count > LANES)
    store(p + LANES, shuffle<lanes::last_pairs>(v.re, v.im), 2 * count - LANES);
}

// Calls body(at, count) to cover [begin, end) in order. Only the last count may be below LANES, and
// the compiler knows that of the others.
template <class Body>
INLINE void each_vector(Index begin, Index end, const Body& body) {
  for (; begin + LANES <= end; begin += LANES) body(begin, LANES);
  if (begin < end) body(begin, end - begin);
}

// As torch's: a NaN stays, and lets its gradient through.
INLINE Vec relu(Vec x) { return x < 0 ? Vec{} : x; }
INLINE Vec relu_gradient(Vec x, Vec grad) { return x <= 0 ? Vec{} : grad; }

// ---- The same lanes in double precision, for long sums ----

typedef double Doubles __attribute__((vector_size(4 * LANES), aligned(8)));

struct Wide {
  Doubles low, high;

  friend INLINE Wide operator+(Wide x, Wide y) { return {x.low + y.low, x.high + y.high}; }
  friend INLINE Wide operator-(Wide x, Wide y) { return {x.low - y.low, x.high - y.high}; }
  friend INLINE Wide operator*(Wide x, Wide y) { return {x.low * y.low, x.high * y.high}; }
};

INLINE Wide widen(Vec x) {
#if defined(__AVX512F__)  // GCC would convert these lanes one by one
  return {_mm512_maskz_cvtps_pd(0xff, _mm512_extractf32x8_ps(x, 0)),
          _mm512_maskz_cvtps_pd(0xff, _mm512_extractf32x8_ps(x, 1))};
#elif defined(__AVX2__)
  return {_mm256_cvtps_pd(_mm256_castps256_ps128(x)), _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1))};
#else
  typedef double All __attribute__((vector_size(8 * LANES)));
  const All all = __builtin_convertvector(x, All);
  return {Doubles{all[0], all[1]}, Doubles{all[2], all[3]}};
#endif
}

INLINE Vec narrow(Wide x) {
  Vec v;
  UNROLL for (int i = 0; i < LANES / 2; i++) v[i] = x.low[i], v[LANES / 2 + i] = x.high[i];
  return v;
}

INLINE double sum_of_lanes(Wide x) {
  Doubles sums = x.low + x.high;
  UNROLL for (int half = LANES / 4; half > 0; half /= 2) {
    UNROLL for (int i = 0; i < half; i++) sums[i] += sums[half + i];
  }
  return sums[0];
}
