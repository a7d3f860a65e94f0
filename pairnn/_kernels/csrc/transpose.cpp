// From one memory order of a signal to the other. torch's copy takes several times as long.
#include "runtime.h"

namespace {

constexpr Index SIDE = 64, STRIP = 8;  // a block fits the first cache; a strip fills its lines
constexpr Index VALUES_FOR_A_TASK = 8192;

// (matrices, rows, columns) complex values become (matrices, columns, rows).
void transpose(const float* x, float* y, Index matrices, Index rows, Index columns) {
  const Index down = ceil_div(rows, SIDE), across = ceil_div(columns, SIDE);
  const Index tasks = task_count(matrices * rows * columns, VALUES_FOR_A_TASK);
  parallel(tasks, [=](Index task) {
    const Range mine = share(matrices * down * across, task, tasks);
    for (Index block = mine.begin; block < mine.end; block++) {
      const Index start = 2 * (block / (down * across)) * rows * columns;
      const Index top = block / across % down * SIDE, left = block % across * SIDE;
      const Index bottom = std::min(top + SIDE, rows), right = std::min(left + SIDE, columns);
      for (Index r = top; r < bottom; r += STRIP) {
        for (Index c = left; c < right; c++) {
          const float* from = x + start + 2 * (r * columns + c);
          float* to = y + start + 2 * (c * rows + r);
          UNROLL for (int i = 0; i < STRIP; i++) {
            if (r + i < bottom) std::memcpy(to + 2 * i, from + 2 * i * columns, 2 * sizeof(float));
          }
        }
      }
    }
  });
}

}  // namespace

EXPORT(transpose)
