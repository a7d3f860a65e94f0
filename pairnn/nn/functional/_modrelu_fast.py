"""ModReLU's fast path: y = z gain, for one real gain, with a hand-written backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.chunks import chunks
from ..._core.layout import view_complex
from ..._core.paths import is_plain_backward
from ..._core.types import Pair, RealTensor
from ..._tensor.modulus import radii


def _gain(radius: RealTensor, bias: RealTensor) -> RealTensor:
    """relu(r + b) / r, and 0 where r is."""
    return (radius + bias).relu_().div_(radius).nan_to_num_(0, 0)


class ModReLU(torch.autograd.Function):
    """`formula(x, bias)`, where the bias is the same for every index of axis 0."""

    @staticmethod
    def forward(ctx: Any, x: Pair, bias: RealTensor, formula: Callable[..., Pair]) -> Pair:
        z, radius = view_complex(x), radii(x)
        output = torch.empty_like(z)
        for y, values, r in chunks(output, z, radius):
            y.copy_(_gain(r, bias)).mul_(values)
        ctx.save_for_backward(x, bias, radius)
        ctx.formula = formula
        return torch.view_as_real(output).detach()

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, bias, radius = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x, bias), grad)
        z = view_complex(x)
        d_z, d_bias = torch.empty_like(z), torch.zeros_like(bias)
        for out, values, g, r in chunks(d_z, z, view_complex(grad), radius):
            # Along z the slope is 1 where the unit is on; across z it is the gain.
            gain, products = _gain(r, bias), torch.view_as_real(out)
            torch.mul(torch.view_as_real(values), torch.view_as_real(g), out=products)
            along = torch.add(*products.unbind(-1)).div_(r).mul_(gain.sign()).nan_to_num_(0)
            d_bias += along.sum_to_size(bias.shape)
            along.addcmul_(along, gain, value=-1).div_(r).nan_to_num_(0)
            out.copy_(along).mul_(values).addcmul_(gain.to(z.dtype), g)
        return torch.view_as_real(d_z), d_bias, None
