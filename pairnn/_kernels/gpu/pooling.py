"""Max pooling by magnitude. Both passes gather, so each result has one writer.

Each thread walks the windows of a few outputs. Where windows are few and large, programs share out
the taps of each instead, and a second kernel chooses among their winners.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .launching import disguised, launch
from .tiles import (
    by_channel,
    load,
    load_pairs,
    offsets,
    own_block,
    own_channels,
    own_share,
    size,
    store,
    store_pairs,
    tile,
    tiling,
)

STEPS = 4
MOST_TAPS = 16
"""A window with no more than these is never shared out."""

_NOWHERE = tl.constexpr(2**62)


class Axis(NamedTuple):
    input: int
    output: int
    taps: int  # of the longest window
    reach: int  # the most windows that one input lies in
    stride: int = 1
    padding: int = 0
    dilation: int = 1


class Planes(NamedTuple):
    inputs: int  # the positions in one
    outputs: int
    ADAPTIVE: Any
    INDEX: Any  # the type of a position: 32 bits if that holds it, since they divide far faster


_MISSING = Axis._make(tl.constexpr(disguised(n)) for n in Axis(1, 1, 1, 1))


@triton.jit
def _unravel(number, second, third):
    row = number // size(third)
    return row // size(second), row % size(second), number % size(third)


@triton.jit
def _window(axis, place, p):
    """Where the window of an output begins and ends."""
    if p.ADAPTIVE:
        begin = place * size(axis.input) // size(axis.output)
        end = ((place + 1) * size(axis.input) - 1) // size(axis.output) + 1
    else:
        begin, end = place * size(axis.stride) - size(axis.padding), size(axis.input)
    return begin, end


@triton.jit
def _windows(output, d, h, w, p):
    place = _unravel(output.to(p.INDEX), h.output, w.output)
    return _window(d, place[0], p), _window(h, place[1], p), _window(w, place[2], p)


@triton.jit
def _first_window(axis, place, p):
    """The first output whose window may hold an input."""
    if p.ADAPTIVE:
        first = place * size(axis.output) // size(axis.input)
    else:
        lowest = place + size(axis.padding) - (size(axis.taps) - 1) * size(axis.dilation)
        first = (tl.maximum(lowest, 0) + size(axis.stride) - 1) // size(axis.stride)
    return first


@triton.jit
def _tap(axis, window, step):
    """Its place on one axis, and whether the window has it."""
    place = window[0] + step * size(axis.dilation)
    return place, (place >= 0) & (place < window[1])


@triton.jit
def _square(bits):
    """A float's square is `square * 4**exponent`, up to a constant. No bit is lost."""
    exponent = tl.maximum(bits >> 23, 1)
    digits = ((bits - ((exponent - 1) << 23)) << 3).to(tl.int64)
    return digits * digits, exponent


@triton.jit
def _rank(z, source):
    """An integer that sorts as re^2 + im^2 does, to the digits of float64 and without overflow.

    As in torch, a NaN beats every number and all NaNs before it.
    """
    re = z[0].to(tl.int32, bitcast=True) & 0x7FFFFFFF
    im = z[1].to(tl.int32, bitcast=True) & 0x7FFFFFFF
    larger = tl.maximum(re, im)
    power, exponent = _square(larger)
    rest, lower = _square(tl.minimum(re, im))
    power += rest >> tl.minimum(2 * (exponent - lower), 63).to(tl.int64)
    carry = power >> 54  # 0 or 1
    rank = ((exponent + carry) << 54) + (power >> (carry + carry))
    beyond = tl.where(larger > 0x7F800000, source + 1, 0).to(tl.int64) + (257 << 54)
    return tl.where(larger < 0x7F800000, rank, beyond)


@triton.jit
def _contest(x, t, p, sample, channel, source, within, best, index):
    """The best rank and its index after one more tap. The first of equals wins."""
    rank = _rank(load_pairs(x, offsets(t, sample, channel, source, size(p.inputs)), within), source)
    wins = within & (rank > best)
    return tl.where(wins, rank, best), tl.where(wins, source, index)


