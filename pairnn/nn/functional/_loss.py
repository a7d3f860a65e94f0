"""Real-valued losses between two pair tensors of one shape."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._core.checks import check_choice, check_positive, check_range, logical_shape
from ..._core.dims import resolve_dims
from ..._core.layout import parts
from ..._core.operation import operation
from ..._core.precision import result_dtype, widen
from ..._core.types import Ints, Pair, RealTensor
from ..._tensor.arithmetic import abs_square, conj, mul, scale
from ..._tensor.masking import without_unweighted
from ..._tensor.modulus import angle, magnitude, sgn
from ..._tensor.reductions import count


def check_reduction(op: str, reduction: str) -> None:
    check_choice(op, "reduction", reduction, ("none", "mean", "sum"))


def check_compression(op: str, power: float, complex_weight: float, eps: float) -> None:
    check_range(op, "power", power, 0, 1)
    check_range(op, "complex_weight", complex_weight, 0, 1)
    check_range(op, "eps", eps, torch.finfo(torch.float32).tiny)


def check_spreads(op: str, name: str, x: RealTensor, shape: tuple[int, ...]) -> None:
    """Check that `x` broadcasts to `shape`, and does not enlarge it."""
    sizes = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(size != 1 and size != full for size, full in sizes):
        raise ValueError(
            f"{op}: `{name}` must broadcast to the shape {shape}, but has shape {tuple(x.shape)}. "
            "It is real, and has no pair axis."
        )


def checked_operands(
    op: str, input: Pair, target: Pair, reduction: str, weight: RealTensor | None
) -> tuple[Pair, Pair, torch.dtype]:
    """Both tensors in the working precision, and the dtype of the loss."""
    check_reduction(op, reduction)
    if input.shape != target.shape:
        raise ValueError(
            f"{op}: `input` and `target` must have the same shape, but have logical shapes "
            f"{logical_shape(input)} and {logical_shape(target)}. To broadcast, use .expand_as."
        )
    if weight is not None:
        check_spreads(op, "weight", weight, logical_shape(input))
    dtype = torch.promote_types(result_dtype(input), target.dtype)
    return widen(input.to(dtype)), widen(target.to(dtype)), dtype


def operands(
    op: str, input: Pair, target: Pair, reduction: str, weight: RealTensor | None
) -> tuple[Pair, Pair, torch.dtype]:
    """`checked_operands`, with 0 for the values whose weight is 0."""
    x, y, dtype = checked_operands(op, input, target, reduction, weight)
    if weight is not None:
        x, y = without_unweighted(weight, x, y)
    return x, y, dtype


def or_one(divisor: RealTensor) -> RealTensor:
    return divisor.masked_fill(divisor == 0, 1)


def reduced(losses: RealTensor, reduction: str, weight: RealTensor | None = None) -> RealTensor:
    if weight is not None:
        weight = widen(weight)
        losses = losses * weight
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    if weight is None:
        return losses.mean()
    return losses.sum() / or_one(weight.expand_as(losses).sum())


@operation
def mse_loss(
    input: Pair, target: Pair, *, reduction: str = "mean", weight: RealTensor | None = None
) -> RealTensor:
    """The mean of `|input - target|^2`. On pair tensors, torch's `mse_loss` gives half of this.

    Args:
        input: The estimate.
        target: What it should be.
        reduction: `"mean"`, `"sum"`, or `"none"` for the loss of each value.
        weight: A real factor, not negative, on the loss of each value. The mean divides by the sum
            of the factors after they are broadcast, and is 0 if all are 0. A value with a factor
            of 0 is left out, even if it is NaN or infinite.

    Shape:
        `input` and `target` have one shape `(*, 2)`, and `weight` broadcasts to `(*)`. The result
        is a real scalar, or `(*)` with `reduction="none"`.

    Examples:
        >>> x = torch.tensor([[3.0, 4.0], [0.0, 1.0]])
        >>> pnn.functional.mse_loss(x, 0 * x, weight=torch.tensor([1.0, 3.0]))
        tensor(7.)
    """
    x, y, dtype = operands("mse_loss", input, target, reduction, weight)
    if weight is None and reduction != "none":
        # One pass over both parts: a reduction over the pair axis alone is slow.
        loss = F.mse_loss(x, y, reduction=reduction)
        return (2 * loss if reduction == "mean" else loss).to(dtype)
    return reduced(abs_square(x - y), reduction, weight).to(dtype)


@operation
def l1_loss(
    input: Pair, target: Pair, *, reduction: str = "mean", weight: RealTensor | None = None
) -> RealTensor:
    """The mean of the modulus `|input - target|`, with gradient 0 where the two are equal.

    The arguments are those of `mse_loss`.

    Shape:
        Two tensors `(*, 2)` to a real scalar, or to `(*)` with `reduction="none"`.

    Examples:
        >>> pnn.functional.l1_loss(torch.tensor([3.0, 4.0]), torch.zeros(2))
        tensor(5.)
    """
    x, y, dtype = operands("l1_loss", input, target, reduction, weight)
    return reduced(magnitude(x - y), reduction, weight).to(dtype)


@operation
def smooth_l1_loss(
    input: Pair,
    target: Pair,
    *,
    reduction: str = "mean",
    beta: float = 1.0,
    weight: RealTensor | None = None,
) -> RealTensor:
    """With `r = |input - target|`, the mean of `r^2 / (2 beta)` below beta, else `r - beta / 2`.

    The other arguments are those of `mse_loss`.

    Args:
        beta: The error at which the parabola meets the line. With 0 this is `l1_loss`.

    Shape:
        Two tensors `(*, 2)` to a real scalar, or to `(*)` with `reduction="none"`.

    Examples:
        >>> pnn.functional.smooth_l1_loss(torch.tensor([3.0, 4.0]), torch.zeros(2))
        tensor(4.5000)
    """
    x, y, dtype = operands("smooth_l1_loss", input, target, reduction, weight)
    check_range("smooth_l1_loss", "beta", beta, 0)
    r = magnitude(x - y)
    if beta > 0:  # not torch's `smooth_l1_loss`, which the TorchScript exporter lacks
        r = torch.where(r < beta, r.clamp_max(beta).square() / (2 * beta), r - beta / 2)
    return reduced(r, reduction, weight).to(dtype)


@operation
def log_cosh_loss(
    input: Pair,
    target: Pair,
    *,
    reduction: str = "mean",
    beta: float = 1.0,
    weight: RealTensor | None = None,
) -> RealTensor:
    """With `r = |input - target|`, the mean of `beta log cosh(r / beta)`.

    The other arguments are those of `mse_loss`.

    Args:
        beta: The error around which the loss turns from a parabola into a line.

    Shape:
        Two tensors `(*, 2)` to a real scalar, or to `(*)` with `reduction="none"`.

    Examples:
        >>> pnn.functional.log_cosh_loss(torch.tensor([300.0, 400.0]), torch.zeros(2))
        tensor(499.3069)
    """
    x, y, dtype = operands("log_cosh_loss", input, target, reduction, weight)
    check_positive("log_cosh_loss", beta=beta)
    u = magnitude(x - y) / beta
    # cosh itself rounds to 1 for a small error, and overflows for a large one.
    small = -0.5 * torch.log1p(-u.clamp_max(1).tanh().square())
    large = u + torch.log1p(torch.exp(-2 * u)) - math.log(2)
    return reduced(beta * torch.where(u < 1, small, large), reduction, weight).to(dtype)


@operation
def cauchy_loss(
    input: Pair,
    target: Pair,
    *,
    reduction: str = "mean",
    beta: float = 1.0,
    weight: RealTensor | None = None,
) -> RealTensor:
    """With `r = |input - target|`, the mean of `beta^2 / 2 * log(1 + r^2 / beta^2)`.

    The other arguments are those of `mse_loss`.

    Args:
        beta: The error that pulls hardest. Larger ones count as outliers, and pull less.

    Shape:
        Two tensors `(*, 2)` to a real scalar, or to `(*)` with `reduction="none"`.

    Examples:
        >>> pnn.functional.cauchy_loss(torch.tensor([3.0, 4.0]), torch.zeros(2))
        tensor(1.6290)
    """
    x, y, dtype = operands("cauchy_loss", input, target, reduction, weight)
    check_positive("cauchy_loss", beta=beta)
    error = (x - y) / beta
    # 1 + |e|^2 = m^2 (1 / m^2 + |e / m|^2) for any m, and this m keeps the square in range.
    m = magnitude(error.detach()).clamp_min(1)
    logarithm = 2 * m.log() + torch.log1p(abs_square(error / m.unsqueeze(-1)) + (m**-2 - 1))
    return reduced(beta**2 / 2 * logarithm, reduction, weight).to(dtype)


@operation
def phase_loss(
    input: Pair, target: Pair, *, reduction: str = "mean", weight: RealTensor | None = None
) -> RealTensor:
    """The mean wrapped phase error `|arg(input conj(target))|`, in radians from 0 to pi.

    Zero has no phase: where either value is zero, the loss and its gradient are 0. Elsewhere the
    gradient has size 1 / |input|; `weight=pairnn.abs(target)` discounts the values too faint to
    have a reliable phase. The arguments are those of `mse_loss`.

    Shape:
        Two tensors `(*, 2)` to a real scalar, or to `(*)` with `reduction="none"`.

    Examples:
        >>> pnn.functional.phase_loss(torch.tensor([0.0, 2.0]), torch.tensor([5.0, 0.0]))
        tensor(1.5708)
    """
    x, y, dtype = operands("phase_loss", input, target, reduction, weight)
    return reduced(angle(mul(sgn(x), conj(sgn(y)))).abs(), reduction, weight).to(dtype)


@operation
def perpendicular_loss(
    input: Pair,
    target: Pair,
    *,
    reduction: str = "mean",
    magnitude_weight: float = 0.0,
    weight: RealTensor | None = None,
) -> RealTensor:
    """The mean distance of the target from the line through the input. See `PerpendicularLoss`.

    The other arguments are those of `mse_loss`.

    Args:
        magnitude_weight: The factor on an added term `abs(|input| - |target|)`.

    Shape:
        Two tensors `(*, 2)` to a real scalar, or to `(*)` with `reduction="none"`.

    Examples:
        >>> pnn.functional.perpendicular_loss(torch.tensor([1.0, 0.0]), torch.tensor([3.0, 4.0]))
        tensor(4.)
    """
    x, y, dtype = operands("perpendicular_loss", input, target, reduction, weight)
    check_range("perpendicular_loss", "magnitude_weight", magnitude_weight, 0)
    along, across = parts(mul(y, conj(sgn(x))))
    size = magnitude(y)
    losses = torch.where(along < 0, 2 * size - across.abs(), across.abs())
    if magnitude_weight:
        losses = losses + magnitude_weight * (magnitude(x) - size).abs()
    return reduced(losses, reduction, weight).to(dtype)


@operation
def compressed_spectral_loss(
    input: Pair,
    target: Pair,
    *,
    reduction: str = "mean",
    power: float = 0.3,
    complex_weight: float = 0.3,
    eps: float = 1e-5,
    weight: RealTensor | None = None,
) -> RealTensor:
    """The power-compressed loss of speech enhancement. See `CompressedSpectralLoss`.

    The other arguments are those of `mse_loss`.

    Args:
        power: The exponent on each magnitude, from 0 to 1.
        complex_weight: The share of the term that sees phases, from 0 to 1.
        eps: The magnitude below which the compression is a straight line.

    Shape:
        Two tensors `(*, 2)` to a real scalar, or to `(*)` with `reduction="none"`.

    Examples:
        >>> x = torch.tensor([0.0, 9.0])
        >>> pnn.functional.compressed_spectral_loss(x, 0 * x, power=0.5)
        tensor(9.)
    """
    x, y, dtype = operands("compressed_spectral_loss", input, target, reduction, weight)
    check_compression("compressed_spectral_loss", power, complex_weight, eps)

    def compress(z: Pair) -> tuple[Pair, Tensor]:
        r = magnitude(z)
        floored = r.clamp_min(eps)
        gain = floored**power / floored  # the slope of r^(power - 1) itself underflows for large r
        return scale(z, gain), r * gain

    (x, x_size), (y, y_size) = compress(x), compress(y)
    losses = (1 - complex_weight) * (x_size - y_size).square() + complex_weight * abs_square(x - y)
    return reduced(losses, reduction, weight).to(dtype)


def _peak(x: Pair, dims: tuple[int, ...]) -> RealTensor:
    """The largest part over `dims`. Dividing by it leaves a ratio alone and squares in range."""
    sizes, axes = x.detach().abs(), (*dims, x.ndim - 1)
    # `amax` refuses an empty axis.
    return or_one(sizes.amax(axes, True) if count(x, dims) > 0 else sizes.sum(axes, True))


def _mean(x: Pair, dims: tuple[int, ...], weight: RealTensor | None) -> Pair:
    """The weighted mean of each part over `dims`."""
    if weight is not None:
        weight = weight.to(x.dtype).unsqueeze(-1).expand_as(x)
        return _mean(x * weight, dims, None) / or_one(_mean(weight, dims, None))
    return x.mean(dims) if dims else x  # to torch, no dims mean all of them


def _power(x: Pair, dims: tuple[int, ...], weight: RealTensor | None) -> RealTensor:
    return _mean(x.square(), dims, weight).sum(-1)


@operation
def nmse_loss(
    input: Pair,
    target: Pair,
    *,
    reduction: str = "mean",
    dim: Ints | None = None,
    weight: RealTensor | None = None,
) -> RealTensor:
    """The normalised mean squared error, `sum |input - target|^2 / sum |target|^2`.

    There is no epsilon, so the loss is the same at every scale. A target that is all zero counts
    as having unit power, which gives the plain mean squared error. In decibels the loss is
    `10 * loss.log10()`.

    Args:
        input: The estimate.
        target: What it should be.
        reduction: `"mean"`, `"sum"` or `"none"`, over the axes that `dim` leaves.
        dim: The axes of the sums, by default all. `dim=-1` gives each signal of a batch
            `(N, L, 2)` the same say.
        weight: A real factor, not negative, on each term of both sums.

    Shape:
        `input` and `target` have one shape `(*, 2)`, and `weight` broadcasts to `(*)`. The result
        is a real scalar, or with `reduction="none"` has the axes that `dim` leaves.

    Examples:
        >>> target = torch.randn(100, 2)
        >>> pnn.functional.nmse_loss(0.9 * target, target)
        tensor(0.0100)
    """
    x, y, dtype = operands("nmse_loss", input, target, reduction, weight)
    dims = resolve_dims("nmse_loss", dim, x.ndim - 1)
    peak = _peak(y, dims)
    ratio = _power((x - y) / peak, dims, weight) / or_one(_power(y / peak, dims, weight))
    return reduced(ratio, reduction).to(dtype)


@operation
def coherence_loss(
    input: Pair,
    target: Pair,
    *,
    reduction: str = "mean",
    dim: Ints | None = None,
    weight: RealTensor | None = None,
) -> RealTensor:
    """`1 - |sum input conj(target)| / sqrt(sum |input|^2 sum |target|^2)`. See `CoherenceLoss`.

    The arguments are those of `nmse_loss`.

    Shape:
        Two tensors `(*, 2)` to a real scalar, or with `reduction="none"` to the axes that `dim`
        leaves.

    Examples:
        >>> x, y = torch.tensor([[1.0, 0.0], [0.0, 0.0]]), torch.tensor([[0.0, 3.0], [4.0, 0.0]])
        >>> pnn.functional.coherence_loss(x, y)
        tensor(0.4000)
    """
    x, y, dtype = operands("coherence_loss", input, target, reduction, weight)
    dims = resolve_dims("coherence_loss", dim, x.ndim - 1)
    x, y = x / _peak(x, dims), y / _peak(y, dims)
    shared = magnitude(_mean(mul(x, conj(y)), dims, weight))
    x_size, y_size = (or_one(_power(z, dims, weight)).sqrt() for z in (x, y))
    # Rounding can lift the ratio over 1, and users take the logarithm of the loss.
    return reduced((1 - shared / x_size / y_size).clamp_min(0), reduction).to(dtype)
