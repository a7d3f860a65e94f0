"""Running products, and running sums of exponentials, along a logical axis."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._core.layout import join, parts, view_complex, view_pair
from .._core.operation import operation
from .._core.paths import use_complex_kernel
from .._core.types import Pair, RealTensor
from .arithmetic import product
from .elementary import exp, log_parts
from .modulus import magnitude
from .reductions import running


def _scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Tensor:
    """Every prefix under an associative `combine(earlier, later)`, in log2(n) rounds."""
    n, span = x.shape[dim], 1
    while span < n:
        longer = combine(x.narrow(dim, 0, n - span), x.narrow(dim, span, n - span))
        x, span = torch.cat((x.narrow(dim, 0, span), longer), dim), 2 * span
    return x


def _previous(x: Tensor, dim: int, first: float) -> Tensor:
    start = torch.full_like(x.narrow(dim, 0, min(x.shape[dim], 1)), first)
    return torch.cat((start, x), dim).narrow(dim, 0, x.shape[dim])


def _times_power_of_two(x: Pair, exponent: RealTensor) -> Pair:
    """In two finite factors, since the power can be out of range where the product is not."""
    limit = 2 * math.floor(math.log2(torch.finfo(x.dtype).max) - 1)
    exponent = exponent.clamp(-limit, limit).unsqueeze(-1)
    half = (exponent / 2).floor()
    return x * 2**half * 2 ** (exponent - half)


def _cumprod(x: Pair, dim: int) -> Pair:
    if use_complex_kernel(x):
        return view_pair(view_complex(x).cumprod(dim))
    # A run of factors can overflow where no prefix does. Powers of two keep every prefix near 1.
    bits = magnitude(x.detach()).log2()
    exponents = bits.masked_fill(~bits.isfinite(), 0).cumsum(dim).round()
    factors = _times_power_of_two(x, _previous(exponents, dim, 0) - exponents)
    return _times_power_of_two(_scan(product, factors, dim), exponents)


@operation
def cumprod(input: Pair, dim: int, *, dtype: torch.dtype | None = None) -> Pair:
    """Compute the running product along an axis.

    It computes `out[k] = input[0] * ... * input[k]` in complex arithmetic. An exported graph fixes
    the length of the axis.

    Args:
        input: A pair tensor.
        dim: The axis to multiply along. The pair axis is not counted.
        dtype: If given, the parts are converted to this dtype first.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.cumprod(pairnn.full((3,), 1 + 1j), 0)
        tensor([[ 1.,  1.],
                [ 0.,  2.],
                [-2.,  2.]])
    """
    return running("cumprod", input, dim, dtype, _cumprod)


def _add_scaled(earlier: Tensor, later: Tensor) -> Tensor:
    """The sum of two numbers (a + bi) e^m, each held as (a, b, m) with a constant m."""
    m, n = earlier[..., 2:].detach(), later[..., 2:].detach()
    top = torch.maximum(m, n)
    total = earlier[..., :2] * (m - top).exp() + later[..., :2] * (n - top).exp()
    return torch.cat((total, top), dim=-1)


def _add_unless_restarted(earlier: Tensor, later: Tensor) -> Tensor:
    """A sum of terms held as (value, restart), which forgets what came before a restart of 1."""
    return later + earlier * (1 - later[..., 1:])


def _whole_turns(x: Pair, logs: Pair, dim: int) -> RealTensor:
    """How many turns lie between the principal value of each logarithm and torch's.

    torch adds term by term, and stays on the branch of the larger: the new term, or the sum so far.
    """
    (a, b), (size, phase) = parts(x), parts(logs)
    restart = a >= _previous(size, dim, -math.inf)
    turns = ((torch.where(restart, b, _previous(phase, dim, 0)) - phase) / math.tau).round()
    return _scan(_add_unless_restarted, join(turns, restart.to(x.dtype)), dim).select(-1, 0)


def _logcumsumexp(x: Pair, dim: int) -> Pair:
    a, b = parts(x)
    shift = a.detach().clamp(torch.finfo(a.dtype).min, torch.finfo(a.dtype).max)
    terms = torch.cat((exp(join(a - shift, b)), shift.unsqueeze(-1)), dim=-1)
    sums = _scan(_add_scaled, terms, dim)
    size, phase = log_parts(*parts(sums[..., :2]))  # unlike torch's, with a gradient at zero
    size = size + sums[..., 2].detach()
    turns = _whole_turns(x.detach(), join(size, phase).detach(), dim)
    return join(size, phase + math.tau * turns)


@operation
def logcumsumexp(input: Pair, dim: int) -> Pair:
    """Compute `log(cumsum(exp(z)))` along an axis, without overflow.

    As in torch, the imaginary part of the result follows that of the input, and is not wrapped into
    the range from -pi to pi. An exported graph fixes the length of the axis.

    Args:
        input: A pair tensor.
        dim: The axis to sum along. The pair axis is not counted.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.logcumsumexp(pairnn.full((2,), 1000 + 7j), 0)
        tensor([[1000.0000,    7.0000],
                [1000.6932,    7.0000]])
    """
    return running("logcumsumexp", input, dim, None, _logcumsumexp)
