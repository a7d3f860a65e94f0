"""The choice of a way to |z|, sgn z and each activation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..._core.paths import use_composed
from ..._core.precision import in_working_precision, widen
from ..._core.types import Pair, RealTensor
from ..dispatch import use_kernel
from ..gpu import attempt, use_triton
from . import composed, cpu, relu_cpu, triton

FEWEST_FLOATS = 1 << 15  # for fewer, torch's call costs less than ours


def _on_wide(name: str, formula: Callable[[Pair], Tensor], x: Pair) -> Tensor:
    if name in cpu.GIVES_A_PAIR and use_kernel(x):
        return cpu.Pointwise.apply(x, formula, name)
    if name == "magnitude" and use_composed(x):
        return composed.Magnitude.apply(x, formula)
    return formula(x)


def magnitude(formula: Callable[[Pair], RealTensor], x: Pair) -> RealTensor:
    """`formula(widen(x))`, which stays wide."""
    if use_triton("magnitude", x):
        options = "magnitude", 0.0, 0.0
        with attempt():
            return triton.Pointwise.apply(x, lambda x: formula(widen(x)), *options)
    return _on_wide("magnitude", formula, widen(x))


def pointwise(
    name: str, formula: Callable[[Pair], Tensor], x: Pair, a: float = 0.0, b: float = 0.0
) -> Tensor:
    """`formula(x)` in working precision. Kernels know it by its name and its two constants."""
    if use_triton(name, x):
        whole = partial(in_working_precision, formula)
        with attempt():
            return triton.Pointwise.apply(x, whole, name, float(a), float(b))
    return _on_wide("magnitude" if name == "abs" else name, formula, widen(x)).to(x.dtype)


def _wide_modrelu(formula: Callable[[Pair, RealTensor], Pair], x: Pair, bias: RealTensor) -> Pair:
    if use_kernel(x, bias) and x.numel() > 0:
        return cpu.ByChannel.apply(x, bias, formula, "modrelu")
    if use_composed(x, bias):
        bias = bias[(None,) * (x.ndim - 1 - bias.ndim)]
        return composed.ModReLU.apply(x, bias, formula)
    return formula(x, bias)


def modrelu(formula: Callable[[Pair, RealTensor], Pair], x: Pair, bias: RealTensor) -> Pair:
    """`formula(x, bias)` in working precision.

    The bias is one number, or `(C, 1, ...)` against the logical axes.
    """
    if use_triton("modrelu", x, bias):
        whole = partial(in_working_precision, formula)
        with attempt():
            return triton.ByChannel.apply(x, bias, whole, "modrelu")
    return in_working_precision(partial(_wide_modrelu, formula), x, bias)


def cprelu(formula: Callable[[Pair, Pair], Pair], x: Pair, slopes: Pair) -> Pair:
    """`formula(x, slopes)`. The slopes are one pair, or `(C, 1, ..., 2)`."""
    if use_triton("cprelu", x, slopes):
        with attempt():
            return triton.ByChannel.apply(x, slopes, formula, "cprelu")
    if use_kernel(x, slopes) and x.numel() > 0:
        return cpu.ByChannel.apply(x, slopes, formula, "cprelu")
    return formula(x, slopes)


def crelu(x: Pair) -> Pair:
    worthwhile = use_kernel(x) and (torch.compiler.is_compiling() or x.numel() >= FEWEST_FLOATS)
    return relu_cpu.CReLU.apply(x) if worthwhile and x.numel() > 0 else x.relu()
