"""|z|, sgn z and the activations in C++: csrc/modulus.cpp and csrc/crelu.cpp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.types import Pair
from .. import library
from ..dispatch import kernel, use_kernel_backward
from ..order import channel_runs, dense, empty, is_last, new

GIVES_A_PAIR = {"magnitude": False, "sgn": True, "cardioid": True}


def _output(x: Tensor, name: str, last: bool) -> tuple[torch.Size, bool, bool]:
    """The output's shape and order, as `empty` and `dense` take them."""
    pair = GIVES_A_PAIR[name]
    return x.shape if pair else x.shape[:-1], last, pair


@kernel(fake=lambda x, name, last: empty(*_output(x, name, last)))
def _pointwise(x: Tensor, name: str, last: bool) -> Tensor:
    y = empty(*_output(x, name, last))
    library.call(name, dense(x, x.shape, last), y, x.numel() // 2)
    return y


@kernel(fake=lambda grad, x, name, last: empty(x.shape, last))
def _pointwise_backward(grad: Tensor, x: Tensor, name: str, last: bool) -> Tensor:
    d_x = empty(x.shape, last)
    inputs = dense(grad, *_output(x, name, last)), dense(x, x.shape, last)
    library.call(f"{name}_backward", *inputs, d_x, x.numel() // 2)
    return d_x


class Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Pair, formula: Callable[[Pair], Tensor], name: str) -> Tensor:
        ctx.save_for_backward(x)
        ctx.formula, ctx.name, ctx.last = formula, name, is_last(x)
        return _pointwise(x, name, ctx.last)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        if not use_kernel_backward(grad):
            return through_formula(ctx, ctx.formula, (x,), grad)
        return _pointwise_backward(grad, x, ctx.name, ctx.last), None, None


@kernel(fake=lambda x, values, name, last: empty(x.shape, last))
def _by_channel(x: Tensor, values: Tensor, name: str, last: bool) -> Tensor:
    y, (row, shape) = empty(x.shape, last), channel_runs(x, values, name, last)
    library.call(name, dense(x, x.shape, last), row, y, *shape)
    return y


@kernel(fake=lambda g, x, values, name, last: (empty(x.shape, last), new(values, values.shape)))
def _by_channel_backward(
    grad: Tensor, x: Tensor, values: Tensor, name: str, last: bool
) -> tuple[Tensor, Tensor]:
    d_x, d_values = empty(x.shape, last), new(values, values.shape)
    row, shape = channel_runs(x, values, name, last)
    inputs = dense(grad, x.shape, last), dense(x, x.shape, last), row
    library.call(f"{name}_backward", *inputs, d_x, d_values, *shape)
    return d_x, d_values


class ByChannel(torch.autograd.Function):
    """`formula(x, values)`, which is "modrelu" or "cprelu"."""

    @staticmethod
    def forward(ctx: Any, x: Pair, values: Tensor, formula: Callable[..., Pair], name: str) -> Pair:
        ctx.save_for_backward(x, values)
        ctx.formula, ctx.options = formula, (name, is_last(x))
        return _by_channel(x, values, *ctx.options)

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, values = ctx.saved_tensors
        if not use_kernel_backward(grad):
            return through_formula(ctx, ctx.formula, (x, values), grad)
        return *_by_channel_backward(grad, x, values, *ctx.options), None, None
