"""Batch norm in stock torch calls: a few vectorised passes over a channels-last signal.

A 2x2 matrix acts as M x = d x + e (i x), with d and e real and taken part by part, and the sums of
x x^T come from x x and x (i x) likewise. So no pass steps over every other float, which is slow.
Only the statistics, a few numbers for each channel, go through autograd.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from ..._core import chunks
from ..._core.backward import through_formula
from ..._core.layout import view_complex
from ..._core.paths import is_plain_backward
from ..._core.types import Pair

Normalised = tuple[Pair, Pair, Tensor]
"""A norm's output, with the mean and the variance that it used."""

ROWS = 64
"""The most values that are added one after another."""

_real_backward = torch.ops.aten.native_batch_norm_backward.default


class Mode(Protocol):
    """What the faster ways need of a norm's mode."""

    name: str
    tail: tuple[int, ...]

    def from_covariance(self, covariance: Tensor) -> Tensor: ...

    def is_degenerate(self, variance: Tensor, eps: float) -> bool: ...

    def matrix(self, variance: Tensor, weight: Tensor | None, eps: float) -> Tensor: ...


class _Rows:
    """`(N, C, *S, 2)` as short, wide matrices, whose rows hold the 2C parts of whole positions."""

    def __init__(self, x: Pair) -> None:
        self.shape, self.channels = x.movedim(1, -2).shape, x.shape[1]
        self.count = x.numel() // (2 * self.channels)
        at_once = min(x.nbytes, chunks.CHUNK_BYTES) if x.is_cpu else x.nbytes
        self.repeats = -(-self.count * at_once // (ROWS * x.nbytes))

    def flat(self, x: Pair) -> Tensor:
        return torch.view_as_real(view_complex(x).movedim(1, -1).contiguous()).view(-1)

    def signal(self, flat: Tensor) -> Pair:
        return flat.view(self.shape).movedim(-2, 1).detach()

    def pieces(self, flats: list[Tensor], *constants: Pair) -> Iterator[tuple[Tensor, ...]]:
        """Matching matrices of flat signals, each time with the `(C, 2)` constants as rows."""
        rows = [values.repeat(self.repeats, 1).view(-1) for values in constants]
        width = 2 * self.channels * self.repeats
        whole, rest = self.count // self.repeats * width, len(flats[0]) % width
        for piece in zip(*(x[:whole].view(-1, width).split(ROWS) for x in flats), strict=True):
            yield *piece, *rows
        if rest:
            yield *(x[None, whole:] for x in flats), *(row[:rest] for row in rows)

    def total(self, rows: list[Tensor]) -> Pair:
        """For each channel, the sum over all these rows."""
        return torch.cat(rows).view(-1, 2 * self.channels).sum(0).view(-1, 2)

    def moments(self, sums: list[tuple[Tensor, ...]]) -> tuple[Pair, Tensor]:
        """Each channel's sums of u and of u v^T, from every piece's `_column_sums`."""
        same, total, crossed = (self.total(list(rows)) for rows in zip(*sums, strict=True))
        entries = same[:, 0], crossed[:, 1], -crossed[:, 0], same[:, 1]
        return total, torch.stack(entries, -1).view(-1, 2, 2)


def _column_sums(u: Tensor, turned: Tensor, x: Tensor, shift: Tensor) -> tuple[Tensor, ...]:
    """The sums of u v, of u and of (i u) v, with v = x - shift.

    They are a real batch norm's weight and bias gradients, which torch takes in one pass.
    """
    ones = torch.ones_like(shift)
    options = x, ones, None, None, shift, ones, True, 0.0, (False, True, True)
    return *_real_backward(u, *options)[1:], _real_backward(turned, *options)[1]


def _factors(matrix: Tensor) -> tuple[Pair, Pair]:
    """d and e for `(C, 2, 2)` matrices."""
    return matrix.diagonal(0, 1, 2), torch.stack((-matrix[:, 0, 1], matrix[:, 1, 0]), -1)


def _times(matrix: Tensor, values: Pair) -> Pair:
    return (matrix * values[:, None]).sum(-1)  # autocast would run a matmul in half precision


def _outer(left: Pair, right: Pair) -> Tensor:
    return left[:, :, None] * right[:, None]


def _times_i(rows: Tensor, out: Tensor | None = None) -> Tensor:
    dtype = rows.dtype.to_complex()
    target = None if out is None else out.view(dtype)
    return torch.mul(rows.view(dtype), 1j, out=target).view(rows.dtype)


class BatchNorm(torch.autograd.Function):
    """`formula(x, weight, bias)`, by the mean and the variance given, or else by the batch's.

    The batch's mean is held as shift + rest, where rest is the rounding error of shift.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Tensor | None,
        bias: Pair | None,
        shift: Pair | None,
        variance: Tensor | None,
        formula: Callable[..., Normalised],
        mode: Mode,
        eps: float,
    ) -> Normalised:
        layout, covariance = _Rows(x), None
        flat = layout.flat(x)
        output = torch.empty_like(flat)  # its memory first holds x - shift
        if shift is None:
            shift = layout.total([rows.sum(0) for (rows,) in layout.pieces([flat])]) / layout.count
        else:
            shift = shift.clone()
        sums = []
        for values, centred, centre, zeros in layout.pieces([flat, output], shift, shift * 0):
            torch.sub(values, centre, out=centred)
            if variance is None:
                sums.append(_column_sums(centred, _times_i(centred), centred, zeros))
        if variance is None:
            rest, moments = (total / layout.count for total in layout.moments(sums))
            covariance = moments - _outer(rest, rest)
            variance = mode.from_covariance(covariance)
        else:
            rest = torch.zeros_like(shift)
        variance = variance.clone()
        matrix = mode.matrix(variance, weight, eps)
        offset = (0 if bias is None else bias) - _times(matrix, rest)
        for y, d, e, c in layout.pieces([output], *_factors(matrix), offset):
            turned = _times_i(y)
            torch.addcmul(c, y, d, out=y).addcmul_(turned, e)
        ctx.save_for_backward(x, weight, bias, shift, rest, variance, covariance)
        ctx.formula, ctx.mode, ctx.eps = formula, mode, eps
        mean = shift + rest
        ctx.mark_non_differentiable(mean, variance)
        return layout.signal(output), mean, variance

    @staticmethod
    def backward(ctx: Any, grad: Pair, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, shift, rest, variance, covariance = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, lambda *a: ctx.formula(*a)[0], (x, weight, bias), grad)
        layout = _Rows(x)
        flat, incoming = layout.flat(x), layout.flat(grad)
        d_x = torch.empty_like(flat)  # its memory first holds i g
        pieces = layout.pieces([incoming, d_x, flat], shift)
        sums = [_column_sums(g, _times_i(g, out), *others) for g, out, *others in pieces]
        total, d_matrix = layout.moments(sums)
        with torch.enable_grad():
            covariance, weight = (
                t if t is None else t.detach().requires_grad_() for t in (covariance, weight)
            )
            if covariance is not None:
                variance = ctx.mode.from_covariance(covariance)
            matrix = ctx.mode.matrix(variance, weight, ctx.eps)
        if matrix.requires_grad:
            matrix.backward(d_matrix - _outer(total, rest))

        # dx = A g + B (x - shift) + c, where B and c come through the batch's statistics.
        a = matrix.detach().mT
        if covariance is None:
            for out, g, d, e in layout.pieces([d_x, incoming], *_factors(a)):
                out.mul_(e).addcmul_(g, d)
        else:
            b = (covariance.grad + covariance.grad.mT) / layout.count
            offset = -_times(a, total / layout.count) - _times(b, rest)
            pieces = layout.pieces([d_x, incoming, flat], *_factors(a), *_factors(b), offset, shift)
            for out, g, values, d, e, d_b, e_b, c, centre in pieces:
                centred = values - centre
                torch.addcmul(c, out, e, out=out).addcmul_(g, d).addcmul_(centred, d_b)
                out.addcmul_(_times_i(centred, centred), e_b)
        d_weight = None if weight is None else weight.grad
        return layout.signal(d_x), d_weight, None if bias is None else total, *[None] * 5
