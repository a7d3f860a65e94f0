"""Whitening layer norm's fast path: the parts as two dense planes, a few rows at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.chunks import chunks
from ..._core.paths import is_plain_backward
from ..._core.types import Pair
from ._norm_modes import Whiten

Planes = tuple[Tensor, ...]


def _planes(x: Pair) -> Planes:
    return tuple(part.clone(memory_format=torch.contiguous_format) for part in x.unbind(-1))


def _centred(x: Pair) -> Planes:
    # Taking one of the values off first leaves a constant signal at exactly zero.
    planes = [part - part[:, :1] for part in x.unbind(-1)]
    return tuple(plane.sub_(plane.mean(1, keepdim=True)) for plane in planes)


def _times(matrix: Tensor, planes: Planes) -> Planes:
    """`(rows, 1, 2, 2)` or `(features, 2, 2)` matrices, applied to `(rows, features)` planes."""
    a, b, c, d = matrix.flatten(-2).movedim(-1, 0).contiguous()
    re, im = planes
    return (re * a).addcmul_(im, b), (re * c).addcmul_(im, d)


def _products(left: Planes, right: Planes, dim: int) -> Tensor:
    """The 2x2 matrices left right^T, summed over one axis of the planes."""
    sums = [(u * v).sum(dim) for u in left for v in right]
    return torch.stack(sums, -1).unflatten(-1, (2, 2))


class WhiteningLayerNorm(torch.autograd.Function):
    """`formula(x, weight, bias)` for `(rows, features, 2)`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Tensor | None,
        bias: Pair | None,
        formula: Callable[..., Pair],
        eps: float,
    ) -> Pair:
        output = x.new_empty(x.shape[:2], dtype=x.dtype.to_complex())
        covariance = x.new_empty(len(x), 1, 2, 2)
        for values, out, moments in chunks(x, output, covariance):
            centred = _centred(values)
            moments[:, 0] = _products(centred, centred, 1) / x.shape[1]
            planes = _times(Whiten().gain(moments, eps), centred)
            torch.complex(*(planes if weight is None else _times(weight, planes)), out=out)
            if bias is not None:
                torch.view_as_real(out).add_(bias)
        ctx.save_for_backward(x, weight, bias, covariance)
        ctx.formula, ctx.eps = formula, eps
        return torch.view_as_real(output).detach()

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, weight, bias, covariance = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        d_x = x.new_empty(x.shape[:2], dtype=x.dtype.to_complex())
        d_weight = None if weight is None else torch.zeros_like(weight)
        for values, g, out, moments in chunks(x, grad, d_x, covariance):
            with torch.enable_grad():
                moments = moments.detach().requires_grad_()
                gain = Whiten().gain(moments, ctx.eps)
            centred, incoming = _centred(values), _planes(g)
            if d_weight is not None:
                d_weight += _products(incoming, _times(gain, centred), 0)
                incoming = _times(weight.mT, incoming)
            (d_moments,) = torch.autograd.grad(
                gain, moments, _products(incoming, centred, 1)[:, None]
            )
            planes, slopes = _times(gain.mT, incoming), (d_moments + d_moments.mT) / x.shape[1]
            for plane, slope in zip(planes, slopes.unbind(-2), strict=True):
                plane.sub_(plane.mean(1, keepdim=True))
                plane.addcmul_(centred[0], slope[..., 0]).addcmul_(centred[1], slope[..., 1])
            torch.complex(*planes, out=out)
        return torch.view_as_real(d_x), d_weight, None if bias is None else grad.sum(0), None, None
