"""Running a plan on one chunk of each input, with the model's weights as they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._core.paths import is_compile, is_eager, is_tracing
from .._core.private import write_count
from ._program import Program, written_out
from ._refusals import Refusal
from ._replay import Replay, Watcher
from ._steps import Plan
from ._windows import HopTooShort, Memory, Signal

State = tuple[Tensor, ...]
_MOST_PROGRAMS = 32


class Runner:
    """Until `measure` is called, `hops` are the shortest lengths that the inputs could have."""

    def __init__(self, model: nn.Module, plan: Plan, axes: list[int], hops: list[int]) -> None:
        self.model, self.plan, self.axes, self.hops = model, plan, axes, hops
        self.start: float | None = None
        """If it is given, what stands in for padding that would have to wait for the signal."""
        self.paths = {x: x.split(".") for x in (*plan.weights, *plan.read, *plan.windows)}
        self.programs: dict[Any, Program | None] = {}
        self.masks: list[tuple[Tensor, int]] = []
        """The plan's masks and their write counts, from when attention was last measured."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"programs": {}, "masks": []}

    def measure(self, examples: Sequence[Tensor]) -> None:
        """Find the shortest chunks that every stride divides, and with them the latencies."""
        length = examples[0].shape[self.axes[0]]
        while self.hops[0] <= length:
            try:
                outputs, memory = self.replay(self.cut(examples, 0, 1), None)
            except HopTooShort as short:
                self.hops = [hop * short.factor for hop in self.hops]
                continue
            self.latencies = [-y.lead for y in outputs]
            self.state_size, self.start_hops = len(memory.kept), memory.start_hops
            self.is_recurrent = memory.is_recurrent
            if all(-y.lead < length // self.hops[0] * y.steps for y in outputs):
                return
            break
        raise ValueError(
            f"Stream: an example of {length} steps is too short to check this model, whose strides "
            "and look-ahead span more than that. Give a longer one."
        )

    def cut(self, signals: Sequence[Tensor], first: int, count: int) -> list[Tensor]:
        """`count` hops of each input, from the hop `first` on."""
        parts = zip(signals, self.axes, self.hops, strict=True)
        return [x.narrow(axis, first * hop, count * hop).clone() for x, axis, hop in parts]

    def replay(
        self,
        chunks: Sequence[Tensor],
        state: Sequence[Tensor] | None,
        watcher: Watcher | None = None,
    ) -> tuple[list[Signal], Memory]:
        settled = state is not None and self._is_settled(state)
        return self._replay(chunks, state, self._weights(), settled, watcher)

    def __call__(self, chunks: list[Tensor], state: Sequence[Tensor]) -> tuple[list[Tensor], State]:
        """The outputs and the next state. A shape that comes again gets a program of its own."""
        self.check_weights()
        weights, settled = self._weights(), self._is_settled(state)
        given, count = [*chunks, *state], len(chunks)

        def step(*tensors: Tensor) -> list[Tensor]:
            old = tensors[count : len(given)]
            outputs, memory = self._replay(tensors[:count], old, tensors[len(given) :], settled)
            return [*[y.tensor for y in outputs], *memory.kept]

        inputs = given + weights
        if not is_eager(*given):
            results = step(*inputs)
        else:
            device = chunks[0].device
            autocast = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(
                device.type
            )
            key = (
                settled,
                torch.is_grad_enabled(),
                device,
                autocast,
                *[(x.shape, x.dtype) for x in given],
            )
            if program := self.programs.get(key):
                results = program(*inputs)
            elif key in self.programs and len(set(map(id, inputs))) == len(inputs):
                self.programs[key], results = written_out(step, inputs)
            else:
                results = step(*inputs)
                if len(self.programs) >= _MOST_PROGRAMS:
                    self.programs = {}
                self.programs[key] = None
        return results[: len(self.plan.outputs)], tuple(results[len(self.plan.outputs) :])

    def check_weights(self) -> None:
        """Refuse to go on if a value that the plan depends on has changed."""
        if is_tracing():
            # A model that reads a value into Python breaks the compiler's graph by itself.
            if self.plan.read and is_compile():
                torch.compiler.disable(self.check_weights)()
            return
        for name, before in (self.plan.windows | self.plan.read).items():
            now = self._weight(name)
            if (now.is_cpu or name in self.plan.read) and not torch.equal(now, before.to(now)):
                raise Refusal(
                    f"Stream: `{name}` has changed, and the stream was built on its value, which "
                    "serves as a Python number or as a window. Build the stream again."
                )

    def check_reach(self, blanks: Callable[[], list[Tensor]], always: bool = False) -> None:
        """Measure attention again on `blanks()`, one hop of each input, if a mask was written.

        A mask is too large to compare for every chunk. Its count misses a write through `.data`
        or to a tensor made in inference mode, which `always` finds.
        """
        if not self.plan.masks or is_tracing():
            return
        masks = [self._weight(name) for name in self.plan.masks]
        if not is_eager(*masks):
            return
        now = [(x, 0 if x.is_inference() else write_count(x)) for x in masks]
        if always or [(id(x), n) for x, n in now] != [(id(x), n) for x, n in self.masks]:
            self.masks = []
            with torch.no_grad():
                self._prepare(blanks(), None, self._weights(), False).check_reach()
            self.masks = now

    def _replay(
        self,
        chunks: Sequence[Tensor],
        state: Sequence[Tensor] | None,
        weights: Sequence[Tensor],
        settled: bool,
        watcher: Watcher | None = None,
    ) -> tuple[list[Signal], Memory]:
        replay = self._prepare(chunks, state, weights, settled)
        return replay.run(watcher), replay.memory

    def _prepare(
        self,
        chunks: Sequence[Tensor],
        state: Sequence[Tensor] | None,
        weights: Sequence[Tensor],
        settled: bool,
    ) -> Replay:
        hops = chunks[0].shape[self.axes[0]] // self.hops[0]
        memory = Memory(state, hops, chunks[0], settled, self.start)
        inputs = [Signal(x, axis) for x, axis in zip(chunks, self.axes, strict=True)]
        named = dict(zip(self.plan.weights, weights, strict=True))
        return Replay(self.plan, inputs, named, memory)

    def _is_settled(self, state: Sequence[Tensor]) -> bool:
        """Whether the start is known to be over. Asking must not make a device wait."""
        if self.start_hops == 0:
            return True
        return is_eager(state[0]) and state[0].is_cpu and state[0].item() >= self.start_hops

    def _weights(self) -> list[Tensor]:
        return [self._weight(name) for name in self.plan.weights]

    def _weight(self, name: str) -> Tensor:
        """`named_parameters` and `getattr` would take as long as a small model's hop."""
        if name in self.plan.outside:
            owner, attribute = self.plan.outside[name]
            if isinstance(x := getattr(owner, attribute, None), Tensor):
                return x
            raise Refusal(f"Stream: `{attribute}` is no longer a tensor. Build the stream again.")
        *parents, last = self.paths[name]
        module: Any = self.model
        try:
            for parent in parents:
                module = module._modules[parent]
            return (module._parameters if last in module._parameters else module._buffers)[last]
        except KeyError:
            raise Refusal(
                f"Stream: the model no longer has `{name}`, as after pruning or adding adapters. "
                "Build the stream again."
            ) from None
