"""Faster ways to `linear`: the compiled convolution with one tap, and torch's complex kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .._core.checks import autocast_enabled
from .._core.layout import view_complex
from .._core.paths import use_complex_kernel
from .._core.types import Pair
from . import affine
from .conv_compiled import run_backward, run_forward
from .conv_plan import Options, Plan, Sizes, plan
from .dispatch import kernel, use_kernel

LARGEST_COMPILED = 256 * 256  # complex weights; torch's matrix product takes the larger layers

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
    return run_forward(p, x.contiguous(), weight, bias, x.new_empty(shape))


@kernel(_fake_gradients)
def _linear_backward(
    grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]
) -> list[Tensor]:
    p, shape = _plan(x.shape, weight.shape)
    d_x = x.new_empty(x.shape) if needs[0] else None
    values = x.contiguous() if needs[1] else None
    return run_backward(p, grad.reshape(shape).contiguous(), values, weight, d_x, needs[2])


def _composed(x: Pair, weight: Pair, bias: Pair | None) -> Pair:
    offset = None if bias is None else view_complex(bias)
    return torch.view_as_real(F.linear(view_complex(x), view_complex(weight), offset)).detach()


def _composed_backward(grad: Pair, x: Pair, weight: Pair, needs: Sequence[bool]) -> list[Pair]:
    w, count = view_complex(weight), x.shape[:-2].numel()
    g, grads = view_complex(grad).reshape(count, w.shape[0]), []
    if needs[0]:  # g conj(W). Conjugating makes a copy, so it is done to the smaller side.
        small = count < w.shape[1]
        rows = (g.conj_physical() @ w).conj_physical_() if small else g @ w.conj_physical()
        grads.append(torch.view_as_real(rows).view(x.shape))
    if needs[1]:
        rows = view_complex(x).reshape(count, w.shape[1])
        grads.append(torch.view_as_real(g.T @ rows.conj_physical()))
    if needs[2]:
        grads.append(torch.view_as_real(g).sum(0))
    return grads


COMPILED = affine.Passes(_linear, _linear_backward)
COMPOSED = affine.Passes(_composed, _composed_backward)


def linear(formula: affine.Formula, x: Pair, weight: Pair, bias: Pair | None) -> Pair:
    """`formula(x, weight, bias)`, which is x W^T + b, for shapes that have been checked."""
    if not autocast_enabled(x):
        usable = use_kernel(x, weight, bias) and x.numel() > 0
        if usable and 0 < weight.numel() <= 2 * LARGEST_COMPILED:
            return affine.apply(COMPILED, formula, x, weight, bias)
        if use_complex_kernel(x, weight, bias):
            return affine.apply(COMPOSED, formula, x, weight, bias)
    return formula(x, weight, bias)
