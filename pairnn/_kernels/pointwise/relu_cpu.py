"""CReLU in C++: csrc/crelu.cpp.

torch's `relu` is as quick in itself. But a large result of ours gets huge pages, and Inductor's own
code for it, which keeps a mask of bytes, is several times slower.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._core.types import Pair
from .. import library
from ..dispatch import kernel, use_kernel_backward
from ..order import dense, empty, is_last


@kernel(fake=lambda x, last: empty(x.shape, last))
def _crelu(x: Tensor, last: bool) -> Tensor:
    y = empty(x.shape, last)
    library.call("crelu", dense(x, x.shape, last), y, x.numel())
    return y


@kernel(fake=lambda grad, y, last: empty(y.shape, last))
def _crelu_backward(grad: Tensor, y: Tensor, last: bool) -> Tensor:
    d_x, inputs = empty(y.shape, last), (dense(grad, y.shape, last), dense(y, y.shape, last))
    library.call("crelu_backward", *inputs, d_x, y.numel())
    return d_x


class CReLU(torch.autograd.Function):
    """It saves its output, which the next layer usually saves too."""

    @staticmethod
    def forward(ctx: Any, x: Pair) -> Pair:
        ctx.last = is_last(x)
        y = _crelu(x, ctx.last)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> Pair:
        (y,) = ctx.saved_tensors
        if not use_kernel_backward(grad):
            return grad.masked_fill(y <= 0, 0)
        return _crelu_backward(grad, y, ctx.last)
