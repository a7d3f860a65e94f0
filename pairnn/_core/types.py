"""The words that signatures use. `operation` checks and converts arguments by them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import torch
from torch import Tensor


class Holds(enum.Enum):
    """What the floats of a tensor stand for."""

    PAIRS = enum.auto()
    REALS = enum.auto()
    EITHER = enum.auto()


Pair: TypeAlias = Annotated[Tensor, Holds.PAIRS]
"""A floating-point tensor whose last axis holds the real and the imaginary part."""

RealTensor: TypeAlias = Annotated[Tensor, Holds.REALS]
"""A floating-point tensor with no pair axis."""

PairOrReal: TypeAlias = Annotated[Tensor, Holds.EITHER]
"""A pair tensor if the call's `pair_input` is true, otherwise a real one."""

Scalar: TypeAlias = int | float | complex
Ints: TypeAlias = int | Sequence[int]
Device: TypeAlias = torch.device | str | int | None
