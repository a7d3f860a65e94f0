// Winograd's F(4, 3) along two or three axes (Lavin and Gray, arXiv:1509.09308): six products give
// four outputs of a three-tap filter, where the direct sum takes twelve.
//
// The points are 1, i, -1, -i, 0 and infinity. For complex data, i costs no more than a real point.
// With these the transforms are additions alone, and lose far less precision than with 2 and -2.
#include "tiled.h"

namespace convolution {

namespace {

struct Winograd {
  static constexpr int POINTS = 6, TAPS = 3, OUTPUTS = 4;

  static INLINE void input(const Vec* d, Vec* v) {
    const Vec reversed[] = {d[4], d[3], d[2], d[1]};
    fourier_sum<4>(reversed, v);
    v[4] = d[0] - d[4], v[5] = d[5] - d[1];
  }

  static constexpr float scale(int point) { return point < 4 ? .25f : 1.f; }

  // A polynomial's value at 0 is its first coefficient, and at infinity its last.
  template <int N>
  static INLINE void evaluate(const Vec* g, Vec* u) {
    const Vec padded[] = {g[0], g[1], g[2], N > 3 ? g[N - 1] : Vec{}};
    fourier_sum<4>(padded, u);
    u[4] = g[0], u[5] = g[N - 1];
  }

  template <int N>
  static INLINE void evaluate_transposed(const Vec* m, Vec* y) {
    Vec sums[4];
    fourier_sum<4>(m, sums);
    UNROLL for (int n = 0; n < N; n++) y[n] = sums[n];
    y[0] += m[4], y[N - 1] += m[5];
  }
};

constexpr auto conv_winograd_2d = convolution_entry<Tiled<Winograd, 2>::run>;
constexpr auto conv_winograd_3d = convolution_entry<Tiled<Winograd, 3>::run>;

}  // namespace

EXPORT(conv_winograd_2d)
EXPORT(conv_winograd_3d)

}  // namespace convolution
