"""The kernels of every norm. Each pass sums tiles, finishes the sums of each set, and then writes.

A set is the values that share statistics: `width` adjacent channels of one sample. A layer norm's
rows count as channels, and its parameters go `BY_POSITION`. Partial sums are laid out as
(field, sample, channel, split), and what is kept of each set as (field, set).
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .tiles import (
    blank,
    load_pairs,
    offsets,
    over_positions,
    own_block,
    own_share,
    store_pairs,
    tile,
)
from .whitening import (
    add_outer,
    at_least,
    gain_of,
    load_matrix,
    store_matrix,
    times,
    transposed_times,
    twice_covariance_gradient,
)

MEAN, COVARIANCE, GAIN = tl.constexpr(0), tl.constexpr(2), tl.constexpr(5)
"""Where each begins among the eight float64 fields that are saved for a set."""


class Norm(NamedTuple):
    sets: int
    width: int
    population: int  # the count of values in a set
    eps: float
    SIZE: Any
    CRELU: Any
    CENTRED: Any
    BY_POSITION: Any
    SETS: Any  # With the next two, the block of partial sums that one program finishes.
    WIDTH: Any
    SPLITS: Any


@triton.jit
def _load_fields(table, n, set, inside, FIRST: tl.constexpr, COUNT: tl.constexpr):
    fields = ()
    for i in tl.static_range(FIRST, FIRST + COUNT):
        field = tl.load(table + i * tl.cast(n.sets, tl.int64) + set, inside, 0.0)
        fields += (field,)  # type: ignore[assignment]
    return fields


@triton.jit
def _store_fields(table, n, set, fields):
    for i in tl.static_range(len(fields)):
        tl.store(table + i * tl.cast(n.sets, tl.int64) + set, fields[i], set < n.sets)


@triton.jit
def _store_partials(partials, t, sample, split, channel, sums):
    for i in tl.static_range(len(sums)):
        at = ((sample + i * t.samples) * t.channels + channel) * t.splits + split
        tl.store(partials + at, over_positions(t, sums[i]), channel < t.channels)


@triton.jit
def _load_partials(partials, t, n, set, first, COUNT: tl.constexpr):
    """The sums of some channels of each set, `(sets, channels)`, and those channels' numbers."""
    member, split = first + tl.arange(0, n.WIDTH)[None, :], tl.arange(0, n.SPLITS)
    row, inside = set[:, None] * n.width + member, (set[:, None] < n.sets) & (member < n.width)
    sums = ()
    for i in tl.static_range(COUNT):
        at = (i * tl.cast(n.sets, tl.int64) * n.width + row[:, :, None]) * t.splits + split
        terms = tl.load(partials + at, inside[:, :, None] & (split < t.splits), 0.0)
        sums += (tl.sum(terms.to(tl.float64), 2),)  # type: ignore[assignment]
    return sums, row, inside


