"""|z|, sgn z and the activations in Triton: the operators and autograd Functions.

`name` is one that gpu/activation.py knows, or "magnitude", which is "abs" in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.types import Pair
from ..dispatch import kernel, use_kernel_backward
from ..gpu import attempt
from ..order import channel_runs, dense, empty, empty_as, is_last

_REAL = ("abs", "magnitude")


def _output(x: Tensor, name: str, last: bool) -> Tensor:
    if name not in _REAL:
        return empty_as(x, x.shape, last)
    return empty(x.shape[:-1], last, False, x.dtype if name == "abs" else torch.float32, x.device)


@kernel(fake=lambda x, name, last, *_: _output(x, name, last))
def _triton_pointwise(x: Tensor, name: str, last: bool, a: float, b: float) -> Tensor:
    from ..gpu import activation

    y = _output(x, name, last)
    activation.pointwise(dense(x, x.shape, last), y, "abs" if name in _REAL else name, (a, b))
    return y


@kernel(fake=lambda grad, x, name, last, *_: empty_as(x, x.shape, last))
def _triton_pointwise_backward(
    grad: Tensor, x: Tensor, name: str, last: bool, a: float, b: float
) -> Tensor:
    from ..gpu import activation

    d_x, pair = empty_as(x, x.shape, last), name not in _REAL
    inputs = dense(grad, x.shape if pair else x.shape[:-1], last, pair), dense(x, x.shape, last)
    activation.pointwise_backward(*inputs, d_x, name if pair else "abs", (a, b))
    return d_x


class Pointwise(torch.autograd.Function):
    """`formula(x)`, which has the constants `a` and `b` in it."""

    @staticmethod
    def forward(
        ctx: Any, x: Pair, formula: Callable[[Pair], Tensor], name: str, a: float, b: float
    ) -> Tensor:
        ctx.save_for_backward(x)
        ctx.formula, ctx.options = formula, (name, is_last(x), a, b)
        return _triton_pointwise(x, *ctx.options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        if use_kernel_backward(grad):
            with attempt():
                return _triton_pointwise_backward(grad, x, *ctx.options), None, None, None, None
        return through_formula(ctx, ctx.formula, (x,), grad)


@kernel(fake=lambda x, values, name, last: empty_as(x, x.shape, last))
def _triton_by_channel(x: Tensor, values: Tensor, name: str, last: bool) -> Tensor:
    from ..gpu import activation

    y, (row, shape) = empty_as(x, x.shape, last), channel_runs(x, values, name, last)
    activation.by_channel(dense(x, x.shape, last), row, y, name, shape)
    return y


def _gradients(x: Tensor, values: Tensor, last: bool) -> tuple[Tensor, Tensor]:
    return empty_as(x, x.shape, last), values.new_empty(values.shape)


@kernel(fake=lambda grad, x, values, name, last: _gradients(x, values, last))
def _triton_by_channel_backward(
    grad: Tensor, x: Tensor, values: Tensor, name: str, last: bool
) -> tuple[Tensor, Tensor]:
    from ..gpu import activation

    gradients, (row, shape) = _gradients(x, values, last), channel_runs(x, values, name, last)
    inputs = dense(grad, x.shape, last), dense(x, x.shape, last)
    activation.by_channel_backward(*inputs, row, gradients, name, shape)
    return gradients


class ByChannel(torch.autograd.Function):
    """`formula(x, values)`."""

    @staticmethod
    def forward(ctx: Any, x: Pair, values: Tensor, formula: Callable[..., Pair], name: str) -> Pair:
        ctx.save_for_backward(x, values)
        ctx.formula, ctx.options = formula, (name, is_last(x))
        return _triton_by_channel(x, values, *ctx.options)

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, values = ctx.saved_tensors
        if use_kernel_backward(grad):
            with attempt():
                return *_triton_by_channel_backward(grad, x, values, *ctx.options), None, None
        return through_formula(ctx, ctx.formula, (x, values), grad)
