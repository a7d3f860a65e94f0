"""The example on which a conversion is checked."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Example(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@contextmanager
def same_draws(inputs: list[Tensor]) -> Iterator[None]:
    """A block that leaves Python's, NumPy's and torch's random generators as they were."""
    devices = list({x.device for x in inputs if not x.is_cpu})
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
            yield
