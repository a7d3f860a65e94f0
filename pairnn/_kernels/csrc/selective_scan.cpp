// The selective scan: h = exp(step A) h + u B, and y = the sum of C h over the states.
//
// A vector holds neighbouring features. The states are never written out, but for those at the
// start of each block of steps, from which the backward pass computes the others again.
//
//     step, u, y    (steps, batch, features), and `step` is real
//     B, C          (steps, batch, states)
//     A             (states, features)
//     h             (batch, states, features), and `starts` has one for each block
#include "channels.h"
#include "elementary.h"

namespace {

// In the order of `_shape` in scan/selective_cpu.py. A job is one of the `groups` of a sample's
// vectors of features.
struct Selective {
  Index steps, batch, features, states, block, groups;
  const float *step, *A, *u, *B, *C;

  Index blocks() const { return ceil_div(steps, block); }
  Range steps_of(Index b) const { return {b * block, std::min(steps, (b + 1) * block)}; }
  Index tasks() const {
    return std::min(task_count(steps * batch * features * states, VALUES_FOR_A_TASK),
                    batch * groups);
  }

  // Calls body(task, sample, group) for each job.
  template <class Body>
  void each_job(const Body& body) const {
    in_turns(batch * groups, tasks(),
             [&](Index job, Index task) { body(task, job / groups, job % groups); });
  }

  // Calls body(first feature, count) for each vector of a group.
  template <class Body>
  INLINE void each_vector_of(Index group, const Body& body) const {
    const Range mine = share(ceil_div(features, LANES), group, groups);
    for (Index f = mine.begin * LANES; f < mine.end * LANES; f += LANES) {
      body(f, std::min<Index>(features - f, LANES));
    }
  }

  // A vector of features of each state, from `rows` that are laid out as A is, and back.
  INLINE void fetch(const float* rows, Index f, Index n, Values* to) const {
    for (Index s = 0; s < states; s++) to[s] = load_values(rows, s * features + f, n);
  }
  INLINE void put(const Values* from, Index f, Index n, float* rows) const {
    for (Index s = 0; s < states; s++) store_values(rows, s * features + f, n, from[s]);
  }
  // The floats before the i-th such set of rows.
  Index offset(Index i) const { return 2 * i * states * features; }

