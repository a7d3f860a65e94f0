"""Vector norms."""

from __future__ import annotations

import math

import torch

from .._core.operation import operation
from .._core.precision import widen
from .._core.types import Ints, Pair, RealTensor
from .._tensor.modulus import magnitude
from .._tensor.reductions import count, reduction, root_sum_square


def _power_norm(r: RealTensor, ord: float, dims: tuple[int, ...]) -> RealTensor:
    """(sum r^ord)^(1 / ord) of magnitudes, with `dims` kept."""
    if ord == 0:
        return (r != 0).to(r.dtype).sum(dims, keepdim=True)
    if ord == 1 or count(r, dims) == 0:
        return r.sum(dims, keepdim=True)
    dominant = r.amax(dims, keepdim=True) if ord > 0 else r.amin(dims, keepdim=True)
    if abs(ord) == math.inf:
        return dominant
    # Relative to the dominant term no power exceeds 1. Zeros stay out: their slope may be infinite.
    size = dominant.detach()
    zero = size == 0
    ratio = r / size.clamp_max(torch.finfo(size.dtype).max).masked_fill(zero, 1)
    absent = (ratio == 0) | zero | (ratio.isinf() & size.isfinite())
    total = ratio.masked_fill(absent, 1).pow(ord).masked_fill(absent, 0).sum(dims, keepdim=True)
    return size * total.clamp_min(0.5).pow(1 / ord)


@operation
def vector_norm(
    x: Pair,
    ord: float = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> RealTensor:
    """(sum |z|^ord)^(1 / ord) over logical axes, by default all of them. It is real.

    `ord=inf` gives the largest magnitude, `-inf` the smallest, and 0 the number of nonzero values.
    No intermediate power overflows or vanishes, and the gradient at a zero is 0.

    Examples:
        >>> pairnn.linalg.vector_norm(torch.tensor([[3e30, 0.0], [0.0, 4e30]]))
        tensor(5.0000e+30)
    """
    if not isinstance(ord, (int, float)):
        raise TypeError(f"vector_norm: `ord` must be a real number, but got {ord!r}.")
    x, dims, keepdim = reduction("vector_norm", x, dim, keepdim, dtype)
    if (ord < 0 or ord == math.inf) and count(x, dims) == 0:
        raise ValueError(f"vector_norm: an empty vector has no norm of order {ord}.")
    if ord == 2:
        return root_sum_square(widen(x), dims, keepdim).to(x.dtype)
    norm = _power_norm(magnitude(x), ord, dims).to(x.dtype)
    return norm if keepdim else norm.squeeze(dims)
