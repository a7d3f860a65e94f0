"""Making a model's recorded calls on one chunk."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._core.paths import is_tracing
from .._core.trees import leaves, map_leaves
from ._phases import in_float64
from ._refusals import LENGTH, Refusal, cure_for
from ._rules import RULES, Block, Context
from ._steps import RESHAPES, Length, PerBatch, Plan, Step
from ._tape import Slot, Weight
from ._windows import HopTooShort, Memory, Signal

Watcher = Callable[[Step, int, Signal], None]
"""It is shown each result that has a time axis, with the step that made it and its slot."""


class Replay:
    """One chunk's way through a plan."""

    def __init__(
        self, plan: Plan, inputs: list[Signal], weights: dict[str, Tensor], memory: Memory
    ) -> None:
        if any(step.call.writes and step.call.shares for step in plan.steps):
            inputs = [replace(x, tensor=x.tensor.clone()) for x in inputs]
        self.plan = plan
        self.slots: dict[int, Any] = dict(enumerate(inputs))
        self.weights, self.memory, self.batch_size = weights, memory, inputs[0].tensor.shape[0]
        self.for_training = torch.is_grad_enabled() and not is_tracing()

    def run(self, watcher: Watcher | None = None) -> list[Signal]:
        """The outputs, with no overlap, and with zeros before the signal begins."""
        for step in self.plan.steps:
            try:
                result, lead, rows = self._take(step)
            except Refusal:
                raise
            except (RuntimeError, ValueError, IndexError, TypeError) as error:
                raise step.call.refusal(f"fails on this chunk: {error}") from error
            for slot, axis, x in zip(step.call.results, step.axes, leaves(result), strict=True):
                self.slots[slot] = x if axis is None else Signal(x, axis, lead, rows)
                if watcher is not None and axis is not None:
                    watcher(step, slot, self.slots[slot])
        outputs = [self._look_up(Slot(slot)) for slot in self.plan.outputs]
        return [
            replace(y, tensor=self.memory.window(y, y.first, y.first, 0), lead=y.first)
            for y in outputs
        ]

    def check_reach(self) -> None:
        """Refuse attention that these weights take out of the window that its step keeps."""
        self.run()
        for step in self.plan.steps:
            if isinstance(block := step.call.function, Block):
                inputs = [self._look_up(x) for x in block.inputs]
                if not block.slides_within(step.facts, self.batch_size, inputs):
                    raise step.call.refusal(
                        "no longer attends within the sliding window that the stream was built on, "
                        "since its mask has changed. Build the stream again."
                    )

    def _look_up(self, x: Any, wide: bool = False) -> Any:
        if isinstance(x, Slot):
            value = self.slots[x.index]
            if wide or x.index not in self.plan.wide:
                return value
            dtype = torch.promote_types(self.plan.wide[x.index], self.memory.dtype)
            return replace(value, tensor=value.tensor.to(dtype))
        if isinstance(x, Weight):
            return self.weights[x.name]
        return x.constant + x.slope * self.batch_size if isinstance(x, PerBatch) else x

    def _take(self, step: Step) -> tuple[Any, int, int]:
        """The step's result, with its lead and its rows."""
        args, kwargs = map_leaves(lambda x: self._look_up(x, step.wide), step.call.arguments)
        if step.wide:
            args, kwargs = in_float64(step, args, kwargs)
        if step.sources and step.call.name in RESHAPES and step.ratio is not None:
            input = args[0] if args else kwargs["input"]
            if isinstance(input, Signal) and not leaves(args[1:], torch.dtype):
                return self._reshape(step, input)
        is_timed = step.sources or (step.rule == "arange" and step.axes[0] is not None)
        if is_timed and step.rule in RULES:
            answer = RULES[step.rule](Context(step, self.memory, self.slots), *args, **kwargs)
            if answer is not NotImplemented:
                rows = answer[2] if len(answer) > 2 else self.slots[step.sources[0]].rows
                return answer[0], answer[1], rows
        return self._each_time(step, args, kwargs)

    def _each_time(self, step: Step, args: Any, kwargs: Any) -> tuple[Any, int, int]:
        """A call that treats each time by itself, or each block of times if it changes the rate.

        Its inputs wait for the one with the longest delay, which is how skip connections align.
        """
        call, sources = step.call, [self.slots[slot] for slot in step.sources]
        lead, steps, held, aligned = 0, 1, 1, {}
        if sources:
            if step.ratio is None:
                raise call.refusal(
                    "changes the signal's length in a way that a stream cannot follow. "
                    + (cure_for(call.name) or "Use pad, a slice, a convolution or a reshape.")
                )
            block, lead = step.ratio.denominator, min(x.lead for x in sources)
            lead -= lead % block
            stand_ins = leaves(call.arguments, object)
            for slot, x in zip(stand_ins, leaves((args, kwargs), object), strict=True):
                if (
                    isinstance(slot, Slot)
                    and slot.index in step.sources
                    and slot.index not in aligned
                ):
                    if x.steps % block:
                        raise HopTooShort(block // math.gcd(x.steps, block))
                    aligned[slot.index] = self.memory.window(
                        x, min(lead, 0), lead, self._fill(step, x)
                    )
            steps, held = sources[0].steps, sources[0].steps + max(lead, 0)
            lead = lead // block * step.ratio.numerator
        measured: list[Signal] = []
        given = iter(leaves((args, kwargs), object))

        def for_chunk(stand_in: Any) -> Any:
            x = next(given)
            if isinstance(x, Length):
                if x.slot is None:
                    raise call.refusal(
                        f"takes a number that depends on the length of the whole signal. {LENGTH}"
                    )
                measured.append(self.slots[x.slot])
                return x.factor * measured[-1].steps * measured[-1].rows * held // steps
            return aligned.get(stand_in.index, x.tensor) if isinstance(x, Signal) else x

        args, kwargs = map_leaves(for_chunk, call.arguments)
        if call.writes and not call.shares:
            # What is a copy in the whole signal may be a view in a chunk, as after `contiguous`.
            args = (map_leaves(torch.clone, args[0]), *args[1:])
        result = call.make(*args, **kwargs)
        rows = next((x.rows for x in sources + measured), 1)
        return args[0] if call.name == "__setitem__" else result, lead, rows

    def _fill(self, step: Step, x: Signal) -> float | None:
        """What a call is given before the signal begins, so that its gradients are finite there."""
        matters = self.for_training and x.tensor.is_floating_point() and not step.call.shares
        return 1.0 if matters else None

    def _reshape(self, step: Step, x: Signal) -> tuple[Any, int, int]:
        """A reshape keeps the values' order, so the sizes on each side of time say what it does."""
        axis, old = step.axes[0], x.tensor.shape
        assert axis is not None
        new = [-1 if i == axis else self._look_up(size) for i, size in enumerate(step.shape)]
        rows, rest = divmod(x.rows * math.prod(old[: x.axis]), math.prod(new[:axis]))
        if rest:
            raise step.call.refusal(
                "cuts the whole signal into a fixed number of parts. Cut it into parts of a fixed "
                "length."
            )
        before, after = math.prod(old[x.axis + 1 :]), math.prod(new[axis + 1 :])
        block = after // math.gcd(before, after)
        y, lead = self.memory.sliding(x, block, block)
        return y.reshape(new), lead * block * before // after, rows