@triton.jit
def _max_pool(x, y, indices, t, d, h, w, p):
    sample, split, channel, exists = own_share(t)
    for number in range(split, size(t.tiles), size(t.splits)):
        position, at, inside = tile(t, sample, channel, exists, number)
        windows = _windows(position, d, h, w, p)
        best, index = tl.full(at.shape, -1, tl.int64), tl.full(at.shape, 0, p.INDEX)
        for a in range(size(d.taps)):
            i, in_d = _tap(d, windows[0], a)
            for b in range(size(h.taps)):
                j, in_h = _tap(h, windows[1], b)
                row, in_row = (i * size(h.input) + j) * size(w.input), inside & in_d & in_h
                for c in range(size(w.taps)):
                    k, in_w = _tap(w, windows[2], c)
                    best, index = _contest(
                        x, t, p, sample, channel, row + k, in_row & in_w, best, index
                    )
        winner = load_pairs(x, offsets(t, sample, channel, index, size(p.inputs)), best >= 0)
        store_pairs(y, at, inside, winner)
        store(indices, at, inside, index)


@triton.jit
def _first_best(ranks, indices):
    """Over the first axis."""
    best = tl.max(ranks, 0)
    return best, tl.min(tl.where(ranks == best[None, :], indices.to(tl.int64), _NOWHERE), 0)


@triton.jit
def _search(x, winners, t, d, h, w, p):
    """In this tiling a sample is one window, and a position is a tap."""
    window, split, channel, exists = own_share(t)
    sample, output = window // size(p.outputs), window % size(p.outputs)
    windows = _windows(output, d, h, w, p)
    best = tl.full((t.STEPS, t.CHANNELS * t.SLOTS), -1, tl.int64)
    index = tl.full(best.shape, 0, p.INDEX)
    for number in range(split, size(t.tiles), size(t.splits)):
        tap, _, inside = tile(t, window, channel, exists, number)
        step = _unravel(tap.to(p.INDEX), h.taps, w.taps)
        i, in_d = _tap(d, windows[0], step[0])
        j, in_h = _tap(h, windows[1], step[1])
        k, in_w = _tap(w, windows[2], step[2])
        source, within = (i * size(h.input) + j) * size(w.input) + k, inside & in_d & in_h & in_w
        best, index = _contest(x, t, p, sample, channel, source, within, best, index)
    of_lane = _first_best(best, index)
    rank, first = _first_best(by_channel(t, of_lane[0]), by_channel(t, of_lane[1]))
    own, real = own_channels(t)
    at = offsets(t, sample, own, output, size(p.outputs))
    at = 2 * (split * tl.cast(size(t.samples), tl.int64) * size(t.channels) + at)
    tl.store(winners + at, rank, real)
    tl.store(winners + at + 1, first, real)


@triton.jit
def _choose(x, winners, y, indices, t, p, OUTPUTS: tl.constexpr, SPLITS: tl.constexpr):
    """`winners` is (split, output, 2): a rank and an index."""
    at, channels, outputs = own_block(OUTPUTS), size(t.channels), size(p.outputs)
    count = tl.cast(size(t.samples), tl.int64) * channels
    best = tl.full((SPLITS, OUTPUTS), -1, tl.int64)
    index = tl.full((SPLITS, OUTPUTS), 0, tl.int64)
    for first in range(0, size(t.splits), SPLITS):
        split = first + tl.arange(0, SPLITS)[:, None]
        place, inside = 2 * (split * count + at), (split < size(t.splits)) & (at < count)
        rank, source = load(winners, place, inside, -1), load(winners + 1, place, inside, 0)
        wins = (rank > best) | ((rank == best) & (source < index))
        best, index = tl.where(wins, rank, best), tl.where(wins, source, index)
    top, winner = _first_best(best, index)
    sample, channel = at // channels // outputs, (at if t.LAST else at // outputs) % channels
    z = load_pairs(x, offsets(t, sample, channel, winner, size(p.inputs)), top >= 0)
    store_pairs(y, at, at < count, z)
    tl.store(indices + at, winner, at < count)


