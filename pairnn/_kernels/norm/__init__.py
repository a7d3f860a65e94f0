"""The choice of a way to each norm. Each is given its formula, a function of (x, weight, bias)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._core.paths import is_eager, use_composed
from ..._core.precision import in_working_precision, widen
from ..._core.types import Pair
from ..dispatch import use_kernel
from ..gpu import attempt, use_triton
from ..gpu.norm_options import Options
from ..order import is_last
from . import batch_composed, layer_composed
from .batch_composed import Mode, Normalised
from .channel_cpu import ChannelNorm
from .channel_cpu import update_running as update_running_kernel
from .layer_cpu import LayerNorm
from .triton import TritonNorm, triton_update_running

SMALLEST_PLANE = 256
"""In the standard order, planes with fewer values are copied to put the channels last."""

FEWEST_POSITIONS = 8
"""With fewer in a sample, its channels' statistics would be larger than the sample itself."""


def _widened(x: Pair, *others: Tensor | None) -> list[Any]:
    x = widen(x)
    return [x, *(t if t is None or t.dtype is x.dtype else t.to(x.dtype) for t in others)]


def _drowns_eps(powers: Tensor, eps: float) -> bool:
    """Whether rounding values of such a power may make noise that is not small beside `eps`.

    The C++ takes its statistics in float64, but applies the gain in float32.
    """
    return not float(powers.detach().max()) * 1e-10 <= eps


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
    else each channel's over the batch. The output may be wider than `x`.
    """
    whole = partial(_then_crelu, formula) if crelu else formula
    if use_triton("channel_norm", x, weight, bias, mean, variance):
        plan = Options(math.prod(mode.tail), groups, 0, int(is_last(x)), int(crelu), 1, eps)
        output_of = partial(in_working_precision, lambda *arguments: whole(*arguments)[0])
        with attempt():
            return TritonNorm.apply(x, weight, bias, mean, variance, output_of, plan)
    tensors = x, weight, bias, mean, variance = _widened(x, weight, bias, mean, variance)
    positions = math.prod(x.shape[2:-1])
    whitens = mode.name == "whiten" and variance is None
    if use_kernel(*tensors) and x.numel() > 0 and (not groups or positions >= FEWEST_POSITIONS):
        options = groups, math.prod(mode.tail), is_last(x, SMALLEST_PLANE), eps, crelu
        result = ChannelNorm.apply(*tensors, whole, options)
        large = whitens and is_eager(x) and _drowns_eps(result[2], eps)
        if not (large and mode.is_degenerate(result[2].unflatten(-1, (2, 2)), eps)):
            return result
    elif use_composed(*tensors) and x.numel() > 0 and not groups and (x.is_cpu or not whitens):
        output, *statistics = batch_composed.BatchNorm.apply(*tensors, formula, mode, eps)
        if not (whitens and mode.is_degenerate(statistics[1], eps)):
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
    by_sample: bool,
) -> None:
    """The formula takes the same arguments. A compiler makes one small loop of it.

    Statistics `by_sample` are first averaged over their first axis.
    """
    tensors = running_mean, running_var, mean, variance
    if not isinstance(count, Tensor) and not torch.compiler.is_compiling():
        stored, number = (momentum, 0.0) if isinstance(momentum, Tensor) else (None, momentum)
        single = stored is None or stored.numel() == 1
        if single and use_triton("update_running", *tensors, stored):
            with attempt():
                return triton_update_running(*tensors, count, float(number), stored)
    if by_sample:
        tensors = running_mean, running_var, mean.mean(0), variance.mean(0)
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
    """A norm over the last `axes` logical axes. Unless `centred`, it takes no mean off.

    The output may be wider than `x`.
    """
    features = math.prod(x.shape[-axes - 1 : -1])
    if use_triton("layer_norm", x, weight, bias):
        plan = Options(math.prod(mode.tail), 0, features, 0, 0, int(centred), eps)
        whole = partial(in_working_precision, formula)
        with attempt():
            return TritonNorm.apply(x, weight, bias, None, None, whole, plan)[0]
    x, weight, bias = _widened(x, weight, bias)
    kernel = use_kernel(x, weight, bias) and x.numel() > 0
    if kernel and mode.name == "whiten" and is_eager(x):
        kernel = not _drowns_eps(torch.stack(x.detach().aminmax()).square(), eps)
    if kernel:
        options = features, math.prod(mode.tail), eps, centred
        return LayerNorm.apply(x, weight, bias, formula, options)
    if centred and mode.name == "circular" and use_composed(x, weight, bias) and x.numel() > 0:
        rows, weight = x.reshape(-1, features, 2), None if weight is None else weight.flatten()
        return layer_composed.circular(rows, weight, bias, eps).view(x.shape)
    return formula(x, weight, bias)
