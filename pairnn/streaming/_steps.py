"""A plan: the recorded calls that the outputs need, with their sizes left open."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from ._tape import Call

RESHAPES = ("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze")


@dataclass(frozen=True)
class Length:
    """Stands for a number that changes with the input's length."""

    values: tuple[float, float]
    """What it was on the short and on the long input."""
    slot: int | None = None
    factor: int = 1
    """It is this many times the time size of `slot`, if there is such a slot."""


@dataclass(frozen=True)
class PerBatch:
    """Stands for the integer `constant + slope * batch_size`."""

    constant: int
    slope: int


@dataclass(frozen=True)
class First:
    """Stands for `count` copies of the first sample of the signal that it is put before."""

    count: int


@dataclass(frozen=True)
class Padding:
    """Padding by `before` at the start of time, and by `others` on the other axes."""

    function: Callable[..., Tensor]
    before: int
    mode: str
    others: list[int]


@dataclass
class Step:
    """A call whose sizes are left open, with what the recordings showed of its results."""

    call: Call
    axes: list[int | None]
    """The axis along which time runs in each result, if it does."""
    sources: list[int]
    """The slots that have a time axis, and whose values the call reads."""
    shape: list[Any]
    """The shape of the first result."""
    dtype: torch.dtype
    """The dtype of the first result."""
    ratio: Fraction | None
    """The length of the results over that of the sources, if one ratio holds for every input."""
    rule: str
    """The name of the rule to ask, which may not exist."""
    facts: Any = None
    """What that rule must know besides the arguments, which the planner found out."""
    wide: bool = False
    """Whether it is computed in float64, whatever the model's dtype."""
    exact_numbers: bool = False
    """Whether its Python numbers become tensors. The ONNX exporter would round them to float32."""


@dataclass
class Plan:
    steps: list[Step]
    outputs: list[int]
    weights: list[str]
    """The names of the parameters and buffers that the steps take."""
    outside: dict[str, tuple[Any, str]]
    """The owner and the attribute of each weight that the model does not register."""
    wide: dict[int, torch.dtype]
    """The model's own dtype for each slot that holds float64 in its place."""
    read: dict[str, Tensor]
    """Copies of the weights whose values the model turned into Python numbers."""
    windows: dict[str, Tensor]
    """Copies of the buffers behind the windows whose zeros shorten the latency."""
    masks: list[str]
    """The names of the weights that may decide how far attention reads."""
