"""The choice of a way to one layer and direction of a GRU or LSTM."""

from __future__ import annotations

from torch import Tensor

from ..._core.paths import is_eager
from ..._core.types import Pair
from ..gpu import attempt, use_triton
from .triton import Recurrence, Schedule

FAMILY = "recurrent gates"


def usable(first: Tensor, *others: Tensor | None) -> bool:
    """Whether `recur` may take these tensors. A compiler makes its own kernels from the formula."""
    return is_eager() and use_triton(FAMILY, first, *others)


def recur(
    from_input: Pair,
    weight: Pair,
    bias: Pair | None,
    projection: Pair | None,
    hidden: Pair,
    cell: Pair | None,
    schedule: Schedule,
) -> tuple[Pair, ...]:
    """The output and the final state, from the input's product for all steps. A GRU has no cell."""
    tensors = from_input, weight, bias, projection, hidden, cell
    with attempt():
        return Recurrence.apply(*tensors, schedule)
    return tuple(schedule.formula(*tensors))
