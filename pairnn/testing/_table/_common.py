"""What the references share. Nothing here may call pairnn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def native(parameter: Any) -> Any:
    """A layer's float64 pair parameter as a complex128 tensor. `None` stays `None`."""
    return None if parameter is None else torch.complex(*parameter.unbind(-1))


def on_parts(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """f(Re z) + i f(Im z)."""
    return torch.complex(function(z.real), function(z.imag))


def along(values: Tensor, z: Tensor, dim: int = 1) -> Tensor:
    """One value for each channel, shaped to broadcast along `dim` of `z`."""
    if len(values) == 1:
        return values[0]
    return values.reshape([-1 if axis == dim % z.ndim else 1 for axis in range(z.ndim)])


SIZES = {1: (7,), 2: (5, 4), 3: (4, 3, 5)}
"""A small spatial size for each rank."""


def seeded(module: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A module to pass to another: the same each time, and leaving the random state alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return module(*args, **kwargs)
