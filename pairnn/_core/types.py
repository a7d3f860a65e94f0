"""The words that signatures use. `operation` checks arguments by them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

Pair: TypeAlias = Tensor
"""A floating-point tensor whose last axis holds the real and the imaginary part."""

RealTensor: TypeAlias = Tensor
"""A floating-point tensor with no pair axis."""

PairOrReal: TypeAlias = Tensor
"""A pair tensor if the call's `pair_input` is true, otherwise a real one."""

Scalar: TypeAlias = int | float | complex
Ints: TypeAlias = int | Sequence[int]
Device: TypeAlias = torch.device | str | int | None
