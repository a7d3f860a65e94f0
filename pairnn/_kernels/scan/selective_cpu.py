"""The selective scan in C++. csrc/selective_scan.cpp gives the shapes, with the features last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.types import Pair, RealTensor
from .. import library
from ..blocks import joined
from ..dispatch import kernel, use_kernel_backward
from ..order import dense, new

BLOCK = 32  # the steps from one saved state to the next
WIDEST_VECTOR = 16  # in features


def _shape(given: Sequence[Tensor]) -> tuple[Any, int, list[Tensor]]:
    """The kernels' sizes, their groups of features, and `(step, A, u, B, C)` as they take them."""
    step, A, u, B, C = given
    (steps, batch, features), states = step.shape, A.shape[1]
    if step.numel() == 0 or states == 0:
        raise ValueError(f"selective_scan: cannot take {states} states of shape {step.shape}.")
    groups = min(math.ceil(torch.get_num_threads() / batch), math.ceil(features / WIDEST_VECTOR))
    tensors = [
        dense(step, step.shape, False, pair=False),
        dense(A.transpose(0, 1), (states, features, 2), False),
        dense(u, (*step.shape, 2), False),
        *[dense(x, (steps, batch, states, 2), False) for x in (B, C)],
    ]
    return library.indices(steps, batch, features, states, BLOCK, groups), groups, tensors


def _state_shape(given: Sequence[Tensor]) -> tuple[int, ...]:
    (_, batch, features), states = given[0].shape, given[1].shape[1]
    return batch, states, features, 2


def _results(given: list[Tensor], h: Tensor, saves: bool) -> list[Tensor]:
    state, blocks = _state_shape(given), saves * ((len(given[0]) + BLOCK - 1) // BLOCK)
    return [new(h, shape) for shape in (given[2].shape, state, (blocks, *state))]


@kernel(_results)
def _selective_scan(given: list[Tensor], h: Tensor, saves: bool) -> list[Tensor]:
    """The output, the last state, and the state before each block if it `saves` them."""
    shape, _, tensors = _shape(given)
    y, state, starts = results = _results(given, h, saves)
    library.call("selective_scan", shape, *tensors, state.copy_(h), y, starts if saves else None)
    return results


def _fake_gradients(given: list[Tensor], starts: Tensor, *_: Tensor) -> list[Tensor]:
    step, A, *others = given
    shapes = step.shape, A.transpose(0, 1).shape, *[x.shape for x in others], starts.shape[1:]
    return [new(starts, shape) for shape in shapes]


@kernel(_fake_gradients)
def _selective_scan_backward(
    given: list[Tensor], starts: Tensor, grad: Tensor, d_final: Tensor
) -> list[Tensor]:
    shape, groups, tensors = _shape(given)
    (step, _, u, B, _), state = tensors, _state_shape(given)
    known = dense(starts, (math.ceil(len(u) / BLOCK), *state), False), dense(grad, u.shape, False)
    d_h, d_A = new(u, state).copy_(d_final), u.new_zeros(state)
    d_step, d_u, *parts = [new(u, s) for s in (step.shape, u.shape, *[(groups, *B.shape)] * 2)]
    library.call("selective_scan_backward", shape, *tensors, *known, d_h, d_step, d_A, d_u, *parts)
    d_B, d_C = [x.sum(0) if groups > 1 else x[0] for x in parts]
    return [d_step, d_A.sum(0), d_u, d_B, d_C, d_h]


class Selective(torch.autograd.Function):
    """`formula(step, A, u, B, C, h)`, whose `A` and `h` have the states last."""

    @staticmethod
    def forward(
        ctx: Any,
        formula: Callable[..., Sequence[Pair]],
        saves: bool,
        step: RealTensor,
        *pairs: Pair,
    ) -> tuple[Pair, Pair]:
        y, h, starts = _selective_scan([step, *pairs[:4]], pairs[4].transpose(1, 2), saves)
        ctx.save_for_backward(step, *pairs, starts)
        ctx.formula = formula
        return y, h.transpose(1, 2).clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, *grads: Pair) -> tuple[Tensor | None, ...]:
        *given, starts = ctx.saved_tensors
        if not all(map(use_kernel_backward, grads)):
            return through_formula(
                ctx, lambda *t: joined(ctx.formula(*t[2:])), (None, None, *given), joined(grads)
            )
        d_step, d_A, *others, d_h = _selective_scan_backward(
            given[:5], starts, grads[0], grads[1].transpose(1, 2)
        )
        return None, None, d_step, d_A.transpose(0, 1), *others, d_h.transpose(1, 2)
