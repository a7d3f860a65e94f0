"""What the networks share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pairnn.nn as pnn

from .._core.checks import check_choice, check_counts, check_pair, logical_shape
from .._core.operation import operation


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


@operation  # so that torch.fx does not trace into it
def check_input(op: str, input: Any, sizes: Sequence[int | None]) -> None:
    """Check for a batch of signals of these sizes, where `None` allows any."""
    check_pair(op, "input", input)
    given = logical_shape(input)[2:]
    if len(given) != len(sizes) or any(
        size is not None and size != other for size, other in zip(sizes, given, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in sizes)
        raise ValueError(
            f"{op}: `input` must have logical shape (batch, channels, {wanted}), "
            f"but has {logical_shape(input)}."
        )
