"""Choosing, comparing and rounding, element by element."""

from __future__ import annotations

import torch
from torch import Tensor

from .._core.checks import check_broadcast, check_pair, check_range
from .._core.operation import operation
from .._core.precision import widen
from .._core.types import Pair, Scalar
from .modulus import magnitude
from .operands import constant, operands


@operation
def where(condition: Tensor, input: Pair | Scalar, other: Pair | Scalar) -> Pair:
    """Take each value from `input` where a condition is true, and from `other` elsewhere.

    Args:
        condition: A boolean tensor. It has no pair axis, so its last axis lines up with the axis of
            `input` that comes before the pair axis.
        input, other: Pair tensors, or real or complex Python numbers.

    Shape:
        A boolean `(*)` and two tensors `(*, 2)`, where the three `*` broadcast, give `(*, 2)`.

    Examples:
        >>> pairnn.where(torch.tensor([True, False]), pairnn.ones(2), 1j)
        tensor([[1., 0.],
                [0., 1.]])
    """
    if not isinstance(condition, Tensor) or condition.dtype != torch.bool:
        got = condition.dtype if isinstance(condition, Tensor) else type(condition).__name__
        raise TypeError(f"where: `condition` must be a tensor of torch.bool, but got {got}.")
    if not isinstance(input, Tensor) and not isinstance(other, Tensor):
        input = constant(input, None, condition.device)
    (x, y), _ = operands("where", wide=False, input=input, other=other)
    check_broadcast("where", condition=condition.shape, input=x.shape[:-1], other=y.shape[:-1])
    if condition.ndim == 0:
        return torch.where(condition, x, y)
    if x.ndim == y.ndim == 1:  # single numbers follow the condition to its device
        x, y = x.to(condition.device), y.to(condition.device)
    return torch.where(condition.unsqueeze(-1), x, y)


@operation
def isfinite(input: Pair) -> Tensor:
    """Tell for each value whether both of its parts are neither infinite nor NaN.

    Args:
        input: A pair tensor.

    Shape:
        `(*, 2)` to a boolean `(*)`.

    Examples:
        >>> pairnn.isfinite(torch.tensor([[1.0, 2.0], [1.0, torch.inf]]))
        tensor([ True, False])
    """
    re, im = input.isfinite().unbind(-1)
    return re & im


@operation
def allclose(
    input: Pair, other: Pair, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Tell whether two pair tensors are close at every position.

    The test is `|input - other| <= atol + rtol * |other|`, with complex magnitudes.
    `torch.allclose` on the same tensors would compare each part with its own size, and so would
    fail on rounding noise in a part that should be zero.

    It returns a Python `bool`, so it does not run under `torch.export` or `vmap`, or on `meta`.

    Args:
        input, other: The pair tensors to compare.
        rtol: The tolerance relative to the magnitude of `other`.
        atol: The absolute tolerance.
        equal_nan: Whether two values that both have a NaN part count as close.

    Shape:
        Two tensors `(*, 2)`, whose shapes broadcast, give one Python `bool`.

    Examples:
        >>> pairnn.allclose(torch.tensor([1.0, 1e-6]), torch.tensor([1.0, 0.0]))
        True
    """
    check_range("allclose", "rtol", rtol, 0)
    check_range("allclose", "atol", atol, 0)
    (x, y), _ = operands("allclose", input=input.detach(), other=other.detach())
    distance = magnitude(x - y)
    close = (x == y).all(-1) | (distance.isfinite() & (distance <= atol + rtol * magnitude(y)))
    if equal_nan:
        close = close | (x.isnan().any(-1) & y.isnan().any(-1))
    return bool(close.all())


def _holds_integers(x: object) -> bool:
    return isinstance(x, Tensor) and not (
        x.is_floating_point() or x.is_complex() or x.dtype == torch.bool
    )


@operation
def round(input: Pair | Tensor, *, decimals: int = 0) -> Pair:
    """Round the real and the imaginary part of each value.

    A part that lies halfway goes to the even neighbour. The gradient is 0.

    Args:
        input: A pair tensor. Unlike the other functions, this one also takes integer pairs, such as
            raw int8 or int16 I/Q samples, and returns their values and dtype unchanged.
        decimals: How many decimal places to keep. A negative number rounds to tens, hundreds and so
            on, and needs floating-point input.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.round(torch.tensor([1.5, -2.5]))
        tensor([ 2., -2.])
    """
    if not _holds_integers(input):
        check_pair("round", "input", input)
        return widen(input).round(decimals=decimals).to(input.dtype) if decimals else input.round()
    if input.shape[-1:] != (2,):
        raise ValueError(
            f"round: `input` must have a last axis of size 2, but has shape {tuple(input.shape)}. "
            "If it holds real values, convert it with .float() and pairnn.from_real."
        )
    if decimals < 0:
        raise TypeError(
            f"round: decimals={decimals} could overflow {input.dtype}. Convert it with .float()."
        )
    return input.clone()
