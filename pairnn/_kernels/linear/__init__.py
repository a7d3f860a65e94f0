"""The choice of a way to `linear`."""

from __future__ import annotations

from ..._core.checks import autocast_enabled
from ..._core.paths import use_complex_kernel
from ..._core.types import Pair
from .. import affine
from ..dispatch import use_kernel
from .composed import COMPOSED
from .cpu import COMPILED


def linear(formula: affine.Formula, x: Pair, weight: Pair, bias: Pair | None) -> Pair:
    """`formula(x, weight, bias)`, which is x W^T + b, for shapes that have been checked."""
    if not autocast_enabled(x):
        usable = use_kernel(x, weight, bias) and x.numel() > 0
        if usable and weight.numel() > 0:
            return affine.apply(COMPILED, formula, x, weight, bias)
        if use_complex_kernel(x, weight, bias):
            return affine.apply(COMPOSED, formula, x, weight, bias)
    return formula(x, weight, bias)
