"""Activations. Each keeps the shape of its input; z = r u, with r = |z| and u = sgn z."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..._core.checks import check_positive
from ..._core.dims import resolve_dim
from ..._core.layout import join, parts
from ..._core.operation import operation
from ..._core.precision import widen
from ..._core.types import Pair, RealTensor
from ..._kernels import modulus as faster
from ..._kernels.crelu import crelu as faster_crelu
from ..._tensor.modulus import magnitude, sgn
from ._channels import along
from ._sums import spread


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
    """f(Re z) + i f(Im z), for a function f of real tensors, which may change the shape.

    To cut a tensor into pieces, use `pairnn.split`.
    """
    re, im = parts(input)
    return join(function(re.clone()), function(im.clone()))  # f may work in place


@operation
def polar(input: Pair, function: Callable[[Tensor], Tensor]) -> Pair:
    """f(r) u, for a function f of real tensors. Zero stays zero, with gradient 0.

    Here r = |z| and u = sgn z. The shape is kept. To build a pair from a magnitude and an angle,
    use `pairnn.polar`.
    """
    return _with_magnitude(input, function(magnitude(input).to(input.dtype, copy=True)))


@operation
def crelu(input: Pair, inplace: bool = False) -> Pair:
    """relu(Re z) + i relu(Im z) (Trabelsi et al., arXiv:1705.09792). The gradient at 0 is 0.

    The shape is kept.
    """
    return input.relu_() if inplace else faster_crelu(input)


@operation
def cprelu(input: Pair, weight: RealTensor, dim: int = 1) -> Pair:
    """PReLU of each part. `weight`, `(C, 2)`, holds both parts' slopes for each channel.

    The shape is kept.
    """
    return faster.cprelu(_cprelu, input, along("cprelu", weight, input, dim, tail=1))


@operation
def modrelu(input: Pair, bias: RealTensor, dim: int = 1) -> Pair:
    """relu(r + b) u (Arjovsky et al., arXiv:1511.06464), with one b, `(C,)`, for each channel.

    Here r = |z| and u = sgn z. The shape is kept. Zero stays zero, with gradient 0, whatever the
    sign of b.
    """
    return faster.modrelu(_modrelu, input, along("modrelu", bias, input, dim))


@operation
def zrelu(input: Pair) -> Pair:
    """z where 0 <= arg z <= pi/2, and 0 elsewhere (Guberman, arXiv:1602.09046).

    The shape is kept. The quadrant includes its edges and zero, where the gradient is that of z.
    """
    return faster.pointwise("zrelu", _zrelu, input)


@operation
def cardioid(input: Pair) -> Pair:
    """(1 + cos arg z) z / 2 (Virtue et al., arXiv:1707.00070). At zero it acts as z / 2.

    The shape is kept.
    """
    return faster.pointwise("cardioid", _cardioid, input)


@operation
def siglog(input: Pair, c: float = 1.0, k: float = 1.0) -> Pair:
    """z / (c + r / k) (Georgiou and Koutsougeras, 1992): slope 1 / c at zero, magnitude below k.

    Here r = |z|. The shape is kept.
    """
    check_positive("siglog", c=c, k=k)
    return faster.pointwise("siglog", partial(_siglog, c, k), input, c, k)


@operation
def magnitude_softmax(input: Pair, dim: int) -> Pair:
    """softmax(r) u along `dim`. A zero has no phase to keep: it stays zero, with gradient 0.

    Here r = |z| and u = sgn z. The shape is kept.
    """
    dim = resolve_dim("magnitude_softmax", dim, input.ndim - 1)
    return _with_magnitude(input, magnitude(input).softmax(dim))


@operation
def ratio_mask(input: Pair, bound: float = 1.0) -> Pair:
    """bound tanh(r) u: a complex ratio mask (Choi et al., arXiv:1903.03107).

    Here r = |z| and u = sgn z. The shape is kept. Multiply a spectrogram by it with `pairnn.mul`.
    At zero it has its true slope, `bound`, so a network that starts at zero can leave it.
    """
    check_positive("ratio_mask", bound=bound)
    return faster.pointwise("ratio_mask", partial(_ratio_mask, bound), input, bound)
