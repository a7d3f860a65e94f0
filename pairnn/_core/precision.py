"""Working precision: statistics, magnitudes and transforms are taken in float32 at least."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from .checks import autocast_enabled, check_same_dtype


def working_dtype(x: Tensor) -> torch.dtype:
    """The dtype of `widen(x)`."""
    return torch.float32 if x.dtype in (torch.float16, torch.bfloat16) else x.dtype


def widen(x: Tensor) -> Tensor:
    """`x` in float32 if it is float16 or bfloat16, otherwise `x` itself."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def check_state_dtype(op: str, input: Tensor, hx: Tensor | None) -> None:
    """A state is carried in the working precision. A first one may have the input's dtype."""
    if hx is not None and hx.dtype != working_dtype(input):
        check_same_dtype(op, input=input, hx=hx)


def in_working_precision(function: Callable[..., Tensor], x: Tensor, *others: Any) -> Tensor:
    """`function` of the widened `x` and of other tensors in that dtype, in the dtype of `x`."""
    wide = widen(x)
    return function(wide, *(t if t is None else t.to(wide.dtype) for t in others)).to(x.dtype)


def result_dtype(x: Tensor) -> torch.dtype:
    """The dtype of a transform or loss of `x`: its own, but float32 at least under autocast.

    A sum outgrows float16, and there the user did not choose that dtype. torch's rule is the same.
    """
    return torch.promote_types(x.dtype, torch.float32) if autocast_enabled(x) else x.dtype


def no_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """A block in which matrix products on the device of `x` keep the dtype they are given."""
    return torch.autocast(x.device.type, enabled=False) if autocast_enabled(x) else nullcontext()
