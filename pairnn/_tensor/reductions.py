"""Sums, products and spreads over logical axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from .._core.checks import check_dtype
from .._core.dims import resolve_dim, resolve_dims
from .._core.layout import parts
from .._core.operation import operation
from .._core.precision import widen
from .._core.types import Ints, Pair, RealTensor
from .arithmetic import product
from .operands import constant
from .shape import with_an_axis


def reduction(
    op: str, input: Pair, dim: Ints | None, keepdim: bool, dtype: torch.dtype | None = None
) -> tuple[Pair, tuple[int, ...], bool]:
    """The tensor to reduce, in `dtype` and with an axis at least, its dims, and `keepdim`.

    As in torch, an empty `dim` means every axis, and a single pair has no dim to keep.
    """
    check_dtype(op, dtype)
    x = with_an_axis(input if dtype is None else input.to(dtype))
    dims = resolve_dims(op, dim, x.ndim - 1) or resolve_dims(op, None, x.ndim - 1)
    return x, dims, keepdim and input.ndim > 1


def count(x: torch.Tensor, dims: tuple[int, ...]) -> int:
    """How many values go into each result."""
    return math.prod([x.shape[dim] for dim in dims])


def root_sum_square(
    x: Pair, dims: tuple[int, ...], keepdim: bool, divisor: float = 1
) -> RealTensor:
    """sqrt(sum |z|^2 / divisor), over the whole range of a float and with gradient 0 at zero."""
    axes = (*dims, x.ndim - 1)
    sizes = x.detach().abs()
    # `amax` refuses an empty axis, over which the sum is the 0 that is wanted.
    size = sizes.amax(axes, keepdim=True) if count(x, dims) > 0 else sizes.sum(axes, keepdim=True)
    zero = size == 0
    unit = x / size.clamp_max(torch.finfo(size.dtype).max).masked_fill(zero, 1)
    squares = (unit * unit).sum(axes, keepdim=True).masked_fill(zero, 1)
    root = (size * (squares / divisor).sqrt()).squeeze(-1)
    return root if keepdim else root.squeeze(dims)


@operation
def sum(
    input: Pair, dim: Ints | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Pair:
    """Add up the values along some axes.

    Args:
        input: A pair tensor.
        dim: The axis or axes to reduce, or by default all of them. The pair axis is not counted.
        keepdim: Whether the reduced axes stay in the result, with size 1.
        dtype: If given, the parts are converted to this dtype first.

    Shape:
        `(*, 2)` loses the axes in `dim` and keeps its pair axis. Reducing all axes gives `(2,)`.

    Examples:
        >>> pairnn.sum(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), dim=-1)
        tensor([4., 6.])
    """
    x, dims, keepdim = reduction("sum", input, dim, keepdim, dtype)
    return x.sum(dims, keepdim)


@operation
def mean(
    input: Pair, dim: Ints | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Pair:
    """Average the values along some axes.

    It computes `sum(z) / n`, where n is the number of values that go into each result.

    Args:
        input: A pair tensor.
        dim: The axis or axes to reduce, or by default all of them. The pair axis is not counted.
        keepdim: Whether the reduced axes stay in the result, with size 1.
        dtype: If given, the parts are converted to this dtype first.

    Shape:
        `(*, 2)` loses the axes in `dim` and keeps its pair axis. Reducing all axes gives `(2,)`.

    Examples:
        >>> pairnn.mean(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        tensor([2., 3.])
    """
    x, dims, keepdim = reduction("mean", input, dim, keepdim, dtype)
    return x.mean(dims, keepdim)


@operation
def prod(
    input: Pair, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Pair:
    """Multiply the complex values along an axis.

    An exported graph fixes the length of that axis.

    Args:
        input: A pair tensor.
        dim: The axis to multiply along, or by default all axes. The pair axis is not counted.
        keepdim: Whether the reduced axes stay in the result, with size 1.
        dtype: If given, the parts are converted to this dtype first.

    Shape:
        `(*, 2)` loses the axes in `dim` and keeps its pair axis. Reducing all axes gives `(2,)`.

    Examples:
        >>> pairnn.prod(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        tensor([-5., 10.])
    """
    x, dims, keepdim = reduction("prod", input, dim, keepdim, dtype)
    factors = widen(x).movedim(dims, tuple(range(len(dims)))).flatten(0, len(dims) - 1)
    if factors.shape[0] < 2:
        one = constant(1, factors.dtype, factors.device).expand(1, *factors.shape[1:])
        factors = torch.cat((factors, one))
    # Neighbours multiply, in log2(n) rounds. With no division, zeros need no special gradient.
    while factors.shape[0] > 1:
        paired = factors.shape[0] // 2 * 2
        products = product(factors[0:paired:2], factors[1:paired:2])
        factors = torch.cat((products, factors[paired:])) if factors.shape[0] % 2 else products
    shape = [1 if k in dims else n for k, n in enumerate(x.shape) if keepdim or k not in dims]
    return factors.reshape(shape).to(x.dtype)


def running(
    op: str,
    input: Pair,
    dim: int,
    dtype: torch.dtype | None,
    function: Callable[[Pair, int], Pair],
) -> Pair:
    """`function(x, dim)` in the working precision, with an axis at least and `dim` resolved."""
    check_dtype(op, dtype)
    x = with_an_axis(input if dtype is None else input.to(dtype))
    return function(widen(x), resolve_dim(op, dim, x.ndim - 1)).to(x.dtype).reshape(input.shape)


@operation
def cumsum(input: Pair, dim: int, *, dtype: torch.dtype | None = None) -> Pair:
    """Compute the running sum along an axis.

    It computes `out[k] = input[0] + ... + input[k]`.

    Args:
        input: A pair tensor.
        dim: The axis to sum along. The pair axis is not counted.
        dtype: If given, the parts are converted to this dtype first.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.cumsum(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), dim=-1)
        tensor([[1., 2.],
                [4., 6.]])
    """
    return running("cumsum", input, dim, dtype, torch.cumsum)


def _centred(
    op: str,
    input: Pair,
    dim: Ints | None,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> tuple[Pair, tuple[int, ...], bool, Any]:
    """z - mean, the resolved `dim` and `keepdim`, and the (maybe symbolic) degrees of freedom."""
    if isinstance(dim, bool):  # torch's var(input, unbiased)
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    elif unbiased is not None:
        raise ValueError(f"{op}: give `unbiased` or `correction`, not both.")
    x, dims, keepdim = reduction(op, input, dim, keepdim)
    freedom = torch.sym_max(count(x, dims) - correction, 0)
    return widen(x) - widen(x).mean(dims, keepdim=True), dims, keepdim, freedom


@operation
def var(
    input: Pair,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> RealTensor:
    """Compute the variance of complex values, which is a real number.

    It computes `sum(|z - mean|^2) / (n - correction)` over n values. That is the variance of the
    real parts plus that of the imaginary parts.

    Args:
        input: A pair tensor.
        dim: The axis or axes to reduce, or by default all of them. The pair axis is not counted.
        unbiased: Another way to set `correction`: true means 1, and false means 0. Do not give
            both.
        keepdim: Whether the reduced axes stay in the result, with size 1.
        correction: What is subtracted from n. By default it is 1.

    Shape:
        `(*, 2)` loses the axes in `dim` and its pair axis. Reducing all axes gives `()`.

    Examples:
        >>> pairnn.var(torch.tensor([[1.0, 0.0], [0.0, 1.0]]))
        tensor(1.)
    """
    centred, dims, keepdim, freedom = _centred("var", input, dim, unbiased, keepdim, correction)
    re, im = parts((centred * centred).sum(dims, keepdim))
    return ((re + im) / freedom).to(input.dtype)


@operation
def std(
    input: Pair,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> RealTensor:
    """Compute the standard deviation of complex values, which is a real number.

    It computes `sqrt(sum(|z - mean|^2) / (n - correction))`, the square root of `var`, and stays
    right where the variance would overflow. Where the result is 0, so is its gradient.

    The arguments are those of `var`.

    Shape:
        `(*, 2)` loses the axes in `dim` and its pair axis. Reducing all axes gives `()`.

    Examples:
        >>> pairnn.std(torch.tensor([[3.0, 4.0], [-3.0, -4.0]]), correction=0)
        tensor(5.)
    """
    centred, dims, keepdim, freedom = _centred("std", input, dim, unbiased, keepdim, correction)
    return root_sum_square(centred, dims, keepdim, freedom).to(input.dtype)
