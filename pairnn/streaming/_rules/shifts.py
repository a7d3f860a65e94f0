"""Padding, slices and differences, which move a signal in time."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..._core.trees import leaves
from .._refusals import FIXED_TIME, LENGTH
from .._steps import First, Length
from .._windows import Signal
from .base import Context, padded, replaced, rule

_ENDLESS = 2**31 - 1  # generated code ends its slices here or later


@rule("pad")
def _pad(c: Context, input: Signal, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    at = 2 * (input.tensor.ndim - c.pair - 1 - input.axis)
    if at >= len(pad):
        return NotImplemented
    if isinstance(pad[at], Length):
        raise c.step.call.refusal(f"pads the start by a share of the whole length. {LENGTH}")
    fill = (value or 0) if mode == "constant" else mode
    x, lead = padded(c, input, 1, 1, pad[at], fill if pad[at] > 0 else None)
    others = [*pad[:at], 0, 0, *pad[at + 2 :]]  # a stream has no end to pad
    return c.function(x, others, mode, value) if any(others) else x, lead


@rule("cat", "concat", "concatenate")
def _cat(c: Context, tensors: Any, dim: int = 0, axis: int | None = None) -> Any:
    """Fixed values before a signal are padding."""
    at, *later = [i for i, x in enumerate(tensors) if isinstance(x, Signal)]
    signal = tensors[at]
    if later or (dim if axis is None else axis) % signal.tensor.ndim != signal.axis:
        return NotImplemented
    if isinstance(tensors[0], First) and at == 1:
        return padded(c, signal, 1, 1, tensors[0].count, "replicate")
    before = sum(x.shape[signal.axis] for x in tensors[:at])
    x, lead = c.memory.sliding(signal, before=before)
    indices = c.memory.early(signal, min(lead, 0), x.shape[signal.axis], before) if before else None
    if indices is None:
        return x, lead
    start = torch.cat(tensors[:at], signal.axis)
    start = start.index_select(signal.axis, indices.clamp(0, before - 1))
    early = (indices < before).view(-1, *[1] * (x.ndim - 1 - signal.axis))
    return torch.where(early, start, x), lead


def _cropped(c: Context, x: Signal, start: Any, stride: int = 1) -> tuple[Tensor, int]:
    """Only the start of a slice matters, since a stream has no end."""
    if isinstance(start, Length) or start < 0:
        raise c.step.call.refusal(
            "counts time from the end of the signal, which a stream lacks. Slice from a fixed "
            "start, or return every step and keep the last ones outside the model."
        )
    return c.memory.sliding(x, 1, stride, -start)


def _time_slice(input: Any, index: Any) -> tuple[slice, tuple[Any, ...]] | None:
    """The slice that an index takes of time, if any, and the index without its start and end."""
    items = index if isinstance(index, tuple) else (index,)
    if leaves(items, Signal) or not isinstance(input, Signal):
        return None
    widths = [
        x.ndim if isinstance(x, Tensor) and x.dtype is torch.bool else int(x is not None)
        for x in items
    ]
    axis = 0
    for at, (item, width) in enumerate(zip(items, widths, strict=True)):
        if isinstance(item, slice) and axis == input.axis and item != slice(None):
            return item, replaced(items, at, slice(None, None, item.step))
        axis += input.tensor.ndim - sum(widths) + 1 if item is Ellipsis else width
    return None


def _is_fixed_time(stop: Any) -> bool:
    return type(stop) is int and 0 <= stop < _ENDLESS


@rule("__getitem__")
def _index(c: Context, input: Any, index: Any) -> Any:
    if (found := _time_slice(input, index)) is None:
        return NotImplemented
    time, index = found
    if _is_fixed_time(time.stop):
        raise c.step.call.refusal(FIXED_TIME)
    x, lead = _cropped(c, input, time.start or 0, time.step or 1)
    return x[index], lead


@rule("__setitem__")
def _assign(c: Context, input: Any, index: Any, value: Any) -> Any:
    """A signal that is written from a fixed time on, or a constant that fills the first steps."""
    if (found := _time_slice(input, index)) is None:
        return NotImplemented
    (time, index), lead, start = found, input.first, found[0].start or 0
    if time.step not in (None, 1):
        if _is_fixed_time(time.stop) or (_is_fixed_time(start) and start >= time.step):
            raise c.step.call.refusal(
                "writes to some steps of a fixed stretch of time. Choose them with torch.where and "
                "torch.arange."
            )
        return NotImplemented
    whole = c.step.shape[input.axis].values
    ends = time.stop.values if isinstance(time.stop, Length) else whole
    if isinstance(start, Length) or whole[0] - ends[0] != whole[1] - ends[1]:
        raise c.step.call.refusal(f"writes to a share of the whole length. {LENGTH}")
    if start < 0:
        return input.tensor, input.lead  # a stream has no end to write to
    stop = None
    if isinstance(value, Signal):
        if _is_fixed_time(time.stop):
            raise c.step.call.refusal(FIXED_TIME)
        x, moved = c.memory.sliding(value, before=start)
        lead = min(lead, moved)
        value = c.memory.window(replace(value, tensor=x, lead=moved), lead, lead)
    elif type(time.stop) is int and time.stop >= 0:
        stop = time.stop
    old = c.memory.window(input, lead, lead)
    new = old.clone()
    new[index] = value
    if (at := c.memory.early(input, lead, input.steps, stop or start)) is None:
        return new if stop is None else old, lead
    inside = at >= start if stop is None else (at >= start) & (at < stop)
    return torch.where(inside.view(-1, *[1] * (old.ndim - 1 - input.axis)), new, old), lead


@rule("narrow")
def _narrow(c: Context, input: Signal, dim: int, start: Any, length: Any) -> Any:
    return _cropped(c, input, start) if dim % input.tensor.ndim == input.axis else NotImplemented


@rule("split", "tensor_split")
def _split(c: Context, input: Signal, *args: Any, **kwargs: Any) -> Any:
    """A short example lies within the first piece, so that the split seems to do nothing."""
    dim = args[1] if len(args) > 1 else kwargs.get("dim", 0)
    if dim % input.tensor.ndim == input.axis and not leaves((args, kwargs), Length):
        raise c.step.call.refusal(FIXED_TIME)
    return NotImplemented


@rule("diff")
def _diff(
    c: Context, input: Any, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    if leaves((prepend, append), Signal) or dim % input.tensor.ndim != input.axis:
        return NotImplemented
    if isinstance(prepend, First):
        x, lead = padded(c, input, n + 1, 1, prepend.count, "replicate")
    else:
        x, lead = _cat(c, [*leaves(prepend), input], dim)
        x, lead = c.memory.sliding(replace(input, tensor=x, lead=lead), n + 1)
    return x.diff(n, dim), lead
