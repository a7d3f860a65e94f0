"""`linear` by torch's complex kernel, as one step to autograd."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.backward import through_formula
from ..._core.layout import view_complex
from ..._core.paths import is_plain_backward
from ..._core.types import Pair


class Linear(torch.autograd.Function):
    """`formula(x, weight, bias)`, which is x W^T + b."""

    @staticmethod
    def forward(
        ctx: Any, x: Pair, weight: Pair, bias: Pair | None, formula: Callable[..., Pair]
    ) -> Pair:
        ctx.save_for_backward(x, weight, bias)
        ctx.formula = formula
        offset = None if bias is None else view_complex(bias)
        return torch.view_as_real(F.linear(view_complex(x), view_complex(weight), offset)).detach()

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        w, count = view_complex(weight), x.shape[:-2].numel()
        g = view_complex(grad).reshape(count, w.shape[0])
        d_x = d_weight = d_bias = None
        if needs_x:  # g conj(W). Conjugating makes a copy, so it is done to the smaller side.
            small = count < w.shape[1]
            rows = (g.conj_physical() @ w).conj_physical_() if small else g @ w.conj_physical()
            d_x = torch.view_as_real(rows).view(x.shape)
        if needs_weight:
            rows = view_complex(x).reshape(count, w.shape[1])
            d_weight = torch.view_as_real(g.T @ rows.conj_physical())
        if needs_bias:
            d_bias = torch.view_as_real(g).sum(0)
        return d_x, d_weight, d_bias, None
