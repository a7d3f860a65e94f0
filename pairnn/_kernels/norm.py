"""The choice of a way to each norm. Each is given its formula, a function of (x, weight, bias)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .._core.paths import use_composed
from .._core.types import Pair
from . import batch_norm_composed, layer_norm_composed
from .batch_norm_composed import Mode, Normalised
from .channel_norm import ChannelNorm
from .channel_norm import update_running as update_running_kernel
from .dispatch import use_kernel
from .layer_norm import LayerNorm
from .order import is_last

SMALLEST_PLANE = 256
"""In the standard order, planes with fewer values are copied to put the channels last."""

FEWEST_POSITIONS = 8
"""With fewer in a sample, its channels' statistics would be larger than the sample itself."""


def _in_dtype_of(x: Pair, *tensors: Tensor | None) -> list[Tensor | None]:
    return [t if t is None or t.dtype is x.dtype else t.to(x.dtype) for t in tensors]


def _then_crelu(formula: Callable[..., Normalised], *arguments: Tensor | None) -> Normalised:
    output, mean, variance = formula(*arguments)
    return output.relu(), mean, variance


def channel_norm(
    formula: Callable[..., Normalised],
    x: Pair,
    weight: Tensor | None,
    bias: Pair | None,
    mode: Mode,
    eps: float,
    crelu: bool,
    *,
    groups: int = 0,
    mean: Pair | None = None,
    variance: Tensor | None = None,
) -> Normalised:
    """A norm of `(N, C, *S, 2)`, and then a CReLU if that is asked for.

    The statistics are those of `groups` in each sample, or else those given for each channel, or
    else each channel's over the batch.
    """
    weight, bias = _in_dtype_of(x, weight, bias)
    tensors, positions = (x, weight, bias, mean, variance), math.prod(x.shape[2:-1])
    whole = partial(_then_crelu, formula) if crelu else formula
    if use_kernel(*tensors) and x.numel() > 0 and (not groups or positions >= FEWEST_POSITIONS):
        options = groups, math.prod(mode.tail), is_last(x, SMALLEST_PLANE), eps, crelu
        return ChannelNorm.apply(*tensors, whole, options)
    if use_composed(*tensors) and x.numel() > 0 and not groups:
        output, *statistics = batch_norm_composed.BatchNorm.apply(*tensors, formula, mode, eps)
        return output.relu_() if crelu else output, *statistics
    return whole(x, weight, bias)


def update_running(
    formula: Callable[..., None],
    running_mean: Pair,
    running_var: Tensor,
    mean: Pair,
    variance: Tensor,
    count: int | Tensor,
    momentum: float | Tensor,
) -> None:
    """The formula takes the same arguments. A compiler makes one small loop of it."""
    tensors = running_mean, running_var, mean, variance
    if isinstance(count, Tensor) or isinstance(momentum, Tensor) or torch.compiler.is_compiling():
        formula(*tensors, count, momentum)
    else:
        update = update_running_kernel if use_kernel(*tensors) else formula
        update(*tensors, count, momentum)


def layer_norm(
    formula: Callable[..., Pair],
    x: Pair,
    weight: Tensor | None,
    bias: Pair | None,
    mode: Mode,
    eps: float,
    axes: int,
    centred: bool = True,
) -> Pair:
    """A norm over the last `axes` logical axes. Unless `centred`, it takes no mean off."""
    weight, bias = _in_dtype_of(x, weight, bias)
    features = math.prod(x.shape[-axes - 1 : -1])
    if use_kernel(x, weight, bias) and x.numel() > 0:
        options = features, math.prod(mode.tail), eps, centred
        return LayerNorm.apply(x, weight, bias, formula, options)
    if centred and mode.name == "circular" and use_composed(x, weight, bias) and x.numel() > 0:
        rows, weight = x.reshape(-1, features, 2), None if weight is None else weight.flatten()
        return layer_norm_composed.circular(rows, weight, bias, eps).view(x.shape)
    return formula(x, weight, bias)
