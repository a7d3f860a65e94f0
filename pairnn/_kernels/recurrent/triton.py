"""One layer and direction of a GRU or LSTM, as a matrix product and a Triton kernel for each step.

The whole sequence is one autograd Function. So the weights are expanded once, and their gradient
is one product over all steps, where a sum step by step would lose digits in half precision.
Tensors here are real matrices, with a row for each sample of each step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.backward import through_formula
from ..._core.precision import no_autocast
from ..._core.types import Pair
from ..blocks import expand_blocks, fold_blocks, joined, product_dtype
from ..dispatch import kernel, use_kernel_backward
from ..gpu import attempt


def _new_state(x: Tensor, h: Tensor, carry: Tensor, lstm: bool) -> list[Tensor]:
    # The carry stays in float32 between steps: bfloat16 would round a slow change away.
    return [h.new_empty(carry.shape), h.new_empty(carry.shape, dtype=torch.float32)]


@kernel(_new_state)
def _gates(x: Tensor, h: Tensor, carry: Tensor, lstm: bool) -> list[Tensor]:
    """The output and the next carry, from the products of the input and of the hidden state."""
    from ..gpu import gates

    results = _new_state(x, h, carry, lstm)
    gates.run(lstm, False, [x, h, carry], results)
    return results


def _new_gradients(given: list[Tensor], lstm: bool) -> list[Tensor]:
    x, h, carry, *_ = given
    products = [x] if lstm else [x, h]
    return [
        x.new_empty(carry.shape, dtype=torch.float32),
        *[p.new_empty(p.shape) for p in products],
    ]


@kernel(_new_gradients)
def _gates_backward(given: list[Tensor], lstm: bool) -> list[Tensor]:
    """From `_gates`' tensors and its results' gradients, those of `carry`, `x` and `h`.

    In an LSTM the last two are one tensor.
    """
    from ..gpu import gates

    results = _new_gradients(given, lstm)
    gates.run(lstm, True, given, results)
    return results


class Schedule(NamedTuple):
    sizes: list[int]
    """How many samples have each step. They come first in the batch, and the others wait."""
    reverse: bool
    formula: Callable[..., Sequence[Pair]]
    """Takes the tensors of `recur`, and gives its results."""

    def ordered(self, steps: Sequence[Any]) -> Sequence[Any]:
        """From the order of time to the order of computation, or back."""
        return steps[::-1] if self.reverse else steps

    def split(self, x: Pair) -> Sequence[Tensor]:
        return self.ordered(x.reshape(sum(self.sizes), -1).split(self.sizes))

    def join(self, steps: Sequence[Tensor]) -> Tensor:
        return steps[0] if len(steps) == 1 else torch.cat(list(self.ordered(steps)))


def _advance(state: Tensor, active: Tensor) -> Tensor:
    """`state`, with new values for the samples that had this step."""
    return active if len(active) == len(state) else torch.cat((active, state[len(active) :]))


def _pairs(x: Tensor, *leading: int) -> Pair:
    return x.view(*leading, -1, 2)


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        from_input: Pair,
        weight: Pair,
        bias: Pair | None,
        projection: Pair | None,
        hidden: Pair,
        cell: Pair | None,
        schedule: Schedule,
    ) -> tuple[Pair, ...]:
        lstm, dtype = cell is not None, product_dtype(weight)
        recurrent = expand_blocks([weight] if bias is None else [weight, bias], False, dtype)
        project = None if projection is None else expand_blocks([projection], False, dtype)[0]
        h, carry = hidden.flatten(1).to(dtype), (hidden if cell is None else cell).flatten(1)
        outputs, saved = [], []
        for x in schedule.split(from_input):
            h_before, carry_before = h[: len(x)], carry[: len(x)]
            from_hidden = F.linear(h_before, *recurrent)
            gated, new_carry = _gates(x, from_hidden, carry_before, lstm)
            outputs.append(gated if project is None else F.linear(gated, project))
            h, carry = _advance(h, outputs[-1]), _advance(carry, new_carry)
            if any(ctx.needs_input_grad):
                saved += [h_before, carry_before, from_hidden, None if project is None else gated]
        given = from_input, weight, bias, projection, hidden, cell
        ctx.save_for_backward(*given, recurrent[0], project, *saved)
        ctx.schedule = schedule
        output = _pairs(schedule.join(outputs), *from_input.shape[:-2])
        # A result must be no view, nor share memory with another, or it cannot be changed in place.
        final = [h.clone(), carry] if lstm else [carry]
        return output.detach(), *[_pairs(s, len(s)).detach() for s in final]

    @staticmethod
    def backward(ctx: Any, grad: Pair, *d_final: Pair) -> tuple[Tensor | None, ...]:
        formula, tensors = ctx.schedule.formula, ctx.saved_tensors
        if all(map(use_kernel_backward, (grad, *d_final))):
            with attempt():
                return Recurrence.by_kernels(ctx, tensors, grad, *d_final)
        grads = joined([grad, *d_final])
        return through_formula(ctx, lambda *t: joined(formula(*t)), tensors[:6], grads)

    @staticmethod
    def by_kernels(
        ctx: Any, tensors: Sequence[Any], grad: Pair, *d_final: Pair
    ) -> tuple[Tensor | None, ...]:
        schedule, given = ctx.schedule, tensors[:6]
        (matrix, project), saved = tensors[6:8], tensors[8:]
        from_input, weight, bias, projection, hidden, cell = given
        h_before, carries, from_hidden, gated = [saved[k::4] for k in range(4)]
        lstm, d_carry = cell is not None, d_final[-1].flatten(1)
        d_h = d_final[0].flatten(1) if lstm else matrix.new_zeros(d_carry.shape)
        steps = zip(
            schedule.split(from_input), from_hidden, carries, schedule.split(grad), strict=True
        )
        history = []
        with no_autocast(grad):
            for x, product, carry, d_output in reversed(list(steps)):
                d_y = d_output + d_h[: len(x)]
                d_gated = d_y if project is None else d_y @ project
                known = [x, product, carry, d_gated, d_carry[: len(x)]]
                d_before, *d_products = _gates_backward(known, lstm)
                d_h, d_carry = _advance(d_h, d_products[-1] @ matrix), _advance(d_carry, d_before)
                history.append((d_products[0], d_products[-1], None if project is None else d_y))

            d_inputs, d_hiddens, d_ys = zip(*history[::-1], strict=True)
            d_input = schedule.join(d_inputs)
            d_weight = d_bias = d_projection = None
            if any(ctx.needs_input_grad[1:3]):
                d_hidden = d_input if lstm else schedule.join(d_hiddens)
                blocks = d_hidden.T @ schedule.join(h_before)
                if bias is None:
                    (d_weight,) = fold_blocks([blocks], [weight], False)
                else:
                    d_weight, d_bias = fold_blocks([blocks, d_hidden.sum(0)], [weight, bias], False)
            if ctx.needs_input_grad[3]:
                blocks = schedule.join(d_ys).T @ schedule.join(gated)
                (d_projection,) = fold_blocks([blocks], [projection], False)
        d_hx = (d_h if lstm else d_h + d_carry).view(hidden.shape)
        d_cell = d_carry.view(cell.shape) if lstm else None
        return d_input.view(from_input.shape), d_weight, d_bias, d_projection, d_hx, d_cell, None
