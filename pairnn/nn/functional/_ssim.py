"""The structural similarity of two images, as a loss."""

from __future__ import annotations

from functools import partial

import torch
import torch.nn.functional as F

from ..._core.checks import (
    check_choice,
    check_counts,
    check_pair,
    check_positive,
    check_real,
    logical_shape,
)
from ..._core.operation import operation
from ..._core.types import Pair, PairOrReal, RealTensor
from ..._tensor.boundary import from_real
from ..._tensor.masking import not_finite, without_unweighted, zeroed
from ..._tensor.modulus import magnitude
from ._loss import check_spreads, checked_operands, or_one, reduced


def check_window(op: str, window_size: int, spatial_dims: int) -> None:
    check_choice(op, "spatial_dims", spatial_dims, (1, 2, 3))
    check_counts(op, 3, window_size=window_size)
    if window_size % 2 == 0:
        raise ValueError(f"{op}: `window_size` must be odd, but got {window_size}.")


def _window_means(x: RealTensor, window_size: int, rank: int) -> RealTensor:
    pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[rank - 1]
    means = pool(x.reshape(-1, 1, *x.shape[-rank:]), window_size, 1)
    return means.reshape(*x.shape[:-rank], *means.shape[2:])


def _weighted_windows(
    x: Pair, y: Pair, weight: RealTensor, window_size: int, rank: int
) -> tuple[Pair, Pair, RealTensor, RealTensor]:
    """The images without their missing pixels, each window's weight, and each pixel's use."""
    weight = weight.to(x.dtype).expand(x.shape[:-1])
    missing = (weight == 0) & not_finite(x, y)
    for dim in range(weight.ndim - rank, weight.ndim):  # the centre of each window
        weight = weight.narrow(dim, window_size // 2, weight.shape[dim] - window_size + 1)
    weight = torch.where(_window_means(missing.to(x.dtype), window_size, rank) > 0, 0, weight)
    use = _window_means(F.pad(weight, [window_size - 1] * 2 * rank), window_size, rank)
    x, y = without_unweighted(use, *zeroed(missing, x, y))
    return x, y, weight, use


def _dissimilarity(a: RealTensor, b: RealTensor, window_size: int, rank: int) -> RealTensor:
    """1 - SSIM in each window of the last `rank` axes, for images with a data range of 1."""
    mean = partial(_window_means, window_size=window_size, rank=rank)
    # SSIM = (1 - u)(1 - v). Taking u and v from the difference keeps a small loss accurate.
    unbiased = window_size**rank / (window_size**rank - 1)
    mean_a, mean_b = mean(a), mean(b)
    shift, level = (mean_a - mean_b).square(), mean_a.square() + mean_b.square()
    variances = unbiased * (mean(a.square() + b.square()) - level).clamp_min(0)
    variance_of_difference = unbiased * (mean((a - b).square()) - shift).clamp_min(0)
    u, v = shift / (level + 0.01**2), variance_of_difference / (variances + 0.03**2)
    return u + v - u * v


@operation
def ssim_loss(
    input: PairOrReal,
    target: PairOrReal,
    *,
    reduction: str = "mean",
    window_size: int = 7,
    data_range: RealTensor | float | None = None,
    spatial_dims: int = 2,
    weight: RealTensor | None = None,
    pair_input: bool = True,
) -> RealTensor:
    """One minus the structural similarity of two magnitude images, or real ones. See `SSIMLoss`.

    Args:
        input: The estimate.
        target: What it should be.
        reduction: `"mean"`, `"sum"`, or `"none"` for the loss of each window.
        window_size: The side of the window, an odd number.
        data_range: The magnitude that counts as white: a number, or a tensor with one for each
            sample or each image. By default it is the span of each image of `target`, zero
            included, among the pixels of the windows that count.
        spatial_dims: How many of the last axes make an image: 1, 2 or 3.
        weight: A real factor for each pixel, which weighs the window that is centred on it. A
            pixel of weight 0 may be NaN or infinite, and the windows that hold it are left out.
        pair_input: If false, both images are real, with no pair axis, and keep their signs.

    Shape:
        `input` and `target` are `(*, H, W, 2)`, or real `(*, H, W)`. `weight` broadcasts to
        `(*, H, W)`. `data_range` is `(N,)` for the first axis, or broadcasts to `(*, 1, 1)`. The
        result is a real scalar, or with `reduction="none"`
        `(*, H - window_size + 1, W - window_size + 1)`.

    Examples:
        >>> image = torch.randn(4, 16, 16, 2)
        >>> pnn.functional.ssim_loss(image, image, data_range=torch.ones(4, 1, 1))
        tensor(0.)
    """
    for name, image in (("input", input), ("target", target)):
        (check_pair if pair_input else check_real)("ssim_loss", name, image)
    if not pair_input:
        input, target = from_real(input), from_real(target)
    x, y, dtype = checked_operands("ssim_loss", input, target, reduction, weight)
    check_window("ssim_loss", window_size, spatial_dims)
    shape = logical_shape(x)
    if len(shape) < spatial_dims or any(size < window_size for size in shape[-spatial_dims:]):
        raise ValueError(
            f"ssim_loss: the last {spatial_dims} axes must each hold a window of {window_size}, "
            f"but the logical shape is {shape}. Lower `window_size` or `spatial_dims`."
            + ("" if pair_input or shape[-1:] != (2,) else " For pairs, pass pair_input=True.")
        )
    use = None
    if weight is not None:
        x, y, weight, use = _weighted_windows(x, y, weight, window_size, spatial_dims)
    a, b = (magnitude(x), magnitude(y)) if pair_input else (x[..., 0], y[..., 0])
    if data_range is None:
        seen = b if use is None else torch.where(use == 0, 0, b)
        axes = tuple(range(b.ndim - spatial_dims, b.ndim))
        span = seen.amax(axes, keepdim=True)
        if not pair_input:
            span = span.clamp_min(0) - seen.amin(axes, keepdim=True).clamp_max(0)
        data_range = or_one(span)
    elif isinstance(data_range, torch.Tensor):
        check_real("ssim_loss", "data_range", data_range)
        one_each = (*shape[:-spatial_dims], *[1] * spatial_dims)
        if data_range.ndim == 1 and data_range.shape[0] == one_each[0]:
            data_range = data_range.reshape(one_each[0], *[1] * (len(shape) - 1))
        check_spreads("ssim_loss", "data_range", data_range, one_each)
        data_range = or_one(data_range)
    else:
        check_positive("ssim_loss", data_range=data_range)
    losses = _dissimilarity(a / data_range, b / data_range, window_size, spatial_dims)
    return reduced(losses, reduction, weight).to(dtype)
