// The block sizes of the convolutions. They change speed and rounding, and nothing else.
// The choice among algorithms is in conv/choice.py.
#pragma once

#include "../vector.h"

namespace convolution {

// Channels along each side of one matrix product.
constexpr Index BLOCK = 64;
// A product takes three multiplications if it is deeper than the first and as wide as the second.
constexpr Index GAUSS_DEPTH = 32, GAUSS_COLUMNS = 16;

// Tiles are taken in runs whose transforms fill this much of the L2 cache, within the limits below.
constexpr Index RUN_BYTES = 448 << 10;
constexpr Index FEWEST_TILES = 24, FEWEST_GAUSS_TILES = 48, MOST_TILES = 144;
// Transformed filters up to this size are made once. Larger ones are made for each run of tiles,
// a block at a time, so that they never travel to memory and back.
constexpr Index KEPT_FILTER_BYTES = 3 << 20;

// The complex multiplications that are worth a thread.
constexpr Index GRAIN = 1 << 17;
// Threads form a team only if each has this many columns at least.
constexpr Index FEWEST_TASK_COLUMNS = 32;
// A team cuts the transform of a run into this many jobs for each of its threads.
constexpr Index JOBS_FOR_A_THREAD = 8;
// The terms that a float32 sum takes before it is moved to the next level.
constexpr Index SUM_LENGTH = 64;
// Bounds on scratch memory: one task's transformed inputs, and all tasks' weight gradients.
constexpr Index MOST_INPUT_BYTES = 16 << 20, MOST_PARTIAL_BYTES = 128 << 20;

}  // namespace convolution
