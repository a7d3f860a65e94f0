"""The linear scan in place, on torch's complex kernels. Its gradient is the same scan, reversed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.layout import view_complex
from ..._core.paths import is_plain_backward
from ..._core.types import Pair
from ..library import fresh
from ..order import new

Formula = Callable[[Pair, Pair, Pair], Pair]


def sweep(a: Tensor, h: Tensor, reverse: bool) -> None:
    """Turn h[t] into a[t] h[t - 1] + h[t], in order of t. `reverse` counts t from the other end.

    These are the formula's steps. An `a` of length 1 serves every step, and may be the wider.
    """
    length = len(h)
    if length == 1:
        return

    def every_other(x: Tensor, first: int, count: int) -> Tensor:
        start = length + 1 - first - 2 * count if reverse else first
        return x if len(x) == 1 else x[start : start + 2 * count : 2]

    pairs, rest, rounded = length // 2, (length - 1) // 2, a.to(h.dtype)
    odd = every_other(h, 1, pairs).addcmul_(
        every_other(rounded, 1, pairs), every_other(h, 0, pairs)
    )
    sweep(every_other(a, 1, pairs) * every_other(a, 0, pairs), odd, reverse)
    if rest:
        every_other(h, 2, rest).addcmul_(every_other(rounded, 2, rest), every_other(h, 1, rest))


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, decay: Pair, input: Pair, initial: Pair, formula: Formula) -> Pair:
        states = new(input, input.shape)
        a, h = view_complex(decay), view_complex(states).copy_(view_complex(input))
        h[0].addcmul_(a[0].to(h.dtype), view_complex(initial))
        sweep(a, h, reverse=False)
        ctx.save_for_backward(decay, input, initial, states)
        ctx.formula = formula
        return states

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        decay, input, initial, states = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (decay, input, initial), grad)
        # g[t] = conj(a[t + 1]) g[t + 1] + grad[t]. Its conjugate needs no conjugate of a or of h.
        a, h, d_input = view_complex(decay), view_complex(states), fresh(torch.empty_like(states))
        g = torch.conj_physical(view_complex(grad), out=torch.view_as_complex(d_input))
        sweep(a.roll(-1, 0), g, reverse=True)
        d_decay = None
        if ctx.needs_input_grad[0]:
            products = fresh(torch.empty_like(h))
            torch.mul(g[0], view_complex(initial), out=products[0])
            torch.mul(g[1:], h[:-1], out=products[1:])
            d_decay = torch.view_as_real(products.sum_to_size(a.shape).conj_physical_())
        d_initial = torch.view_as_real((g[0] * a[0].to(g.dtype)).conj_physical_())
        g.conj_physical_()
        return d_decay, d_input, d_initial, None
