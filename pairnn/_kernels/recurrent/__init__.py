"""The choice of a way to one layer and direction of a GRU or LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torch import Tensor

from ..._core.checks import autocast_enabled
from ..._core.paths import is_eager, learns
from ..._core.types import Pair
from ..dispatch import use_kernel
from ..gpu import attempt, use_triton
from . import cpu
from .triton import Recurrence, Schedule

FAMILY = "recurrent gates"

WIDEST_GRU = 256
"""In the C++ one thread takes each sample, and reads the whole weight at each step."""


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


def suits_gru(x: Pair, weight: Pair, *others: Pair | None) -> bool:
    """Whether `gru` may take a sequence, its recurrent weight and the other tensors."""
    if not use_kernel(x, weight, *others) or not is_eager() or autocast_enabled(x) or usable(x):
        return False
    return x.numel() > 0 and 0 < weight.shape[1] <= WIDEST_GRU


def gru(
    formula: Callable[..., Sequence[Pair]],
    from_input: Pair,
    weight: Pair,
    bias: Pair | None,
    hidden: Pair,
    reverse: bool,
) -> tuple[Pair, Pair]:
    """`formula(from_input, weight, bias, hidden)`: the output and the last state."""
    tensors = from_input, weight, bias, hidden
    return cpu.GRU.apply(*tensors, formula, reverse, learns(*tensors))
