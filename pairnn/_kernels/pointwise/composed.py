"""|z| and ModReLU in stock torch calls, with backward passes that need only the input saved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.chunks import chunks
from ..._core.paths import is_plain_backward
from ..._core.types import Pair, RealTensor


def _radii(x: Pair) -> RealTensor:
    """|x|, three times as fast as by torch's complex `abs`."""
    result = torch.empty_like(x[..., 0])
    for values, out in chunks(x, result):
        re, im = values.unbind(-1)
        torch.hypot(out.copy_(re), im.clone(), out=out)  # vectorised only on dense operands
    return result


def _polar(x: Pair) -> tuple[RealTensor, RealTensor, RealTensor]:
    """r, cos and sin, with x = r (cos + i sin). Zero has r = 1 and cos = sin = 0."""
    radius = _radii(x)
    radius.masked_fill_(radius == 0, 1)
    return radius, x[..., 0] / radius, x[..., 1] / radius


def _pair(re: RealTensor, im: RealTensor) -> Pair:
    # Autograd forbids in-place changes to a view made in a Function, but not to an alias.
    return torch.view_as_real(torch.complex(re, im)).detach()


class Magnitude(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Pair, formula: Callable[[Pair], RealTensor]) -> RealTensor:
        ctx.save_for_backward(x)  # not the result, so that it can be changed in place
        ctx.formula = formula
        return _radii(x)

    @staticmethod
    def backward(ctx: Any, grad: RealTensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x,), grad)
        _, cos, sin = _polar(x)
        return _pair(cos.mul_(grad), sin.mul_(grad)), None


class ModReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Pair, bias: RealTensor, formula: Callable[..., Pair]) -> Pair:
        ctx.save_for_backward(x, bias)
        ctx.formula = formula
        radius, cos, sin = _polar(x)
        size = radius.add_(bias).relu_()
        return _pair(cos.mul_(size), sin.mul_(size))

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, bias = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x, bias), grad)
        (radius, cos, sin), (re, im) = _polar(x), grad.unbind(-1)
        size = (radius + bias).relu_()
        # Along z the slope is 1 where the unit is on; across z it is size / r.
        along = (cos * re).addcmul_(sin, im).masked_fill_(size == 0, 0)
        across = (cos * im).addcmul_(sin, re, value=-1).mul_(size).div_(radius)
        d_re = (cos * along).addcmul_(sin, across, value=-1)
        d_x = _pair(d_re, sin.mul_(along).addcmul_(cos, across))
        for axis in reversed(range(along.ndim)):  # one at a time, which torch sums in blocks
            if bias.shape[axis] == 1:
                along = along.sum(axis, keepdim=True)
        return d_x, along, None
