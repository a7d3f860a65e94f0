// Elementary functions of each lane, to within a few units in the last place. NaN stays NaN.
#pragma once

#include <cmath>

#include "parts.h"

namespace elementary {

INLINE Vec clamp(Vec x, float low, float high) {
  return x < low ? splat(low) : x > high ? splat(high) : x;
}

// After adding this, a float's last bits are the nearest integer to what it was.
constexpr float ROUNDER = 0x1.8p23f;
typedef std::uint32_t Bits __attribute__((vector_size(4 * LANES)));

// Horner's rule, with the constant term first.
template <class... Rest>
INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return splat(first);
  else return first + x * polynomial(x, rest...);
}

// e^x = power (1 + rest), where `power` is one of two. x must lie in [-87, 88].
struct Exponential {
  Vec power, rest;

  INLINE explicit Exponential(Vec x) {
    const Vec shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
    const Vec r = x - n * .693359375f + n * 2.12194440e-4f;  // ln 2, with an exact first product
    power = (Vec)(((Bits)shifted + 127) << 23);
    rest = r + r * r * polynomial(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  }
};

INLINE Vec exp(Vec x) {
  const Exponential e(clamp(x, -87, 88));
  return x < -87 ? Vec{} : x > 88 ? splat(INFINITY) : e.power + e.power * e.rest;
}

INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

INLINE Vec tanh(Vec x) {
  const Exponential e(2 * clamp(x, -10, 10));
  const Vec less_one = e.power * e.rest + (e.power - 1);
  return less_one / (less_one + 2);
}

// e^(ix). Beyond 10,000 the error grows as that of x itself does.
INLINE Values turn(Vec x) {
  const Vec shifted = x * .636619772f + ROUNDER, n = shifted - ROUNDER;  // quarter turns
  const Vec r = clamp(x - n * 1.5703125f - n * 4.83751297e-4f - n * 7.54978995e-8f, -1, 1);
  const Vec square = r * r;
  const Vec sine =
      r + r * square * polynomial(square, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880);
  const Vec cosine =
      polynomial(square, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320, -1.f / 3628800);
  const Bits quarters = (Bits)shifted, sign = quarters >> 1 << 31;
  const Mask odd = (quarters & 1) != 0;
  return {(Vec)((Bits)(odd ? -sine : cosine) ^ sign), (Vec)((Bits)(odd ? cosine : sine) ^ sign)};
}

}  // namespace elementary
