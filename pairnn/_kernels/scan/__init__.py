"""The choice of a way to the linear scan and to the selective one."""

from __future__ import annotations

from ..._core.paths import use_composed
from ..._core.types import Pair, RealTensor
from . import composed, selective_composed


def scan(formula: composed.Formula, decay: Pair, input: Pair, initial: Pair) -> Pair:
    """`formula(decay, input, initial)`, which gives the states along axis 0."""
    if use_composed(decay, input, initial):
        return composed.Scan.apply(decay, input, initial, formula)
    return formula(decay, input, initial)


def selective_scan(
    formula: selective_composed.Formula, step: RealTensor, *pairs: Pair
) -> tuple[Pair, Pair]:
    """`formula(step, A, u, B, C, h)`, for tensors of one dtype."""
    if use_composed(step, *pairs) and step.numel() > 0:
        return selective_composed.Selective.apply(formula, step, *pairs)
    return formula(step, *pairs)
