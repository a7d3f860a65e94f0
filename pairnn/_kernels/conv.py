"""The choice of a way to run a convolution: compiled, composed of torch calls, or its formula."""

from __future__ import annotations

from .._core.checks import autocast_enabled
from .._core.paths import use_complex_kernel
from .._core.types import Pair
from . import affine
from .blocks import expands
from .conv_compiled import COMPILED
from .conv_composed import COMPOSED, suits_composed
from .conv_plan import Options
from .dispatch import use_kernel


def choose(x: Pair, weight: Pair, bias: Pair | None, options: Options) -> affine.Passes | None:
    """None stands for the formula, whose weights a Triton kernel may expand."""
    if autocast_enabled(x) or expands(weight, bias):
        return None
    if use_kernel(x, weight, bias) and x.numel() > 0 and weight.numel() > 0:
        return COMPILED
    legal = x.is_cpu and use_complex_kernel(x, weight, bias)
    return COMPOSED if legal and suits_composed(x, weight.shape, options) else None


def convolve(
    formula: affine.Formula, x: Pair, weight: Pair, bias: Pair | None, options: Options
) -> Pair:
    """`formula(x, weight, bias, *options)`, for a batched input whose shapes have been checked."""
    passes = choose(x, weight, bias, options)
    if passes is None:
        return formula(x, weight, bias, *options)
    return affine.apply(passes, formula, x, weight, bias, *options)
