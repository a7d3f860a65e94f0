"""How an operation reaches a compiled kernel, in eager mode and under `torch.compile`.

A faster way has three parts: launchers marked `@kernel`, which allocate results and call the C++;
an autograd Function, whose passes call them; and a question to `use_kernel` before that is applied.

    @kernel(fake=lambda x: x.new_empty(x.shape))
    def twice(x: Tensor) -> Tensor:
        y = x.new_empty(x.shape)
        library.call("twice", x.contiguous(), y, x.numel())
        return y

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return twice(x)

        @staticmethod
        def backward(ctx, grad):
            if not use_kernel_backward(grad):
                return through_formula(ctx, formula, ctx.saved_tensors, grad)
            return twice(grad)

    y = Twice.apply(x) if use_kernel(x) else formula(x)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from .._core.paths import allows, is_cpu_compile, is_eager, is_plain_backward
from .._core.private import dispatch_mode_count
from . import library

P = ParamSpec("P")
R = TypeVar("R")

_OPERATORS = torch.library.Library("pairnn", "FRAGMENT")
_PLAIN = (Tensor, torch.nn.Parameter)


def use_kernel(first: Tensor, *others: Tensor | None) -> bool:
    """Whether compiled kernels may stand in for a formula on these tensors.

    They take plain float32 tensors on the CPU, in eager mode or under `torch.compile`. They make no
    complex tensor, so `real_only` leaves them on. They ignore autocast, so an operation that
    should follow it also asks `autocast_enabled`.
    """
    if not library.variants or not allows("cpu"):
        return False
    for x in (first, *others):
        if x is not None and not (type(x) in _PLAIN and x.dtype is torch.float32 and x.is_cpu):
            return False
    return is_eager() or is_cpu_compile(first)


def use_kernel_backward(grad: Tensor) -> bool:
    """Whether the backward pass of a kernel may be one too. A compiled one always is."""
    return torch.compiler.is_compiling() or is_plain_backward(grad)


def kernel(
    fake: Callable[..., Any], mutates: Sequence[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a launcher the operator `torch.ops.pairnn.<its name>`, which has no gradient itself.

    The compiler and dispatch modes, such as selective checkpointing, see that one operator. When
    nothing is looking, the launcher is called directly, which saves the dispatcher's time.

    The launcher's annotations give the operator's schema. It must accept any strides, and return
    new tensors: no input, no view of one, and no None.

    Args:
        fake: Takes the same arguments, and gives results of the same shapes and strides.
        mutates: The names of the arguments that are written to.
    """

    def register(launcher: Callable[P, R]) -> Callable[P, R]:
        name = launcher.__name__.lstrip("_")
        _OPERATORS.define(name + torch.library.infer_schema(launcher, mutates_args=mutates))
        for device in ("CPU", "CUDA"):
            _OPERATORS.impl(name, launcher, device)
        torch.library.register_fake(f"pairnn::{name}", fake, lib=_OPERATORS)
        operator = getattr(torch.ops.pairnn, name).default

        @functools.wraps(launcher)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            if torch.compiler.is_compiling() or dispatch_mode_count():
                return operator(*args, **kwargs)
            return launcher(*args, **kwargs)

        return call

    return register
