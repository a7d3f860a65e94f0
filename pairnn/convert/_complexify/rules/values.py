"""The values that a rule is handed: `Complex` views, beside real tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...._core.trees import leaves, map_leaves, map_tensors
from ...._core.view import Complex, view_of
from ...._view.operands import part_dtype, promoted

Rule = Callable[..., Any]


def is_float(value: object) -> bool:
    """Whether this is a real floating-point tensor, or a pair."""
    return (
        not isinstance(value, Complex) and isinstance(value, Tensor) and value.is_floating_point()
    )


def map_floats(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda x: function(x) if is_float(x) else x, tree)


def as_pair(x: Any, dtype: torch.dtype | None = None) -> Any:
    """The pair of a view or of a real floating-point tensor, and anything else as it is."""
    if isinstance(x, Complex):
        return x.stored if dtype in (None, x.stored.dtype) else x.stored.to(dtype)
    return promoted(x, dtype or x.dtype) if is_float(x) else x


def real_part(x: Any) -> Any:
    return x.stored[..., 0] if isinstance(x, Complex) else x


def on_pairs(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that takes and returns a pair for each floating-point tensor."""
    args, kwargs = map_tensors(partial(as_pair, dtype=part_dtype(leaves(args))), (args, kwargs))
    return map_floats(view_of, function(*args, **kwargs))
