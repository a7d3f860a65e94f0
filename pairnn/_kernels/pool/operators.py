"""The pools' operators and autograd Functions, over csrc/pooling.cpp and gpu/pooling.py.

`sizes` are the output's spatial sizes. `window` lists the kernel, stride, padding and dilation of
one axis after another, and is empty for adaptive windows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.types import Pair
from .. import library
from ..dispatch import kernel, use_kernel_backward
from ..gpu import attempt
from ..order import dense, empty, empty_as, is_last

_UNIT_AXIS = (1, 1, 1, 1, 0, 1)
_ADAPTIVE = (0, 1, 0, 1)


def _resized(x: Tensor, sizes: Sequence[int]) -> tuple[int, ...]:
    return *x.shape[:2], *sizes, 2


def _geometry(input: Sequence[int], output: Sequence[int], window: list[int], last: bool) -> Any:
    """From the two shapes. In the standard order, each plane is a signal with one channel."""
    rank = len(input) - 3
    numbers = [*(input[:2] if last else (input[0] * input[1], 1)), *_UNIT_AXIS * (3 - rank)]
    for axis, sizes in enumerate(zip(input[2:-1], output[2:-1], strict=True)):
        taps, stride, padding, dilation = window[4 * axis : 4 * axis + 4] or _ADAPTIVE
        if not 1 <= rank <= 3 or min(*sizes, stride, dilation) < 1 or min(taps, padding) < 0:
            raise ValueError(f"pool: {window} does not take shape {input} to {output}.")
        numbers += *sizes, taps, stride, padding, dilation
    return library.indices(*numbers)


@kernel(fake=lambda x, sizes, window, last, *_: empty(_resized(x, sizes), last))
def _average_pool(
    x: Tensor,
    sizes: list[int],
    window: list[int],
    last: bool,
    count_padding: bool,
    divisor: int,
    adjoint: bool,
) -> Tensor:
    """With `adjoint` it is the backward pass: x is a gradient, and `sizes` are the input's."""
    y = empty(_resized(x, sizes), last)
    geometry = _geometry(*((y.shape, x.shape) if adjoint else (x.shape, y.shape)), window, last)
    options = count_padding, divisor, adjoint
    library.call("average_pool", dense(x, x.shape, last), y, geometry, *options)
    return y


def _maxima(x: Tensor, sizes: list[int], window: list[int], last: bool) -> tuple[Tensor, Tensor]:
    shape = _resized(x, sizes)
    return empty_as(x, shape, last), empty(shape[:-1], last, False, torch.int64, x.device)


@kernel(fake=lambda x, sizes, window, last, _: _maxima(x, sizes, window, last))
def _max_pool(
    x: Tensor, sizes: list[int], window: list[int], last: bool, triton: bool
) -> tuple[Tensor, Tensor]:
    y, indices = _maxima(x, sizes, window, last)
    tensors = dense(x, x.shape, last), y, indices
    if triton:
        from ..gpu import pooling

        pooling.max_pool(*tensors, x.shape, window, last)
    else:
        library.call("max_pool", *tensors, _geometry(x.shape, y.shape, window, last))
    return y, indices


@kernel(fake=lambda g, indices, sizes, window, last, _: empty_as(g, _resized(g, sizes), last))
def _max_pool_backward(
    grad: Tensor, indices: Tensor, sizes: list[int], window: list[int], last: bool, triton: bool
) -> Tensor:
    d_x = empty_as(grad, _resized(grad, sizes), last)
    inputs = dense(grad, grad.shape, last), dense(indices, grad.shape[:-1], last, pair=False)
    if triton:
        from ..gpu import pooling

        pooling.max_pool_backward(*inputs, d_x, grad.shape, window, last)
    else:
        geometry = _geometry(d_x.shape, grad.shape, window, last)
        library.call("max_pool_backward", *inputs, d_x, geometry)
    return d_x


def _through_linear(
    ctx: Any, formula: Callable[[Pair], Pair], grad: Pair
) -> tuple[Tensor | None, ...]:
    """A linear map has the same derivative everywhere, so its input need not be saved."""
    shape = _resized(grad, ctx.sizes)
    zeros = torch.zeros(shape, dtype=grad.dtype, device=grad.device, requires_grad=True)
    return through_formula(ctx, formula, (zeros,), grad)


class AveragePool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        formula: Callable[[Pair], Pair],
        sizes: list[int],
        options: tuple[list[int], bool, bool, int],
    ) -> Pair:
        ctx.formula, ctx.sizes, ctx.options = formula, list(x.shape[2:-1]), options
        return _average_pool(x, sizes, *options, adjoint=False)

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        if not use_kernel_backward(grad):
            return _through_linear(ctx, ctx.formula, grad)
        options: Any = *ctx.options, True
        return _average_pool(grad, ctx.sizes, *options), None, None, None


class MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        take: Callable[[Pair, Tensor], Pair],
        sizes: list[int],
        window: list[int],
        triton: bool,
    ) -> tuple[Pair, Tensor]:
        ctx.take, ctx.sizes, ctx.options = take, list(x.shape[2:-1]), (window, is_last(x), triton)
        y, indices = _max_pool(x, sizes, *ctx.options)
        ctx.save_for_backward(indices)
        ctx.mark_non_differentiable(indices)
        if not torch.compiler.is_compiling():
            ctx.set_materialize_grads(False)  # or the indices get a large gradient of zeros
        return y, indices

    @staticmethod
    def backward(ctx: Any, grad: Pair | None, _: None) -> tuple[Tensor | None, ...]:
        (indices,) = ctx.saved_tensors
        if grad is None:
            return (None,) * 5
        if use_kernel_backward(grad):
            with attempt():
                return _max_pool_backward(grad, indices, ctx.sizes, *ctx.options), *[None] * 4
        return _through_linear(ctx, lambda x: ctx.take(x, indices), grad)
