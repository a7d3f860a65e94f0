"""Holding a stream to the offline model: call by call, and in its joined outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._core.precision import widen
from .._core.trees import leaves, map_tensors
from ._locality import crossing_time
from ._plan import first_difference, same_calls
from ._refusals import JUMPS, LATE, LENGTH, Refusal, cure_for
from ._runner import Runner, State
from ._steps import Length, Step
from ._tape import Tape
from ._windows import Signal

Signals = Sequence[Tensor]
# The long trial aims for this many times the probe, and for this many steps.
_FAR_FACTOR, _FAR_STEPS = 8, 1024
# So few values take no time to compute, however small the model is.
_FEW_VALUES = 2**24


def noise(like: Tensor, axis: int, seed: int, level: float = 0, signed: bool = False) -> Tensor:
    """Noise that swells, so that a statistic over time shows. Its level is by default `like`'s."""
    values = torch.randn(like.shape, generator=torch.Generator().manual_seed(seed), device="cpu")
    swell = torch.linspace(0.2, 1, like.shape[axis], device="cpu")
    if not signed and like.min() >= 0:  # the model may need magnitudes
        values = values.abs()
    swell = swell.view(-1, *[1] * (like.ndim - 1 - axis))
    return ((level or _level(like)) * values * swell).to(like)


def _level(x: Tensor) -> float:
    return float(widen(x).abs().mean()) or 1.0


def _tolerance(dtype: torch.dtype) -> float:
    return 3 * torch.finfo(dtype).eps ** 0.5 if dtype.is_floating_point or dtype.is_complex else 0