@triton.jit
def _origin(x, t, n, set, inside):
    """A set's first value. About it, one pass in float64 gives the covariance."""
    row = set * n.width
    at = offsets(t, row // t.channels * t.depth, row % t.channels, 0, t.positions)
    re, im = load_pairs(x, at, inside & n.CENTRED)
    return re.to(tl.float64), im.to(tl.float64)


@triton.jit
def _whitening(saved, n, set, inside):
    """A set's mean as two float32 terms, and its gain."""
    re, im = _load_fields(saved, n, set, inside, MEAN, 2)
    a, b, d = _load_fields(saved, n, set, inside, GAIN, 3)
    shift = re.to(tl.float32), im.to(tl.float32)
    rest = (re - shift[0]).to(tl.float32), (im - shift[1]).to(tl.float32)
    return (shift, rest), (a.to(tl.float32), b.to(tl.float32), b.to(tl.float32), d.to(tl.float32))


@triton.jit
def _centred(x, at, inside, mean):
    re, im = load_pairs(x, at, inside)
    return re - mean[0][0] - mean[1][0], im - mean[0][1] - mean[1][1]


@triton.jit
def _affine(weight, bias, n, index, count):
    b = 0.0, 0.0
    if bias is not None:
        b = load_pairs(bias, index, index < count)
    return load_matrix(weight, index, index < count, n.SIZE), b


@triton.jit
def _output(u, gain, affine):
    re, im = times(affine[0], times(gain, u))
    return re + affine[1][0], im + affine[1][1]


@triton.jit
def _incoming(grad, at, inside, n, u, gain, affine):
    """The gradient before the CReLU, whose mask is found again."""
    g = load_pairs(grad, at, inside)
    if n.CRELU:
        re, im = _output(u, gain, affine)
        g = tl.where(re <= 0, 0.0, g[0]), tl.where(im <= 0, 0.0, g[1])
    return g


@triton.jit
def _outgoing(g, u, gain, w, feedback):
    """The gradient of x. What reaches it through the statistics is slope u + drift."""
    re, im = times(gain, transposed_times(w, g))
    if feedback is not None:
        rr, ri, ii, drift_re, drift_im = feedback
        re, im = re + (rr * u[0] + ri * u[1] + drift_re), im + (ri * u[0] + ii * u[1] + drift_im)
    return re, im


@triton.jit
def _save(saved, n, set, mean, v):
    _store_fields(saved, n, set, mean + v + gain_of(v, n.eps, n.SIZE))


@triton.jit
def moments(x, partials, t, n):
    sample, split, channel = own_share(t)
    origin = _origin(x, t, n, (sample * t.channels + channel) // n.width, channel < t.channels)
    zero = blank(t, tl.float64)
    r, i, rr, ri, ii = zero, zero, zero, zero, zero
    for number in range(split, t.tiles, t.splits):
        _, at, inside = tile(t, sample, channel, number)
        z = load_pairs(x, at, inside)
        re, im = tl.where(inside, z[0] - origin[0], 0.0), tl.where(inside, z[1] - origin[1], 0.0)
        r, i, rr, ri, ii = r + re, i + im, rr + re * re, ri + re * im, ii + im * im
    _store_partials(partials, t, sample, split, channel, (r, i, rr, ri, ii))


@triton.jit
def statistics(x, partials, saved, mean, variance, t, n):
    set, zero = own_block(n.SETS), tl.full((n.SETS, n.WIDTH), 0, tl.float64)
    r, i, rr, ri, ii = zero, zero, zero, zero, zero
    for first in range(0, n.width, n.WIDTH):
        s = _load_partials(partials, t, n, set, first, 5)[0]
        r, i, rr, ri, ii = r + s[0], i + s[1], rr + s[2], ri + s[3], ii + s[4]
    re, im = tl.sum(r, 1) / n.population, tl.sum(i, 1) / n.population
    if not n.CENTRED:
        re, im = tl.zeros_like(re), tl.zeros_like(im)
    v = (
        at_least(tl.sum(rr, 1) / n.population - re * re, 0.0),
        tl.sum(ri, 1) / n.population - re * im,
        at_least(tl.sum(ii, 1) / n.population - im * im, 0.0),
    )
    origin = _origin(x, t, n, set, set < n.sets)
    centre = origin[0] + re, origin[1] + im
    _save(saved, n, set, centre, v)
    store_pairs(mean, set, set < n.sets, centre)
    store_matrix(variance, set, set < n.sets, (v[0], v[1], v[1], v[2]), n.SIZE)


@triton.jit
def given_statistics(mean, variance, saved, n):
    set = own_block(n.SETS)
    re, im = load_pairs(mean, set, set < n.sets)
    a, b, _, d = load_matrix(variance, set, set < n.sets, n.SIZE)
    zero = tl.full((n.SETS,), 0, tl.float64)
    # A circular variance is the trace, so it counts once.
    _save(saved, n, set, (zero + re, zero + im), (zero + a, zero + b, zero + d * (n.SIZE > 1)))


@triton.jit
def normalise(x, weight, bias, saved, y, t, n):
    sample, split, channel = own_share(t)
    set = (sample * t.channels + channel) // n.width
    mean, gain = _whitening(saved, n, set, channel < t.channels)
    fixed = None if n.BY_POSITION else _affine(weight, bias, n, channel, t.channels)
    for number in range(split, t.tiles, t.splits):
        position, at, inside = tile(t, sample, channel, number)
        affine = _affine(weight, bias, n, position, t.positions) if n.BY_POSITION else fixed
        re, im = _output(_centred(x, at, inside, mean), gain, affine)
        if n.CRELU:
            re, im = at_least(re, 0.0), at_least(im, 0.0)
        store_pairs(y, at, inside, (re, im))


@triton.jit
def correlations(grad, x, weight, bias, saved, partials, t, n):
    """The sums of g and g (x - mean)^T. Weights by position are applied first; others can wait."""
    sample, split, channel = own_share(t)
    set = (sample * t.channels + channel) // n.width
    mean, gain = _whitening(saved, n, set, channel < t.channels)
    affine = _affine(weight, bias, n, channel, t.channels) if n.CRELU else None
    zero = blank(t, tl.float32), blank(t, tl.float32)
    sums = zero, zero, zero
    for number in range(split, t.tiles, t.splits):
        position, at, inside = tile(t, sample, channel, number)
        u = _centred(x, at, inside, mean)
        g = _incoming(grad, at, inside, n, u, gain, affine)
        if n.BY_POSITION:
            g = transposed_times(load_matrix(weight, position, position < t.positions, n.SIZE), g)
        sums = add_outer(sums, g, u)
    _store_partials(partials, t, sample, split, channel, sums[0] + sums[1] + sums[2])


@triton.jit
def finish_gradients(partials, weight, saved, feedback, d_weight, d_bias, t, n):
    """Each set's feedback, and each sample's share in the gradients of its channels' parameters."""
    set, zero = own_block(n.SETS), tl.full((n.SETS, n.WIDTH), 0, tl.float64)
    a, b, d = _load_fields(saved, n, set, set < n.sets, GAIN, 3)
    gain = a[:, None], b[:, None], b[:, None], d[:, None]
    r, i, rr, ir, ri, ii = zero, zero, zero, zero, zero, zero
    for first in range(0, n.width, n.WIDTH):
        s, row, inside = _load_partials(partials, t, n, set, first, 6)
        if d_bias is not None:
            store_pairs(d_bias, row, inside, (s[0], s[1]))
        if d_weight is not None:
            rows = times(gain, (s[2], s[4])) + times(gain, (s[3], s[5]))
            store_matrix(d_weight, row, inside, rows, n.SIZE)
        w = load_matrix(weight, row % t.channels, inside, n.SIZE)
        h = transposed_times(w, (s[0], s[1]))
        by_re, by_im = transposed_times(w, (s[2], s[3])), transposed_times(w, (s[4], s[5]))
        r, i = r + h[0], i + h[1]
        rr, ir, ri, ii = rr + by_re[0], ir + by_re[1], ri + by_im[0], ii + by_im[1]
    if feedback is not None:
        v = _load_fields(saved, n, set, set < n.sets, COVARIANCE, 3)
        d_gain = tl.sum(rr, 1), tl.sum(ri, 1), tl.sum(ir, 1), tl.sum(ii, 1)
        slope = twice_covariance_gradient(v, (a, b, d), d_gain, n.eps, n.SIZE)
        drift = times((a, b, b, d), (tl.sum(r, 1), tl.sum(i, 1)))
        share = 1 / tl.cast(n.population, tl.float64)
        pull = -share if n.CENTRED else 0.0
        slope = slope[0] * share, slope[1] * share, slope[2] * share
        drift = drift[0] * pull, drift[1] * pull
        _store_fields(feedback, n, set, slope + drift)


@triton.jit
def channel_gradient(grad, x, weight, bias, saved, feedback, d_x, t, n):
    sample, split, channel = own_share(t)
    set, exists = (sample * t.channels + channel) // n.width, channel < t.channels
    mean, gain = _whitening(saved, n, set, exists)
    affine = _affine(weight, bias, n, channel, t.channels)
    back = None if feedback is None else _load_fields(feedback, n, set, exists, 0, 5)
    for number in range(split, t.tiles, t.splits):
        _, at, inside = tile(t, sample, channel, number)
        u = _centred(x, at, inside, mean)
        g = _incoming(grad, at, inside, n, u, gain, affine)
        store_pairs(d_x, at, inside, _outgoing(g, u, gain, affine[0], back))


@triton.jit
def row_gradients(grad, x, weight, saved, feedback, d_x, d_weight, d_bias, t, n):
    """A layer norm's. In this tiling the features are the channels, so that rows are summed."""
    sample, split, feature = own_share(t)
    w = load_matrix(weight, feature, feature < t.channels, n.SIZE)
    zero = blank(t, tl.float32), blank(t, tl.float32)
    sums = zero, zero, zero
    for number in range(split, t.tiles, t.splits):
        row, at, inside = tile(t, sample, feature, number)
        mean, gain = _whitening(saved, n, row, row < n.sets)
        u, g = _centred(x, at, inside, mean), load_pairs(grad, at, inside)
        back = _load_fields(feedback, n, row, row < n.sets, 0, 5)
        store_pairs(d_x, at, inside, _outgoing(g, u, gain, w, back))
        sums = add_outer(sums, g, times(gain, u))
    place, exists = split * t.channels + feature, feature < t.channels
    if d_bias is not None:
        total = over_positions(t, sums[0][0]), over_positions(t, sums[0][1])
        store_pairs(d_bias, place, exists, total)
    if d_weight is not None:
        top = over_positions(t, sums[1][0]), over_positions(t, sums[2][0])
        bottom = over_positions(t, sums[1][1]), over_positions(t, sums[2][1])
        store_matrix(d_weight, place, exists, top + bottom, n.SIZE)
