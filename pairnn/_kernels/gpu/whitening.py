"""The 2x2 algebra of the norms: y = W G (x - mean) + bias, with G a function of the covariance.

A matrix is a tuple (a, b, c, d), row by row, and a covariance is (rr, ri, ii). `SIZE` counts the
floats in one weight or stored variance, which tells the mode: 4 whitens, 2 is split and 1 is
circular. csrc/whitening.h has the same formulas.
"""

import triton
import triton.language as tl

from .tiles import load, load_pairs, over_steps


@triton.jit
def times(m, z):
    return m[0] * z[0] + m[1] * z[1], m[2] * z[0] + m[3] * z[1]


@triton.jit
def transposed_times(m, z):
    return m[0] * z[0] + m[2] * z[1], m[1] * z[0] + m[3] * z[1]


@triton.jit
def add_outer(sums, h, u):
    """Each lane's sums of h and of h u^T, column by column, with one more tile."""
    return (
        sums[0] + over_steps(h[0]),
        sums[1] + over_steps(h[1]),
        sums[2] + over_steps(h[0] * u[0]),
        sums[3] + over_steps(h[1] * u[0]),
        sums[4] + over_steps(h[0] * u[1]),
        sums[5] + over_steps(h[1] * u[1]),
    )


@triton.jit
def load_matrix(weights, index, inside, SIZE: tl.constexpr):
    """With no weights it is the identity."""
    a, b, c, d = 1.0, 0.0, 0.0, 1.0
    if weights is not None:
        if SIZE == 1:
            a = load(weights, index, inside, 0.0).to(tl.float32)
            d = a
        elif SIZE == 2:
            a, d = load_pairs(weights, index, inside)
        else:
            a, b = load_pairs(weights, 2 * index, inside)
            c, d = load_pairs(weights, 2 * index + 1, inside)
    return a, b, c, d


@triton.jit
def store_matrix(weights, index, inside, m, SIZE: tl.constexpr):
    """The adjoint. It stores a weight's gradient, or a covariance as a mode's variance."""
    if SIZE == 1:
        tl.store(weights + index, (m[0] + m[3]).to(tl.float32), inside)
    else:
        for i in tl.static_range(SIZE):
            tl.store(weights + SIZE * index + i, m[i * 3 // (SIZE - 1)].to(tl.float32), inside)


@triton.jit
def at_least(x, floor):
    """Unlike `tl.maximum` on a GPU, it keeps a NaN."""
    return tl.where(x < floor, floor, x)


@triton.jit
def _roots(v, eps):
    """For M = V + eps I, M^(-1/2) = (adj M + s I) / (s t), with s^2 = det M, t^2 = tr M + 2 s."""
    rr, ri, ii = v
    det = at_least(rr * ii - ri * ri, 0.0) + eps * (rr + ii + eps)
    # (16 epsilon)^2 keeps the gain from raising the rounding noise of float32 to unit size.
    floor = 2.0**-38 * rr * ii
    s = tl.sqrt(at_least(det, floor))
    t2 = rr + ii + 2 * (eps + s)
    return s, t2, 1 / (s * tl.sqrt(2 * t2)), det < floor


@triton.jit
def gain_of(v, eps, SIZE: tl.constexpr):
    """G, which is symmetric too, from a covariance in float64."""
    rr, ri, ii = v
    b = tl.full(rr.shape, 0, tl.float64)
    if SIZE == 1:
        a = 1 / tl.sqrt(rr + ii + eps)
        d = a
    elif SIZE == 2:
        a, d = 1 / tl.sqrt(2 * (rr + eps)), 1 / tl.sqrt(2 * (ii + eps))
    else:
        s, _, factor, _ = _roots(v, eps)
        a, b, d = (ii + eps + s) * factor, -ri * factor, (rr + eps + s) * factor
    return a, b, d


@triton.jit
def twice_covariance_gradient(v, gain, d_gain, eps, SIZE: tl.constexpr):
    """From the gradient of G. Those of `gain` and of the result are three entries, as for `v`."""
    a, b, d = gain
    if SIZE == 1:
        d_rr = -a * a * a * (d_gain[0] + d_gain[3]) / 2
        d_ri, d_ii = b, d_rr
    elif SIZE == 2:
        d_rr, d_ri, d_ii = -a * a * a * d_gain[0], b, -d * d * d * d_gain[3]
    else:
        s, t2, factor, floored = _roots(v, eps)
        d_log_factor = d_gain[0] * a + (d_gain[1] + d_gain[2]) * b + d_gain[3] * d
        d_t2 = -d_log_factor / (2 * t2)
        d_s = factor * (d_gain[0] + d_gain[3]) - d_log_factor / s + 2 * d_t2
        d_det = tl.where(floored, 0.0, d_s / (2 * s))
        d_rr = factor * d_gain[3] + d_t2 + d_det * (v[2] + eps)
        d_ii = factor * d_gain[0] + d_t2 + d_det * (v[0] + eps)
        d_ri = -factor * (d_gain[1] + d_gain[2]) - 2 * d_det * v[1]
    return 2 * d_rr, d_ri, 2 * d_ii
