"""The choice of a way to run a convolution: compiled, or by its formula."""

from __future__ import annotations

from ..._core.checks import autocast_enabled
from ..._core.paths import is_eager
from ..._core.types import Pair
from .. import affine, library
from ..blocks import expands
from ..dispatch import use_kernel
from .cpu import COMPILED
from .plan import Options

_LARGE = 1 << 20
"""The input's floats times the channels at which the kernels would save noticeable time."""


def convolve(
    formula: affine.Formula, x: Pair, weight: Pair, bias: Pair | None, options: Options
) -> Pair:
    """`formula(x, weight, bias, *options)`, for a batched input whose shapes have been checked."""
    if library.missing and is_eager(x) and x.is_cpu and x.numel() * len(weight) > _LARGE:
        library.mention_absence()
    usable = use_kernel(x, weight, bias) and x.numel() > 0 and weight.numel() > 0
    if usable and not autocast_enabled(x) and not expands(weight, bias):
        return affine.apply(COMPILED, formula, x, weight, bias, *options)
    return formula(x, weight, bias, *options)
