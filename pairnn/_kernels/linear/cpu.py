"""`linear` as the compiled convolution with one tap."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ..affine import Passes
from ..conv.cpu import fill_output, gradients
from ..conv.plan import Options, Plan, Sizes, plan
from ..dispatch import kernel
from ..order import dense, new

_ONE_TAP = Options((1,), (0,), (1,), False, (0,), 1)


@functools.lru_cache(maxsize=1024)
def _plan(input: torch.Size, weight: Sizes) -> tuple[Plan, Sizes]:
    """The rows of the input are the positions of one signal. Also gives the output's shape."""
    signal = 1, input[-2], input[:-2].numel(), input[-1]
    return plan(signal, (*weight[:2], 1, *weight[2:]), _ONE_TAP), (*input[:-2], weight[0], 2)


def _fake_output(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x.new_empty(*x.shape[:-2], weight.shape[0], 2)


def _fake_gradients(grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]) -> list[Tensor]:
    shapes = x.shape, weight.shape, grad.shape[-2:]
    return [x.new_empty(shape) for shape, need in zip(shapes, needs, strict=True) if need]


@kernel(_fake_output)
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    p, shape = _plan(x.shape, weight.shape)
    return fill_output(p, dense(x, x.shape, False), weight, bias, new(x, shape))


@kernel(_fake_gradients)
def _linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]
) -> list[Tensor]:
    p, shape = _plan(x.shape, weight.shape)
    d_x = new(x, x.shape) if needs[0] else None
    values = dense(x, x.shape, False) if needs[1] else None
    return gradients(p, dense(grad, shape, False), values, weight, d_x, needs[2])


COMPILED = Passes(_linear, _linear_backward)
