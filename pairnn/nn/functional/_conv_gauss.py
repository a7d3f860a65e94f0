"""Any convolution as three real ones of the complex layer's own width (Gauss), in both passes.

With k1 = (a + b) c, k2 = a (d - c) and k3 = -b (c + d), (a + bi)(c + di) = (k1 + k3) + (k1 + k2) i.
That is accurate in norm only, so it is kept out of half precision.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.paths import is_plain_backward
from ..._core.types import Pair


def _planes(x: Pair, order: tuple[int, int]) -> Iterator[Tensor]:
    """The sum of the parts, then each part in this order, channels-last, all in the same memory."""
    parts = x.unbind(-1)
    plane = x.new_empty(parts[0].movedim(1, -1).shape).movedim(-1, 1)
    yield torch.add(*parts, out=plane)
    for index in order:
        yield plane.copy_(parts[index])


def _weights(weight: Pair) -> list[Tensor]:
    c, d = weight.movedim(1, -2).unbind(-1)
    return [w.contiguous().movedim(-1, 1) for w in (c, d - c, -c - d)]


def _pair(shared: Tensor, re: Tensor, im: Tensor) -> Pair:
    z = torch.complex(re.add_(shared).movedim(1, -1), im.add_(shared).movedim(1, -1))
    return torch.view_as_real(z).movedim(-2, 1).detach()


class Gauss(torch.autograd.Function):
    """`formula(x, weight, bias)`, a convolution with the `options` of `torch.convolution`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Pair,
        bias: Pair | None,
        formula: Callable[..., Pair],
        options: tuple[Any, ...],
    ) -> Pair:
        ctx.save_for_backward(x, weight, bias)
        ctx.formula, ctx.options = formula, options
        biases = [None] * 3 if bias is None else [None, bias[:, 1].clone(), bias[:, 0].clone()]
        terms = zip(_planes(x, (0, 1)), _weights(weight), biases, strict=True)
        k1, k2, k3 = (torch.convolution(*term, *options) for term in terms)
        return _pair(k1, k3, k2)

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        terms = zip(_planes(grad, (1, 0)), _planes(x, (0, 1)), _weights(weight), strict=True)
        # The kernel behind torch.nn.grad, which itself has no transposed form.
        (x1, w1, _), (x2, w2, _), (x3, w3, _) = (
            torch.ops.aten.convolution_backward(
                *term, None, *ctx.options, (needs_x, needs_weight, False)
            )
            for term in terms
        )
        d_x = _pair(x1, x2, x3) if needs_x else None
        d_weight = None
        if needs_weight:
            d_weight = torch.empty_like(weight)
            d_weight[..., 0], d_weight[..., 1] = w1 - w2 - w3, w2 - w3
        d_bias = grad.sum([0, *range(2, grad.ndim - 1)]) if needs_bias else None
        return d_x, d_weight, d_bias, None, None
