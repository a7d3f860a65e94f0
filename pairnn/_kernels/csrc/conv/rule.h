// Winograd's minimal filtering along one axis (Lavin and Gray, arXiv:1509.09308): P products give
// P - r + 1 outputs of a filter of r taps, for any r from 2 to P - 1.
//
// A tile d of the source and a filter g give a tile of the target as A^T [(G g) * (B^T d)] / N.
// G and A evaluate a polynomial at P points, and B interpolates one from them. The points are the
// N = P - 2 roots of unity, 0 and infinity. For complex data a root costs no more than a real
// point, and the transforms are short Fourier sums, which lose hardly any precision however long
// they are.
#pragma once

#include "../vector.h"

namespace convolution {

// y[p] = sum over n of x[n * STEP] e^(2 pi i p n / N), for N = 3, 6 or a power of two up to 32.
template <int N, int STEP = 1>
INLINE void fourier_sum(const Vec* x, Vec* y) {
  constexpr float COSINES[] = {
      1.f,         .980785280f, .923879533f, .831469612f, .707106781f,
      .555570233f, .382683432f, .195090322f, 0.f};  // of multiples of pi / 16
  if constexpr (N == 1) {
    y[0] = x[0];
  } else if constexpr (N == 3) {
    const Vec sum = x[STEP] + x[2 * STEP], middle = x[0] - sum * .5f;
    const Vec turned = swap_parts(x[STEP] - x[2 * STEP]) * conjugate(splat(-.866025404f));
    y[0] = x[0] + sum, y[1] = middle + turned, y[2] = middle - turned;
  } else if constexpr (N == 6) {
    const Vec from_half_way[] = {x[3 * STEP], x[5 * STEP], x[STEP]};
    Vec even[3], odd[3];
    fourier_sum<3, 2 * STEP>(x, even);
    fourier_sum<3>(from_half_way, odd);
    UNROLL for (int p = 0; p < 6; p++) {
      y[p] = p % 2 ? even[p % 3] - odd[p % 3] : even[p % 3] + odd[p % 3];
    }
  } else {
    Vec even[N / 2], odd[N / 2];
    fourier_sum<N / 2, 2 * STEP>(x, even);
    fourier_sum<N / 2, 2 * STEP>(x + STEP, odd);
    UNROLL for (int p = 0; p < N / 2; p++) {
      const int angle = p * 32 / N;
      const float cosine = angle <= 8 ? COSINES[angle] : -COSINES[16 - angle];
      const float sine = COSINES[angle <= 8 ? 8 - angle : angle - 8];
      const Vec turned = angle == 0 ? odd[p]
                         : angle == 8
                             ? times_i(odd[p])
                             : odd[p] * cosine + swap_parts(odd[p]) * conjugate(splat(-sine));
      y[p] = even[p] + turned, y[p + N / 2] = even[p] - turned;
    }
  }
}

// Values come from read(i) and go to write(i, value). All are read before any is written.
template <int P>
class Rule {
 public:
  static constexpr int N = P - 2;

  // B^T d
  template <class Read, class Write>
  static INLINE void input(const Read& read, const Write& write) {
    Vec reversed[N], sums[N];
    const Vec first = read(0);
    UNROLL for (int i = 1; i <= N; i++) reversed[N - i] = read(i);
    const Vec last = read(N + 1);
    transform(reversed, sums);
    UNROLL for (int p = 0; p < N; p++) write(p, sums[p]);
    write(N, (first - reversed[0]) * float(N)), write(N + 1, (last - reversed[N - 1]) * float(N));
  }

  // G or A, on n coefficients. The value at 0 is the first of them, and at infinity the last.
  template <class Read, class Write>
  static INLINE void evaluate(int n, const Read& read, const Write& write) {
    Vec folded[N], sums[N];
    const Vec first = read(0), last = read(n - 1);
    folded[0] = n > N ? first + last : first;
    UNROLL for (int i = 1; i < N; i++) folded[i] = i < n - 1 ? read(i) : i < n ? last : Vec{};
    transform(folded, sums);
    UNROLL for (int p = 0; p < N; p++) write(p, sums[p]);
    write(N, first), write(N + 1, last);
  }

  template <class Read, class Write>
  static INLINE void evaluate_transposed(int n, const Read& read, const Write& write) {
    Vec values[N], sums[N];
    UNROLL for (int p = 0; p < N; p++) values[p] = read(p);
    const Vec at_zero = read(N), at_infinity = read(N + 1);
    transform(values, sums);
    write(0, sums[0] + at_zero);
    Vec last = sums[0];
    UNROLL for (int i = 1; i < N; i++) {
      if (i == n - 1) {
        last = sums[i];
        break;
      }
      write(i, sums[i]);
    }
    write(n - 1, last + at_infinity);
  }

 private:
  static INLINE void transform(const Vec* x, Vec* y) {
    if constexpr (N < 16) fourier_sum<N>(x, y);
    else long_transform(x, y);
  }
  // A copy for each caller would only slow the build.
  __attribute__((noinline)) static void long_transform(const Vec* x, Vec* y) {
    fourier_sum<N>(x, y);
  }
};

}  // namespace convolution
