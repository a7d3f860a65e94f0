"""|z|, sgn z and the activations built on them: csrc/modulus.cpp, and the choice of a way."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.backward import through_formula
from .._core.paths import use_composed
from .._core.precision import in_working_precision, widen
from .._core.types import Pair, RealTensor
from . import activation_triton, library, modulus_composed
from .dispatch import kernel, use_kernel, use_kernel_backward
from .gpu import attempt, use_triton
from .order import dense, empty, flat, is_last, runs

_GIVES_A_PAIR = {"magnitude": False, "sgn": True, "cardioid": True}


def _output(x: Tensor, name: str, last: bool) -> tuple[torch.Size, bool, bool]:
    """The output's shape and order, as `empty` and `dense` take them."""
    pair = _GIVES_A_PAIR[name]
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


def _on_wide(name: str, formula: Callable[[Pair], Tensor], x: Pair) -> Tensor:
    if name in _GIVES_A_PAIR and use_kernel(x):
        return Pointwise.apply(x, formula, name)
    if name == "magnitude" and use_composed(x):
        return modulus_composed.Magnitude.apply(x, formula)
    return formula(x)


def magnitude(formula: Callable[[Pair], RealTensor], x: Pair) -> RealTensor:
    """`formula(widen(x))`, which stays wide."""
    if use_triton("magnitude", x):
        options = "magnitude", 0.0, 0.0
        with attempt():
            return activation_triton.Pointwise.apply(x, lambda x: formula(widen(x)), *options)
    return _on_wide("magnitude", formula, widen(x))


def pointwise(
    name: str, formula: Callable[[Pair], Tensor], x: Pair, a: float = 0.0, b: float = 0.0
) -> Tensor:
    """`formula(x)` in working precision. Kernels know it by its name and its two constants."""
    if use_triton(name, x):
        whole = partial(in_working_precision, formula)
        with attempt():
            return activation_triton.Pointwise.apply(x, whole, name, float(a), float(b))
    return _on_wide("magnitude" if name == "abs" else name, formula, widen(x)).to(x.dtype)


def _wide_modrelu(formula: Callable[[Pair, RealTensor], Pair], x: Pair, bias: RealTensor) -> Pair:
    if use_kernel(x, bias) and x.numel() > 0:
        return ModReLU.apply(x, bias, formula)
    if use_composed(x, bias):
        bias = bias[(None,) * (x.ndim - 1 - bias.ndim)]
        return modulus_composed.ModReLU.apply(x, bias, formula)
    return formula(x, bias)


def modrelu(formula: Callable[[Pair, RealTensor], Pair], x: Pair, bias: RealTensor) -> Pair:
    """`formula(x, bias)` in working precision.

    The bias is one number, or `(C, 1, ...)` against the logical axes.
    """
    if use_triton("modrelu", x, bias):
        whole = partial(in_working_precision, formula)
        with attempt():
            return activation_triton.ByChannel.apply(x, bias, whole, "modrelu")
    return in_working_precision(partial(_wide_modrelu, formula), x, bias)


def cprelu(formula: Callable[[Pair, Pair], Pair], x: Pair, slopes: Pair) -> Pair:
    """`formula(x, slopes)`. The slopes are one pair, or `(C, 1, ..., 2)`."""
    if use_triton("cprelu", x, slopes):
        with attempt():
            return activation_triton.ByChannel.apply(x, slopes, formula, "cprelu")
    return formula(x, slopes)
