"""What depends on all of the past: recurrent layers, running sums, and the count of the steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..._core.precision import widen
from ..._core.trees import leaves
from .._steps import Length
from .._windows import Signal
from .base import Context, rule


@rule("arange")
def _arange(c: Context, start: Any, step: Any, length: Length, device: Any) -> Any:
    assert length.slot is not None
    like = c.slots[length.slot]
    steps, lead = length.factor * like.steps, length.factor * max(like.lead, 0)
    before = c.memory.running(torch.full((1,), steps, device=like.tensor.device), 0) - steps
    indices = (before + torch.arange(steps + lead, device=before.device)).to(device)
    dtype = torch.float64 if c.step.wide else c.step.dtype
    if not (isinstance(start, int) and isinstance(step, int)):
        indices = indices.to(torch.promote_types(dtype, torch.float32))
        start, step = (indices.new_tensor(x) for x in (start, step))
    return (start + step * indices).to(dtype), lead, 1


@rule("cumsum")
def _cumsum(c: Context, input: Signal, dim: Any = None, axis: Any = None, **options: Any) -> Any:
    if (dim := axis if dim is None else dim) % (input.tensor.ndim - c.pair) != input.axis:
        return NotImplemented
    x = c.memory.window(input, input.first, input.first, 0)
    sums = c.function(widen(x) if x.is_floating_point() else x, dim, **options)
    c.memory.is_recurrent = True
    total = c.memory.running(widen(sums) if sums.is_floating_point() else sums, input.axis)
    keeps_dtype = x.is_floating_point() and options.get("dtype") is None
    return total.to(x.dtype if keeps_dtype else sums.dtype), input.first


def _recur(c: Context, x: Signal, start: Any, run: Callable[[Tensor, Any], Any]) -> Any:
    """`run(input, state) -> (output, *state)` on a chunk, with the state `start` at index 0."""
    count, memory = max(len(c.step.axes) - 1, 1), c.memory
    input, state = memory.window(x, x.first, x.first, 0), memory.recall(count)
    memory.is_recurrent = True
    # A delayed signal may begin inside this chunk, but only at one of these places.
    delay, hop = 0 if memory.settled else -x.first, x.steps // memory.hops
    cuts = sorted({0, *range(delay % hop, min(delay + 1, x.steps), hop), x.steps})
    outputs = []
    for first, last in pairwise(cuts):
        at = memory.early(x, first - delay, 1, until=1) if delay or start is not None else None
        if state is None:
            state = start
        elif at is not None:
            state = [torch.where(at > 0, h, start[i] if start else 0) for i, h in enumerate(state)]
        piece = input if len(cuts) == 2 else input.narrow(x.axis, first, last - first)
        output, *state = leaves(run(piece, state))
        outputs.append(output)
    memory.kept += state or ()
    joined = torch.cat(outputs, x.axis) if len(outputs) > 1 else outputs[0]
    return (joined, *(state or ())), x.first


def _refuse_two_ways(c: Context, bidirectional: bool) -> None:
    if bidirectional:
        raise c.step.call.refusal(
            "is bidirectional, so it looks ahead without bound. Use bidirectional=False."
        )


@rule("gru", "lstm", "rnn_tanh", "rnn_relu")
def _recurrence(c: Context, input: Any, hx: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
    names = "has_biases", "num_layers", "dropout", "train", "bidirectional", "batch_first"
    options = dict(zip(names, args, strict=False)) | kwargs
    axis = int(options.get("batch_first", False) and input.tensor.ndim - c.pair == 3)
    if input.axis != axis:
        return NotImplemented
    _refuse_two_ways(c, options.get("bidirectional", False))

    def run(x: Tensor, state: Any) -> Any:
        return c.function(x, _as_hx(state), params, *args, **kwargs)

    return _recur(c, input, leaves(hx) or None, run)


@rule("forward")
def _sequence_layer(c: Context, layer: Any, input: Signal, hx: Any = None) -> Any:
    if input.axis != int(layer.batch_first and input.tensor.ndim - layer.pair_input == 3):
        return NotImplemented
    _refuse_two_ways(c, layer.bidirectional)
    return _recur(c, input, leaves(hx) or None, lambda x, h: c.function(layer, x, _as_hx(h)))


@rule("linear_scan")
def _scan(c: Context, decay: Any, input: Any, dim: int = 0, initial: Any = None) -> Any:
    if not isinstance(input, Signal) or dim % (input.tensor.ndim - 1) != input.axis:
        return NotImplemented
    if varies := isinstance(decay, Signal):  # the two signals wait for each other, and go on as one
        lead = min(decay.lead, input.lead)
        both = [c.memory.window(x, min(lead, 0), lead) for x in (decay, input)]
        input = replace(input, tensor=torch.cat(torch.broadcast_tensors(*both), -1), lead=lead)

    def run(x: Tensor, state: Any) -> Any:
        states = c.function(x[..., :2] if varies else decay, x[..., -2:], dim, _as_hx(state))
        return states, states.select(input.axis, -1).clone()

    (states, _), lead = _recur(c, input, leaves(initial) or None, run)
    return states, lead


def _as_hx(state: Sequence[Tensor] | None) -> Any:
    return None if state is None else state[0] if len(state) == 1 else tuple(state)
