"""Max pooling by magnitude. Both passes gather, so each result has one writer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .launching import launch
from .tiles import blank, load_pairs, offsets, own_share, store_pairs, tile, tiling


class Axis(NamedTuple):
    input: int
    output: int
    taps: int  # of the longest window
    reach: int  # the most windows that one input lies in
    stride: int = 1
    padding: int = 0
    dilation: int = 1


@triton.jit
def _unravel(number, second, third):
    return number // third // second, number // third % second, number % third


@triton.jit
def _window(axis, place, ADAPTIVE: tl.constexpr):
    """Where the window of an output begins and ends."""
    if ADAPTIVE:
        begin = place * axis.input // axis.output
        end = ((place + 1) * axis.input - 1) // axis.output + 1
    else:
        begin, end = place * axis.stride - axis.padding, axis.input
    return begin, end


@triton.jit
def _first_window(axis, place, ADAPTIVE: tl.constexpr):
    """The first output whose window may hold an input."""
    if ADAPTIVE:
        first = place * axis.output // axis.input
    else:
        lowest = tl.maximum(place + axis.padding - (axis.taps - 1) * axis.dilation, 0)
        first = (lowest + axis.stride - 1) // axis.stride
    return first


@triton.jit
def _max_pool(x, y, indices, t, d, h, w, positions, ADAPTIVE: tl.constexpr):
    sample, split, channel = own_share(t)
    for number in range(split, t.tiles, t.splits):
        position, at, inside = tile(t, sample, channel, number)
        place = _unravel(position, h.output, w.output)
        d0, d1 = _window(d, place[0], ADAPTIVE)
        h0, h1 = _window(h, place[1], ADAPTIVE)
        w0, w1 = _window(w, place[2], ADAPTIVE)
        largest, index = blank(t, tl.float64) - 1, blank(t, tl.int64)
        winner = blank(t, tl.float32), blank(t, tl.float32)
        for tap in range(d.taps * h.taps * w.taps):
            step = _unravel(tap, h.taps, w.taps)
            i = d0 + step[0] * d.dilation
            j = h0 + step[1] * h.dilation
            k = w0 + step[2] * w.dilation
            within = inside & ((i >= 0) & (i < d1) & (j >= 0) & (j < h1) & (k >= 0) & (k < w1))
            source = (i * h.input + j) * w.input + k
            z = load_pairs(x, offsets(t, sample, channel, source, positions), within)
            re, im = z[0].to(tl.float64), z[1].to(tl.float64)  # whose squares cannot overflow
            power = re * re + im * im
            # As in torch, the first of equals wins, and a NaN beats all that came before it.
            wins = within & ((power > largest) | (power != power))
            largest, index = tl.where(wins, power, largest), tl.where(wins, source, index)
            winner = tl.where(wins, z[0], winner[0]), tl.where(wins, z[1], winner[1])
        store_pairs(y, at, inside, winner)
        tl.store(indices + at, index, inside)


@triton.jit
def _max_pool_backward(grad, indices, d_x, t, d, h, w, positions, ADAPTIVE: tl.constexpr):
    sample, split, channel = own_share(t)
    for number in range(split, t.tiles, t.splits):
        position, at, inside = tile(t, sample, channel, number)
        place = _unravel(position, h.input, w.input)
        d0 = _first_window(d, place[0], ADAPTIVE)
        h0 = _first_window(h, place[1], ADAPTIVE)
        w0 = _first_window(w, place[2], ADAPTIVE)
        total = blank(t, tl.float32), blank(t, tl.float32)
        for candidate in range(d.reach * h.reach * w.reach):
            step = _unravel(candidate, h.reach, w.reach)
            i, j, k = d0 + step[0], h0 + step[1], w0 + step[2]
            within = inside & ((i < d.output) & (j < h.output) & (k < w.output))
            source = offsets(t, sample, channel, (i * h.output + j) * w.output + k, positions)
            g = load_pairs(grad, source, tl.load(indices + source, within, -1) == position)
            total = total[0] + g[0], total[1] + g[1]
        store_pairs(d_x, at, inside, total)


def _axes(input: Sequence[int], output: Sequence[int], window: list[int]) -> list[Axis]:
    """Three of them, from the two shapes. Those that are missing have size 1."""
    axes = [Axis(1, 1, 1, 1)] * (6 - len(input))
    for i, (n, m) in enumerate(zip(input[2:-1], output[2:-1], strict=True)):
        if window:
            taps, stride, padding, dilation = window[4 * i : 4 * i + 4]
            reach = (taps - 1) * dilation // stride + 1
            axes.append(Axis(n, m, taps, reach, stride, padding, dilation))
        else:
            uneven = n % m > 0
            axes.append(Axis(n, m, math.ceil(n / m) + uneven, math.ceil(m / n) + uneven))
    return axes


def max_pool(
    x: Tensor, y: Tensor, indices: Tensor, shape: Sequence[int], window: list[int], last: bool
) -> None:
    """`x` is dense, and `shape` is the one that it had before."""
    programs, t = tiling(shape[0], 1, shape[1], math.prod(y.shape[2:-1]), last)
    geometry = *_axes(shape, y.shape, window), math.prod(shape[2:-1]), not window
    launch(_max_pool, programs, x, y, indices, t, *geometry)


def max_pool_backward(
    grad: Tensor, indices: Tensor, d_x: Tensor, shape: Sequence[int], window: list[int], last: bool
) -> None:
    programs, t = tiling(shape[0], 1, shape[1], math.prod(d_x.shape[2:-1]), last)
    geometry = *_axes(d_x.shape, shape, window), math.prod(shape[2:-1]), not window
    launch(_max_pool_backward, programs, grad, indices, d_x, t, *geometry)
