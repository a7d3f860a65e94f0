"""Calls described as data, so that a check can make them in any dtype, on any device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal

import torch
from torch import Tensor


class Placeholder(Enum):
    BATCH = "batch"
    DTYPE = "dtype"
    DEVICE = "device"


BATCH = Placeholder.BATCH
"""In a shape: a batch axis. Checks vary its size, down to 0."""
DTYPE = Placeholder.DTYPE
"""As an argument: the dtype under test. The reference gets complex128."""
DEVICE = Placeholder.DEVICE
"""As an argument: the device under test. The reference gets the CPU."""

Shape = tuple[int | Placeholder, ...]
Domain = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Input:
    """A tensor argument that is yet to be drawn."""

    kind: Literal["pair", "real", "complex", "constant"]
    shape: Shape
    domain: Domain | None = None

    def draw(self, batch: int) -> Tensor:
        """Standard normal values in complex128 or float64, mapped into the domain."""
        shape = [batch if isinstance(size, Placeholder) else size for size in self.shape]
        is_complex = self.kind in ("pair", "complex")
        values = torch.randn(shape, dtype=torch.complex128 if is_complex else torch.float64)
        return values if self.domain is None else self.domain(values)


def pair(*shape: int | Placeholder, domain: Domain | None = None) -> Input:
    """A random pair tensor of this logical shape. `domain` maps its complex128 values."""
    return Input("pair", shape, domain)


def real(*shape: int | Placeholder, domain: Domain | None = None) -> Input:
    """A random real tensor of this shape. `domain` maps its float64 values."""
    return Input("real", shape, domain)


def integers(*shape: int | Placeholder, high: int) -> Input:
    """Random int64 indices below `high`."""
    return Input("constant", shape, lambda x: torch.randint(high, x.shape))


def mask(*shape: int | Placeholder) -> Input:
    """A random boolean tensor."""
    return Input("constant", shape, lambda x: x > 0)


@dataclass(frozen=True)
class Sample:
    """One call. `sample` makes one for a function, and `built` for a module."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    init_args: tuple[Any, ...] = ()
    init_kwargs: dict[str, Any] = field(default_factory=dict)
    training: bool = True
    is_random: bool = False

    def eval(self) -> Sample:
        """The same call in eval mode, after one training call has moved any running statistics."""
        return replace(self, training=False)

    def random(self) -> Sample:
        """Mark the result as random: only its power is compared, so it needs 1,000 values or so.

        Its gradients are held to finite differences, under one `torch.manual_seed`.
        """
        return replace(self, is_random=True)


def sample(*args: Any, **kwargs: Any) -> Sample:
    """A call with these arguments, among which `pair(...)` and the like stand for tensors.

    A tensor that is given as it is (a mask, a window) is a constant, and takes no gradient.
    """
    return Sample(args, kwargs)


def built(*init_args: Any, **init_kwargs: Any) -> Callable[..., Sample]:
    """A module's construction, to be followed by its call: `built(3, 4)(pair(BATCH, 3))`."""
    return lambda *args, **kwargs: Sample(args, kwargs, init_args, init_kwargs)
