"""Interleaved timing of entries that were shown to compute the same thing."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.utils.benchmark import timer

OURS, REAL = "pairnn", "real"
FAR_BEHIND = 2


@dataclass(frozen=True)
class Settings:
    device: torch.device
    dtype: torch.dtype
    seconds: float

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)


@dataclass
class Entry:
    """One way to do the work: `step` does it, and `output` is its complex result."""

    step: Callable[[], object]
    output: Tensor | None = None


@dataclass
class Result:
    name: str
    ms: dict[str, float] = field(default_factory=dict)
    excluded: dict[str, str] = field(default_factory=dict)

    @property
    def rival(self) -> str | None:
        """The fastest alternative. The real layer or network is not one."""
        others = [name for name in self.ms if not name.startswith((OURS, REAL))]
        return min(others, key=self.ms.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        return None if self.rival is None else self.ms[self.rival] / self.ms[OURS]


def seconds_of(step: Callable[[], object], device: torch.device, calls: int = 1) -> float:
    if device.type != "cuda":
        start = timer()
        for _ in range(calls):
            step()
        return (timer() - start) / calls
    begin, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    begin.record()
    for _ in range(calls):
        step()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / 1e3 / calls


def difference(output: Tensor, expected: Tensor) -> float:
    """The relative error after the best real scale: libraries' norms differ by sqrt 2."""
    if output.shape != expected.shape:
        return float("inf")
    a, b = (z.detach().flatten()[::7].to(torch.complex128) for z in (output, expected))
    return float((a * (torch.vdot(a, b).real / torch.vdot(a, a).real).abs() - b).norm() / b.norm())


def race(name: str, builders: dict[str, list[Callable[[], Entry]]], settings: Settings) -> Result:
    """Time each contestant's best variant, in turns. pairnn comes first and sets the answer."""
    result, steps, expected = Result(name), {}, None
    allowed = 1e-3 if settings.dtype == torch.float32 and settings.device.type == "cpu" else 0.1
    for contestant, variants in builders.items():
        trials = []
        for build in variants:
            try:
                entry = build()
                entry.step()
            except Exception as error:
                if contestant.startswith((OURS, REAL)):
                    raise
                result.excluded[contestant] = f"raises {type(error).__name__}"
                continue
            expected = entry.output if expected is None else expected
            if entry.output is not None and not difference(entry.output, expected) < allowed:
                result.excluded[contestant] = "computes something else"
                continue
            trials.append(
                (min(seconds_of(entry.step, settings.device) for _ in range(2)), entry.step)
            )
        if trials:
            result.excluded.pop(contestant, None)
            steps[contestant] = min(trials, key=lambda trial: trial[0])

    # A rival that is far behind another in these trials keeps their time, and sits out the rest.
    rivals = {c: cost for c, (cost, _) in steps.items() if not c.startswith((OURS, REAL))}
    behind = {c: cost for c, cost in rivals.items() if cost > FAR_BEHIND * min(rivals.values())}
    steps = {c: trial for c, trial in steps.items() if c not in behind}

    # Short steps run in bursts of about 20 ms, so that the timer and a cold cache do not count.
    calls = {c: max(1, min(200, round(0.02 / cost))) for c, (cost, _) in steps.items()}
    one_round = sum(cost * calls[c] for c, (cost, _) in steps.items())
    samples: dict[str, list[float]] = {contestant: [] for contestant in steps}
    for _ in range(max(5, round(settings.seconds / one_round))):
        for contestant, (cost, step) in steps.items():
            if cost < 0.2:
                step()  # so as not to pay for the state in which the last one left the allocator
            samples[contestant].append(seconds_of(step, settings.device, calls[contestant]))
    result.ms = {contestant: 1e3 * statistics.median(s) for contestant, s in samples.items()}
    result.ms |= {contestant: 1e3 * cost for contestant, cost in behind.items()}
    return result
