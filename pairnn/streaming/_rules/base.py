"""What the rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..._core.checks import per_axis
from .._steps import Step
from .._windows import Memory, Signal

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


@dataclass(frozen=True)
class Context:
    step: Step
    memory: Memory
    slots: dict[int, Any]

    @property
    def function(self) -> Callable[..., Any]:
        return self.step.call.make

    @property
    def pair(self) -> int:
        """1 for a pairnn operation, which does not count the pair axis, and 0 for torch's."""
        return int(self.step.call.declared)

    def among_last(self, x: Signal, rank: int) -> int:
        """Which of the last `rank` axes is time. The answer is negative if none is."""
        return x.axis - (x.tensor.ndim - self.pair - rank)


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def replaced(values: Sequence[Any], index: int, value: Any) -> tuple[Any, ...]:
    return (*values[:index], value, *values[index + 1 :])


def sizes(c: Context, *options: Any) -> list[tuple[int, ...]]:
    """Options of a 1d, 2d or 3d call, each with one integer for each axis."""
    return [per_axis(c.step.call.name, "size", x, int(c.step.call.name[-2]), 0) for x in options]


def padded(
    c: Context, x: Signal, span: int, stride: int, before: int, mode: Any, unused: int = 0
) -> Any:
    """`Memory.sliding` after padding at the start, with a constant or in one of `pad`'s modes.

    The first `unused` steps of a span have no weight, so nothing waits for them.
    """
    if mode == "circular":
        raise c.step.call.refusal("pads the start of the signal with its end. Pad with zeros.")
    # The first result waits for the furthest sample that its padding copies.
    reach = 2 * before if mode == "reflect" else before * (mode == "replicate" and x.lead < 0)
    ahead = max(reach + 1 - span - unused, 0)
    if c.memory.start is not None and ahead > (x.lead + before - span) % stride:
        mode, ahead = c.memory.start, 0
    return c.memory.sliding(x, span, stride, before, mode, ahead)
