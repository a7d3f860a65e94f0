// Overlap-save with short Fourier transforms, for filters of any length up to the tile's: N
// products give N - taps + 1 outputs. The points are the N-th roots of unity.
#include "tiled.h"

namespace convolution {

namespace {

template <int N>
struct Fourier {
  // Shorter filters and target tiles are padded with zeros.
  static constexpr int POINTS = N, TAPS = N, OUTPUTS = N;

  // The inverse transform is the forward one of the values in reverse.
  static INLINE void input(const Vec* d, Vec* v) {
    Vec reversed[N];
    UNROLL for (int n = 0; n < N; n++) reversed[n] = d[(N - n) % N];
    transform(reversed, v);
  }

  static constexpr float scale(int) { return 1.f / N; }

  template <int>
  static INLINE void evaluate(const Vec* g, Vec* u) {
    transform(g, u);
  }

  template <int>
  static INLINE void evaluate_transposed(const Vec* m, Vec* y) {
    transform(m, y);  // the matrix is symmetric
  }

  // Left to the compiler to inline or not: five copies of a long one would only slow the build.
  static void transform(const Vec* x, Vec* y) { fourier_sum<N>(x, y); }
};

constexpr auto conv_fourier_16 = convolution_entry<Tiled<Fourier<16>, 1>::run>;
constexpr auto conv_fourier_32 = convolution_entry<Tiled<Fourier<32>, 1>::run>;
constexpr auto conv_fourier_8x8 = convolution_entry<Tiled<Fourier<8>, 2>::run>;

}  // namespace

EXPORT(conv_fourier_16)
EXPORT(conv_fourier_32)
EXPORT(conv_fourier_8x8)

}  // namespace convolution
