"""The kernels of every norm. Each pass sums tiles, finishes the sums of each set, and then writes.

A set is the values that share statistics: `width` adjacent channels of one sample. A layer norm's
rows count as channels, and its parameters go `BY_POSITION`. Partial sums are laid out as
(field, sample, channel, split), and what is kept of each set as (field, set). Only the kernels that
finish sums use float64.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .fixed_point import add_moments, channel_moments, in_float64, no_moments
from .tiles import (
    load,
    load_pairs,
    offsets,
    over_lanes,
    own_block,
    own_channels,
    own_share,
    per_lane,
    size,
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

COVARIANCE, GAIN = tl.constexpr(4), tl.constexpr(7)
"""Where each begins among the ten float64 fields that are saved for a set. The room of the first
four holds eight in float32: the mean, what its rounding left over, and the gain."""


class Norm(NamedTuple):
    sets: int
    width: int
    population: int  # the count of values in a set
    drop: int  # as in fixed_point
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
    fields, sets = (), tl.cast(size(n.sets), tl.int64)
    for i in tl.static_range(FIRST, FIRST + COUNT):
        fields += (load(table + i * sets, set, inside, 0.0),)  # type: ignore[assignment]
    return fields


@triton.jit
def _store_fields(table, n, set, fields, FIRST: tl.constexpr):
    sets = tl.cast(size(n.sets), tl.int64)
    for i in tl.static_range(len(fields)):
        tl.store(table + (FIRST + i) * sets + set, fields[i], set < sets)


@triton.jit
def _set(t, n, sample, channel):
    return sample * (size(t.channels) // size(n.width)) + channel // size(n.width)


@triton.jit
def _no_sums(t):
    zero = per_lane(t, 0, tl.float32)
    return zero, zero, zero, zero, zero, zero


@triton.jit
def _channel_sums(t, sums):
    totals = ()
    for i in tl.static_range(len(sums)):
        totals += (over_lanes(t, sums[i]),)
    return totals


@triton.jit
def _store_partials(partials, t, sample, split, fields):
    channel, exists = own_channels(t)
    row = tl.cast(size(t.channels), tl.int64) * size(t.splits)
    at, field = sample * row + channel * size(t.splits) + split, row * size(t.samples)
    for i in tl.static_range(len(fields)):
        tl.store(partials + i * field + at, fields[i], exists)


@triton.jit
def _load_partials(partials, t, n, set, first, MOMENTS: tl.constexpr):
    """The sums of some channels of each set, `(sets, channels)`, and those channels' numbers."""
    sets, width, splits = size(n.sets), size(n.width), size(t.splits)
    member, field = first + tl.arange(0, n.WIDTH)[None, :], tl.cast(sets, tl.int64) * width * splits
    row, inside = set[:, None] * width + member, (set[:, None] < sets) & (member < width)
    sums, totals = (), ()
    for _ in tl.static_range(5 if MOMENTS else 6):
        sums += (tl.full((n.SETS, n.WIDTH, n.SPLITS), 0, tl.float64),)  # type: ignore[assignment]
    for start in range(0, splits, n.SPLITS):
        split = start + tl.arange(0, n.SPLITS)
        at, exists = row[:, :, None] * splits + split, inside[:, :, None] & (split < splits)
        terms, added = (), ()
        for i in tl.static_range(7 if MOMENTS else 6):
            terms += (load(partials + i * field, at, exists, 0),)  # type: ignore[assignment]
        wide = in_float64(terms, size(n.drop)) if MOMENTS else terms
        for i in tl.static_range(len(sums)):
            added += (sums[i] + wide[i],)  # type: ignore[assignment]
        sums = added
    for j in tl.static_range(len(sums)):
        totals += (tl.sum(sums[j], 2),)  # type: ignore[assignment]
    return totals, row, inside


