"""The linear scan along any axis in C++: csrc/scan.cpp.

The decay and the first state have the rank of the input, and broadcast against it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.layout import join, parts
from ..._core.types import Pair
from .. import library
from ..dispatch import kernel, use_kernel_backward
from ..order import dense, new


def _with_steps(like: Tensor, dim: int, steps: int) -> tuple[int, ...]:
    return *like.shape[:dim], steps, *like.shape[dim + 1 :]


def _shape(decay: Tensor, initial: Tensor, like: Tensor, dim: int) -> tuple[Any, Tensor, Tensor]:
    """The kernels' sizes, then the decay and the first state at the full size of a step."""
    steps, rows = like.shape[dim], decay.shape[dim]
    if like.numel() == 0 or rows not in (1, steps) or not 0 <= dim < like.ndim - 1:
        raise ValueError(f"scan: cannot take shapes {tuple(decay.shape)} and {tuple(like.shape)}.")
    sizes = math.prod(like.shape[:dim]), steps, math.prod(like.shape[dim + 1 : -1]), rows > 1
    a, first = decay.expand(_with_steps(like, dim, rows)), initial.expand(_with_steps(like, dim, 1))
    return library.indices(*sizes), dense(a, a.shape, False), dense(first, first.shape, False)


@kernel(fake=lambda decay, input, *_: new(input, input.shape))
def _scan(decay: Tensor, input: Tensor, initial: Tensor, dim: int) -> Tensor:
    (shape, a, first), states = _shape(decay, initial, input, dim), new(input, input.shape)
    library.call("scan", shape, a, dense(input, input.shape, False), first, states)
    return states


def _gradients(decay: Tensor, states: Tensor, dim: int, of_decay: bool) -> list[Tensor]:
    lengths = decay.shape[dim] * of_decay, states.shape[dim], 1
    return [new(states, _with_steps(states, dim, steps)) for steps in lengths]


@kernel(fake=lambda grad, decay, initial, *others: _gradients(decay, *others))
def _scan_backward(
    grad: Tensor, decay: Tensor, initial: Tensor, states: Tensor, dim: int, of_decay: bool
) -> list[Tensor]:
    """The gradients of the decay, the input and the first state, at the full size of a step."""
    shape, a, first = _shape(decay, initial, states, dim)
    d_decay, *others = results = _gradients(decay, states, dim, of_decay)
    given = dense(grad, states.shape, False), a, first, dense(states, states.shape, False)
    library.call("scan_backward", shape, *given, d_decay if of_decay else None, *others)
    return results


def _times_conjugate(x: Pair, y: Pair) -> Pair:
    (a, b), (c, d) = parts(x), parts(y)
    return join(a * c + b * d, b * c - a * d)


def _differentiable_backward(
    formula: Callable[..., Pair], grad: Pair, decay: Pair, initial: Pair, states: Pair, dim: int
) -> list[Tensor]:
    """The same as a scan from the end, which needs no saved input: g = conj(a[t + 1]) g + grad."""
    g, earlier = grad, states.shape[dim] - 1
    if earlier:
        re, im = parts(decay.narrow(dim, 1, earlier).flip(dim) if decay.shape[dim] > 1 else decay)
        last = grad.narrow(dim, earlier, 1)
        backwards = formula(join(re, -im), grad.narrow(dim, 0, earlier).flip(dim), last)
        g = torch.cat((backwards.flip(dim), last), dim)
    first = initial.expand(_with_steps(states, dim, 1))
    previous = torch.cat((first, states.narrow(dim, 0, earlier)), dim)
    d_initial = _times_conjugate(g.narrow(dim, 0, 1), decay.narrow(dim, 0, 1))
    return [_times_conjugate(g, previous), g, d_initial]


class Scan(torch.autograd.Function):
    """`formula(decay, input, initial)`, which runs along `dim`."""

    @staticmethod
    def forward(
        ctx: Any, decay: Pair, input: Pair, initial: Pair, formula: Callable[..., Pair], dim: int
    ) -> Pair:
        states = _scan(decay, input, initial, dim)
        ctx.save_for_backward(decay, initial, states)
        ctx.formula, ctx.dim = formula, dim
        return states

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        (decay, initial, states), of_decay = ctx.saved_tensors, ctx.needs_input_grad[0]
        given = grad, decay, initial, states, ctx.dim
        d_decay, d_input, d_initial = (
            _scan_backward(*given, of_decay)
            if use_kernel_backward(grad)
            else _differentiable_backward(ctx.formula, *given)
        )
        d_initial = d_initial.sum_to_size(initial.shape)
        return (
            d_decay.sum_to_size(decay.shape) if of_decay else None,
            d_input,
            d_initial,
            None,
            None,
        )
