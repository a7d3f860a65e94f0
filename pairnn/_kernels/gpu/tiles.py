"""How programs share out a dense tensor of pairs, and how they load, store and sum its values.

A complex value is a tuple (re, im) of float32 blocks. Offsets count pairs, in 64 bits.

A tile is `(STEPS, lanes)`, and a lane is one thread. A lane keeps to one channel, so it holds one
copy of that channel's parameters and sums. No block's shape follows a signal's length, since each
new shape would be compiled anew.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from . import launching
from .launching import launch

LANES = 128
"""The threads of a program: four warps."""

STEPS = 8
"""The values that a thread holds at once, unless a kernel needs the registers for more."""

PROGRAMS = 1024
"""Enough to fill a large card several times over. Beyond that, a program takes several tiles."""


class Tiling(NamedTuple):
    """Samples of `depth` planes, each `(channels, positions)` in memory, or the reverse if `LAST`.

    A block of one sample's `CHANNELS` is cut into `tiles`, which `splits` programs take in turn.
    Each channel has `SLOTS` lanes, placed so that a warp reads adjacent pairs. A tile takes
    `2**run` positions from a plane, and goes on to the next planes if it has room.
    """

    samples: int
    depth: int
    channels: int
    positions: int
    run: int
    tiles: int
    splits: int
    LAST: Any
    CHANNELS: Any
    SLOTS: Any
    STEPS: Any


def block(size: int, most: int) -> int:
    """The least power of two that holds `size`, or else `most`."""
    return max(min(1 << (size - 1).bit_length(), most), 1)


def tiling(
    samples: int,
    depth: int,
    channels: int,
    positions: int,
    last: bool,
    steps: int = STEPS,
    wide: int | None = None,
) -> tuple[int, Tiling]:
    """The count of programs, and their tiling. `wide` is the count of channels in a tile."""
    if last or (depth > 1 and positions == 1):  # where the two orders are the same
        last, depth, positions = True, 1, depth * positions
    wide = wide or block(channels, LANES // (4 if last else 32))
    slots = LANES // wide
    run = block(positions, slots * steps)
    tiles = math.ceil(depth / (slots * steps // run)) * math.ceil(positions / run)
    blocks = samples * math.ceil(channels / wide)
    # On a trial's small input, only few programs make the loop over tiles repeat.
    splits = min(tiles, 2 if launching.on_trial else math.ceil(PROGRAMS / blocks))
    sizes = samples, depth, channels, positions, run.bit_length() - 1, tiles, splits
    return blocks * splits, Tiling(*sizes, *map(tl.constexpr, (last, wide, slots, steps)))


@triton.jit
def size(number):
    """An integer of a named tuple, which `launch` has disguised."""
    return number >> 2


@triton.jit
def own_block(SIZE: tl.constexpr):
    return tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def own_share(t):
    """This program's sample, its first tile, each lane's channel, and which of those exist."""
    channels, splits, number = size(t.channels), size(t.splits), tl.program_id(0)
    blocks, lane = (channels - 1) // t.CHANNELS + 1, tl.arange(0, t.CHANNELS * t.SLOTS)[None, :]
    channel = number % blocks * t.CHANNELS + (lane % t.CHANNELS if t.LAST else lane // t.SLOTS)
    share = number // blocks
    return (share // splits).to(tl.int64), share % splits, channel, channel < channels


@triton.jit
def own_channels(t):
    """This program's channels, once each, and which of them exist."""
    channels = size(t.channels)
    first = tl.program_id(0) % ((channels - 1) // t.CHANNELS + 1) * t.CHANNELS
    channel = first + tl.arange(0, t.CHANNELS)
    return channel, channel < channels


@triton.jit
def offsets(t, plane, channel, position, positions):
    """`plane` has 64 bits."""
    if t.LAST:
        at = (plane * positions + position) * size(t.channels) + channel
    else:
        at = (plane * size(t.channels) + channel) * positions + position
    return at


@triton.jit
def tile(t, sample, channel, exists, number):
    """A tile's positions, the offsets of its values, and which of those exist."""
    positions, lane = size(t.positions), tl.arange(0, t.CHANNELS * t.SLOTS)[None, :]
    step = tl.arange(0, t.STEPS)[:, None] * t.SLOTS
    if t.LAST:
        position = tl.cast(number, positions.dtype) * (t.STEPS * t.SLOTS) + step
        position += lane // t.CHANNELS
        at, inside = offsets(t, sample, channel, position, positions), exists
    else:
        run, depth, place = size(t.run), size(t.depth), step + lane % t.SLOTS
        runs = ((positions - 1) >> run) + 1
        plane = (tl.cast(number // runs, tl.int64) * (t.STEPS * t.SLOTS) >> run) + (place >> run)
        position = (number % runs << run) + (place - (place >> run << run))
        at = offsets(t, sample * depth + plane, channel, position, positions)
        inside = exists & (plane < depth)
    return position, at, inside & (position < positions)


@triton.jit
def per_lane(t, value, dtype: tl.constexpr):
    return tl.full((1, t.CHANNELS * t.SLOTS), value, dtype)


@triton.jit
def over_steps(values):
    """The sum within each thread."""
    return tl.sum(values, 0, keep_dims=True)


@triton.jit
def by_channel(t, lanes):
    """A value of each lane, as `(SLOTS, CHANNELS)`."""
    if t.LAST:
        table = tl.reshape(lanes, (t.SLOTS, t.CHANNELS))
    else:
        table = tl.trans(tl.reshape(lanes, (t.CHANNELS, t.SLOTS)))
    return table


@triton.jit
def over_lanes(t, lanes):
    """The sum for each of `own_channels`."""
    return tl.sum(by_channel(t, lanes), 0)


# Memory is always addressed by a flat block. Given more axes, Triton 3.5 and 3.6 spread a warp over
# the first of them, so that its threads read far apart.


@triton.jit
def _flat(at, inside):
    at, inside = tl.broadcast(at, inside)
    return tl.reshape(at, (at.numel,)), tl.reshape(inside, (at.numel,))


@triton.jit
def load(x, at, inside, other):
    flat, mask = _flat(at, inside)
    return tl.reshape(tl.load(x + flat, mask, other), at.shape)


@triton.jit
def store(x, at, inside, values):
    flat, mask = _flat(at, inside)
    tl.store(x + flat, tl.reshape(values, flat.shape), mask)


@triton.jit
def load_pairs(x, at, inside):
    """Both parts in one access. Outside they are zero."""
    flat, mask = _flat(at, inside)
    both = x + 2 * flat.to(tl.int64)[:, None] + tl.arange(0, 2)
    re, im = tl.split(tl.load(both, mask[:, None], 0.0).to(tl.float32))
    return tl.reshape(re, at.shape), tl.reshape(im, at.shape)


@triton.jit
def store_pairs(x, at, inside, z):
    flat, mask = _flat(at, inside)
    both = x + 2 * flat.to(tl.int64)[:, None] + tl.arange(0, 2)
    pairs = tl.join(tl.reshape(z[0], flat.shape), tl.reshape(z[1], flat.shape))
    tl.store(both, pairs.to(tl.float32), mask[:, None])


@triton.jit
def _sum_columns(terms, total, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    column = own_block(COLUMNS)
    sums = tl.full((ROWS, COLUMNS), 0, tl.float64)
    for first in range(0, rows, ROWS):
        row = first + tl.arange(0, ROWS).to(tl.int64)[:, None]
        inside = (row < rows) & (column < columns)
        sums += tl.load(terms + row * columns + column, inside, 0.0).to(tl.float64)
    tl.store(total + column, tl.sum(sums, 0).to(tl.float32), column < columns)


@triton.jit(do_not_specialize=["rows"])
def _sum_rows(terms, total, columns, others, rows, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    _sum_columns(terms, total, rows, columns, ROWS, COLUMNS)
    for i in tl.static_range(len(others)):
        _sum_columns(others[i][0], others[i][1], rows, others[i][2], ROWS, COLUMNS)


def sum_rows(*pairs: tuple[Tensor | None, Tensor | None]) -> None:
    """The second stage of sums: for each `(terms, total)` given, add up the rows of `terms`."""
    jobs = [(a, b, b.numel()) for a, b in pairs if a is not None and b is not None and a is not b]
    if jobs:
        rows, columns = len(jobs[0][0]), max(job[2] for job in jobs)
        wide = LANES if columns > 32 * LANES else 8  # the more columns, the fewer rows there are
        shape = LANES * STEPS // wide, wide
        launch(_sum_rows, math.ceil(columns / wide), *jobs[0], tuple(jobs[1:]), rows, *shape)
