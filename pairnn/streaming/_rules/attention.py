"""Attention within a window, however it is written.

The calls that pass through tensors with two time axes form a block. If each of its results reads
only a bounded stretch of its inputs, a stream runs the whole block on that stretch, as on a short
signal. Whether it treats every stretch alike is left to the stream's check.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._core.trees import leaves, map_leaves
from .._steps import Length, PerBatch
from .._tape import Call, Slot, Weight
from .._windows import Signal
from .base import Context, rule


@dataclass
class Block:
    """These calls as one function of the length, the batch size and the `inputs`."""

    calls: list[Call]
    inputs: dict[Any, int | None]
    """Each slot or weight that the calls take from outside, with its time axis if it has one."""
    outputs: dict[int, int]
    lengths: tuple[int, ...]
    """The length in the short and in the long recording."""

    def __call__(self, length: int, batch_size: int, tensors: Sequence[Tensor]) -> list[Tensor]:
        known, (short, long) = dict(zip(self.inputs, tensors, strict=True)), self.lengths

        def look_up(x: Any) -> Any:
            if isinstance(x, Length):
                a, b = x.values
                value = a + (b - a) * (length - short) / (long - short)
                return round(value) if isinstance(a, int) else value
            if isinstance(x, PerBatch):
                return x.constant + x.slope * batch_size
            return known[x] if isinstance(x, (Slot, Weight)) else x

        for call in self.calls:
            args, kwargs = map_leaves(look_up, call.arguments)
            result = call.make(*args, **kwargs)
            results = leaves(args[0] if call.name == "__setitem__" else result)
            known.update(zip(map(Slot, call.results), results, strict=True))
        return [known[Slot(slot)] for slot in self.outputs]

    def reach(self, batch_size: int, recorded: list[Tensor]) -> tuple[int, int] | None:
        """How far a result reads back and ahead, unless that is most of the long recording.

        The gradients say so. They are taken on faint noise, where no weight of a softmax is zero
        unless a mask makes it so.
        """
        generator, length = torch.Generator().manual_seed(0), self.lengths[1]
        noise = partial(_faint, generator=generator)

        with torch.inference_mode(False), torch.enable_grad():
            axes = list(self.inputs.values())
            varied = {
                i: noise(x).requires_grad_()
                for i, x in enumerate(recorded)
                if axes[i] is not None and x.is_floating_point()
            }
            given = [varied.get(i, x.detach()).clone() for i, x in enumerate(recorded)]
            outputs = list(zip(self(length, batch_size, given), self.outputs.values(), strict=True))
            if not all(y.requires_grad for y, _ in outputs):
                return None
            back = ahead = 0
            for time in (0, length // 2, length - 1):
                picked = [y.select(axis, time) for y, axis in outputs]
                gradients = torch.autograd.grad(
                    picked,
                    list(varied.values()),
                    list(map(noise, picked)),
                    True,
                    materialize_grads=True,
                )
                for i, gradient in zip(varied, gradients, strict=True):
                    read = [time, *(gradient != 0).nonzero()[:, axes[i]].tolist()]
                    back, ahead = max(back, time - min(read)), max(ahead, max(read) - time)
        return (back, ahead) if back + ahead < length // 2 else None

    def slides_within(self, reach: tuple[int, int], batch_size: int, inputs: list[Any]) -> bool:
        """Whether it reads no further than `reach`, and alike in every hop, given one of them."""
        generator, length = torch.Generator().manual_seed(0), self.lengths[1]
        (back, ahead), hop = reach, leaves(inputs, Signal)[0].steps

        def lengthened(x: Signal) -> Tensor:
            times = torch.arange(length, device=x.tensor.device)
            y = x.tensor.index_select(x.axis, times % x.tensor.shape[x.axis])
            return _faint(y, generator) if y.is_floating_point() else y

        given = [lengthened(x) if isinstance(x, Signal) else x for x in inputs]
        found = self.reach(batch_size, given)
        if found is None or found[0] > back or found[1] > ahead:
            return False

        def results(shift: int) -> list[Tensor]:
            pairs = zip(given, self.inputs.values(), strict=True)
            moved = [x.clone() if axis is None else x.roll(shift, axis) for x, axis in pairs]
            outputs = zip(self(length, batch_size, moved), self.outputs.values(), strict=True)
            return [
                y.narrow(axis, back + shift, length - back - ahead - hop) for y, axis in outputs
            ]

        return not any(
            (a - b).norm() > 3 * torch.finfo(a.dtype).eps ** 0.5 * a.norm()
            for a, b in zip(results(0), results(hop), strict=True)
        )


def _faint(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.rand(like.shape, generator=generator, device="cpu").to(like) / 16


@rule("block")
def _block(c: Context, batch_size: int, *inputs: Any) -> Any:
    (back, ahead), signals = c.step.facts, leaves(inputs, Signal)
    x, last = signals[0], min(y.first for y in signals)
    first, length = last - ahead - back, x.steps + ahead + back
    shift = c.memory.early(x, first, 1)

    def moved(y: Tensor, axis: int, start: int, count: int, sign: int) -> Tensor:
        """At the start, the stretch begins with the signal, and what fills its end is not read."""
        if shift is None:
            return y.narrow(axis, start, count)
        indices = torch.arange(start, start + count, device=y.device) + sign * shift.clamp(max=0)
        return y.index_select(axis, indices.clamp(0, length - 1))

    def stretch(y: Any) -> Any:
        if not isinstance(y, Signal):
            return y
        return moved(c.memory.window(y, first, last, 0), y.axis, 0, length, -1)

    results = c.function(length, batch_size, [stretch(y) for y in inputs])
    axes = leaves(c.step.axes, int)
    outputs = [moved(y, axis, back, x.steps, 1) for y, axis in zip(results, axes, strict=True)]
    return outputs, last - ahead
