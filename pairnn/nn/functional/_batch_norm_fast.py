"""Batch norm's fast path: a few vectorised passes over the rows of a channels-last signal.

A 2x2 matrix acts as M x = d x + e (i x), with d and e real and taken part by part, and the sums of
x x^T come from x x and x (i x) likewise. So no pass steps over every other float, which is slow.
Only the statistics, a few numbers for each channel, go through autograd.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.chunks import chunks
from ..._core.layout import view_complex
from ..._core.paths import is_plain_backward
from ..._core.types import Pair
from ._norm_modes import Mode, entries, times

_real_backward = torch.ops.aten.native_batch_norm_backward.default


class _Rows:
    """`(N, C, *S, 2)` as a matrix whose rows hold the 2C parts of one position, or of several."""

    def __init__(self, x: Pair) -> None:
        self.shape, self.channels = x.movedim(1, -2).shape, x.shape[1]
        self.count = x.numel() // (2 * self.channels)
        # Rows of about 256 floats suit the kernels' inner loops.
        self.repeats = math.gcd(self.count, 1 << max(1, 128 // self.channels).bit_length() - 1)

    def of(self, x: Pair) -> Tensor:
        values = view_complex(x).movedim(1, -1).contiguous()
        return torch.view_as_real(values).view(self.count // self.repeats, -1)

    def signal(self, rows: Tensor) -> Pair:
        return rows.view(self.shape).movedim(-2, 1).detach()

    def spread(self, values: Pair) -> Tensor:
        """`(C, 2)` as one row."""
        return values.expand(self.repeats, -1, 2).reshape(-1)

    def total(self, row: Tensor) -> Pair:
        return row.view(-1, self.channels, 2).sum(0)

    def factors(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """d and e for `(C, 2, 2)` matrices."""
        a, b, c, d = entries(matrix)
        return self.spread(torch.stack((a, d), -1)), self.spread(torch.stack((-b, c), -1))

    def sums(self, *terms: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        """For each `(left, right, shift)`, the sums of left (right - shift) and of left.

        They are a real batch norm's weight and bias gradients, which torch takes in one pass. It
        adds straight down each column, so a long one goes in pieces to stay accurate.
        """
        ones, pieces = torch.ones_like(terms[0][2]), []
        for rows in chunks(*(x for left, right, _ in terms for x in (left, right))):
            for left, right, (_, _, shift) in zip(rows[::2], rows[1::2], terms, strict=True):
                options = ones, None, None, shift, ones, True, 0.0, (False, True, True)
                pieces += _real_backward(left, right, *options)[1:]
        return (
            torch.stack(pieces).view(-1, len(terms), 2, self.repeats, self.channels, 2).sum((0, 3))
        )


def _complex(rows: Tensor) -> Tensor:
    return rows.view(rows.dtype.to_complex())


def _times_i(rows: Tensor) -> Tensor:
    return (_complex(rows) * 1j).view(rows.dtype)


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
        layout = _Rows(x)
        rows, covariance = layout.of(x), None
        mean = layout.total(rows.sum(0)) / layout.count if statistics is None else statistics[0]
        shift = layout.spread(mean).clone()
        # The output's memory first holds i (x - mean).
        output = torch.add(_complex(shift) * -1j, _complex(rows), alpha=1j).view(x.dtype)
        if statistics is None:
            terms = (output, output, torch.zeros_like(shift)), (output, rows, shift)
            (squares, turned), (crossed, _) = layout.sums(*terms)
            rest = torch.stack((turned[:, 1], -turned[:, 0]), -1) / layout.count  # the mean's error
            sums = torch.stack((squares[:, 1], crossed[:, 1], crossed[:, 1], squares[:, 0]), -1)
            covariance = sums.view(-1, 2, 2) / layout.count - rest[:, None] * rest[:, :, None]
            variance = mode.from_covariance(covariance).clone()
        else:
            rest, variance = torch.zeros_like(mean), statistics[1].clone()
        matrix, mean = mode.matrix(variance, weight, eps), mean + rest
        d, e = layout.factors(matrix)
        offset = layout.spread((0 if bias is None else bias) - times(matrix, rest))
        for (y,) in chunks(output):
            negated = _times_i(y)
            torch.addcmul(offset, y, e, out=y).addcmul_(negated, d, value=-1)
        ctx.save_for_backward(x, weight, bias, mean, variance, covariance)
        ctx.formula, ctx.mode, ctx.eps = formula, mode, eps
        ctx.mark_non_differentiable(mean, variance)
        return layout.signal(output), mean, variance

    @staticmethod
    def backward(ctx: Any, grad: Pair, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, mean, variance, covariance = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        layout = _Rows(x)
        rows, incoming = layout.of(x), layout.of(grad)
        shift, d_x = layout.spread(mean), _times_i(incoming)
        (same, total), (crossed, _) = layout.sums((incoming, rows, shift), (d_x, rows, shift))
        d_matrix = torch.stack((same[:, 0], crossed[:, 1], -crossed[:, 0], same[:, 1]), -1)
        with torch.enable_grad():
            covariance, weight = (
                t if t is None else t.detach().requires_grad_() for t in (covariance, weight)
            )
            if covariance is not None:
                variance = ctx.mode.from_covariance(covariance)
            matrix = ctx.mode.matrix(variance, weight, ctx.eps)
        if matrix.requires_grad:
            matrix.backward(d_matrix.view(-1, 2, 2))

        # dx = A g + B x + c, where B and c come through the batch's statistics.
        a = matrix.detach().mT
        d, e = layout.factors(a)
        if covariance is None:
            d_x.mul_(e).addcmul_(incoming, d)
        else:
            b = (covariance.grad + covariance.grad.mT) / layout.count
            c = layout.spread(-times(a, total / layout.count) - times(b, mean))
            d_b, e_b = layout.factors(b)
            for out, g, values in chunks(d_x, incoming, rows):
                torch.addcmul(c, out, e, out=out).addcmul_(g, d)
                out.addcmul_(values, d_b).addcmul_(_times_i(values), e_b)
        d_weight = None if weight is None else weight.grad
        return layout.signal(d_x), d_weight, None if bias is None else total, *[None] * 4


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
    return _BatchNorm.apply(x, weight, bias, formula, mode, eps, statistics)
