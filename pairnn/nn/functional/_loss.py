"""Real-valued losses between two pair tensors of one shape."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._core.checks import check_choice, check_range, check_shape, logical_shape
from ..._core.dims import resolve_dims
from ..._core.operation import operation
from ..._core.precision import result_dtype, widen
from ..._core.types import Ints, Pair, RealTensor
from ..._tensor.arithmetic import abs_square, conj, mul, scale
from ..._tensor.modulus import angle, magnitude, sgn


def check_reduction(op: str, reduction: str) -> None:
    check_choice(op, "reduction", reduction, ("none", "mean", "sum"))


def check_compression(op: str, power: float, complex_weight: float, eps: float) -> None:
    check_range(op, "power", power, 0, 1)
    check_range(op, "complex_weight", complex_weight, 0, 1)
    check_range(op, "eps", eps, torch.finfo(torch.float32).tiny)


def _operands(
    op: str, input: Pair, target: Pair, reduction: str, weight: RealTensor | None = None
) -> tuple[Pair, Pair, torch.dtype]:
    """Both tensors in the working precision, and the dtype of the loss."""
    check_reduction(op, reduction)
    if input.shape != target.shape:
        raise ValueError(
            f"{op}: `input` and `target` must have the same shape, but have logical shapes "
            f"{logical_shape(input)} and {logical_shape(target)}. To broadcast, use .expand_as."
        )
    check_shape(op, "weight", weight, logical_shape(input))
    dtype = torch.promote_types(result_dtype(input), target.dtype)
    return widen(input.to(dtype)), widen(target.to(dtype)), dtype


def _reduce(losses: RealTensor, reduction: str, weight: RealTensor | None = None) -> RealTensor:
    if weight is not None:
        losses = losses * weight
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    if weight is None:
        return losses.mean()
    total = widen(weight).sum()
    return losses.sum() / total.masked_fill(total == 0, 1)


@operation
def mse_loss(
    input: Pair, target: Pair, *, reduction: str = "mean", weight: RealTensor | None = None
) -> RealTensor:
    """|input - target|^2. On pair tensors, torch's own `mse_loss` gives half of this mean.

    Args:
        input: Shape `(*, 2)`.
        target: The same shape: no loss broadcasts.
        reduction: `"mean"` or `"sum"` for a scalar, `"none"` for the real shape `(*)`.
        weight: Real factors of shape `(*)`. The mean divides by their sum, and is 0 if all are 0.
    """
    x, y, dtype = _operands("mse_loss", input, target, reduction, weight)
    if weight is None and reduction != "none":
        # One pass over both parts: a reduction over the pair axis alone is slow.
        loss = F.mse_loss(x, y, reduction=reduction)
        return (2 * loss if reduction == "mean" else loss).to(dtype)
    return _reduce(abs_square(x - y), reduction, weight).to(dtype)


@operation
def l1_loss(
    input: Pair, target: Pair, *, reduction: str = "mean", weight: RealTensor | None = None
) -> RealTensor:
    """The modulus |input - target|, with gradient 0 where it is 0. Arguments as in `mse_loss`."""
    x, y, dtype = _operands("l1_loss", input, target, reduction, weight)
    return _reduce(magnitude(x - y), reduction, weight).to(dtype)


@operation
def smooth_l1_loss(
    input: Pair, target: Pair, *, reduction: str = "mean", beta: float = 1.0
) -> RealTensor:
    """With r = |input - target|: r^2 / (2 beta) where r < beta, and r - beta / 2 elsewhere.

    `beta=0` gives `l1_loss`. Shapes and `reduction` are as in `mse_loss`.
    """
    x, y, dtype = _operands("smooth_l1_loss", input, target, reduction)
    check_range("smooth_l1_loss", "beta", beta, 0)
    r = magnitude(x - y)
    if beta > 0:  # not torch's `smooth_l1_loss`, which the TorchScript exporter lacks
        r = torch.where(r < beta, r.clamp_max(beta).square() / (2 * beta), r - beta / 2)
    return _reduce(r, reduction).to(dtype)


@operation
def nmse_loss(
    input: Pair, target: Pair, *, reduction: str = "mean", dim: Ints | None = None
) -> RealTensor:
    """The normalised mean squared error, sum |input - target|^2 / sum |target|^2.

    The sums run over `dim`, by default over everything, and `reduction` acts on the axes that are
    left: `dim=-1` gives each signal of a batch `(N, L, 2)` the same say. There is no epsilon, so
    the loss is the same at every scale. A target that is all zero counts as having unit power,
    which gives the plain mean squared error. In decibels the loss is `10 * loss.log10()`.
    """
    x, y, dtype = _operands("nmse_loss", input, target, reduction)
    dims = (*resolve_dims("nmse_loss", dim, x.ndim - 1), x.ndim - 1)
    if y.numel() > 0:
        # Dividing by the peak leaves the ratio as it is, and keeps the squares in range.
        peak = y.detach().abs().amax(dims, keepdim=True)
        peak = peak.masked_fill(peak == 0, 1)
        error, y = (x - y) / peak, y / peak
    else:
        error = x - y
    power = 2 * y.square().mean(dims)
    ratio = 2 * error.square().mean(dims) / power.masked_fill(power == 0, 1)
    return _reduce(ratio, reduction).to(dtype)


@operation
def phase_loss(
    input: Pair, target: Pair, *, reduction: str = "mean", weight: RealTensor | None = None
) -> RealTensor:
    """The wrapped phase error |arg(input conj(target))|, in radians from 0 to pi.

    Zero has no phase: where either value is zero, the loss and its gradient are 0. Elsewhere the
    gradient has size 1 / |input|; `weight=pairnn.abs(target)` discounts the values too faint to
    have a reliable phase. Arguments as in `mse_loss`.
    """
    x, y, dtype = _operands("phase_loss", input, target, reduction, weight)
    return _reduce(angle(mul(sgn(x), conj(sgn(y)))).abs(), reduction, weight).to(dtype)


@operation
def compressed_spectral_loss(
    input: Pair,
    target: Pair,
    *,
    reduction: str = "mean",
    power: float = 0.3,
    complex_weight: float = 0.3,
    eps: float = 1e-5,
) -> RealTensor:
    """The power-compressed loss of speech enhancement (Braun and Tashev, arXiv:2009.12286).

    With C(z) = |z|^power z / |z| and a = `complex_weight`, it is

        (1 - a) (|C(input)| - |C(target)|)^2 + a |C(input) - C(target)|^2.

    Below a magnitude of `eps`, C is the straight line z eps^(power - 1). That bounds its slope
    (about 3,000 by default), and lets an output of exactly zero learn. Shapes and `reduction` are
    as in `mse_loss`.
    """
    x, y, dtype = _operands("compressed_spectral_loss", input, target, reduction)
    check_compression("compressed_spectral_loss", power, complex_weight, eps)

    def compress(z: Pair) -> tuple[Pair, Tensor]:
        r = magnitude(z)
        floored = r.clamp_min(eps)
        gain = floored**power / floored  # the slope of r^(power - 1) itself underflows for large r
        return scale(z, gain), r * gain

    (x, x_size), (y, y_size) = compress(x), compress(y)
    losses = (1 - complex_weight) * (x_size - y_size).square() + complex_weight * abs_square(x - y)
    return _reduce(losses, reduction).to(dtype)
