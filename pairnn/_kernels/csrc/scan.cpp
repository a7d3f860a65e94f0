// h[t] = a[t] h[t - 1] + x[t], step by step, on (outer, steps, width) complex values. The state is
// carried in float64, so that rounding does not build up over a long memory.
//
// `initial` is (outer, width). So is `decay`, unless it `varies` from step to step.
#include "channels.h"

namespace {

using WideValues = Parts<Wide>;

INLINE WideValues wide_values(const float* pairs, Index at, Index n) {
  return each(load_values(pairs, at, n), widen);
}

// In the order of `_shape` in scan/cpu.py.
struct Scan {
  Index outer, steps, width, varies;

  explicit Scan(const Index* shape)
      : outer(shape[0]), steps(shape[1]), width(shape[2]), varies(shape[3]) {}

  // Each task takes some columns through all the steps, with `count` wide values for each vector.
  // This calls body(outer index, columns), and columns(f) calls f(column, count, its wide values).
  template <class Body>
  void in_parallel(Index count, const Body& body) const {
    const Index vectors = ceil_div(width, LANES);
    const Index tasks = task_count(outer * steps * width, VALUES_FOR_A_TASK);
    const Scratch<WideValues> memory(count * std::min(vectors, ceil_div(outer * vectors, tasks)),
                                     tasks);
    parallel(tasks, [&](Index task) {
      const Range mine = share(outer * vectors, task, tasks);
      for (Index first = mine.begin; first < mine.end;) {
        const Index o = first / vectors, last = std::min(mine.end, (o + 1) * vectors);
        const Index begin = (first - o * vectors) * LANES;
        const Index end = std::min((last - o * vectors) * LANES, width);
        body(o, [&](const auto& f) INLINED {
          WideValues* own = memory[task];
          each_vector(begin, end, [&](Index c, Index n) INLINED { f(c, n, own), own += count; });
        });
        first = last;
      }
    });
  }
};

void scan(const Index* shape, const float* decay, const float* x, const float* initial,
          float* states) {
  const Scan s(shape);
  s.in_parallel(1, [=](Index o, const auto& columns) {
    const Index once = o * s.width;
    columns([=](Index c, Index n, WideValues* h)
                INLINED { *h = wide_values(initial, once + c, n); });
    for (Index t = 0; t < s.steps; t++) {
      const Index row = (o * s.steps + t) * s.width, decay_row = s.varies ? row : once;
      columns([=](Index c, Index n, WideValues* h) INLINED {
        *h = times(wide_values(decay, decay_row + c, n), *h) + wide_values(x, row + c, n);
        store_values(states, row + c, n, each(*h, narrow));
      });
    }
  });
}

// `d_decay` may be null.
void scan_backward(const Index* shape, const float* grad, const float* decay, const float* initial,
                   const float* states, float* d_decay, float* d_x, float* d_initial) {
  enum { CARRIED, SUM };
  const Scan s(shape);
  s.in_parallel(2, [=](Index o, const auto& columns) {
    const Index once = o * s.width;
    columns([](Index, Index, WideValues* own) INLINED { own[CARRIED] = own[SUM] = WideValues{}; });
    for (Index t = s.steps - 1; t >= 0; t--) {
      const Index row = (o * s.steps + t) * s.width, decay_row = s.varies ? row : once;
      const float* previous = t ? states + 2 * (row - s.width) : initial + 2 * once;
      columns([=](Index c, Index n, WideValues* own) INLINED {
        const WideValues g = wide_values(grad, row + c, n) + own[CARRIED];
        store_values(d_x, row + c, n, each(g, narrow));
        own[CARRIED] = times_conjugate(g, wide_values(decay, decay_row + c, n));
        if (!d_decay) return;
        const WideValues term = times_conjugate(g, wide_values(previous, c, n));
        if (s.varies) store_values(d_decay, row + c, n, each(term, narrow));
        else own[SUM] += term;
      });
    }
    columns([=](Index c, Index n, WideValues* own) INLINED {
      store_values(d_initial, once + c, n, each(own[CARRIED], narrow));
      if (d_decay && !s.varies) store_values(d_decay, once + c, n, each(own[SUM], narrow));
    });
  });
}

}  // namespace

EXPORT(scan)
EXPORT(scan_backward)
