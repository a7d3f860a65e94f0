"""What hand-written backward passes share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def through_formula(
    ctx: Any, formula: Callable[..., Tensor], tensors: Sequence[Tensor | None], grad: Tensor
) -> tuple[Tensor | None, ...]:
    """A Function's gradients by autograd of `formula(*tensors)`, its leading arguments.

    A backward pass calls this when grad mode is on, so that second derivatives work.
    """
    needed = ctx.needs_input_grad
    # An alias of each keeps their gradients apart, even if one tensor was computed from another.
    aliases = [None if x is None else x.view_as(x) for x in tensors]
    wanted = [x for x, need in zip(aliases, needed, strict=False) if need and x is not None]
    grads = iter(torch.autograd.grad(formula(*aliases), wanted, grad, create_graph=True))
    return tuple(next(grads) if need else None for need in needed)
