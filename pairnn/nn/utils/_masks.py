"""A weight under a mask, stored as `torch.nn.utils.prune` stores it.

torch forms the product in a hook, so code that reads the weight without calling the layer gets an
old one. Here the weight is a property, which forms the product whenever it is read.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune

from ..._core.operation import operation
from ..._core.types import Pair
from .._reclass import reclass


class _Masking(prune.Identity):
    """The hook by which torch's `is_pruned` and `remove` know the weight. It has nothing to do."""

    def __call__(self, module: nn.Module, inputs: Any) -> None:
        pass

    def apply_mask(self, module: nn.Module) -> Pair:
        return masked_weight(module, self._tensor_name)


@operation
def _masked(stored: Pair, kept: Pair) -> Pair:
    """Part by part, since torch's own pruning may go on to remove single parts."""
    return torch.where(kept == 0, 0, stored * kept.to(stored.dtype))  # a pruned NaN is 0 too


def masked_weight(layer: nn.Module, name: str) -> Pair:
    return _masked(getattr(layer, f"{name}_orig"), getattr(layer, f"{name}_mask"))


def _product(name: str) -> property:
    def read(layer: nn.Module) -> Pair:
        return masked_weight(layer, name)

    def write(layer: nn.Module, value: Tensor) -> None:
        """torch's own hooks store their product here."""

    def delete(layer: nn.Module) -> None:  # as torch's `remove` does
        reclass(layer, _masked_class(plain_class(layer), _masked_names(layer) - {name}))

    return property(read, write, delete)


@cache
def _masked_class(plain: type, names: frozenset[str]) -> type:
    def reduce(layer: nn.Module, protocol: int) -> Any:  # pickle cannot find this class by name
        return _blank, (plain, names), layer.__getstate__()

    members = {"_plain": plain, "_masked": names, "__reduce_ex__": reduce}
    members |= {"__module__": plain.__module__} | {name: _product(name) for name in names}
    return type(plain.__name__, (plain,), members) if names else plain


def _blank(plain: type, names: frozenset[str]) -> Any:
    return object.__new__(_masked_class(plain, names))


def _masked_names(layer: nn.Module) -> frozenset[str]:
    return getattr(layer, "_masked", frozenset())


def plain_class(layer: nn.Module) -> type:
    """The class that `layer` had before it was given masks and parametrizations."""
    return getattr(layer, "_plain", parametrize.type_before_parametrizations(layer))


def change_class(layer: nn.Module, plain: type) -> None:
    """Make `layer` a `plain`, with the masks that it has."""
    reclass(layer, _masked_class(plain, _masked_names(layer)))


@torch.no_grad()
def mask(layer: nn.Module, name: str, keep: Tensor) -> None:
    """Hold the weight's values at zero where `keep`, of the logical shape, is false."""
    if not hasattr(layer, f"{name}_mask"):
        _Masking.apply(layer, name)
    setattr(layer, f"{name}_mask", getattr(layer, f"{name}_mask") * keep.unsqueeze(-1))
    vars(layer).pop(name, None)
    reclass(layer, _masked_class(plain_class(layer), _masked_names(layer) | {name}))