class Check:
    """The comparisons of one stream with its model.

    `probe` is three times as long as the example, and `tape` is its recording. The stream is given
    two thirds of it, since in the last third the offline model feels the signal's end.
    """

    def __init__(
        self,
        runner: Runner,
        record: Callable[[Signals], Tape],
        offline: Callable[[Signals], Signals],
        examples: Signals,
        probe: Signals,
        tape: Tape,
    ) -> None:
        self.runner, self.record, self.offline = runner, record, offline
        self.examples, self.probe, self.tape = examples, probe, tape
        # The offline model rounds a long phase more coarsely than the stream does.
        phases = [tape.values[slot] for slot in runner.plan.wide]
        rounding = [
            float(x.abs().nan_to_num(0, 0, 0).max()) * torch.finfo(x.dtype).eps for x in phases
        ]
        self.limit = max(_tolerance(x.dtype) for x in examples) + max(rounding, default=0)

    def run(self) -> None:
        """Refuse a stream that differs on the example, on noise, or in conditions unlike those."""
        self._each_call(self.probe, self.tape, _differs)
        for step in crossing_time(self.runner.plan, self.runner.axes, self.tape):
            raise _differs(step)
        self._whole(self.probe)
        self._whole(self._noise(lambda level: level))
        self._unusual(self._noise(lambda level: 100 * max(level, 1), signed=True))
        self._unusual(self._noise(lambda level: min(level, 1) / 100))
        if len(self.probe[0]) > len(self.examples[0]) and min(self.runner.axes) > 0:
            # The plan drew a line through two batch sizes, so a third must lie on it.
            self._unusual([torch.cat((x, x[-1:] / 2)) for x in self.probe])
        with _Shaken(self.tape.weights, self.runner.plan.read):
            self._unusual(self._noise(lambda level: 1), each_call=True)

    def run_far(self, short: Tape) -> None:
        """Refuse a model that changes beyond the probe, which is 3 times `short`."""
        for factor in self._far_factors(short):
            signals = self._noise(lambda level: level, factor=factor)
            try:
                expected = self.offline(signals)
            except (RuntimeError, ValueError, AssertionError, IndexError):
                continue  # a stored mask or table may end earlier
            one_hop, _ = self.runner.replay(self.runner.cut(signals, 0, 1), None)
            for y, part in zip(expected, one_hop, strict=True):
                if y.numel() < self._hops(signals) * part.tensor.numel():
                    raise Refusal(
                        "Stream: the model's output stops growing with its input, as with "
                        "`min(length, 500)`. Cut the signal to a length outside the model."
                    )
            # Rounding adds up over a long signal, so only a call that differs by itself counts.
            if self._unexplained(signals, expected):
                tape = self.record(signals)
                if (call := first_difference(tape, self.tape)) is not None:
                    raise call.refusal(f"is reached by some lengths of input only. {LATE}")
                self._each_call(signals, tape, _differs_late)
            return

    def _far_factors(self, short: Tape) -> list[int]:
        """By how much to lengthen the probe, largest first. Attention's cost grows as a square."""
        sizes = [
            (y.numel(), sum(a != b for a, b in zip(x.shape, y.shape, strict=True)))
            for x, y in zip(short.values, self.tape.values, strict=True)
        ]
        allowed = max(_FAR_FACTOR * sum(size for size, _ in sizes), _FEW_VALUES)
        # A recurrence takes its time for each step, however few values that has.
        steps = 0 if self.runner.is_recurrent else _FAR_STEPS
        length, factors, factor = self.probe[0].shape[self.runner.axes[0]], [], 2
        while factor <= _FAR_FACTOR or factor * length < 2 * steps:
            if sum(size * factor**power for size, power in sizes) <= allowed:
                factors.append(factor)
            factor *= 2
        return factors[::-1]

    def warmups(self) -> list[int]:
        """Make the start inexact, and count the samples of each output that this affects."""
        runner, trials = self.runner, [self.probe, self._noise(lambda level: level)]
        # NaN in the place of the padding reaches exactly the outputs that read it.
        runner.start = math.nan
        runner.measure(self.examples)
        reached = [_count(y.isnan()) for y, _ in self._joined(trials[1], self.offline(trials[1]))]
        runner.start = 0.0
        counts, room = [0] * len(reached), [0] * len(reached)
        for signals in trials:
            for i, (y, expected) in enumerate(self._joined(signals, self.offline(signals))):
                size = expected.nan_to_num(0, 0, 0).square().mean().sqrt()
                differs = ~torch.isclose(y, expected, 0, self.limit * float(size), equal_nan=True)
                counts[i], room[i] = max(counts[i], _count(differs)), len(y)
        for i, count in enumerate(counts):
            # A recurrence forgets by degrees, so there the count is a measurement, with a margin.
            endless = runner.is_recurrent and reached[i] == room[i]
            counts[i] = 2 * count if endless else max(count, reached[i])
            if counts[i] >= room[i]:
                raise ValueError(
                    "Stream: with `exact_start=False`, the start still affects the output after "
                    "the length of the example. Give a longer one. If the model never forgets, as "
                    "a cumulative norm does not, keep the exact start."
                )
        return counts

    def _noise(
        self, level: Callable[[float], float], signed: bool = False, factor: int = 1
    ) -> list[Tensor]:
        return [
            noise(torch.cat([x] * 3 * factor, axis), axis, 100 + seed, level(_level(x)), signed)
            for seed, (x, axis) in enumerate(zip(self.examples, self.runner.axes, strict=True))
        ]

    def _hops(self, signals: Signals) -> int:
        """How many hops of these signals the stream is given."""
        return 2 * signals[0].shape[self.runner.axes[0]] // 3 // self.runner.hops[0]

    def _chunks(self, signals: Signals) -> Iterator[tuple[list[Tensor], int, int]]:
        """Chunks of one hop at the start and at the end, and longer ones between them."""
        total = self._hops(signals)
        cuts = sorted({min(cut, total) for cut in (0, 1, 2, 4, total // 2, total - 1, total)})
        for done, end in pairwise(cuts):
            yield self.runner.cut(signals, done, end - done), done, end - done

    def _each_call(
        self, signals: Signals, tape: Tape, refusal: Callable[[Step], Refusal], alone: bool = True
    ) -> None:
        state: State | None = None
        for chunks, done, hops in self._chunks(signals):
            watcher = partial(_compare, tape, done, hops, refusal, alone)
            state = tuple(self.runner.replay(chunks, state, watcher)[1].kept)

    def _joined(self, signals: Signals, expected: Signals) -> list[tuple[Tensor, Tensor]]:
        """Each output without its latency, and the offline one, in float64 with time first."""
        state: State | None = None
        pieces, found = [], []
        for chunks, _, _ in self._chunks(signals):
            outputs, memory = self.runner.replay(chunks, state)
            pieces.append(outputs)
            state = tuple(memory.kept)
        for parts, whole in zip(zip(*pieces, strict=True), expected, strict=True):
            y = torch.cat([_time_first(x.tensor, x) for x in parts])[-parts[0].lead :]
            whole = _time_first(whole, parts[0])
            found.append((y[: len(whole)].cpu().double(), whole[: len(y)].cpu().double()))
        return found

    def _error(self, signals: Signals, expected: Signals) -> float:
        return max(_distance(*both) for both in self._joined(signals, expected))

    def _whole(self, signals: Signals) -> None:
        if (error := self._error(signals, self.offline(signals))) > self.limit:
            raise self._blame(signals, error)

    def _unusual(self, signals: Signals, each_call: bool = False) -> None:
        """Here the model may fail or be unstable, which is no fault of the stream."""
        try:
            expected = self.offline(signals)
        except (RuntimeError, ValueError, AssertionError, IndexError):
            return
        if not all(y.isfinite().all() for y in expected):
            return
        if each_call and same_calls(tape := self.record(signals), self.tape):
            self._each_call(signals, tape, _differs)
        if error := self._unexplained(signals, expected):
            raise self._blame(signals, error)

    def _unexplained(self, signals: Signals, expected: Signals) -> float:
        """The error, or 0 if it is small or the model's own response to rounding explains it."""
        if (error := self._error(signals, expected)) > self.limit:
            nudged = self.offline([x * (1 + 4 * torch.finfo(x.dtype).eps) for x in signals])
            if error > 10 * max(map(_distance, nudged, expected)):
                return error
        return 0.0

    def _blame(self, signals: Signals, error: float) -> ValueError:
        """The refusal that names the call behind a difference in the outputs."""

        def magnifies(step: Step) -> Refusal:
            return step.call.refusal(
                f"magnifies rounding, so that the stream's output is {error:.2%} off the offline "
                "one. Give the network a smooth feature, such as the cosine and the sine of a "
                "phase, or compute this step outside the streamed part."
            )

        if same_calls(tape := self.record(signals), self.tape):
            self._each_call(signals, tape, _differs)
            self._each_call(signals, tape, magnifies, alone=False)
        for step in self.runner.plan.steps:
            if step.sources and JUMPS.fullmatch(step.call.name):
                return magnifies(step)
        return ValueError(
            f"Stream: the stream's output is {error:.2%} off the offline one, although each call "
            "agrees. The model keeps something from one call to the next, or works outside "
            "torch's Python calls. Make its output depend on its inputs and weights alone."
        )


def _time_first(y: Tensor, like: Signal) -> Tensor:
    return y.unflatten(like.axis, (like.rows, -1)).movedim(like.axis + 1, 0)


def _count(marked: Tensor) -> int:
    """How many steps there are up to the last that has a mark."""
    steps = marked.flatten(1).any(1).nonzero()
    return int(steps[-1]) + 1 if len(steps) else 0


def _distance(actual: Tensor, expected: Tensor) -> float:
    """The relative error, wherever the expected value is finite."""
    if actual.shape != expected.shape:
        return math.inf
    actual, expected = (x[expected.isfinite()].cpu().double() for x in (actual, expected))
    error = (actual - expected).norm()
    return float((error / expected.norm()).nan_to_num(math.inf, math.inf)) if error != 0 else 0.0


class _Shaken(TorchFunctionMode):
    """In its block, each call gets other values for the parameters, and none of them is zero.

    The parameters themselves stay as they are, since another thread may be using the model.
    """

    def __init__(self, weights: dict[str, Tensor], spared: dict[str, Tensor]) -> None:
        super().__init__()
        generator, self.others = torch.Generator().manual_seed(0), {}
        for name, x in weights.items():
            is_float = x.is_floating_point() or x.is_complex()
            if isinstance(x, nn.Parameter) and is_float and name not in spared:
                shake = 0.2 * torch.rand(x.shape, generator=generator, device="cpu").to(x)
                self.others[id(x)] = torch.where(x == 0, shake, x * (0.9 + shake))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_tensors(lambda x: self.others.get(id(x), x), (args, kwargs or {}))
        return func(*args, **kwargs)


def _differs(step: Step) -> Refusal:
    call = step.call
    cure = cure_for(call.name) or (
        LENGTH
        if leaves(call.arguments, Length)
        else "It reads across time, or reads a tensor that was changed through a view. Use a step "
        "that treats each time by itself and returns a new tensor, a convolution or a recurrence."
    )
    return call.refusal(f"gives other values on a chunk than on the whole signal. {cure}")


def _differs_late(step: Step) -> Refusal:
    return step.call.refusal(f"gives other values on a chunk than on a long signal. {LATE}")


def _compare(
    offline: Tape,
    done: int,
    hops: int,
    refusal: Callable[[Step], Refusal],
    alone: bool,
    step: Step,
    slot: int,
    x: Signal,
) -> None:
    """Hold a result to the offline one. To judge each call `alone`, it is then made equal."""
    actual, expected = (_time_first(y, x) for y in (x.tensor, offline.values[slot]))
    first = done * x.steps // hops + x.first
    start, stop = max(first, 0), min(first + len(actual), len(expected))
    if stop <= start:
        return
    tolerance = _tolerance(expected.dtype)
    size = float(widen(expected.abs()).nan_to_num(0, 0, 0).mean()) if tolerance else 0
    actual, expected = actual[start - first : stop - first], expected[start:stop].to(actual.dtype)
    if actual.shape == expected.shape:
        close = partial(torch.allclose, actual, expected, equal_nan=True)
        if close(0, 0):
            return
        if close(tolerance, tolerance * size) or "empty" in step.call.name:
            if alone:
                actual.copy_(expected)
            return
    raise refusal(step)
