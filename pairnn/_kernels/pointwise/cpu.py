"""|z|, sgn z and the activations built on them, in C++: csrc/modulus.cpp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.types import Pair, RealTensor
from .. import library
from ..dispatch import kernel, use_kernel_backward
from ..order import dense, empty, flat, is_last, runs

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


@kernel(fake=lambda x, bias, last: empty(x.shape, last))
def _modrelu(x: Tensor, bias: Tensor, last: bool) -> Tensor:
    y, shape = empty(x.shape, last), runs(x, bias.shape, last)
    library.call("modrelu", dense(x, x.shape, last), flat(bias, shape[1]), y, *shape)
    return y


@kernel(fake=lambda grad, x, bias, last: (empty(x.shape, last), bias.new_empty(bias.shape)))
def _modrelu_backward(grad: Tensor, x: Tensor, bias: Tensor, last: bool) -> tuple[Tensor, Tensor]:
    d_x, d_bias = empty(x.shape, last), bias.new_empty(bias.shape)
    shape = runs(x, bias.shape, last)
    inputs = dense(grad, x.shape, last), dense(x, x.shape, last), flat(bias, shape[1])
    library.call("modrelu_backward", *inputs, d_x, d_bias, *shape)
    return d_x, d_bias


class ModReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Pair, bias: RealTensor, formula: Callable[..., Pair]) -> Pair:
        ctx.save_for_backward(x, bias)
        ctx.formula, ctx.last = formula, is_last(x)
        return _modrelu(x, bias, ctx.last)

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, bias = ctx.saved_tensors
        if not use_kernel_backward(grad):
            return through_formula(ctx, ctx.formula, (x, bias), grad)
        return *_modrelu_backward(grad, x, bias, ctx.last), None
