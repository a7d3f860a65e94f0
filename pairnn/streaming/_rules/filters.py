"""Convolutions, pools, and cutting a signal into frames and adding them up again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch.nn import functional as F

from ..._core.trees import leaves
from ...nn.functional._conv import pad_order, padding_widths, trimmed_widths
from .._steps import Length
from .._windows import Signal
from .base import Context, padded, replaced, rule, sizes


@rule("unfold")
def _unfold(c: Context, input: Signal, *args: Any, **kwargs: Any) -> Any:
    if not c.step.call.method:
        return _unfold_patches(c, input, *args, **kwargs)
    dim, size, step = *args, *[kwargs[k] for k in ("dimension", "size", "step")[len(args) :]]
    if dim % input.tensor.ndim != input.axis:
        return NotImplemented
    x, lead = c.memory.sliding(input, size, step)
    return x.unfold(dim, size, step), lead


@rule("convNd")
def _conv(
    c: Context,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    stride, dilation = sizes(c, stride, dilation)
    if leaves((weight, bias), Signal) or (at := c.among_last(input, len(stride))) < 0:
        return NotImplemented
    kernel = tuple(weight.shape[2 : 2 + len(stride)])
    before, after = padding_widths(c.step.call.name, padding, kernel, stride, dilation)
    span = dilation[at] * (kernel[at] - 1) + 1
    if (joined := c.step.facts) is None:
        x, lead = c.memory.sliding(input, span, stride[at], before[at], 0)
    elif before[at] == 0:
        x, lead = padded(c, input, span, stride[at], joined.before, joined.mode)
    else:
        x, lead = padded(c, input, 1, 1, joined.before, joined.mode)
        x, lead = c.memory.sliding(Signal(x, input.axis, lead), span, stride[at], before[at], 0)
    if joined is not None and any(joined.others):
        x = joined.function(x, joined.others, joined.mode)
    before, after = replaced(before, at, 0), replaced(after, at, 0)
    if before != after:
        x, before = F.pad(x, [0, 0] * c.pair + pad_order(before, after)), (0,) * len(stride)
    return c.function(x, weight, bias, stride, before, dilation, groups), lead


@rule("conv_transposeNd")
def _conv_transpose(
    c: Context,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    stride, dilation = sizes(c, stride, dilation)
    if leaves((weight, bias), Signal) or (at := c.among_last(input, len(stride))) < 0:
        return NotImplemented
    kernel = tuple(weight.shape[2 : 2 + len(stride)])
    before, _ = trimmed_widths(c.step.call.name, padding, kernel, stride, dilation)
    span = dilation[at] * (kernel[at] - 1) + 1
    spread = c.memory.spreading(input, span, stride[at], before[at])
    if padding != "causal":
        extra = output_padding if isinstance(output_padding, Sequence) else [output_padding]
        extra = list(extra) * (len(stride) // len(extra))
        # Padding trims both ends, which spares the work on results that are not wanted.
        whole = (spread.input.shape[input.axis] - 1) * stride[at] + max(span, stride[at])
        trim = min(spread.start, whole - spread.start - spread.length)
        spread = replace(spread, start=spread.start - trim)
        padding = replaced(before, at, trim)
        output_padding = replaced(extra, at, max(stride[at] - span, 0))
    elif at != len(stride) - 1:
        raise c.step.call.refusal(
            "is causal along its last axis, but time runs along another. Put time last."
        )
    y = c.function(spread.input, weight, bias, stride, padding, output_padding, groups, dilation)
    return spread.complete(y, input.axis), spread.lead


@rule("avg_poolNd", "max_poolNd")
def _pool(
    c: Context,
    input: Signal,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *args: Any,
    **kwargs: Any,
) -> Any:
    is_max = c.step.call.name.startswith("max")
    dilation = (args[0] if args else kwargs.get("dilation", 1)) if is_max else 1
    kernel, stride, padding, dilation = sizes(
        c, kernel_size, stride or kernel_size, padding, dilation
    )
    if (at := c.among_last(input, len(kernel))) < 0:
        return NotImplemented
    span = dilation[at] * (kernel[at] - 1) + 1
    fill = -math.inf if is_max and not c.pair and padding[at] else 0  # ours compares magnitudes
    x, lead = c.memory.sliding(input, span, stride[at], padding[at], fill)
    return c.function(x, kernel, stride, replaced(padding, at, 0), *args, **kwargs), lead


def _unfold_patches(
    c: Context,
    input: Signal,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Any:
    """`F.unfold` of a plane in which one axis is time. It flattens the places of the patches."""
    if (at := c.among_last(input, 2)) < 0:
        return NotImplemented
    kernel, dilation, padding, stride = map(_both, (kernel_size, dilation, padding, stride))
    if isinstance(
        kernel[at], Length
    ):  # each patch holds all times, and moves across the other axis
        length = input.tensor.shape[input.axis]
        y = F.unfold(input.tensor, replaced(kernel, at, length), dilation, padding, stride)
        if at == 0:
            return y, input.lead * kernel[1], input.tensor.shape[-3]
        return y, input.lead, input.tensor.shape[-3] * kernel[0]
    span = dilation[at] * (kernel[at] - 1) + 1
    x, lead = c.memory.sliding(input, span, stride[at], padding[at], 0)
    y = F.unfold(x, kernel, dilation, replaced(padding, at, 0), stride)
    across = y.shape[-1] // ((x.shape[input.axis] - span) // stride[at] + 1)
    return (y, lead * across, 1) if at == 0 else (y, lead, across)


@rule("fold")
def _fold(
    c: Context,
    input: Signal,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Any:
    size, kernel, dilation, padding, stride = map(
        _both, (output_size, kernel_size, dilation, padding, stride)
    )
    if input.axis != input.tensor.ndim - 1 or leaves(kernel, Length):
        return NotImplemented
    at = int(isinstance(size[1], Length))
    spans = [gap * (width - 1) + 1 for gap, width in zip(dilation, kernel, strict=True)]
    across = (size[1 - at] + 2 * padding[1 - at] - spans[1 - at]) // stride[1 - at] + 1
    x, lead = c.memory.sliding(input, across, across) if at == 0 else (input.tensor, input.lead)
    frames = Signal(x.unflatten(-1, replaced((across, across), at, -1)), input.axis + at, lead)
    spread = c.memory.spreading(frames, spans[at], stride[at], padding[at])
    length = (spread.input.shape[frames.axis] - 1) * stride[at] + max(spans[at], stride[at])
    size, padding = replaced(size, at, length), replaced(padding, at, 0)
    y = F.fold(spread.input.flatten(-2), size, kernel, dilation, padding, stride)
    return spread.complete(y, frames.axis), spread.lead, 1


def _both(x: Any) -> tuple[Any, ...]:
    return tuple(x) * (2 // len(x)) if isinstance(x, Sequence) else (x, x)
