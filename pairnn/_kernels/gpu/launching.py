"""The one place where a Triton kernel starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

_logs: list[list[str]] = []


@contextmanager
def launches() -> Iterator[list[str]]:
    """The names of the Triton kernels that start inside the block, on any thread, in order.

    A family's first use also runs its trials, so count the second.
    """
    _logs.append([])
    try:
        yield _logs[-1]
    finally:
        _logs.pop()


def launch(kernel: Any, grid: int | tuple[int, ...], first: Tensor, *args: Any, **kw: Any) -> None:
    """Start `kernel(first, *args, **kw)` on the device of `first`."""
    for log in _logs:
        log.append(kernel.__name__)
    start(kernel, (grid,) if isinstance(grid, int) else grid, first, *args, **kw)


def start(kernel: Any, grid: tuple[int, ...], first: Tensor, *args: Any, **kw: Any) -> None:
    if first.is_cuda:
        with torch.cuda.device(first.device):
            kernel[grid](first, *args, **kw)
    else:  # The interpreter's own torch calls and NumPy's warnings are no part of the kernel.
        with _disable_current_modes(), np.errstate(all="ignore"):
            kernel[grid](first, *args, **kw)
