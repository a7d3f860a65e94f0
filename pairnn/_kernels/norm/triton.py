"""Every norm in Triton: the operators and their autograd Function. gpu/norm.py launches them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.types import Pair
from ..dispatch import kernel, use_kernel_backward
from ..gpu import attempt
from ..gpu.norm_options import Options
from ..order import dense, empty_as, flat


def _read(options: list[int], eps: float) -> Options:
    return Options._make((*options, float(eps)))


def _sets(x: Tensor, o: Options) -> tuple[int, int]:
    if o.features:
        return 1, x.numel() // (2 * o.features)
    return (x.shape[0], o.groups) if o.groups else (1, x.shape[1])


def _parameters(x: Pair, weight: Tensor | None, bias: Pair | None, o: Options) -> list[Any]:
    count = o.features or x.shape[1]
    return [flat(weight, count * o.size), flat(bias, count * 2)]


def _results(x: Tensor, given: Tensor | None, o: Options) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    sets = _sets(x, o)
    measured = sets if given is None else (0,)
    mean, variance = (x.new_empty((*measured, n), dtype=torch.float32) for n in (2, o.size))
    saved = x.new_empty((10, *sets), dtype=torch.float64)
    return empty_as(x, x.shape, bool(o.last)), mean, variance, saved


@kernel(fake=lambda x, w, b, mean, v, *options: _results(x, mean, _read(*options)))
def triton_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    options: list[int],
    eps: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output, the mean and the variance if it measured them, and what the backward needs."""
    from ..gpu import norm

    o = _read(options, eps)
    results, sets = _results(x, mean, o), math.prod(_sets(x, o))
    given = [flat(mean, sets * 2), flat(variance, sets * o.size)]
    parameters = _parameters(x, weight, bias, o)
    norm.forward(dense(x, x.shape, bool(o.last)), parameters, given, results, x.shape, o)
    return results


def _gradients(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, wanted: list[bool], o: Options
) -> tuple[Tensor, Tensor, Tensor]:
    d_weight, d_bias = (
        p.new_empty(p.shape) if p is not None and want else x.new_empty(0)
        for p, want in zip((weight, bias), wanted[1:], strict=True)
    )
    d_x = empty_as(x, x.shape, bool(o.last)) if wanted[0] or o.features else x.new_empty(0)
    return d_x, d_weight, d_bias


@kernel(fake=lambda g, x, w, b, s, wanted, given, *o: _gradients(x, w, b, wanted, _read(*o)))
def triton_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    saved: Tensor,
    wanted: list[bool],
    given: bool,
    options: list[int],
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, the weight and the bias. Those not `wanted` may be empty."""
    from ..gpu import norm

    o = _read(options, eps)
    results, parameters = _gradients(x, weight, bias, wanted, o), _parameters(x, weight, bias, o)
    g, z = (dense(tensor, x.shape, bool(o.last)) for tensor in (grad, x))
    gradients = [result if result.numel() else None for result in results]
    norm.backward(g, z, parameters, saved.contiguous(), gradients, x.shape, o, given)
    return results


class TritonNorm(torch.autograd.Function):
    """`formula(x, weight, bias)`, by the mean and the variance given, or else by those of x."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Tensor | None,
        bias: Pair | None,
        mean: Pair | None,
        variance: Tensor | None,
        formula: Callable[..., Pair],
        options: Options,
    ) -> tuple[Pair, Pair, Tensor]:
        ctx.formula, ctx.given = formula, mean is not None
        ctx.options = list(options[:-1]), options.eps
        y, mean, variance, saved = triton_norm(x, weight, bias, mean, variance, *ctx.options)
        ctx.save_for_backward(x, weight, bias, saved)
        ctx.mark_non_differentiable(mean, variance)
        if not torch.compiler.is_compiling():
            ctx.set_materialize_grads(False)  # or two launches fill the statistics' with zeros
        return y, mean, variance

    @staticmethod
    def backward(ctx: Any, grad: Pair | None, _m: None, _v: None) -> tuple[Tensor | None, ...]:
        x, weight, bias, saved = ctx.saved_tensors
        if grad is None:
            return (None,) * 7
        if use_kernel_backward(grad):
            wanted = list(ctx.needs_input_grad[:3])
            with attempt():
                arguments = grad, x, weight, bias, saved, wanted, ctx.given
                grads = zip(triton_norm_backward(*arguments, *ctx.options), wanted, strict=True)
                return *[g if want else None for g, want in grads], *[None] * 4
        return through_formula(ctx, ctx.formula, (x, weight, bias), grad)


@kernel(fake=lambda *_: None, mutates=("running_mean", "running_var"))
def triton_update_running(
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    variance: Tensor,
    count: int,
    momentum: float,
    stored: Tensor | None,
) -> None:
    """Towards the average sample's statistics. A momentum `stored` in a tensor takes precedence."""
    from ..gpu import running

    buffers = running_mean.contiguous(), running_var.contiguous()
    running.update(*buffers, mean.contiguous(), variance.contiguous(), count, momentum, stored)
    for buffer, updated in zip((running_mean, running_var), buffers, strict=True):
        if updated is not buffer:
            buffer.copy_(updated)
    torch.autograd.graph.increment_version((running_mean, running_var))
