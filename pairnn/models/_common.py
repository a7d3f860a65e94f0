"""What the networks share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pairnn.nn as pnn

from .._core.checks import check_choice, check_counts


def layer_for(op: str, name: str, spatial_dims: int) -> Any:
    """The class such as `pnn.Conv2d`, for the name "Conv" and 2."""
    check_choice(op, "spatial_dims", spatial_dims, (1, 2, 3))
    return getattr(pnn, f"{name}{spatial_dims}d")


def check_widths(op: str, widths: Sequence[int]) -> None:
    if not isinstance(widths, Sequence) or not widths:
        raise ValueError(
            f"{op}: `widths` must list the channels of each stage, but got {widths!r}."
        )
    for width in widths:
        check_counts(op, widths=width)
