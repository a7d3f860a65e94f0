"""Finding where time runs in a model, by comparing its calls on a short and on a long input."""

from __future__ import annotations

import re
from dataclasses import replace
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor, nn

from .._core.trees import leaves, map_leaves
from ._padding import join_padding
from ._phases import widen_phases
from ._refusals import ATTENTION, FIXED_TIME, LENGTH, Refusal, cure_for
from ._rules import RULES, Block, support_of
from ._steps import RESHAPES, First, Length, PerBatch, Plan, Step
from ._tape import HOST_READS, Call, Slot, Tape, Weight

# These take only a dtype and a device from one of their tensors.
_MAKES_NEW = re.compile(r"new_(zeros|ones|full|empty|tensor)")
_CASTS = ("to", "type_as")


def same_calls(a: Tape, b: Tape) -> bool:
    return first_difference(a, b) is None


def first_difference(a: Tape, b: Tape) -> Call | None:
    def outline(tape: Tape, call: Call) -> Any:
        ranks = [tape.values[index].ndim for index in call.results]
        return call.name, ranks, _slots(call.arguments), len(leaves(call.arguments, object))

    for x, y in zip(a.calls, b.calls, strict=False):
        if outline(a, x) != outline(b, y):
            return x
    return next(iter(a.calls[len(b.calls) :] + b.calls[len(a.calls) :]), None)


def _slots(tree: Any) -> list[int]:
    return [slot.index for slot in leaves(tree, Slot)]


def make_plan(short: Tape, long: Tape, narrow: Tape | None, axes: list[int]) -> Plan:
    """`long` had longer inputs than `short`, and `narrow` a batch of one sample fewer."""
    if (call := first_difference(short, long)) is not None:
        raise call.refusal(
            "is reached by some lengths of input and not by others. Replace a Python loop over "
            "time by a recurrent layer, or give an example whose length suits the model's strides."
        )
    planner = _Planner(short, long, narrow, axes)
    calls = zip(short.calls, long.calls, (narrow or short).calls, strict=True)
    steps = [step for versions in calls if (step := planner.step(list(versions)))]
    for output in short.outputs:
        if output in planner.lost:
            raise planner.lost[output]
        if output in planner.squares:
            raise planner.made[output].refusal(
                "relates every time to every other, so its result cannot be an output of a stream."
            )
        if output not in planner.axes:
            raise ValueError(
                "Stream: the length of the model's output does not follow its input's."
            )
    join_padding(steps)
    steps = _needed(steps, short.outputs)
    weights = {x.name: None for step in steps for x in leaves(step.call.arguments, Weight)}
    read, windows = (
        {name: short.weights[name].detach().clone() for name in sorted(names)}
        for names in (planner.read, planner.windows)
    )
    masks = [name for name in weights if name in planner.masks]
    outside, wide = short.owners, widen_phases(steps)
    return Plan(steps, short.outputs, list(weights), outside, wide, read, windows, masks)


def _needed(steps: list[Step], outputs: list[int]) -> list[Step]:
    live, kept = set[int | None](outputs), []
    for step in reversed(steps):
        call = step.call
        if live.intersection(call.results) or (call.writes and call.shares):
            live.update(_slots(call.arguments), [x.slot for x in leaves(call.arguments, Length)])
            kept.append(step)
    return kept[::-1]


def _values_read(call: Call) -> Any:
    if _MAKES_NEW.fullmatch(call.name):
        return call.arguments[0][1:]
    return call.arguments[0][:1] if call.name in _CASTS else call.arguments


def _value(tape: Tape, x: Any) -> Any:
    if isinstance(x, Slot):
        return tape.values[x.index]
    return tape.weights[x.name] if isinstance(x, Weight) else x


