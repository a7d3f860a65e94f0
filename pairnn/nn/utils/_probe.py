"""Deciding whether a stock torch call treats pair tensors as complex numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.trees import leaves, map_tensors


def could_be_pair(x: Tensor) -> bool:
    return x.is_floating_point() and x.ndim > 0 and x.shape[-1] == 2


def _turned(x: Tensor) -> Tensor:
    """x (0.6 + 0.8i). A quarter turn would not do: every odd function of the parts allows it."""
    re, im = x.unbind(-1)
    return torch.stack((0.6 * re - 0.8 * im, 0.8 * re + 0.6 * im), dim=-1)


def holds_numbers(x: Tensor) -> bool:
    """Whether `x` is more than indices or a mask."""
    return x.is_floating_point() or x.is_complex()


def _noise(x: Tensor) -> Tensor:
    return torch.randn(x.shape, dtype=x.dtype, device="cpu").to(x.device)


def _close(x: Tensor, y: Tensor) -> bool:
    allowed = max(1e-4, 8 * torch.finfo(x.dtype).eps)
    return x.shape == y.shape and bool((x - y).float().norm() <= allowed * y.float().norm())


class Probe:
    """Repeats one call on copies of its arguments, with chosen values in the pair tensors."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
        is_pair: Callable[[Tensor], bool],
    ) -> None:
        self.function, self.arguments, self.is_pair = function, (args, kwargs), is_pair

    def _run(self, values: Callable[[Tensor], Tensor]) -> list[Tensor]:
        torch.default_generator.manual_seed(0)  # torch.manual_seed would reach every GPU too
        args, kwargs = map_tensors(
            lambda x: values(x) if self.is_pair(x) else x.clone(), self.arguments
        )
        result = self.function(*args, **kwargs)
        return [x for x in leaves(args[0] if result is None else result) if holds_numbers(x)]

    def is_complex_linear(self) -> bool:
        """Whether f(c z) = c f(z), as for every stock call that is right for all pair tensors.

        Sums, real multiples and moves along logical axes pass. Whatever mixes the parts, treats
        them differently, adds a constant or multiplies two pairs fails.
        """
        plain, turned = self._run(_noise), self._run(lambda x: _turned(_noise(x)))
        return all(
            could_be_pair(y) and _close(_turned(y), z) for y, z in zip(plain, turned, strict=True)
        )

    def ignores_phase(self) -> bool:
        """Whether f(c z) = f(z) for |c| = 1, as for a norm over the pair axis."""
        plain, turned = self._run(_noise), self._run(lambda x: _turned(_noise(x)))
        return all(map(_close, plain, turned))

    def selects_one_part(self) -> bool:
        """Whether each result holds only real parts or only imaginary ones, as `x[..., 0]` does."""
        results = self._run(lambda x: x.new_tensor([3, 5]).expand(x.shape).clone())
        return all((y == 3).all() or (y == 5).all() for y in results)
