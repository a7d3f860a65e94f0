"""Depthwise convolution as two real ones on interleaved parts: (a + bi) * x = a * x + i (b * x).

The CPU has a fast kernel for one channel in each group, and none for the block weight's two.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.chunks import chunks
from ..._core.layout import pack_channels, unpack_channels
from ..._core.paths import is_plain_backward
from ..._core.types import Pair


def _complex(channels: Tensor) -> Tensor:
    """A complex view of what `pack_channels` returns."""
    return torch.view_as_complex(unpack_channels(channels))


def _real_weights(weight: Pair) -> list[Tensor]:
    return [part.repeat_interleave(2, 0) for part in weight.unbind(-1)]


class Depthwise(torch.autograd.Function):
    """`formula(x, weight, bias)`, one filter a channel, with `torch.convolution`'s options."""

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
        ctx.formula, ctx.options = formula, (*options[:-1], 2 * len(weight))
        (a, b), offset = _real_weights(weight), None if bias is None else bias.flatten()
        size = torch.convolution(x[:0, ..., 0], weight[..., 0], None, *options).shape[2:]
        output = x.new_empty(len(x), *size, len(weight), 2).movedim(-2, 1)
        for values, y in chunks(pack_channels(x), torch.view_as_complex(output)):
            first = _complex(torch.convolution(values, a, offset, *ctx.options))
            second = _complex(torch.convolution(values, b, None, *ctx.options))
            torch.add(first, second, alpha=1j, out=y)
        return output.detach()

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        (a, b), channels = _real_weights(weight), pack_channels(x)
        d_x, d_a, d_b = torch.empty_like(channels), torch.zeros_like(a), torch.zeros_like(b)
        d_bias = weight.new_zeros(len(a))
        backward = torch.ops.aten.convolution_backward
        for values, g, out in chunks(channels, pack_channels(grad), d_x):
            turned = pack_channels(torch.view_as_real(_complex(g) * -1j))
            first = backward(g, values, a, [len(a)], *ctx.options, ctx.needs_input_grad[:3])
            second = backward(turned, values, b, None, *ctx.options, (needs_x, needs_weight, False))
            if needs_x:
                torch.add(first[0], second[0], out=out)
            if needs_weight:
                d_a, d_b = d_a + first[1], d_b + second[1]
            if needs_bias:
                d_bias += first[2]
        d_weight = torch.stack((d_a, d_b), -1).unflatten(0, (-1, 2)).sum(1)
        grads = unpack_channels(d_x), d_weight, d_bias.view(-1, 2), None, None
        return tuple(
            g if need else None for g, need in zip(grads, ctx.needs_input_grad, strict=True)
        )
