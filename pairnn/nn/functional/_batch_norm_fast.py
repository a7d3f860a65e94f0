"""Batch norm's fast path: a few passes over the `(rows, 2C)` matrix of a channels-last signal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.precision import no_autocast
from ..._core.types import Pair
from ._norm_modes import Mode


def _rows(x: Pair) -> Tensor:
    return x.movedim(1, -2).contiguous().view(-1, 2 * x.shape[1])


def _like(rows: Tensor, x: Pair) -> Pair:
    return rows.view(x.movedim(1, -2).shape).movedim(-2, 1).detach()


def _gram(a: Tensor, b: Tensor) -> Tensor:
    a, b = (t.view(len(t), -1, 2).transpose(0, 1) for t in (a, b))
    return (a.unsqueeze(-1) * b.unsqueeze(-2)).sum(1)


def _transform(matrix: Tensor, rows: Tensor) -> Tensor:
    return (matrix * rows.view(len(rows), -1, 1, 2)).sum(-1).view(rows.shape)


def _matrix(mode: Mode, variance: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    gain = mode.gain(variance, eps)
    return mode.as_matrix(gain if weight is None else mode.compose(weight, gain))


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Tensor | None,
        bias: Pair | None,
        formula: Callable[..., Pair],
        mode: Mode,
        eps: float,
        statistics: tuple[Pair, Tensor] | None,
    ) -> tuple[Pair, Pair, Tensor]:
        rows = _rows(x)
        if statistics is None:
            rough = rows.mean(0)
            centred = rows - rough
            rest = centred.mean(0)
            centred -= rest
            mean, covariance = (rough + rest).view(-1, 2), _gram(centred, centred) / len(rows)
            variance = mode.from_covariance(covariance).clone()
        else:
            mean, variance, covariance = statistics[0].clone(), statistics[1].clone(), None
            centred = rows - mean.flatten()
        output = _transform(_matrix(mode, variance, weight, eps), centred)
        if bias is not None:
            output += bias.flatten()
        ctx.save_for_backward(x, weight, bias, mean, variance, covariance)
        ctx.formula, ctx.mode, ctx.eps = formula, mode, eps
        ctx.mark_non_differentiable(mean, variance)
        return _like(output, x), mean, variance

    @staticmethod
    def backward(ctx: Any, grad: Pair, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, mean, variance, covariance = ctx.saved_tensors
        if torch.is_grad_enabled():
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        g, centred = _rows(grad), _rows(x) - mean.flatten()
        total = g.sum(0)
        with torch.enable_grad():
            leaves = [
                None if t is None else t.detach().requires_grad_() for t in (covariance, weight)
            ]
            if covariance is not None:
                variance = ctx.mode.from_covariance(leaves[0])
            matrix = _matrix(ctx.mode, variance, leaves[1], ctx.eps)
        if matrix.requires_grad:
            matrix.backward(_gram(g, centred))
        d_cov, d_weight = (None if t is None else t.grad for t in leaves)
        matrix = matrix.detach()
        if d_cov is None:
            dx = _transform(matrix.mT, g)
        else:
            dx = _transform(matrix.mT, g - total / len(g)) + _transform(
                (d_cov + d_cov.mT) / len(g), centred
            )
        return (
            _like(dx, x),
            d_weight,
            None if bias is None else total.view(-1, 2),
            None,
            None,
            None,
            None,
        )


def fast_batch_norm(
    formula: Callable[..., Pair],
    mode: Mode,
    x: Pair,
    weight: Tensor | None,
    bias: Pair | None,
    eps: float,
    statistics: tuple[Pair, Tensor] | None,
) -> tuple[Pair, Pair, Tensor]:
    """`formula(x, weight, bias)`, with the mean and the variance: given, or else the batch's."""
    weight, bias = (None if p is None else p.to(x.dtype) for p in (weight, bias))
    with no_autocast(x):
        return _BatchNorm.apply(x, weight, bias, formula, mode, eps, statistics)
