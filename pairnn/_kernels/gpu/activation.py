"""|z|, sgn z and the activations, over the whole range of a float. `NAME` tells them apart.

With z = r u, a gradient g has the part dot(u, g) along z and the part dot(i u, g) across it.
`p` holds an activation's two numbers: constants, or the parameters of each value's channel.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launching import launch
from .tiles import (
    LANES,
    STEPS,
    load_pairs,
    over_lanes,
    over_steps,
    own_block,
    own_channels,
    own_share,
    per_lane,
    size,
    store_pairs,
    sum_rows,
    tile,
    tiling,
)

TILE = LANES * STEPS


@triton.jit
def _polar(z):
    """r, u, and two factors of 1 / r, which might overflow as one. At zero all give 0."""
    # Where the squares would overflow or vanish, scale by a power of two, which is exact.
    size = tl.abs(z[0]) + tl.abs(z[1])
    large, small = size > 2.0**40, size < 2.0**-40
    scale = tl.where(large, 2.0**-80, tl.where(small, 2.0**100, 1.0))
    re, im = z[0] * scale, z[1] * scale
    length = tl.sqrt(re * re + im * im)
    inverse = tl.where(length == 0, 0.0, 1 / length)
    r = length * tl.where(large, 2.0**80, tl.where(small, 2.0**-100, 1.0))
    return r, (re * inverse, im * inverse), inverse, scale


@triton.jit
def _radial(r, p, NAME: tl.constexpr):
    """For the activations f(r) u: f, its slope, and the slope that is taken at z = 0."""
    if NAME == "sgn":
        f, slope, at_zero = 1.0, 0.0, 0.0
    elif NAME == "modrelu":
        off = r + p[0] <= 0
        f, slope, at_zero = tl.where(off, 0.0, r + p[0]), tl.where(off, 0.0, 1.0), 0.0
    elif NAME == "siglog":
        gain = 1 / (p[0] + r / p[1])
        f, slope, at_zero = r * gain, p[0] * gain * gain, gain
    else:
        tl.static_assert(NAME == "ratio_mask")
        # For small r the quotient for tanh r cancels, and its series is exact to rounding.
        e, q = tl.exp(-2 * r), r * r
        series = r * (1 + q * (-1 / 3 + q * (2 / 15 + q * (-17 / 315 + q * (62 / 2835)))))
        f = p[0] * tl.where(r < 0.3, series, (1 - e) / (1 + e))
        slope, at_zero = p[0] * 4 * e / ((1 + e) * (1 + e)), p[0]
    return f, slope, at_zero


@triton.jit
def _value(z, p, NAME: tl.constexpr):
    r, u, _, _ = _polar(z)
    if NAME == "cardioid":
        y = z[0] * (0.5 + 0.5 * u[0]), z[1] * (0.5 + 0.5 * u[0])
    elif NAME == "zrelu":
        off = (z[0] < 0) | (z[1] < 0)
        y = tl.where(off, 0.0, z[0]), tl.where(off, 0.0, z[1])
    elif NAME == "cprelu":
        y = tl.where(z[0] > 0, z[0], z[0] * p[0]), tl.where(z[1] > 0, z[1], z[1] * p[1])
    else:
        f = _radial(r, p, NAME)[0]
        y = f * u[0], f * u[1]
    return y


@triton.jit
def _gradients(g, z, p, NAME: tl.constexpr):
    """Those of z, and of the parameters if there are any."""
    r, u, inverse, scale = _polar(z)
    along, across = u[0] * g[0] + u[1] * g[1], u[0] * g[1] - u[1] * g[0]
    d_p = 0.0, 0.0
    if NAME == "cardioid":
        gain, turn = 0.5 + 0.5 * u[0], 0.5 * u[1] * along
        d_z = gain * g[0] + turn * u[1], gain * g[1] - turn * u[0]
    elif NAME == "zrelu":
        off = (z[0] < 0) | (z[1] < 0)
        d_z = tl.where(off, 0.0, g[0]), tl.where(off, 0.0, g[1])
    elif NAME == "cprelu":
        d_z = tl.where(z[0] > 0, g[0], g[0] * p[0]), tl.where(z[1] > 0, g[1], g[1] * p[1])
        d_p = tl.where(z[0] > 0, 0.0, g[0] * z[0]), tl.where(z[1] > 0, 0.0, g[1] * z[1])
    else:
        f, slope, at_zero = _radial(r, p, NAME)
        along = tl.where(slope == 0, 0.0, along * slope)
        across = across * (f * inverse) * scale
        d_z = (
            tl.where(r == 0, at_zero * g[0], along * u[0] - across * u[1]),
            tl.where(r == 0, at_zero * g[1], along * u[1] + across * u[0]),
        )
        d_p = along, 0.0
    return d_z, d_p


@triton.jit
def _pointwise(x, y, count, p, NAME: tl.constexpr, TILE: tl.constexpr):
    at = own_block(TILE)
    z = load_pairs(x, at, at < count)
    if NAME == "abs":
        tl.store(y + at, _polar(z)[0], at < count)
    else:
        store_pairs(y, at, at < count, _value(z, p, NAME))


@triton.jit
def _pointwise_backward(grad, x, d_x, count, p, NAME: tl.constexpr, TILE: tl.constexpr):
    at = own_block(TILE)
    z = load_pairs(x, at, at < count)
    if NAME == "abs":
        u, g = _polar(z)[1], tl.load(grad + at, at < count, 0.0).to(tl.float32)
        d_z = g * u[0], g * u[1]
    else:
        d_z = _gradients(load_pairs(grad, at, at < count), z, p, NAME)[0]
    store_pairs(d_x, at, at < count, d_z)


@triton.jit
def _parameters(values, channel, exists, SIZE: tl.constexpr):
    at = values + SIZE * channel
    first, last = tl.load(at, exists, 0.0), tl.load(at + SIZE - 1, exists, 0.0)
    return first.to(tl.float32), last.to(tl.float32)


@triton.jit
def _by_channel(x, values, y, t, NAME: tl.constexpr, SIZE: tl.constexpr):
    sample, split, channel, exists = own_share(t)
    p = _parameters(values, channel, exists, SIZE)
    for number in range(split, size(t.tiles), size(t.splits)):
        _, at, inside = tile(t, sample, channel, exists, number)
        store_pairs(y, at, inside, _value(load_pairs(x, at, inside), p, NAME))


@triton.jit
def _by_channel_backward(grad, x, values, d_x, terms, t, NAME: tl.constexpr, SIZE: tl.constexpr):
    sample, split, channel, exists = own_share(t)
    p = _parameters(values, channel, exists, SIZE)
    sums = per_lane(t, 0, tl.float32), per_lane(t, 0, tl.float32)
    for number in range(split, size(t.tiles), size(t.splits)):
        _, at, inside = tile(t, sample, channel, exists, number)
        d_z, d_p = _gradients(load_pairs(grad, at, inside), load_pairs(x, at, inside), p, NAME)
        store_pairs(d_x, at, inside, d_z)
        sums = sums[0] + over_steps(d_p[0]), sums[1] + over_steps(d_p[SIZE - 1])
    own, real = own_channels(t)
    for i in tl.static_range(SIZE):
        place = (split * size(t.channels) + own) * SIZE + i
        tl.store(terms + place, over_lanes(t, sums[i]), real)


def pointwise(x: Tensor, y: Tensor, name: str, p: tuple[float, float]) -> None:
    count = x.numel() // 2
    launch(_pointwise, math.ceil(count / TILE), x, y, count, p, name, TILE)


def pointwise_backward(
    grad: Tensor, x: Tensor, d_x: Tensor, name: str, p: tuple[float, float]
) -> None:
    count = x.numel() // 2
    launch(_pointwise_backward, math.ceil(count / TILE), grad, x, d_x, count, p, name, TILE)


def by_channel(x: Tensor, values: Tensor, y: Tensor, name: str, runs: tuple[int, int, int]) -> None:
    """`runs` is x as (outer, channels, inner)."""
    programs, t = tiling(1, *runs, False)
    launch(_by_channel, programs, x, values, y, t, name, values.numel() // t.channels)


def by_channel_backward(
    grad: Tensor,
    x: Tensor,
    values: Tensor,
    gradients: tuple[Tensor, Tensor],
    name: str,
    runs: tuple[int, int, int],
) -> None:
    (programs, t), (d_x, d_values) = tiling(1, *runs, False), gradients
    terms = x.new_empty((t.splits, values.numel()), dtype=torch.float32)
    each = values.numel() // t.channels
    launch(_by_channel_backward, programs, grad, x, values, d_x, terms, t, name, each)
    sum_rows((terms, d_values))