@triton.jit
def _origin(x, t, n, sample, channel, inside):
    """A point within a set, about which one pass gives the covariance.

    Of two values it takes the parts nearer to zero, so a spectrum's peak never sets the scale.
    """
    plane, positions = sample * size(t.depth), size(t.positions)
    first = channel - channel % size(n.width)
    a = load_pairs(x, offsets(t, plane, first, 0, positions), inside & n.CENTRED)
    b = load_pairs(x, offsets(t, plane, first, positions // 2, positions), inside & n.CENTRED)
    re = tl.where(tl.abs(b[0]) < tl.abs(a[0]), b[0], a[0])
    return re, tl.where(tl.abs(b[1]) < tl.abs(a[1]), b[1], a[1])


@triton.jit
def _whitening(saved, n, set, inside):
    """A set's mean as two terms, and its gain."""
    s = _load_fields(saved.to(tl.pointer_type(tl.float32)), n, set, inside, 0, 7)
    return ((s[0], s[1]), (s[2], s[3])), (s[4], s[5], s[5], s[6])


@triton.jit
def _centred(x, at, inside, mean):
    re, im = load_pairs(x, at, inside)
    return re - mean[0][0] - mean[1][0], im - mean[0][1] - mean[1][1]


@triton.jit
def _affine(weight, bias, n, index, exists):
    b = 0.0, 0.0
    if bias is not None:
        b = load_pairs(bias, index, exists)
    return load_matrix(weight, index, exists, n.SIZE), b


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
    a, b, d = gain_of(v, n.eps, n.SIZE)
    re, im = mean[0].to(tl.float32), mean[1].to(tl.float32)
    narrow = re, im, mean[0] - re, mean[1] - im, a, b, d, tl.zeros_like(re)
    _store_fields(saved.to(tl.pointer_type(tl.float32)), n, set, narrow, 0)
    _store_fields(saved, n, set, (v[0], v[1], v[2], a, b, d), COVARIANCE)


@triton.jit
def moments(x, partials, t, n):
    sample, split, channel, exists = own_share(t)
    origin, drop = _origin(x, t, n, sample, channel, exists), tl.cast(size(n.drop), tl.int64)
    sums, exponents = no_moments(t)
    for number in range(split, size(t.tiles), size(t.splits)):
        _, at, inside = tile(t, sample, channel, exists, number)
        z = load_pairs(x, at, inside)
        sums, exponents = add_moments(sums, exponents, z, origin, inside, drop)
    _store_partials(partials, t, sample, split, channel_moments(t, sums, exponents))


@triton.jit
def statistics(x, partials, saved, mean, variance, t, n):
    set, zero = own_block(n.SETS), tl.full((n.SETS, n.WIDTH), 0, tl.float64)
    r, i, rr, ri, ii = zero, zero, zero, zero, zero
    for first in range(0, size(n.width), n.WIDTH):
        s = _load_partials(partials, t, n, set, first, True)[0]
        r, i, rr, ri, ii = r + s[0], i + s[1], rr + s[2], ri + s[3], ii + s[4]
    share = 1 / tl.cast(size(n.population), tl.float64)
    re, im = tl.sum(r, 1) * share, tl.sum(i, 1) * share
    if not n.CENTRED:
        re, im = tl.zeros_like(re), tl.zeros_like(im)
    v = (
        at_least(tl.sum(rr, 1) * share - re * re, 0.0),
        tl.sum(ri, 1) * share - re * im,
        at_least(tl.sum(ii, 1) * share - im * im, 0.0),
    )
    row, channels = set * size(n.width), size(t.channels)
    origin = _origin(x, t, n, row // channels, row % channels, set < size(n.sets))
    centre = origin[0] + re, origin[1] + im
    _save(saved, n, set, centre, v)
    store_pairs(mean, set, set < size(n.sets), centre)
    store_matrix(variance, set, set < size(n.sets), (v[0], v[1], v[1], v[2]), n.SIZE)


@triton.jit
def given_statistics(mean, variance, saved, n):
    set = own_block(n.SETS)
    re, im = load_pairs(mean, set, set < size(n.sets))
    a, b, _, d = load_matrix(variance, set, set < size(n.sets), n.SIZE)
    zero = tl.full((n.SETS,), 0, tl.float64)
    # A circular variance is the trace, so it counts once.
    _save(saved, n, set, (zero + re, zero + im), (zero + a, zero + b, zero + d * (n.SIZE > 1)))


@triton.jit
def normalise(x, weight, bias, saved, y, t, n):
    sample, split, channel, exists = own_share(t)
    mean, gain = _whitening(saved, n, _set(t, n, sample, channel), exists)
    fixed = None if n.BY_POSITION else _affine(weight, bias, n, channel, exists)
    for number in range(split, size(t.tiles), size(t.splits)):
        position, at, inside = tile(t, sample, channel, exists, number)
        affine = _affine(weight, bias, n, position, inside) if n.BY_POSITION else fixed
        re, im = _output(_centred(x, at, inside, mean), gain, affine)
        if n.CRELU:
            re, im = at_least(re, 0.0), at_least(im, 0.0)
        store_pairs(y, at, inside, (re, im))


@triton.jit
def correlations(grad, x, weight, bias, saved, partials, t, n):
    """The sums of g and g (x - mean)^T. Weights by position are applied first; others can wait."""
    sample, split, channel, exists = own_share(t)
    mean, gain = _whitening(saved, n, _set(t, n, sample, channel), exists)
    affine = _affine(weight, bias, n, channel, exists) if n.CRELU else None
    sums = _no_sums(t)
    for number in range(split, size(t.tiles), size(t.splits)):
        position, at, inside = tile(t, sample, channel, exists, number)
        u = _centred(x, at, inside, mean)
        g = _incoming(grad, at, inside, n, u, gain, affine)
        if n.BY_POSITION:
            g = transposed_times(load_matrix(weight, position, inside, n.SIZE), g)
        sums = add_outer(sums, g, u)
    _store_partials(partials, t, sample, split, _channel_sums(t, sums))


@triton.jit
def finish_gradients(partials, weight, saved, feedback, d_weight, d_bias, t, n):
    """Each set's feedback, and each sample's share in the gradients of its channels' parameters."""
    set, zero = own_block(n.SETS), tl.full((n.SETS, n.WIDTH), 0, tl.float64)
    a, b, d = _load_fields(saved, n, set, set < size(n.sets), GAIN, 3)
    gain = a[:, None], b[:, None], b[:, None], d[:, None]
    r, i, rr, ir, ri, ii = zero, zero, zero, zero, zero, zero
    for first in range(0, size(n.width), n.WIDTH):
        s, row, inside = _load_partials(partials, t, n, set, first, False)
        if d_bias is not None:
            store_pairs(d_bias, row, inside, (s[0], s[1]))
        if d_weight is not None:
            rows = times(gain, (s[2], s[4])) + times(gain, (s[3], s[5]))
            store_matrix(d_weight, row, inside, rows, n.SIZE)
        w = load_matrix(weight, row % size(t.channels), inside, n.SIZE)
        h = transposed_times(w, (s[0], s[1]))
        by_re, by_im = transposed_times(w, (s[2], s[3])), transposed_times(w, (s[4], s[5]))
        r, i = r + h[0], i + h[1]
        rr, ir, ri, ii = rr + by_re[0], ir + by_re[1], ri + by_im[0], ii + by_im[1]
    if feedback is not None:
        v = _load_fields(saved, n, set, set < size(n.sets), COVARIANCE, 3)
        d_gain = tl.sum(rr, 1), tl.sum(ri, 1), tl.sum(ir, 1), tl.sum(ii, 1)
        slope = twice_covariance_gradient(v, (a, b, d), d_gain, n.eps, n.SIZE)
        drift = times((a, b, b, d), (tl.sum(r, 1), tl.sum(i, 1)))
        share = 1 / tl.cast(size(n.population), tl.float64)
        pull = -share if n.CENTRED else 0.0
        slope = slope[0] * share, slope[1] * share, slope[2] * share
        drift = drift[0] * pull, drift[1] * pull
        _store_fields(feedback, n, set, slope + drift, 0)


@triton.jit
def channel_gradient(grad, x, weight, bias, saved, feedback, d_x, t, n):
    sample, split, channel, exists = own_share(t)
    set = _set(t, n, sample, channel)
    mean, gain = _whitening(saved, n, set, exists)
    affine = _affine(weight, bias, n, channel, exists)
    back = None if feedback is None else _load_fields(feedback, n, set, exists, 0, 5)
    for number in range(split, size(t.tiles), size(t.splits)):
        _, at, inside = tile(t, sample, channel, exists, number)
        u = _centred(x, at, inside, mean)
        g = _incoming(grad, at, inside, n, u, gain, affine)
        store_pairs(d_x, at, inside, _outgoing(g, u, gain, affine[0], back))


@triton.jit
def row_gradients(grad, x, weight, saved, feedback, d_x, d_weight, d_bias, t, n):
    """A layer norm's. In this tiling the features are the channels, so that rows are summed."""
    sample, split, feature, exists = own_share(t)
    w = load_matrix(weight, feature, exists, n.SIZE)
    sums = _no_sums(t)
    for number in range(split, size(t.tiles), size(t.splits)):
        row, at, inside = tile(t, sample, feature, exists, number)
        mean, gain = _whitening(saved, n, row, inside)
        u, g = _centred(x, at, inside, mean), load_pairs(grad, at, inside)
        back = _load_fields(feedback, n, row, inside, 0, 5)
        store_pairs(d_x, at, inside, _outgoing(g, u, gain, w, back))
        sums = add_outer(sums, g, times(gain, u))
    own, real = own_channels(t)
    place, s = split * size(t.channels) + own, _channel_sums(t, sums)
    if d_bias is not None:
        store_pairs(d_bias, place, real, (s[0], s[1]))
    if d_weight is not None:
        store_matrix(d_weight, place, real, (s[2], s[4], s[3], s[5]), n.SIZE)
