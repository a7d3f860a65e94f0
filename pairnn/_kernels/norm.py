"""The choice of a way to each norm. Each is given its formula, a function of (x, weight, bias)."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from .._core.paths import use_composed
from .._core.types import Pair
from . import batch_norm_composed, layer_norm_composed
from .batch_norm_composed import Mode, Normalised


def _in_dtype_of(x: Pair, *tensors: Tensor | None) -> list[Tensor | None]:
    return [t if t is None or t.dtype is x.dtype else t.to(x.dtype) for t in tensors]


def batch_norm(
    formula: Callable[..., Normalised],
    x: Pair,
    weight: Tensor | None,
    bias: Pair | None,
    mean: Pair | None,
    variance: Tensor | None,
    mode: Mode,
    eps: float,
) -> Normalised:
    """`(N, C, *S, 2)` by the mean and the variance given, or else by the batch's."""
    weight, bias = _in_dtype_of(x, weight, bias)
    if x.numel() > 0 and use_composed(x, weight, bias):
        arguments = x, weight, bias, mean, variance
        return batch_norm_composed.BatchNorm.apply(*arguments, formula, mode, eps)
    return formula(x, weight, bias)


def layer_norm(
    formula: Callable[..., Pair],
    x: Pair,
    weight: Tensor | None,
    bias: Pair | None,
    axes: int,
    mode: Mode,
    eps: float,
) -> Pair:
    """Over the last `axes` logical axes."""
    weight, bias = _in_dtype_of(x, weight, bias)
    if x.numel() > 0 and mode.name == "circular" and use_composed(x, weight, bias):
        rows = x.reshape(-1, x.shape[-axes - 1 : -1].numel(), 2)
        weight = None if weight is None else weight.flatten()
        return layer_norm_composed.circular(rows, weight, bias, eps).view(x.shape)
    return formula(x, weight, bias)
