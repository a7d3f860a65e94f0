"""Sums, products and quotients, element by element."""

from __future__ import annotations

import torch
from torch import Tensor

from .._core.checks import check_broadcast
from .._core.layout import as_complex, as_pair, join
from .._core.operation import operation
from .._core.paths import use_complex_kernel
from .._core.precision import widen
from .._core.types import Pair, RealTensor, Scalar


@operation
def mul(input: Pair, other: Pair | Scalar) -> Pair:
    """(a + bi)(c + di) = (ac - bd) + (ad + bc)i, with broadcasting.

    Example:
        >>> pairnn.mul(torch.tensor([1.0, 2.0]), 1j)
        tensor([-2.,  1.])
    """
    if not isinstance(other, Tensor):
        a, b = widen(input).unbind(-1)
        return join(a * other.real - b * other.imag, a * other.imag + b * other.real).to(
            input.dtype
        )
    check_broadcast("mul", input=input.shape[:-1], other=other.shape[:-1])
    if use_complex_kernel(input, other):
        return as_pair(as_complex(input) * as_complex(other))
    a, b = widen(input).unbind(-1)
    c, d = widen(other).unbind(-1)
    return join(a * c - b * d, a * d + b * c).to(torch.promote_types(input.dtype, other.dtype))


@operation
def scale(input: Pair, factor: RealTensor | float) -> Pair:
    """z r for a real r, which broadcasts against the logical shape.

    Example:
        >>> pairnn.scale(torch.ones(2, 2), torch.tensor([2.0, 3.0]))
        tensor([[2., 2.],
                [3., 3.]])
    """
    if not isinstance(factor, Tensor):
        return input * factor
    check_broadcast("scale", input=input.shape[:-1], factor=factor.shape)
    return input * factor.unsqueeze(-1)


@operation
def conj(input: Pair) -> Pair:
    """a - bi. The shape is kept."""
    re, im = input.unbind(-1)
    return join(re, -im)
