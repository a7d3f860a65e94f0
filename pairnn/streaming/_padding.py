"""Handing a reflection or a replication at the start to the convolution that follows it.

Alone, such padding waits for the samples that it copies, and the convolution then waits for its
own span. Together they wait only for the longer of the two.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .._core.trees import leaves
from ._steps import Padding, Step
from ._tape import Slot


def join_padding(steps: list[Step]) -> None:
    """Make each such convolution read what was padded, and give it the padding as its facts."""
    makers = {slot: step for step in steps for slot in step.call.results}
    for step in steps:
        (args, kwargs), axis = step.call.arguments, step.axes[0]
        if step.rule != "convNd" or axis is None or leaves(args[:1], Slot) != _sources(step):
            continue
        if axis < len(step.shape) - step.call.declared - int(step.call.name[-2]):
            continue
        maker = makers.get(step.sources[0]) if step.sources else None
        while maker is not None and _trims_the_end(maker):
            maker = makers.get(maker.sources[0])
        if maker is not None and maker.rule == "pad" and (padding := _padding(maker)):
            step.facts, step.sources = padding, maker.sources
            step.call = replace(step.call, arguments=((*_sources(maker), *args[1:]), kwargs))


def _sources(step: Step) -> list[Slot]:
    return list(map(Slot, step.sources))


def _trims_the_end(step: Step) -> bool:
    if step.rule != "__getitem__" or step.axes[0] != len(step.shape) - 1 or not step.sources:
        return False
    index = step.call.arguments[0][1]
    *others, last = index if isinstance(index, tuple) else (index,)
    if not isinstance(last, slice) or last.start or last.step:
        return False
    whole = [x for x in others if x is Ellipsis or (isinstance(x, slice) and x == slice(None))]
    reaches_time = any(x is Ellipsis for x in others) or len(others) == step.axes[0]
    return len(whole) == len(others) and reaches_time


def _padding(step: Step) -> Padding | None:
    args, kwargs = step.call.arguments
    given: dict[str, Any] = dict(zip(("input", "pad", "mode"), args, strict=False)) | kwargs
    widths, function = list(given["pad"]), step.call.function
    at = 2 * (len(step.shape) - step.call.declared - 1 - (step.axes[0] or 0))
    if given.get("mode") not in ("reflect", "replicate") or at >= len(widths):
        return None
    before, widths[at : at + 2] = widths[at], [0, 0]
    fixed = all(type(n) is int for n in (before, *widths))
    return Padding(function, before, given["mode"], widths) if fixed and before > 0 else None
