"""Initialisers for pair tensors. Each fills its tensor in place and returns it.

Shapes and fans are logical: for a weight `(out, in, *kernel, 2)`, fan_in is in x prod(kernel) and
fan_out is out x prod(kernel). E|w|^2 is what torch's initialiser of the same name gives a real
weight, so each part has half that variance. On a complex tensor torch's uniform ones give twice it.
"""

from __future__ import annotations

import math
from numbers import Number
from typing import Any, Literal

import torch
from torch import nn

from .._core.checks import check_choice, check_counts, check_divisible, check_pair, check_rank
from .._core.layout import block_weight
from .._core.operation import takes_complex
from .._core.precision import no_autocast, widen
from .._core.types import Pair, Scalar

__all__ = [
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "trabelsi_",
    "unitary_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


def _check_weight(op: str, tensor: Pair, name: str = "tensor") -> None:
    check_pair(op, name, tensor)
    if tensor.ndim < 3:
        raise ValueError(
            f"{op}: `{name}` must have at least 2 axes before the pair axis (out, in, ...), "
            f"but has shape {tuple(tensor.shape)}."
        )


def _default_(weight: Pair, bias: Pair | None = None) -> None:
    """Uniform parts with E|w|^2 = E|b|^2 = 1 / (3 fan_in), as in torch's real Linear and Conv."""
    fan_in = math.prod(weight.shape[1:-1])
    bound = 1 / math.sqrt(2 * fan_in) if fan_in else 0.0
    nn.init.uniform_(weight, -bound, bound)
    if bias is not None:
        nn.init.uniform_(bias, -bound, bound)


# torch counts the pair axis into both fans, which gives each part exactly its half of the variance.
# So Kaiming and Xavier need no correction, only a check that the tensor is a pair weight.


@takes_complex
def kaiming_uniform_(
    tensor: Pair,
    a: float = 0,
    mode: Literal["fan_in", "fan_out"] = "fan_in",
    nonlinearity: Any = "leaky_relu",
    generator: torch.Generator | None = None,
) -> Pair:
    """Uniform parts with E|w|^2 = gain^2 / fan, which by default is 2 / fan_in.

    The gain is `torch.nn.init.calculate_gain(nonlinearity, a)`. CReLU halves the power, as ReLU
    does, so the default suits it.
    """
    _check_weight("kaiming_uniform_", tensor)
    return nn.init.kaiming_uniform_(tensor, a, mode, nonlinearity, generator)


@takes_complex
def kaiming_normal_(
    tensor: Pair,
    a: float = 0,
    mode: Literal["fan_in", "fan_out"] = "fan_in",
    nonlinearity: Any = "leaky_relu",
    generator: torch.Generator | None = None,
) -> Pair:
    """Circular normal values with E|w|^2 = gain^2 / fan, the gain being `kaiming_uniform_`'s."""
    _check_weight("kaiming_normal_", tensor)
    return nn.init.kaiming_normal_(tensor, a, mode, nonlinearity, generator)


@takes_complex
def xavier_uniform_(
    tensor: Pair, gain: float = 1.0, generator: torch.Generator | None = None
) -> Pair:
    """Uniform parts with E|w|^2 = 2 gain^2 / (fan_in + fan_out)."""
    _check_weight("xavier_uniform_", tensor)
    return nn.init.xavier_uniform_(tensor, gain, generator)


@takes_complex
def xavier_normal_(
    tensor: Pair, gain: float = 1.0, generator: torch.Generator | None = None
) -> Pair:
    """Circular normal values with E|w|^2 = 2 gain^2 / (fan_in + fan_out)."""
    _check_weight("xavier_normal_", tensor)
    return nn.init.xavier_normal_(tensor, gain, generator)


@takes_complex
def trabelsi_(
    tensor: Pair,
    criterion: Literal["he", "glorot"] = "he",
    generator: torch.Generator | None = None,
) -> Pair:
    """A Rayleigh magnitude and a uniform phase (Trabelsi et al., arXiv:1705.09792).

    E|w|^2 is 2 / fan_in for `"he"` and 2 / (fan_in + fan_out) for `"glorot"`. This is the circular
    normal distribution in polar form, and is drawn as such.
    """
    _check_weight("trabelsi_", tensor)
    check_choice("trabelsi_", "criterion", criterion, ("he", "glorot"))
    if criterion == "he":
        return kaiming_normal_(tensor, generator=generator)
    return xavier_normal_(tensor, generator=generator)


def _orthonormalised(weight: Pair) -> Pair:
    """Gram-Schmidt on the columns of the matrix `(out, everything else)`, or its rows if fewer."""
    matrix = widen(weight).flatten(1, -2)
    wide = matrix.shape[0] < matrix.shape[1]
    # QR with a positive diagonal is unique, and such an R stays triangular in 2x2 blocks. So the
    # real QR of the block matrix is the complex QR, with no complex kernel.
    with no_autocast(weight):
        q, r = torch.linalg.qr(block_weight(matrix.transpose(0, 1) if wide else matrix))
    q = torch.where(r.diagonal() < 0, -q, q)
    q = q[:, ::2].unflatten(0, (-1, 2)).movedim(1, -1)
    return (q.transpose(0, 1) if wide else q).reshape(weight.shape).contiguous().to(weight.dtype)


@takes_complex
@torch.no_grad()
def unitary_(tensor: Pair, gain: float = 1.0, generator: torch.Generator | None = None) -> Pair:
    """`gain` times a uniformly random (semi-)unitary matrix: the complex `orthogonal_`.

    Axes after the first are flattened into columns. The rows or the columns, whichever are fewer,
    are orthonormal, so E|w|^2 = gain^2 / max(rows, columns).

    Examples:
        >>> w = pairnn.to_complex(pnn.init.unitary_(torch.empty(3, 5, 2)))
        >>> torch.allclose(w @ w.mH, torch.eye(3) + 0j, atol=1e-5)
        True
    """
    _check_weight("unitary_", tensor)
    if tensor.numel() == 0:
        return tensor
    noise = widen(tensor.new_empty(tensor.shape)).normal_(generator=generator)
    # The second pass removes the first's rounding error, which grows with the condition number.
    return tensor.copy_(gain * _orthonormalised(_orthonormalised(noise)))


@takes_complex
@torch.no_grad()
def eye_(tensor: Pair) -> Pair:
    """The identity matrix, for a weight `(out, in, 2)`. The mean of |w|^2 is 1 / max(out, in)."""
    check_pair("eye_", "tensor", tensor)
    check_rank("eye_", tensor, (2,), "tensor")
    tensor.zero_()[..., 0].diagonal().fill_(1)
    return tensor


@takes_complex
@torch.no_grad()
def dirac_(tensor: Pair, groups: int = 1) -> Pair:
    """A convolution kernel that passes on as many channels of each group as it can, unchanged.

    It is 1 at the centre for those channels and 0 elsewhere, so the mean of |w|^2 is
    1 / (max(out / groups, in) prod(kernel)).
    """
    check_pair("dirac_", "tensor", tensor)
    check_rank("dirac_", tensor, (3, 4, 5), "tensor")
    check_counts("dirac_", groups=groups)
    check_divisible("dirac_", "tensor.shape[0]", tensor.shape[0], "groups", groups)
    nn.init.dirac_(tensor.zero_()[..., 0], groups)
    return tensor


@takes_complex
@torch.no_grad()
def constant_(tensor: Pair, val: Scalar) -> Pair:
    """One real or complex number everywhere, so |w|^2 = |val|^2.

    Examples:
        >>> pnn.init.constant_(torch.empty(2, 2), 1)
        tensor([[1., 0.],
                [1., 0.]])
    """
    check_pair("constant_", "tensor", tensor)
    if not isinstance(val, Number):
        raise TypeError(f"constant_: `val` must be a Python number, but got {val!r}.")
    return tensor.copy_(tensor.new_tensor((val.real, val.imag)))


@takes_complex
def zeros_(tensor: Pair) -> Pair:
    """0 everywhere, so |w|^2 = 0."""
    check_pair("zeros_", "tensor", tensor)
    return nn.init.zeros_(tensor)
