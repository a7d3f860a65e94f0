"""1-D convolution as one complex matrix product for each tap, on the shifted signal.

It takes the block weight's four multiplications. It pays because the CPU's convolution kernel is
slow to take a long 1-D kernel's gradient, where the matrix product runs near its peak.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.backward import through_formula
from ..._core.chunks import chunks
from ..._core.layout import view_complex
from ..._core.paths import is_plain_backward
from ..._core.types import Pair


def _samples(x: Pair) -> Tensor:
    """`(N, C, L, 2)` as complex `(N, L, C)`."""
    return view_complex(x).mT.contiguous()


def _correlate(z: Tensor, taps: Tensor, padding: int, dilation: int) -> Pair:
    """`(N, L, in)` with `(k, in, out)`, as `(N, out, L', 2)`."""
    length = z.shape[1] + 2 * padding - dilation * (len(taps) - 1)
    output = z.new_empty(len(z), length, taps.shape[2])
    for y, values in chunks(output, z):
        padded = F.pad(values, (0, 0, padding, padding))
        for k, tap in enumerate(taps):
            y.baddbmm_(
                padded.narrow(1, k * dilation, length), tap.expand(len(y), -1, -1), beta=min(k, 1)
            )
    return torch.view_as_real(output.mT).detach()


class Shifts(torch.autograd.Function):
    """`formula(x, weight, bias)`, a convolution of `(N, C, L, 2)` with stride 1 and one group."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Pair,
        bias: Pair | None,
        formula: Callable[..., Pair],
        padding: int,
        dilation: int,
    ) -> Pair:
        ctx.save_for_backward(x, weight, bias)
        ctx.formula, ctx.padding, ctx.dilation = formula, padding, dilation
        taps = view_complex(weight).permute(2, 1, 0).contiguous()
        output = _correlate(_samples(x), taps, padding, dilation)
        return output if bias is None else output.add_(bias.unsqueeze(1))

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        incoming, padding, dilation = _samples(grad), ctx.padding, ctx.dilation
        d_x = d_weight = None
        if needs_x:
            taps = view_complex(weight).permute(2, 0, 1).flip(0).conj_physical().contiguous()
            d_x = _correlate(incoming, taps, dilation * (len(taps) - 1) - padding, dilation)
        if needs_weight:
            d_weight = torch.zeros_like(weight, memory_format=torch.contiguous_format)
            for g, values in chunks(incoming, _samples(x)):
                padded = F.pad(values, (0, 0, padding, padding)).conj_physical()
                for k, total in enumerate(view_complex(d_weight).unbind(2)):
                    total += torch.bmm(g.mT, padded.narrow(1, k * dilation, g.shape[1])).sum(0)
        d_bias = torch.view_as_real(incoming).sum((0, 1)) if needs_bias else None
        return d_x, d_weight, d_bias, None, None, None
