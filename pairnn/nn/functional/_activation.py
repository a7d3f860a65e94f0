"""Activations. Each keeps the shape of its input; z = r u, with r = |z| and u = sgn z."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.checks import check_positive
from ..._core.dims import resolve_dim
from ..._core.layout import join, parts
from ..._core.operation import operation
from ..._core.paths import learns
from ..._core.precision import widen
from ..._core.private import is_hooked
from ..._core.types import Pair, RealTensor
from ..._kernels import pointwise as faster
from ..._tensor.modulus import magnitude, sgn
from ._channels import along
from ._sums import spread

_ELEMENTWISE = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.CELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish),
    *(nn.Tanh, nn.Sigmoid, nn.LogSigmoid, nn.Softplus, nn.Softsign, nn.Threshold),
    *(nn.Hardtanh, nn.Hardsigmoid, nn.Hardswish, nn.Hardshrink, nn.Softshrink, nn.Tanhshrink),
)


def _acts_on_each_float(function: Any) -> bool:
    """Whether nothing can tell one call on the whole pair from a call on each part."""
    kind = type(function)
    known = kind in _ELEMENTWISE or (kind is nn.PReLU and function.weight.numel() == 1)
    return known and "forward" not in vars(function) and not is_hooked(function)


def _on_whole_pair(module: Any, x: Pair) -> Pair:
    """What autograd saves is a copy, so the caller may change the input or the output in place."""
    in_place, recorded = getattr(module, "inplace", False), learns(x, *module.parameters())
    saves_output = type(module) in (nn.ReLU, nn.Tanh, nn.Sigmoid)
    y = module(x.clone() if in_place or (recorded and not saves_output) else x)
    return y.clone() if recorded and (in_place or saves_output) else y


def _with_magnitude(input: Pair, radius: RealTensor) -> Pair:
    """radius u, which is 0 where z is."""
    return (sgn(widen(input)) * radius.unsqueeze(-1)).to(input.dtype)


def _modrelu(x: Pair, bias: RealTensor) -> Pair:
    radius = magnitude(x)
    return _with_magnitude(x, (radius + spread(bias, radius)).relu())


def _cardioid(x: Pair) -> Pair:
    return x * (0.5 + 0.5 * sgn(x)[..., :1])


def _cprelu(x: Pair, slopes: Pair) -> Pair:
    return torch.where(x > 0, x, x * spread(slopes.to(x.dtype), x))


def _zrelu(x: Pair) -> Pair:
    re, im = parts(x)
    return torch.where(((re < 0) | (im < 0)).unsqueeze(-1), 0, x)


def _siglog(c: float, k: float, x: Pair) -> Pair:
    return x / (c + magnitude(x) / k).unsqueeze(-1)


def _ratio_mask(bound: float, x: Pair) -> Pair:
    radius = magnitude(x).unsqueeze(-1)
    # Below this, tanh(r) / r is 1 to rounding, and its derivative would be 0 / 0.
    small = radius < torch.finfo(radius.dtype).eps ** 0.5
    radius = radius.masked_fill(small, 1)
    return x * (bound * (radius.tanh() / radius).masked_fill(small, 1))


@operation
def split(input: Pair, function: Callable[[Tensor], Tensor]) -> Pair:
    """Apply a real activation to the real and the imaginary part separately.

    See `pairnn.nn.Split`. To cut a tensor into pieces, use `pairnn.split`.

    Args:
        input: A pair tensor.
        function: A function of real tensors.

    Shape:
        `(*, 2)` to `(*, 2)`, unless the real activation changes the shape.

    Examples:
        >>> pnn.functional.split(torch.tensor([3.0, -0.5]), torch.nn.functional.hardtanh)
        tensor([ 1.0000, -0.5000])
    """
    if _acts_on_each_float(function):
        return _on_whole_pair(function, input)
    re, im = parts(input)
    return join(function(re.clone()), function(im.clone()))  # f may work in place


@operation
def polar(input: Pair, function: Callable[[Tensor], Tensor]) -> Pair:
    """Apply a real activation to each value's magnitude, and keep its phase.

    See `pairnn.nn.Polar`. To build a pair from a magnitude and an angle, use `pairnn.polar`.

    Args:
        input: A pair tensor.
        function: A function of real tensors.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.functional.polar(torch.tensor([3.0, 4.0]), torch.nn.functional.hardtanh)
        tensor([0.6000, 0.8000])
    """
    return _with_magnitude(input, function(magnitude(input).to(input.dtype, copy=True)))


@operation
def crelu(input: Pair, inplace: bool = False) -> Pair:
    """Apply ReLU to the real and the imaginary part.

    See `pairnn.nn.CReLU`. The gradient at 0 is 0.

    Args:
        input: A pair tensor.
        inplace: Whether to overwrite the input.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.functional.crelu(torch.tensor([3.0, -4.0]))
        tensor([3., 0.])
    """
    return input.relu_() if inplace else faster.crelu(input)


@operation
def cprelu(input: Pair, weight: RealTensor, dim: int | None = None) -> Pair:
    """Apply a leaky ReLU with learned slopes to the real and the imaginary part.

    See `pairnn.nn.CPReLU`.

    Args:
        input: A pair tensor.
        weight: The two parts' slopes below zero, for each channel.
        dim: The logical axis of the channels, 1 if it is left out. Pass -1 for `(N, T, C, 2)`.

    Shape:
        `(*, 2)` to `(*, 2)`. `weight` is `(C, 2)`, or `(1, 2)` for all channels.

    Examples:
        >>> pnn.functional.cprelu(torch.tensor([3.0, -4.0]), torch.tensor([[0.5, 0.25]]))
        tensor([ 3., -1.])
    """
    return faster.cprelu(_cprelu, input, along("cprelu", weight, input, dim, tail=1))


@operation
def modrelu(input: Pair, bias: RealTensor, dim: int | None = None) -> Pair:
    """Shrink each value's magnitude and keep its phase.

    See `pairnn.nn.ModReLU`. It computes `relu(|z| + b) * z / |z|`, and zero stays zero.

    Args:
        input: A pair tensor.
        bias: The real number b, for each channel.
        dim: The logical axis of the channels, 1 if it is left out. Pass -1 for `(N, T, C, 2)`.

    Shape:
        `(*, 2)` to `(*, 2)`. `bias` is `(C,)`, or `(1,)` for all channels.

    Examples:
        >>> pnn.functional.modrelu(torch.tensor([3.0, 4.0]), torch.tensor([-2.5]))
        tensor([1.5000, 2.0000])
    """
    return faster.modrelu(_modrelu, input, along("modrelu", bias, input, dim))


@operation
def zrelu(input: Pair) -> Pair:
    """Keep the values in the first quadrant, and zero the others.

    See `pairnn.nn.ZReLU`.

    Args:
        input: A pair tensor.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.functional.zrelu(torch.tensor([[3.0, 4.0], [3.0, -4.0]]))
        tensor([[3., 4.],
                [0., 0.]])
    """
    return faster.pointwise("zrelu", _zrelu, input)


@operation
def cardioid(input: Pair) -> Pair:
    """Shrink each value by how far its phase is from zero, and keep the phase.

    See `pairnn.nn.Cardioid`.

    Args:
        input: A pair tensor.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.functional.cardioid(torch.tensor([3.0, 4.0]))
        tensor([2.4000, 3.2000])
    """
    return faster.pointwise("cardioid", _cardioid, input)


@operation
def siglog(input: Pair, c: float = 1.0, k: float = 1.0) -> Pair:
    """Squash each value's magnitude, and keep its phase.

    See `pairnn.nn.SigLog`.

    Args:
        input: A pair tensor.
        c: The slope at zero is 1 / c.
        k: The magnitude that the output approaches.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.functional.siglog(torch.tensor([3.0, 4.0]))
        tensor([0.5000, 0.6667])
    """
    check_positive("siglog", c=c, k=k)
    return faster.pointwise("siglog", partial(_siglog, c, k), input, c, k)


@operation
def magnitude_softmax(input: Pair, dim: int) -> Pair:
    """Apply softmax to the magnitudes, and keep the phases.

    See `pairnn.nn.MagnitudeSoftmax`.

    Args:
        input: A pair tensor.
        dim: The logical axis along which the magnitudes sum to 1.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.functional.magnitude_softmax(torch.tensor([[3.0, 4.0], [3.0, -4.0]]), 0)
        tensor([[ 0.3000,  0.4000],
                [ 0.3000, -0.4000]])
    """
    dim = resolve_dim("magnitude_softmax", dim, input.ndim - 1)
    return _with_magnitude(input, magnitude(input).softmax(dim))


@operation
def ratio_mask(input: Pair, bound: float = 1.0) -> Pair:
    """Turn a network's output into a bounded complex mask for a spectrogram.

    See `pairnn.nn.RatioMask`.

    Args:
        input: A pair tensor.
        bound: The magnitude that the mask approaches, and its slope at zero.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.functional.ratio_mask(torch.tensor([3.0, 4.0]))
        tensor([0.5999, 0.7999])
    """
    check_positive("ratio_mask", bound=bound)
    return faster.pointwise("ratio_mask", partial(_ratio_mask, bound), input, bound)
