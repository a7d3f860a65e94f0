"""Layer norm and RMS norm in C++: csrc/layer_norm.cpp.

They act on the last `features` values. `size` is the count of floats in one weight, which tells the
mode, and `centred` is false for RMS norm.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.types import Pair
from .. import library
from ..dispatch import kernel, use_kernel_backward
from ..order import dense, flat, new


def _shape(x: Tensor, features: int, size: int) -> tuple[int, int, int]:
    if x.numel() == 0 or features < 1 or x.numel() % (2 * features) or size not in (1, 2, 4):
        raise ValueError(f"layer_norm: cannot take shape {tuple(x.shape)} in rows of {features}.")
    return x.numel() // (2 * features), features, size


@kernel(fake=lambda x, *_: x.new_empty(x.shape))
def layer_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    features: int,
    size: int,
    eps: float,
    centred: bool,
) -> Tensor:
    y = new(x, x.shape)
    inputs = dense(x, x.shape, False), flat(weight, features * size), flat(bias, features * 2)
    library.call("layer_norm", *inputs, y, *_shape(x, features, size), eps, centred)
    return y


def _gradients(*tensors: Tensor | None) -> tuple[Tensor, ...]:
    return tuple(
        torch.empty((0,) if t is None else t.shape, dtype=torch.float32, device="cpu")
        for t in tensors
    )


@kernel(fake=lambda grad, x, weight, bias, *_: _gradients(x, weight, bias))
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    features: int,
    size: int,
    eps: float,
    centred: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, the weight and the bias. That of an absent parameter is empty."""
    d_x, d_weight, d_bias = map(library.fresh, _gradients(x, weight, bias))
    library.call(
        "layer_norm_backward",
        *(dense(grad, x.shape, False), dense(x, x.shape, False), flat(weight, features * size)),
        *(d_x, None if weight is None else d_weight),
        None if bias is None else flat(d_bias, features * 2),
        *(*_shape(x, features, size), eps, centred),
    )
    return d_x, d_weight, d_bias


class LayerNorm(torch.autograd.Function):
    """`formula(x, weight, bias)`."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Tensor | None,
        bias: Pair | None,
        formula: Callable[..., Pair],
        options: tuple[int, int, float, bool],
    ) -> Pair:
        ctx.save_for_backward(x, weight, bias)
        ctx.formula, ctx.options = formula, options
        return layer_norm(x, weight, bias, *options)

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        if not use_kernel_backward(grad):
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        d_x, d_weight, d_bias = layer_norm_backward(grad, x, weight, bias, *ctx.options)
        d_parameters = None if weight is None else d_weight, None if bias is None else d_bias
        return d_x, *d_parameters, None, None
