"""Changing the class of a layer in place, so that its hooks and every reference to it follow."""

from __future__ import annotations

from torch import nn
from torch.nn.utils import parametrize


def reclass(layer: nn.Module, kind: type) -> None:
    """Make `layer` a `kind`. Its parametrizations, which live in a class of their own, stay."""
    if parametrize.is_parametrized(layer):
        kind = type(f"Parametrized{kind.__name__}", (kind,), dict(vars(type(layer))))
    layer.__class__ = kind
