"""Magnitude and phase, right over the whole range of a float and at zero."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._core.layout import parts
from .._core.operation import operation
from .._core.precision import widen
from .._core.types import Pair, RealTensor
from .._kernels import pointwise as faster


def rescaled(x: Pair) -> tuple[RealTensor, RealTensor, RealTensor]:
    """`(re, im, size)` with x = size (re + i im), where the larger of |re| and |im| is 1.

    Their squares can neither overflow nor vanish. `size` is detached, which loses nothing for a
    homogeneous function. Zero becomes the constant (1, 0) with size 0, so no gradient reaches it.
    """
    re, im = parts(widen(x))
    size = torch.maximum(re.detach().abs(), im.detach().abs())
    zero = size == 0
    divisor = size.clamp_max(torch.finfo(size.dtype).max).masked_fill(zero, 1)
    return (re / divisor).masked_fill(zero, 1), (im / divisor).masked_fill(zero, 0), size


def _magnitude(x: Pair) -> RealTensor:
    re, im, size = rescaled(x)
    return size * (re * re + im * im).sqrt()


def _sgn(x: Pair) -> Pair:
    re, im, size = rescaled(x)
    zero = size == 0
    gain = (re * re + im * im).rsqrt().masked_fill(zero, 0)
    # Scaling the input itself, not joining re and im, keeps its memory order.
    return x / size.masked_fill(zero, 1).unsqueeze(-1) * gain.unsqueeze(-1)


def magnitude(x: Pair) -> RealTensor:
    """|x| in float32 at least: in float16 it could overflow, and nearby magnitudes would tie."""
    return faster.magnitude(_magnitude, x)


def has_sign_bit(x: RealTensor) -> Tensor:
    # Tells -0 from +0, as `signbit` and `copysign` do; neither of those exports to ONNX.
    return x.detach().reciprocal() < 0


@operation
def abs(input: Pair) -> RealTensor:
    """Compute the magnitude of each value.

    It computes `|a + bi| = sqrt(a^2 + b^2)`, and stays right where the squares would overflow or
    vanish. The gradient at zero is 0.

    Args:
        input: A pair tensor.

    Shape:
        `(*, 2)` to a real `(*)`.

    Examples:
        >>> pairnn.abs(torch.tensor([3.0, 4.0]))
        tensor(5.)
        >>> pairnn.abs(torch.tensor([3e30, 4e30]))
        tensor(5.0000e+30)
    """
    return faster.pointwise("abs", _magnitude, input)


@operation
def angle(input: Pair) -> RealTensor:
    """Compute the phase of each value, in radians from -pi to pi.

    For `z = a + bi` it is `atan2(b, a)`. At zero, both the phase and its gradient are 0.

    Args:
        input: A pair tensor.

    Shape:
        `(*, 2)` to a real `(*)`.

    Examples:
        >>> pairnn.angle(torch.tensor([-1.0, 0.0]))
        tensor(3.1416)
    """
    re, im, _ = rescaled(input)
    # Reflect into the right half-plane first: ONNX's atan2(0, -1) is -pi, where torch's is pi.
    left = has_sign_bit(re)
    reflected = torch.atan2(im, torch.where(left, -re, re))
    beyond = torch.where(has_sign_bit(im), -math.pi - reflected, math.pi - reflected)
    return torch.where(left, beyond, reflected).to(input.dtype)


@operation
def sgn(input: Pair) -> Pair:
    """Scale each value to a magnitude of 1, and keep its phase.

    It computes `z / |z|`. At zero, both the result and its gradient are 0.

    Args:
        input: A pair tensor.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.sgn(torch.tensor([3.0, 4.0]))
        tensor([0.6000, 0.8000])
    """
    return faster.pointwise("sgn", _sgn, input)
