"""Finding the few weights that int8 cannot take."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

Names = tuple[str, ...]


def sensitive(names: Sequence[str], error_of: Callable[[Names], float], budget: float) -> Names:
    """The weights to spare, worst first, so that rounding all the others meets the budget.

    Each call of `error_of` builds and runs a file. So the weights are tried in groups, and only the
    worst group is halved, until it is one weight.
    """
    groups = {tuple(names): error_of(tuple(names))}
    spared: list[str] = []
    while groups:
        rest = tuple(name for name in names if name not in spared)
        # Independent errors add in squares. That estimate only says when to measure.
        if math.hypot(*groups.values()) <= 1.25 * budget and error_of(rest) <= budget:
            break
        while len(worst := max(groups, key=groups.__getitem__)) > 1:
            del groups[worst]
            for half in (worst[: len(worst) // 2], worst[len(worst) // 2 :]):
                groups[half] = error_of(half)
        del groups[worst]
        spared += worst
    return tuple(spared)
