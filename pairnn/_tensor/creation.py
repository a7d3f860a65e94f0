"""New pair tensors. Sizes are logical, and `dtype` is that of each part."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._core.checks import check_counts, check_dtype
from .._core.layout import join
from .._core.operation import operation
from .._core.types import Device, Ints, Pair, Scalar
from .operands import check_scalar, constant


def _stored_shape(op: str, size: Sequence[Any], dtype: torch.dtype | None) -> tuple[int, ...]:
    """Check `f(2, 3)` or `f((2, 3))` and its dtype, and add the pair axis."""
    check_dtype(op, dtype)
    sizes = size[0] if len(size) == 1 and isinstance(size[0], Sequence) else size
    for length in sizes:
        check_counts(op, 0, size=length)
    return (*sizes, 2)


def _finished(x: Pair, requires_grad: bool) -> Pair:
    return x.requires_grad_() if requires_grad else x


def _filled(x: Pair, value: Scalar, requires_grad: bool) -> Pair:
    # The ONNX exporter drops the broadcast that `copy_` would do by itself.
    return _finished(x.copy_(constant(value, x.dtype, x.device).expand_as(x)), requires_grad)


@operation
def zeros(
    *size: Ints,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Pair:
    """0 + 0i everywhere, of shape `(*size, 2)`."""
    x = torch.zeros(_stored_shape("zeros", size, dtype), dtype=dtype, device=device)
    return _finished(x, requires_grad)


@operation
def ones(
    *size: Ints,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Pair:
    """1 + 0i everywhere, of shape `(*size, 2)`.

    Examples:
        >>> pairnn.ones(2)
        tensor([[1., 0.],
                [1., 0.]])
    """
    x = torch.empty(_stored_shape("ones", size, dtype), dtype=dtype, device=device)
    return _filled(x, 1, requires_grad)


@operation
def full(
    size: Sequence[int],
    fill_value: Scalar,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Pair:
    """One Python number everywhere, of shape `(*size, 2)`.

    Examples:
        >>> pairnn.full((), 1 + 2j)
        tensor([1., 2.])
    """
    check_scalar("full", "fill_value", fill_value)
    x = torch.empty(_stored_shape("full", [size], dtype), dtype=dtype, device=device)
    return _filled(x, fill_value, requires_grad)


@operation
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Pair:
    """1 + 0i on the diagonal and zero elsewhere, of shape `(n, m, 2)`. `m` defaults to `n`."""
    rows, columns, _ = _stored_shape("eye", (n, n if m is None else m), dtype)
    re = torch.eye(rows, columns, dtype=dtype, device=device)
    return _finished(join(re, torch.zeros_like(re)), requires_grad)


@operation
def randn(
    *size: Ints,
    generator: torch.Generator | None = None,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Pair:
    """Circular Gaussian noise of shape `(*size, 2)`. E|z|^2 = 1: each part has variance 1/2."""
    x = torch.empty(_stored_shape("randn", size, dtype), dtype=dtype, device=device)
    return _finished(x.normal_(0, math.sqrt(0.5), generator=generator), requires_grad)


@operation
def zeros_like(
    input: Pair,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Pair:
    """`zeros` with the shape and memory order of `input`, and by default its dtype and device."""
    check_dtype("zeros_like", dtype)
    return _finished(torch.zeros_like(input, dtype=dtype, device=device), requires_grad)


@operation
def ones_like(
    input: Pair,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Pair:
    """`ones` with the shape and memory order of `input`, and by default its dtype and device."""
    check_dtype("ones_like", dtype)
    return _filled(torch.empty_like(input, dtype=dtype, device=device), 1, requires_grad)


@operation
def full_like(
    input: Pair,
    fill_value: Scalar,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Pair:
    """`full` with the shape and memory order of `input`, and by default its dtype and device."""
    check_dtype("full_like", dtype)
    check_scalar("full_like", "fill_value", fill_value)
    return _filled(torch.empty_like(input, dtype=dtype, device=device), fill_value, requires_grad)


@operation
def randn_like(
    input: Pair,
    *,
    generator: torch.Generator | None = None,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Pair:
    """`randn` with the shape and memory order of `input`, and by default its dtype and device."""
    check_dtype("randn_like", dtype)
    x = torch.empty_like(input, dtype=dtype, device=device)
    return _finished(x.normal_(0, math.sqrt(0.5), generator=generator), requires_grad)
