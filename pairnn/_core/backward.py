"""What hand-written backward passes share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .precision import no_autocast


def through_formula(
    ctx: Any, formula: Callable[..., Tensor], tensors: Sequence[Tensor | None], grad: Tensor
) -> tuple[Tensor | None, ...]:
    """A Function's gradients by autograd of `formula(*tensors)`, its leading arguments.

    A backward pass calls this unless `is_plain_backward`: it can be differentiated and batched.
    It keeps the precision of the forward pass, even if `backward()` is called under autocast.
    """
    needed, differentiable = ctx.needs_input_grad, torch.is_grad_enabled()
    with torch.enable_grad(), no_autocast(grad):
        # An alias of each keeps their gradients apart, even if one was computed from another.
        aliases = [None if x is None else x.view_as(x) for x in tensors]
        output = formula(*aliases)
        wanted = [x for x, need in zip(aliases, needed, strict=False) if need and x is not None]
        grads = iter(torch.autograd.grad(output, wanted, grad, create_graph=differentiable))
    return tuple(next(grads) if need else None for need in needed)
