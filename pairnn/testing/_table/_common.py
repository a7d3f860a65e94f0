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
