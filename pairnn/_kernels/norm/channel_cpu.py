"""Batch, group and instance norm in C++: csrc/channel_norm.cpp.

`groups` counts the sets of channels that share statistics within each sample; 0 stands for a set
for each channel over the whole batch. `size` is the count of floats in one weight, which tells the
mode.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.types import Pair
from .. import library
from ..dispatch import kernel, use_kernel_backward
from ..order import dense, empty, flat

STATISTICS = 5
"""The doubles saved for each set: its mean, and three entries of its covariance."""


def _sets(x: Tensor, groups: int) -> tuple[int, int]:
    return (x.shape[0], groups) if groups else (1, x.shape[1])


def _shape(x: Tensor, groups: int, size: int, last: bool) -> Any:
    if x.numel() == 0 or groups < 0 or x.shape[1] % (groups or 1) or size not in (1, 2, 4):
        raise ValueError(f"channel_norm: cannot take shape {tuple(x.shape)} in {groups} groups.")
    return library.indices(x.shape[0], x.shape[1], math.prod(x.shape[2:-1]), groups, last)


def _results(x: Tensor, groups: int, size: int, last: bool) -> tuple[Tensor, ...]:
    sets = _sets(x, groups)
    saved = x.new_empty((*sets, STATISTICS), dtype=torch.float64)
    return empty(x.shape, last), x.new_empty((*sets, 2)), x.new_empty((*sets, size)), saved


@kernel(fake=lambda x, w, b, m, v, groups, size, last, *_: _results(x, groups, size, last))
def channel_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    groups: int,
    size: int,
    last: bool,
    eps: float,
    crelu: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output, the mean and the variance that it used, and what the backward pass needs."""
    y, used_mean, used_variance, saved = _results(x, groups, size, last)
    channels, sets = x.shape[1], saved.numel() // STATISTICS
    library.call(
        "channel_norm",
        *(dense(x, x.shape, last), flat(weight, channels * size), flat(bias, channels * 2)),
        *(flat(mean, sets * 2), flat(variance, sets * size), y, used_mean, used_variance, saved),
        *(_shape(x, groups, size, last), size, eps, crelu),
    )
    return y, used_mean, used_variance, saved


def _gradients(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, last: bool, wanted: list[bool]
) -> tuple[Tensor, Tensor, Tensor]:
    d_weight, d_bias = (
        x.new_empty(p.shape if p is not None and want else (0,))
        for p, want in zip((weight, bias), wanted[1:], strict=True)
    )
    return empty(x.shape, last) if wanted[0] else x.new_empty(0), d_weight, d_bias


@kernel(fake=lambda g, x, w, b, s, wanted, n, size, last, *_: _gradients(x, w, b, last, wanted))
def channel_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    saved: Tensor,
    wanted: list[bool],
    groups: int,
    size: int,
    last: bool,
    eps: float,
    crelu: bool,
    given: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, the weight and the bias. Those not `wanted` are empty."""
    results, channels = _gradients(x, weight, bias, last, wanted), x.shape[1]
    library.call(
        "channel_norm_backward",
        *(dense(grad, x.shape, last), dense(x, x.shape, last)),
        *(flat(weight, channels * size), flat(bias, channels * 2)),
        flat(saved, math.prod(_sets(x, groups)) * STATISTICS),
        *(result if result.numel() else None for result in results),
        *(_shape(x, groups, size, last), size, eps, given, crelu),
    )
    return results


class ChannelNorm(torch.autograd.Function):
    """`formula(x, weight, bias)`, by the mean and the variance given, or else by those of x."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Tensor | None,
        bias: Pair | None,
        mean: Pair | None,
        variance: Tensor | None,
        formula: Callable[..., tuple[Pair, Pair, Tensor]],
        options: tuple[int, int, bool, float, bool],
    ) -> tuple[Pair, Pair, Tensor]:
        ctx.formula, ctx.options, ctx.given = formula, options, variance is not None
        y, mean, variance, saved = channel_norm(x, weight, bias, mean, variance, *options)
        ctx.save_for_backward(x, weight, bias, saved)
        ctx.mark_non_differentiable(mean, variance)
        return y, mean, variance

    @staticmethod
    def backward(ctx: Any, grad: Pair, _mean: Pair, _variance: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, saved = ctx.saved_tensors
        if not use_kernel_backward(grad):
            return through_formula(ctx, lambda *a: ctx.formula(*a)[0], (x, weight, bias), grad)
        wanted = list(ctx.needs_input_grad[:3])
        options = *ctx.options, ctx.given
        grads = channel_norm_backward(grad, x, weight, bias, saved, wanted, *options)
        return *(g if want else None for g, want in zip(grads, wanted, strict=True)), *[None] * 4


@kernel(fake=lambda *_: None, mutates=("running_mean", "running_var"))
def update_running(
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    variance: Tensor,
    count: int,
    momentum: float,
) -> None:
    channels = running_mean.shape[0]
    size = running_var.numel() // channels
    buffers = flat(running_mean, channels * 2), flat(running_var, channels * size)
    batch = flat(mean, channels * 2), flat(variance, channels * size)
    library.call("update_running", *buffers, *batch, channels, size, count, momentum)
    for running, updated in zip((running_mean, running_var), buffers, strict=True):
        if updated is not None and updated is not running:
            running.copy_(updated)
    torch.autograd.graph.increment_version((running_mean, running_var))
