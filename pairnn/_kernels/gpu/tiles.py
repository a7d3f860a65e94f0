"""How programs share out a dense tensor of pairs, and how they load, store and sum its values.

A complex value is a tuple (re, im) of float32 blocks. Offsets count pairs, in 64 bits.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .launching import launch

TILE = 1024
"""The values that a program holds at once: eight for each thread of four warps."""

PROGRAMS = 1024
"""Enough to fill a large card several times over. Beyond that, a program takes several tiles."""


class Tiling(NamedTuple):
    """Samples of `depth` planes, each `(channels, positions)` in memory, or the reverse if `LAST`.

    A block of one sample's channels is cut into `tiles`, which `splits` programs take in turn. A
    tile has the axes of a plane in the same order, so that a warp reads adjacent pairs. Planes too
    small to fill a tile are `JOINED`: its positions run on from one to the next.
    """

    samples: int
    depth: int
    channels: int
    positions: int
    tiles: int
    splits: int
    LAST: Any
    JOINED: Any
    CHANNELS: Any
    POSITIONS: Any


def block(size: int, most: int) -> int:
    """The least power of two that holds `size`, or else `most`."""
    return max(min(1 << (size - 1).bit_length(), most), 1)


def tiling(
    samples: int, depth: int, channels: int, positions: int, last: bool
) -> tuple[int, Tiling]:
    """The count of programs, and their tiling."""
    if last or (depth > 1 and 1 in (channels, positions)):  # where the two orders are the same
        last, depth, positions = True, 1, depth * positions
        wide = block(channels, min(64, TILE))
    else:
        wide = block(channels, TILE // block(positions, TILE))
    joined = depth > 1 and channels * positions < TILE // 2
    planes, length = (1, depth * positions) if joined else (depth, positions)
    long = block(length, TILE // wide)
    blocks, tiles = samples * math.ceil(channels / wide), planes * math.ceil(length / long)
    splits = min(tiles, math.ceil(PROGRAMS / blocks))
    constants = map(tl.constexpr, (last, joined, wide, long))
    return blocks * splits, Tiling(samples, depth, channels, positions, tiles, splits, *constants)


@triton.jit
def own_block(SIZE: tl.constexpr):
    return tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def own_share(t):
    """This program's sample, its first tile, and its channels."""
    number, blocks = tl.program_id(0).to(tl.int64), (t.channels - 1) // t.CHANNELS + 1
    channel = number % blocks * t.CHANNELS + tl.arange(0, t.CHANNELS)
    channel = tl.expand_dims(channel, 0 if t.LAST else 1)
    return number // blocks // t.splits, number // blocks % t.splits, channel


@triton.jit
def offsets(t, plane, channel, position, positions):
    if t.LAST:
        at = (plane * positions + position) * t.channels + channel
    else:
        at = (plane * t.channels + channel) * positions + position
    return at


@triton.jit
def tile(t, sample, channel, number):
    """A tile's positions, the offsets of its values, and which of those exist."""
    step = tl.expand_dims(tl.arange(0, t.POSITIONS).to(tl.int64), 1 if t.LAST else 0)
    if t.JOINED:
        place = number * t.POSITIONS + step
        plane, position = place // t.positions, place % t.positions
        exists = plane < t.depth
    else:
        in_a_plane = t.tiles // t.depth
        plane, position = number // in_a_plane, number % in_a_plane * t.POSITIONS + step
        exists = position < t.positions
    at = offsets(t, sample * t.depth + plane, channel, position, t.positions)
    return position, at, (channel < t.channels) & exists


@triton.jit
def blank(t, dtype: tl.constexpr):
    """A tile of zeros."""
    if t.LAST:
        zeros = tl.full((t.POSITIONS, t.CHANNELS), 0, dtype)
    else:
        zeros = tl.full((t.CHANNELS, t.POSITIONS), 0, dtype)
    return zeros


@triton.jit
def over_positions(t, values):
    return tl.sum(values, 0 if t.LAST else 1, keep_dims=True)


@triton.jit
def load_pairs(x, at, inside):
    """Both parts in one access. Outside they are zero."""
    both = x + 2 * tl.expand_dims(at, -1) + tl.arange(0, 2)
    return tl.split(tl.load(both, tl.expand_dims(inside, -1), 0.0).to(tl.float32))


@triton.jit
def store_pairs(x, at, inside, z):
    both = x + 2 * tl.expand_dims(at, -1) + tl.arange(0, 2)
    tl.store(both, tl.join(z[0], z[1]).to(tl.float32), tl.expand_dims(inside, -1))


@triton.jit
def _sum_columns(terms, total, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    column = own_block(COLUMNS)
    sums = tl.full((ROWS, COLUMNS), 0, tl.float64)
    for first in range(0, rows, ROWS):
        row = first + tl.arange(0, ROWS).to(tl.int64)[:, None]
        inside = (row < rows) & (column < columns)
        sums += tl.load(terms + row * columns + column, inside, 0.0).to(tl.float64)
    tl.store(total + column, tl.sum(sums, 0).to(tl.float32), column < columns)


@triton.jit
def _sum_rows(terms, total, columns, others, rows, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    _sum_columns(terms, total, rows, columns, ROWS, COLUMNS)
    for i in tl.static_range(len(others)):
        _sum_columns(others[i][0], others[i][1], rows, others[i][2], ROWS, COLUMNS)


def sum_rows(*pairs: tuple[Tensor | None, Tensor | None]) -> None:
    """The second stage of sums: for each `(terms, total)` given, add up the rows of `terms`."""
    jobs = [(a, b, b.numel()) for a, b in pairs if a is not None and b is not None and a is not b]
    if jobs:
        rows, columns = len(jobs[0][0]), max(job[2] for job in jobs)
        tall = block(rows, TILE // 8)
        wide = block(columns, TILE // tall)
        launch(_sum_rows, math.ceil(columns / wide), *jobs[0], tuple(jobs[1:]), rows, tall, wide)