  INLINE Values weight(const float* matrix, Index row, Index s) const {
    return {splat(matrix[2 * (row * states + s)]), splat(matrix[2 * (row * states + s) + 1])};
  }
};

INLINE Values decay_of(Values pole, Vec dt) {
  return elementary::turn(pole.im * dt) * elementary::exp(pole.re * dt);
}

// `state` goes in as the first, and comes out as the last. `starts` may be null.
void selective_scan(const Index* shape, const float* step, const float* A, const float* u,
                    const float* B, const float* C, float* state, float* y, float* starts) {
  const Selective p{shape[0], shape[1], shape[2], shape[3], shape[4], shape[5], step, A, u, B, C};
  const Scratch<Values> memory(2 * p.states, p.tasks());
  p.each_job([&](Index task, Index sample, Index group) {
    Values *poles = memory[task], *h = poles + p.states;
    for (Index b = 0; b < p.blocks(); b++) {
      p.each_vector_of(group, [&](Index f, Index n) INLINED {
        p.fetch(A, f, n, poles), p.fetch(state + p.offset(sample), f, n, h);
        if (starts) p.put(h, f, n, starts + p.offset(b * p.batch + sample));
        for (Index t = p.steps_of(b).begin; t < p.steps_of(b).end; t++) {
          const Index row = t * p.batch + sample, at = row * p.features + f;
          const Vec dt = load(step + at, n);
          const Values input = load_values(u, at, n);
          Values sum{};
          for (Index s = 0; s < p.states; s++) {
            h[s] = times(decay_of(poles[s], dt), h[s]) + times(input, p.weight(B, row, s));
            sum += times(p.weight(C, row, s), h[s]);
          }
          store_values(y, at, n, sum);
        }
        p.put(h, f, n, state + p.offset(sample));
      });
    }
  });
}

// The sums of the lanes of two vectors of values, as two pairs of floats.
INLINE void store_sums(Values first, Values second, float* to_first, float* to_second) {
  const auto fold = [](Vec a, Vec b)
                        INLINED { return shuffle<lanes::even>(a, b) + shuffle<lanes::odd>(a, b); };
  Vec sums = fold(fold(first.re, first.im), fold(second.re, second.im));
  UNROLL for (int lanes = LANES; lanes > 4; lanes /= 2) sums = fold(sums, sums);
  to_first[0] = sums[0], to_first[1] = sums[1], to_second[0] = sums[2], to_second[1] = sums[3];
}

// `d_state` goes in as the gradient of the last state, and comes out as that of the first.
// `d_A` starts at zero and has a part for each sample. `d_B` and `d_C` have one for each group.
void selective_scan_backward(const Index* shape, const float* step, const float* A, const float* u,
                             const float* B, const float* C, const float* starts, const float* grad,
                             float* d_state, float* d_step, float* d_A, float* d_u, float* d_B,
                             float* d_C) {
  const Selective p{shape[0], shape[1], shape[2], shape[3], shape[4], shape[5], step, A, u, B, C};
  const Index S = p.states, area = p.block * S;
  const Scratch<Values> memory(4 * area + 4 * S, p.tasks());
  p.each_job([&](Index task, Index sample, Index group) {
    Values *decays = memory[task], *sums_B = decays + area, *sums_C = sums_B + area;
    Values *poles = sums_C + area, *carried = poles + S, *d_poles = carried + S;
    Values* history = d_poles + S;  // the state before each step, and after the last
    for (Index b = p.blocks() - 1; b >= 0; b--) {
      const Index length = p.steps_of(b).size(), first = b * p.block * p.batch + sample;
      std::fill_n(sums_B, 2 * area, Values{});
      p.each_vector_of(group, [&](Index f, Index n) INLINED {
        p.fetch(A, f, n, poles), p.fetch(starts + p.offset(b * p.batch + sample), f, n, history);
        for (Index t = 0, i = 0; t < length; t++) {
          const Index row = first + t * p.batch, at = row * p.features + f;
          const Vec dt = load(step + at, n);
          const Values input = load_values(u, at, n);
          for (Index s = 0; s < S; s++, i++) {
            decays[i] = decay_of(poles[s], dt);
            history[i + S] = times(decays[i], history[i]) + times(input, p.weight(B, row, s));
          }
        }
        p.fetch(d_state + p.offset(sample), f, n, carried);
        std::fill_n(d_poles, S, Values{});
        for (Index t = length - 1; t >= 0; t--) {
          const Index row = first + t * p.batch, at = row * p.features + f;
          const Vec dt = load(step + at, n);
          const Values input = load_values(u, at, n), d_y = load_values(grad, at, n);
          Values d_input{};
          Vec d_dt{};
          for (Index s = 0, i = t * S; s < S; s++, i++) {
            const Values g = carried[s] + times_conjugate(d_y, p.weight(C, row, s));
            sums_C[i] += times_conjugate(d_y, history[i + S]);
            sums_B[i] += times_conjugate(g, input);
            d_input += times_conjugate(g, p.weight(B, row, s));
            carried[s] = times_conjugate(g, decays[i]);
            const Values d_exponent = times_conjugate(carried[s], history[i]);
            d_dt += dot(d_exponent, poles[s]), d_poles[s] += d_exponent * dt;
          }
          store(d_step + at, d_dt, n), store_values(d_u, at, n, d_input);
        }
        p.put(carried, f, n, d_state + p.offset(sample));
        p.fetch(d_A + p.offset(sample), f, n, poles);
        for (Index s = 0; s < S; s++) d_poles[s] += poles[s];
        p.put(d_poles, f, n, d_A + p.offset(sample));
      });
      for (Index t = 0, i = 0; t < length; t++) {
        const Index at = 2 * S * (group * p.steps * p.batch + first + t * p.batch);
        for (Index s = 0; s < S; s++, i++) {
          store_sums(sums_B[i], sums_C[i], d_B + at + 2 * s, d_C + at + 2 * s);
        }
      }
    }
  });
}

}  // namespace

EXPORT(selective_scan)
EXPORT(selective_scan_backward)
