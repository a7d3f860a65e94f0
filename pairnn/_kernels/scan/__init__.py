"""The choice of a way to the linear scan and to the selective one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..._core.layout import move_axis
from ..._core.paths import is_eager, is_onnx_export, learns, use_composed
from ..._core.types import Pair, RealTensor
from ..dispatch import use_kernel
from . import composed, cpu, selective_composed, selective_cpu


def _by_halving(
    way: Callable[..., Pair], dim: int, decay: Pair, input: Pair, initial: Pair
) -> Pair:
    """For the ways that take time as axis 0, and join its steps two by two."""
    a, x, first = [move_axis(t, dim, 0) for t in (decay, input, initial)]
    # Each squaring doubles the rounding error of those before it. Not every device has float64.
    if a.shape[0] == 1 and (x.is_cpu or x.is_cuda) and not is_onnx_export():
        a = a.double()
    return move_axis(way(a, x, first[0]), 0, dim)


def scan(formula: Callable[..., Pair], decay: Pair, input: Pair, initial: Pair, dim: int) -> Pair:
    """The states along `dim`, for tensors of one rank. `formula` gives them along axis 0."""
    tensors, whole = (decay, input, initial), partial(_by_halving, formula, dim)
    if use_kernel(*tensors) and is_eager() and input.numel() > 0:
        return cpu.Scan.apply(*tensors, whole, dim)
    if use_composed(*tensors):
        return _by_halving(lambda *t: composed.Scan.apply(*t, formula), dim, *tensors)
    return whole(*tensors)


def selective_scan(
    formula: Callable[..., tuple[Pair, Pair]], step: RealTensor, *pairs: Pair
) -> tuple[Pair, Pair]:
    """`formula(step, A, u, B, C, h)`, for tensors of one dtype."""
    if use_kernel(step, *pairs) and is_eager() and pairs[-1].numel() > 0:
        return selective_cpu.Selective.apply(formula, learns(step, *pairs), step, *pairs)
    if use_composed(step, *pairs) and step.numel() > 0:
        return selective_composed.Selective.apply(formula, step, *pairs)
    return formula(step, *pairs)
