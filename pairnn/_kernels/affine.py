"""The autograd Function of every layer that is a weight applied to its input, plus a bias."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.backward import through_formula
from .._core.paths import learns
from .._core.types import Pair
from .dispatch import use_kernel_backward

Formula = Callable[..., Pair]


class Passes(NamedTuple):
    """A faster way to compute `formula(x, weight, bias, *options)`."""

    forward: Callable[..., Pair]
    """Takes the formula's arguments."""
    backward: Callable[..., Sequence[Tensor]]
    """Takes `(grad, x, weight, needs, *options)`, and gives the gradients that `needs` asks for."""


class Affine(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Pair,
        bias: Pair | None,
        way: tuple[Passes, Formula, tuple[Any, ...]],
    ) -> Pair:
        ctx.save_for_backward(x, weight, bias)
        ctx.way = passes, _, options = way
        return passes.forward(x, weight, bias, *options)

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        (passes, formula, options), (x, weight, bias) = ctx.way, ctx.saved_tensors
        if not use_kernel_backward(grad):
            return through_formula(ctx, lambda *t: formula(*t, *options), (x, weight, bias), grad)
        needs = ctx.needs_input_grad
        grads = iter(passes.backward(grad, x, weight, needs[:3], *options))
        return tuple([next(grads) if need else None for need in needs])


def apply(
    passes: Passes, formula: Formula, x: Pair, weight: Pair, bias: Pair | None, *options: Any
) -> Pair:
    if learns(x, weight, bias):
        return Affine.apply(x, weight, bias, (passes, formula, options))
    return passes.forward(x, weight, bias, *options)
