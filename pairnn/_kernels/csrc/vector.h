// The widest vector of floats that this build has. Code written with it serves every width.
//
// A vector holds whole complex values: real parts in its even lanes, imaginary parts in the odd.
// Arithmetic, comparisons and `mask ? a : b` work lane by lane, with a float standing for a vector.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 34")

using Index = std::int64_t;

#if defined(__AVX512F__)
constexpr int LANES = 16, REGISTERS = 32;
#elif defined(__AVX2__)
constexpr int LANES = 8, REGISTERS = 16;
#elif defined(__aarch64__)
constexpr int LANES = 4, REGISTERS = 32;
#else
constexpr int LANES = 4, REGISTERS = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef std::int32_t Mask __attribute__((vector_size(4 * LANES)));  // what a comparison gives

constexpr Index LINE = 16;  // floats in a cache line

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

namespace lanes {
using All = std::make_integer_sequence<int, LANES>;

template <int... I>
constexpr Mask numbers(std::integer_sequence<int, I...>) {
  return Mask{I...};
}

template <int (*SOURCE)(int), int... I>
INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, SOURCE(I)...);
#else
  return __builtin_shuffle(a, b, Mask{SOURCE(I)...});
#endif
}

constexpr int partner(int i) { return i ^ 1; }
constexpr int real(int i) { return i & ~1; }
constexpr int imaginary(int i) { return i | 1; }
constexpr int alternate(int i) { return i % 2 ? LANES + i : i; }
}  // namespace lanes

// 0, 1, 2, ...
INLINE Mask lane_numbers() { return lanes::numbers(lanes::All{}); }

// Lane i of the result is lane SOURCE(i) of a and b laid end to end.
template <int (*SOURCE)(int)>
INLINE Vec shuffle(Vec a, Vec b) {
  return lanes::shuffle<SOURCE>(a, b, lanes::All{});
}

INLINE Vec splat(float x) { return x - Vec{}; }
INLINE Vec swap_parts(Vec z) { return shuffle<lanes::partner>(z, z); }
INLINE Vec real_twice(Vec z) { return shuffle<lanes::real>(z, z); }
INLINE Vec imaginary_twice(Vec z) { return shuffle<lanes::imaginary>(z, z); }
// The even lanes of one vector and the odd lanes of another.
INLINE Vec alternate(Vec even, Vec odd) { return shuffle<lanes::alternate>(even, odd); }
INLINE Vec both_parts(Vec z) { return z + swap_parts(z); }
INLINE Vec conjugate(Vec z) { return z * alternate(splat(1), splat(-1)); }
INLINE Vec times_i(Vec z) { return swap_parts(z) * alternate(splat(-1), splat(1)); }

INLINE Vec square_root(Vec x) {
  UNROLL for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

// Bit i is set if lane i is not zero. NaN is not zero, and -0 is.
INLINE std::uint32_t nonzero_lanes(Vec x) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(x, Vec{}, _CMP_NEQ_UQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((Vec)(x != 0));
#else
  return (x[0] != 0) | (x[1] != 0) << 1 | (x[2] != 0) << 2 | (x[3] != 0) << 3;
#endif
}

// Bit i is set unless lane i of x is greater than that of y. So it is set for NaN.
INLINE std::uint32_t lanes_not_above(Vec x, Vec y) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(x, y, _CMP_NGT_UQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(_mm256_cmp_ps(x, y, _CMP_NGT_UQ));
#else
  return nonzero_lanes(x > y ? Vec{} : splat(1));
#endif
}

// A vector seen as complex values, to move them whole.
typedef std::int64_t Pairs __attribute__((vector_size(4 * LANES)));

INLINE std::int64_t pair_at(const float* p) {
  std::int64_t bits;
  std::memcpy(&bits, p, sizeof bits);
  return bits;
}

// The complex value at p, in every pair of lanes.
INLINE Vec splat_pair(const float* p) { return (Vec)(pair_at(p) + Pairs{}); }

// No access needs an aligned address.
typedef float UnalignedVec __attribute__((vector_size(4 * LANES), aligned(4)));
INLINE Vec load(const float* p) { return *reinterpret_cast<const UnalignedVec*>(p); }
INLINE void store(float* p, Vec v) { *reinterpret_cast<UnalignedVec*>(p) = v; }

// The first `count` floats, or a whole vector if there are more. Other lanes are zero, and memory
// beyond them is not touched.
INLINE Vec load(const float* p, Index count) {
  if (__builtin_expect(count >= LANES, 1)) return load(p);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, p);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(p, (__m256i)(lane_numbers() < int(count)));
#else
  Vec v{};
  UNROLL for (int i = 0; i < LANES - 1; i++) v[i] = i < count ? p[i] : 0;
  return v;
#endif
}

INLINE void store(float* p, Vec v, Index count) {
  if (__builtin_expect(count >= LANES, 1)) return store(p, v);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(p, (1u << count) - 1, v);
#else
  // AVX2 has a masked store, but AMD's processors take dozens of cycles over it.
  float values[LANES];
  store(values, v);
  int done = 0;
  UNROLL for (int piece = LANES / 2; piece > 0; piece /= 2) {
    if (count & piece) std::memcpy(p + done, values + done, 4 * piece), done += piece;
  }
#endif
}
