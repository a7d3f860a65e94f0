"""A set's first and second moments, summed in 64-bit integers.

Whitening needs more digits than float32 has, and most cards run float64 at 1/64 of its speed. So a
lane writes each value's distance from an origin as a multiple of a power of two, which follows the
largest distance that it has met. Products and sums of those integers are exact in any order. The
rounding to `BITS` is finer than the input's own, and moves the values, not the sums: a covariance
that is singular stays so.

Each part has an exponent of its own, which is the biased one of half its largest distance. The five
sums are of re, im, re re, re im and im im, where the first two are times 2**BITS. They lose their
lowest `drop` bits, to leave room for all of a program's terms.
"""

import triton
import triton.language as tl

from .tiles import by_channel, over_steps, per_lane

BITS = tl.constexpr(29)
_ONE = tl.constexpr(154)
"""The exponent at which the integers count ones."""
_LOWEST, _NOT_FINITE = tl.constexpr(27), tl.constexpr(255)


def bits_to_drop(count: int) -> int:
    """From sums of `count` products. Sixteen fit, so a tile may have no more steps than that."""
    return max((count - 1).bit_length() - 4, 0)


@triton.jit
def no_moments(t):
    zero, lowest = per_lane(t, 0, tl.int64), per_lane(t, _LOWEST, tl.int32)
    return (zero, zero, zero, zero, zero), (lowest, lowest)


@triton.jit
def _integers(part, origin, inside, exponent):
    part = tl.where(inside, part, origin)
    half = (0.5 * part - 0.5 * origin).to(tl.int32, bitcast=True) & 0x7FFFFFFF
    exponent = tl.maximum(exponent, tl.max(half, 0, keep_dims=True) >> 23)
    scale = ((-exponent + _ONE + 127) << 23).to(tl.float32, bitcast=True)
    # Within a factor of two, floats subtract exactly. Otherwise both fit in an integer.
    base = tl.where(tl.abs(origin) * scale > 2.0 ** (BITS + 1), origin, 0.0)
    distance = ((part - base) * scale).to(tl.int32) - ((origin - base) * scale).to(tl.int32)
    return distance.to(tl.int64), exponent


@triton.jit
def _coarser(sums, re, im):
    """The sums, after the exponents have grown by this much."""
    growth, shifted = (re, im, re + re, re + im, im + im), ()
    for i in tl.static_range(5):
        shifted += (sums[i] >> tl.minimum(growth[i], 63).to(tl.int64),)
    return shifted


@triton.jit
def add_moments(sums, exponents, z, origin, inside, drop):
    re, of_re = _integers(z[0], origin[0], inside, exponents[0])
    im, of_im = _integers(z[1], origin[1], inside, exponents[1])
    r, i, rr, ri, ii = _coarser(sums, of_re - exponents[0], of_im - exponents[1])
    r += over_steps(re) << BITS >> drop
    i += over_steps(im) << BITS >> drop
    rr += over_steps(re * re) >> drop
    ri += over_steps(re * im) >> drop
    ii += over_steps(im * im) >> drop
    return (r, i, rr, ri, ii), (of_re, of_im)


@triton.jit
def channel_moments(t, sums, exponents):
    """Seven integers for each of a program's channels: the sums, then the exponents."""
    re, im = by_channel(t, exponents[0]), by_channel(t, exponents[1])
    of_re, of_im, tables, totals = tl.max(re, 0), tl.max(im, 0), (), ()
    for i in tl.static_range(5):
        tables += (by_channel(t, sums[i]),)
    aligned = _coarser(tables, of_re[None, :] - re, of_im[None, :] - im)
    for i in tl.static_range(5):
        totals += (tl.sum(aligned[i], 0),)
    return totals + (of_re, of_im)  # noqa: RUF005


@triton.jit
def _power_of_two(power):
    return ((power + 1023).to(tl.int64) << 52).to(tl.float64, bitcast=True)


@triton.jit
def in_float64(fields, drop):
    """The five sums that those integers stand for."""
    re, im = fields[5] - _ONE, fields[6] - _ONE
    bad_re, bad_im = fields[5] == _NOT_FINITE, fields[6] == _NOT_FINITE
    powers = re - BITS, im - BITS, re + re, re + im, im + im
    bad, sums = (bad_re, bad_im, bad_re, bad_re | bad_im, bad_im), ()
    for i in tl.static_range(5):
        total = fields[i].to(tl.float64) * _power_of_two(powers[i] + drop)
        sums += (tl.where(bad[i], float("nan"), total),)
    return sums
