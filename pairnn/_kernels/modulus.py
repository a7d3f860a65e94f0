"""The choice of a way to |z| and to the activations built on it. Each is given its formula."""

from __future__ import annotations

from collections.abc import Callable

from .._core.paths import use_composed
from .._core.types import Pair, RealTensor
from . import modulus_composed


def magnitude(formula: Callable[[Pair], RealTensor], x: Pair) -> RealTensor:
    return modulus_composed.Magnitude.apply(x, formula) if use_composed(x) else formula(x)


def modrelu(formula: Callable[[Pair, RealTensor], Pair], x: Pair, bias: RealTensor) -> Pair:
    """The bias varies along one logical axis of `x` at most, and broadcasts against them."""
    if use_composed(x, bias):
        bias = bias[(None,) * (x.ndim - 1 - bias.ndim)]
        return modulus_composed.ModReLU.apply(x, bias, formula)
    return formula(x, bias)
