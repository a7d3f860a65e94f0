"""Keeping a phase accurate for hours.

A phase that grows with time, as a mixer's does, loses a digit each time that it grows tenfold.
So the steps from `arange` or `cumsum` to a periodic function are computed in float64.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._core.trees import leaves, map_leaves
from ._steps import RESHAPES, Step
from ._windows import Signal

_GROWING = ("arange", "cumsum")
_PERIODIC = re.compile(r"(sin|cos|tan|exp|polar|remainder|fmod|frac)_?|__i?mod__")
_ARITHMETIC = re.compile(r"_*[ri]?(add|sub|mul|div|truediv|true_divide|mod)_*|remainder_?|fmod_?")
_CARRYING = re.compile(
    r"_*[ri]?(add|sub|mul|div|truediv|true_divide|neg|pow|matmul)_*|square|addcmul|outer|einsum"
    r"|deg2rad|complex|from_real|scale|conj|real|imag|to|type|type_as|float|double|clone|detach"
    r"|contiguous|stack|cat|pad|unbind|select|narrow|__getitem__|unsqueeze|expand|expand_as|repeat"
    r"|repeat_interleave|interpolate|transpose|permute|movedim|m?T|t|broadcast_tensors|"
    + "|".join(RESHAPES)
)


def widen_phases(steps: list[Step]) -> dict[int, torch.dtype]:
    """Mark those steps as wide, and return the model's own dtype for each of their results."""
    growing = set[int]()
    for step in steps:
        carries = _CARRYING.fullmatch(step.call.name) and growing.intersection(step.sources)
        if carries or (step.call.name in _GROWING and step.axes[0] is not None):
            growing.update(step.call.results)

    wanted, dtypes = set[int](), {}
    for step in reversed(steps):
        call, phases = step.call, growing.intersection(step.sources)
        if not wanted.intersection(call.results) and not (
            phases and _PERIODIC.fullmatch(call.name)
        ):
            continue
        if step.dtype.is_floating_point and not (call.writes and call.shares):
            wanted |= phases
            dtypes.update(dict.fromkeys(call.results, step.dtype))
            method = "double" if call.method == "float" else call.method
            step.call = replace(call, method=method, arguments=map_leaves(_wide, call.arguments))
            step.wide, step.exact_numbers = True, bool(_ARITHMETIC.fullmatch(call.name))
    return dtypes


def in_float64(step: Step, args: Any, kwargs: Any) -> Any:
    """The arguments of a wide step."""

    def convert(x: Any) -> Any:
        if isinstance(x, Signal):
            return replace(x, tensor=convert(x.tensor))
        if isinstance(x, Tensor) and (x.is_floating_point() or step.call.name != "__getitem__"):
            return x.double()
        return x

    def as_tensor(x: Any) -> Any:
        if not isinstance(x, (float, complex)):
            return x
        value = [x.real, x.imag] if step.call.declared else x
        return torch.tensor(
            value, dtype=torch.float64, device=leaves(args, Signal)[0].tensor.device
        )

    given = map_leaves(as_tensor, args) if step.exact_numbers and leaves(args, Signal) else args
    return map_leaves(convert, (given, kwargs))


def _wide(x: Any) -> Any:
    return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x
