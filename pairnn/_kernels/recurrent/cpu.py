"""One layer and direction of a GRU in C++: csrc/gru.cpp.

`from_input` is the input's product for all steps, `(steps, batch, 3 width, 2)`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.types import Pair
from .. import library
from ..blocks import joined
from ..dispatch import kernel, use_kernel_backward
from ..linear.cpu import COMPILED as LINEAR
from ..order import dense, flat, new


def _shape(from_input: Tensor, reverse: bool) -> tuple[Any, int, int, int]:
    steps, batch, rows, _ = from_input.shape
    if from_input.numel() == 0 or rows % 3:
        raise ValueError(f"gru: cannot take products of shape {tuple(from_input.shape)}.")
    return library.indices(steps, batch, rows // 3, reverse), steps, batch, rows // 3


def _results(from_input: Tensor, hidden: Tensor, saves: bool) -> list[Tensor]:
    output = len(from_input), *hidden.shape
    saved = [output, from_input.shape] if saves else []
    return [new(hidden, shape) for shape in (output, hidden.shape, *saved)]


@kernel(fake=lambda x, w, b, hidden, reverse, saves: _results(x, hidden, saves))
def _gru(
    from_input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    hidden: Tensor,
    reverse: bool,
    saves: bool,
) -> list[Tensor]:
    """The output and the last state. If it `saves`, also each step's state and its product."""
    shape, _, batch, width = _shape(from_input, reverse)
    hidden = dense(hidden, (batch, width, 2), False)
    output, state, *saved = results = _results(from_input, hidden, saves)
    given = (
        dense(from_input, from_input.shape, False),
        flat(weight, 6 * width**2),
        flat(bias, 6 * width),
    )
    library.call("gru", shape, *given, state.copy_(hidden), output, *(saved or (None, None)))
    return results


def _gradients(d_final: Tensor, from_input: Tensor) -> list[Tensor]:
    return [new(d_final, x.shape) for x in (d_final, from_input, from_input)]


@kernel(fake=lambda grad, d_final, from_input, *_: _gradients(d_final, from_input))
def _gru_backward(
    grad: Tensor,
    d_final: Tensor,
    from_input: Tensor,
    weight: Tensor,
    before: Tensor,
    from_hidden: Tensor,
    reverse: bool,
) -> list[Tensor]:
    """The gradients of the first state, of `from_input` and of `from_hidden`."""
    shape, steps, batch, width = _shape(from_input, reverse)
    d_final, output = dense(d_final, (batch, width, 2), False), (steps, batch, width, 2)
    results = _gradients(d_final, from_input)
    results[0].copy_(d_final)
    library.call(
        "gru_backward",
        *(shape, dense(grad, output, False), dense(from_input, from_input.shape, False)),
        *(flat(weight, 6 * width**2), dense(before, output, False)),
        *(dense(from_hidden, from_input.shape, False), *results),
    )
    return results


class GRU(torch.autograd.Function):
    """`formula(from_input, weight, bias, hidden)`: the output and the last state."""

    @staticmethod
    def forward(
        ctx: Any,
        from_input: Pair,
        weight: Pair,
        bias: Pair | None,
        hidden: Pair,
        formula: Callable[..., Sequence[Pair]],
        reverse: bool,
        saves: bool,
    ) -> tuple[Pair, Pair]:
        output, final, *saved = _gru(from_input, weight, bias, hidden, reverse, saves)
        ctx.save_for_backward(from_input, weight, bias, hidden, *saved)
        ctx.formula, ctx.reverse = formula, reverse
        return output, final

    @staticmethod
    def backward(ctx: Any, *grads: Pair) -> tuple[Tensor | None, ...]:
        *given, before, from_hidden = ctx.saved_tensors
        if not all(map(use_kernel_backward, grads)):
            return through_formula(ctx, lambda *t: joined(ctx.formula(*t)), given, joined(grads))
        (from_input, weight, *_), needs = given, ctx.needs_input_grad[1:3]
        d_first, d_input, d_hidden = _gru_backward(
            grads[0], grads[1], from_input, weight, before, from_hidden, ctx.reverse
        )
        found = iter(LINEAR.backward(d_hidden, before, weight, (False, *needs)))
        return (
            d_input,
            *[next(found) if need else None for need in needs],
            d_first,
            None,
            None,
            None,
        )
