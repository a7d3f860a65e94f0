"""Finding a call that reads across time, whatever values reach it in the model.

A call with no rule is taken to treat each time by itself. Behind a closed gate or a threshold that
is never met, any call seems to, since its input is constant.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.trees import leaves, map_leaves
from ._rules import RULES
from ._steps import RESHAPES, Plan, Step
from ._tape import Call, Slot, Tape, Weight


def crossing_time(plan: Plan, input_axes: Sequence[int], tape: Tape) -> Iterator[Step]:
    """The steps with no rule for which a change in one stretch of time shows at other times."""
    axes: dict[int, Any] = dict(enumerate(input_axes))
    calls = {call.results[0]: call for call in tape.calls if call.results}
    for step in plan.steps:
        axes.update(zip(step.call.results, step.axes, strict=True))
        name = step.call.name
        if step.ratio == 1 and not (step.rule in RULES or name in RESHAPES or "empty" in name):
            sources = {slot: axes[slot] for slot in step.sources}
            if not _is_local(calls[step.call.results[0]], sources, step.axes, tape):
                yield step


def _is_local(call: Call, sources: dict[int, int], axes: list[int | None], tape: Tape) -> bool:
    def results(high: Any) -> list[Tensor]:
        """On values of our own, which are large at the times that `high` marks."""
        generator = torch.Generator().manual_seed(0)

        def invented(stand_in: Any) -> Any:
            if not isinstance(stand_in, (Slot, Weight)):
                return stand_in
            slot = stand_in.index if isinstance(stand_in, Slot) else -1
            x = tape.weights[stand_in.name] if isinstance(stand_in, Weight) else tape.values[slot]
            marks = high(x, sources[slot]) if slot in sources else None
            if not (x.is_floating_point() or x.is_complex()):
                return x.clone() if marks is None else marks.expand_as(x).to(x.dtype, copy=True)
            values = (1 + torch.rand(x.shape, generator=generator, device="cpu")).to(x) / 8
            return values if marks is None else torch.where(marks, 3 * values + 0.25, values)

        args, kwargs = map_leaves(invented, call.arguments)
        return leaves(call.make(*args, **kwargs))

    try:
        low = results(lambda x, axis: _stretch(x, axis) & False)
        high = results(lambda x, axis: _stretch(x, axis) | True)
        mixed = results(_stretch)
    except (RuntimeError, ValueError, IndexError):  # a call need not take every value
        return True
    for y, inside, outside, axis in zip(mixed, high, low, axes, strict=True):
        if axis is not None:
            expected = torch.where(_stretch(y, axis), inside, outside)
            if not torch.allclose(y, expected, rtol=0.02, atol=1e-4, equal_nan=True):
                return False
    return True


def _stretch(x: Tensor, axis: int) -> Tensor:
    """Marks the second quarter of time, which neither a flip nor a shift maps to itself."""
    quarter = 4 * torch.arange(x.shape[axis], device=x.device) // x.shape[axis]
    return (quarter == 1).view(-1, *[1] * (x.ndim - 1 - axis))