@triton.jit
def _max_pool_backward(grad, indices, d_x, t, d, h, w, p):
    sample, split, channel, exists = own_share(t)
    for number in range(split, size(t.tiles), size(t.splits)):
        position, at, inside = tile(t, sample, channel, exists, number)
        place = _unravel(position.to(p.INDEX), h.input, w.input)
        d0, h0 = _first_window(d, place[0], p), _first_window(h, place[1], p)
        w0 = _first_window(w, place[2], p)
        re, im = tl.full(at.shape, 0, tl.float32), tl.full(at.shape, 0, tl.float32)
        for a in range(size(d.reach)):
            for b in range(size(h.reach)):
                row = ((d0 + a) * size(h.output) + h0 + b) * size(w.output) + w0
                in_row = inside & (d0 + a < size(d.output)) & (h0 + b < size(h.output))
                for c in range(size(w.reach)):
                    source = offsets(t, sample, channel, row + c, size(p.outputs))
                    winner = load(indices, source, in_row & (w0 + c < size(w.output)), -1)
                    g = load_pairs(grad, source, winner == position)
                    re, im = re + g[0], im + g[1]
        store_pairs(d_x, at, inside, (re, im))


def _geometry(
    input: Sequence[int], output: Sequence[int], window: list[int]
) -> tuple[list[Axis], Planes]:
    """The spatial axes, from the two shapes."""
    axes = []
    for i, (n, m) in enumerate(zip(input[2:-1], output[2:-1], strict=True)):
        if window:
            taps, stride, padding, dilation = window[4 * i : 4 * i + 4]
            reach = (taps - 1) * dilation // stride + 1
            axes.append(Axis(n, m, taps, reach, stride, padding, dilation))
        else:
            uneven = n % m > 0
            axes.append(Axis(n, m, math.ceil(n / m) + uneven, math.ceil(m / n) + uneven))
    counts = math.prod(input[2:-1]), math.prod(output[2:-1])
    largest = max(*counts, *(window or [axis.input * axis.output for axis in axes]))
    index = tl.int32 if largest < 2**29 else tl.int64
    return axes, Planes(*counts, tl.constexpr(not window), tl.constexpr(index))


def _three(axes: list[Axis]) -> list[Axis]:
    return [_MISSING] * (3 - len(axes)) + axes


def max_pool(
    x: Tensor, y: Tensor, indices: Tensor, shape: Sequence[int], window: list[int], last: bool
) -> None:
    """`x` is dense, and `shape` is the one that it had before."""
    axes, p = _geometry(shape, y.shape, window)
    taps = math.prod(axis.taps for axis in axes)
    if taps <= max(p.outputs, MOST_TAPS):
        programs, t = tiling(shape[0], 1, shape[1], p.outputs, last, STEPS)
        launch(_max_pool, programs, x, y, indices, t, *_three(axes), p)
        return
    programs, t = tiling(shape[0] * p.outputs, 1, shape[1], taps, last, STEPS)
    winners = x.new_empty((t.splits, indices.numel(), 2), dtype=torch.int64)
    launch(_search, programs, x, winners, t, *_three(axes), p)
    together = tiles.LANES // 4
    programs = math.ceil(indices.numel() / together)
    launch(_choose, programs, x, winners, y, indices, t, p, together, 16)


def max_pool_backward(
    grad: Tensor, indices: Tensor, d_x: Tensor, shape: Sequence[int], window: list[int], last: bool
) -> None:
    axes, p = _geometry(d_x.shape, shape, window)
    programs, t = tiling(shape[0], 1, shape[1], p.inputs, last, STEPS)
    launch(_max_pool_backward, programs, grad, indices, d_x, t, *_three(axes), p)