class _Planner:
    def __init__(self, short: Tape, long: Tape, narrow: Tape | None, axes: list[int]) -> None:
        self.short, self.long, self.tapes = short, long, (short, long, narrow or short)
        self.axes = dict(enumerate(axes))
        # Results that need the whole signal. They do no harm unless the output needs them.
        self.lost: dict[int, Refusal] = {}
        # Results with two time axes, such as the scores and the mask of attention.
        self.squares = set[int]()
        # The weights behind each result that does not depend on the values of the inputs.
        self.origins: dict[int, set[str]] = {}
        self.made: dict[int, Call] = {}
        self.read, self.windows, self.masks = set[str](), set[str](), set[str]()

    def _growing(self, slot: int) -> list[int]:
        sizes = zip(self.short.values[slot].shape, self.long.values[slot].shape, strict=True)
        return [axis for axis, (a, b) in enumerate(sizes) if a != b]

    def _lengths(self, slot: int) -> list[int]:
        return [tape.values[slot].shape[self.axes[slot]] for tape in self.tapes]

    def _is_out_of_reach(self, slot: int) -> bool:
        """Whether it is a part of the signal that starts after the longest recording has ended."""
        return slot in self.lost and not self.long.values[slot].numel()

    def _origin(self, tree: Any) -> set[str] | None:
        if not all(slot in self.origins for slot in _slots(tree)):
            return None
        weights = {x.name for x in leaves(tree, Weight)}
        return weights.union(*[self.origins[slot] for slot in _slots(tree)])

    def step(self, versions: list[Call]) -> Step | None:
        """The step for one call, as each recording saw it, unless no chunk can make that call."""
        call = versions[0]
        origin = self._origin(_values_read(call))
        if call.name in HOST_READS:
            if origin is None:
                raise call.refusal(
                    "reads the signal's values into Python, where a stream cannot follow them. "
                    "Choose between values with torch.where."
                )
            self.read |= origin
            return None
        if call.writes and any(map(self._is_out_of_reach, _slots(call.arguments))):
            raise call.refusal(FIXED_TIME)
        if origin is not None:
            self.origins.update(dict.fromkeys(call.results, origin))
        try:
            return self._step(versions)
        except Refusal as refusal:
            self.lost.update(dict.fromkeys(call.results, refusal))
            return None

    def _step(self, versions: list[Call]) -> Step | None:
        call, growing = versions[0], [self._growing(slot) for slot in versions[0].results]
        rule = re.sub(r"[123]d$", "Nd", call.name)
        trees = [version.arguments for version in versions]
        if any(growing):
            trees = self._sizes_as_integers(trees, rule in RULES or rule in RESHAPES)
        if rule in ("cat", "concat", "concatenate", "diff") and len(growing[0]) == 1:
            trees = self._first_samples(trees, growing[0][0])
        for slot in _slots(trees[0]):
            if slot in self.lost:
                raise self.lost[slot]
        call = replace(call, arguments=self._open_sizes(*trees))
        sources = [slot for slot in _slots(_values_read(call)) if slot in self.axes]
        attends = not self.squares.isdisjoint(_slots(call.arguments))
        if any(growing) and not (sources or attends or leaves(call.arguments, Length)):
            call, rule = self._as_arange(call), "arange"

        for slot, axes in zip(call.results, growing, strict=True):
            self.made[slot] = call
            if len(axes) > 1:
                self.squares.add(slot)
            elif not axes and (sources or attends):
                self.lost[slot] = call.refusal(
                    "gives a result whose size does not follow the signal's length. "
                    + (cure_for(call.name) or "Use a moving window or a recurrent layer.")
                )
        if all(slot in self.lost or slot in self.squares for slot in call.results):
            return None

        shapes = [tuple(tape.values[call.results[0]].shape) for tape in self.tapes]
        shape = list(self._open_sizes(*shapes))
        single = [found[0] if len(found) == 1 else None for found in growing]
        timed = {s: axis for s, axis in zip(call.results, single, strict=True) if axis is not None}
        self.axes.update(timed)
        ratios = {
            Fraction(new, old)
            for source in sources
            for result in timed
            for new, old in zip(self._lengths(result)[:2], self._lengths(source), strict=False)
        }
        ratio = ratios.pop() if len(ratios) == 1 else None
        dtype = self.short.values[call.results[0]].dtype
        step = Step(call, single, sources, shape, dtype, ratio, rule)
        if attends:
            return self._block(step, timed)
        if rule == "arange" and timed:
            return self._clock(step)
        if rule in ("stft", "istft"):
            step.facts = self._support(call.arguments[1])
        return step

    def _sizes_as_integers(self, trees: list[Any], takes_sizes: bool) -> list[Any]:
        """The arguments, with a Python integer for each size that a 0-d tensor holds."""

        def is_size(x: Any, longer: Any) -> bool:
            value, origin = _value(self.short, x), self._origin(x)
            if origin is None or not isinstance(value, Tensor) or value.ndim:
                return False
            if value.is_floating_point() or value.is_complex() or value.dtype is torch.bool:
                return False
            if not takes_sizes and value == _value(self.long, longer):
                return False
            self.read |= origin
            return True

        marks = list(map(is_size, leaves(trees[0], object), leaves(trees[1], object)))

        def convert(tape: Tape, tree: Any) -> Any:
            flags = iter(marks)
            return map_leaves(lambda x: int(_value(tape, x)) if next(flags) else x, tree)

        return list(map(convert, self.tapes, trees))

    def _first_samples(self, trees: list[Any], axis: int) -> list[Any]:
        """The arguments, with `First` for a part that repeats the first sample of the signal."""
        slots = _slots(trees[0])
        signals = [self.long.values[slot] for slot in slots if self.axes.get(slot) == axis]

        def convert(x: Any) -> Any:
            if not isinstance(x, Slot) or x.index not in self.lost or len(signals) != 1:
                return x
            part, first = self.long.values[x.index], signals[0].narrow(axis, 0, 1)
            repeats = not self._growing(x.index) and bool((part == first).all())
            return First(part.shape[axis]) if repeats else x

        return map_leaves(convert, trees)

    def _as_arange(self, call: Call) -> Call:
        """A growing tensor that torch did not make can be followed if it only counts."""
        short, long = (tape.values[call.results[0]] for tape in self.tapes[:2])
        if long.ndim == 1 and long.dtype is not torch.bool and long[: len(short)].equal(short):
            start, stride = long[0].item(), (long[1] - long[0]).item()
            if (long == start + stride * torch.arange(len(long), device=long.device)).all():
                return replace(call, name="arange", arguments=((start, None, stride), {}))
        raise call.refusal(
            "takes a tensor that was made outside torch's Python calls, as by NumPy or "
            "TorchScript, and whose size follows the input's. Make it with torch."
        )

    def _open_sizes(self, tree: Any, longer: Any, narrower: Any) -> Any:
        """`tree`, with a stand-in for each number that differs in the other recordings."""
        others = zip(leaves(longer, object), leaves(narrower, object), strict=True)

        def open_size(x: Any) -> Any:
            long, narrow = next(others)
            if isinstance(x, float) and x != long and x == x:
                return Length((x, long))
            if type(x) is not int or x == long == narrow:
                return x
            if x != long:
                return self._length([x, long, narrow])
            return PerBatch(x - (x - narrow) * len(self.short.values[0]), x - narrow)

        return map_leaves(open_size, tree)

    def _length(self, sizes: list[int]) -> Length:
        """The first slot that has this time size, or else the largest that divides it."""
        found = Length((sizes[0], sizes[1]))
        for slot in self.axes:
            lengths = self._lengths(slot)
            factor = sizes[0] // max(lengths[0], 1)
            fits = factor > 0 and [factor * n for n in lengths] == sizes and slot not in self.lost
            if fits and (found.slot is None or factor < found.factor):
                found = Length(found.values, slot, factor)
                if factor == 1:
                    break
        return found

    def _clock(self, step: Step) -> Step:
        """An `arange` along time. Its end says only how fast it counts."""
        args, kwargs = step.call.arguments
        names = ("end",) if len(args) == 1 and "end" not in kwargs else ("start", "end", "step")
        given = dict(zip(names, args, strict=False)) | kwargs
        start, stride, length = given.get("start", 0), given.get("step", 1), step.shape[0]
        if length.slot is None:
            short, long = length.values
            growths = {slot: self._lengths(slot)[1] - self._lengths(slot)[0] for slot in self.axes}
            slot = next(slot for slot, growth in growths.items() if growth == long - short)
            length = replace(length, slot=slot)
        if leaves((start, stride), Length) or length.slot in step.call.results:
            raise step.call.refusal(f"depends on the length of the whole signal. {LENGTH}")
        arguments = (
            (start, stride, length),
            {"device": self.short.values[step.call.results[0]].device},
        )
        return replace(step, call=replace(step.call, arguments=arguments))

    def _support(self, options: dict[str, Any]) -> Any:
        """Where a transform's window is not zero. One that can be trained may be so anywhere."""
        window, origin = options.get("window"), self._origin(options.get("window"))
        if origin is None or any(isinstance(self.short.weights[x], nn.Parameter) for x in origin):
            return support_of(options, None)
        support = support_of(options, _value(self.short, window))
        if support != support_of(options, None):
            self.windows |= origin
        return support

    def _block(self, step: Step, timed: dict[int, int]) -> Step:
        """One step for all the calls that lead through tensors with two time axes to this one."""
        calls, inputs, waiting = {}, {}, [step.call]
        while waiting:
            call = waiting.pop()
            if call.results[0] in calls:
                continue
            calls[call.results[0]] = call
            for x in leaves(call.arguments, (Slot, Weight)):
                slot = x.index if isinstance(x, Slot) else -1
                if slot in self.squares or (slot in self.axes and slot in self.origins):
                    waiting.append(self.made[slot])
                else:
                    inputs[x] = self.axes.get(slot)
        sources = [slot for slot in _slots(list(inputs)) if slot in self.axes]
        lengths = {tuple(self._lengths(slot)[:2]) for slot in (*sources, *timed)}
        if sources and len(lengths) == 1:
            block = Block([calls[key] for key in sorted(calls)], inputs, timed, lengths.pop())
            values = [_value(self.long, x) for x in inputs]
            if reach := block.reach(len(self.long.values[0]), values):
                self.masks.update(*[self._origin(x) or () for x in inputs])
                arguments: Any = (PerBatch(0, 1), *inputs), {}
                call = replace(step.call, function=block, method="", arguments=arguments)
                call.results = list(timed)
                axes: list[int | None] = list(timed.values())
                return Step(call, axes, sources, step.shape, step.dtype, None, "block", reach)
        raise step.call.refusal(
            "relates every time to every other, so it looks ahead or back without bound, or "
            f"further than the example can show. {ATTENTION}"
        )
