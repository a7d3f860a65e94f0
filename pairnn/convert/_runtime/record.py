"""All that a conversion knows about a module, apart from its tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from torch import nn

from .declared import Shapes, check_shapes

ATTRIBUTE = "_conversion"

instances: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""The converted modules by their ids, which are all that Dynamo can pass on as constants."""


class Keepsakes:
    """Objects that live as long as a module does, and that no copy of it shares."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def __reduce__(self) -> Any:
        return Keepsakes, ()


@dataclass
class Record:
    """One for each converted module, and for each layer that a rule made."""

    original: type[nn.Module]
    is_root: bool = False
    example: Shapes | None = None
    """What the module's methods were given in the example; None if there was no example."""
    snapshots: Keepsakes = field(default_factory=Keepsakes, init=False)
    """What its compiled graphs depend on. They refer to the module, so nothing else holds them."""

    # The rest is for `complexify`.
    options: dict[str, Any] | None = None
    """The plain attributes of the original, if this is a layer that was swapped for it."""
    pairs: frozenset[str] = frozenset()
    """The names of that layer's tensors which became pairs."""
    rules: dict[Any, Any] = field(default_factory=dict)
    """The entries of `rules=` that are for functions."""
    edition: int = 2
    mix_parts: bool = False
    readout: str | None = None
    forward: Callable[..., Any] | None = None
    """The `forward` that the original had as an attribute of its own."""
    lift: Callable[[nn.Module], nn.Module] | None = None
    """Converts a layer that the model's code makes."""


def record_of(module: nn.Module) -> Record | None:
    return vars(module).get(ATTRIBUTE)


def attach(module: nn.Module, record: Record) -> None:
    object.__setattr__(module, ATTRIBUTE, record)


def records(model: nn.Module) -> dict[str, Record]:
    found = ((path, record_of(module)) for path, module in model.named_modules())
    return {path: record for path, record in found if record is not None}


def examples(model: nn.Module) -> dict[str, Shapes]:
    """What the example showed of each module, as plain data."""
    return {path: r.example for path, r in records(model).items() if r.example is not None}


def set_examples(model: nn.Module, data: Any) -> None:
    """Undo `examples`. A `ValueError` says that the data has another form."""
    if not isinstance(data, dict):
        raise ValueError("the shapes of the example must be listed by module")
    for path, record in records(model).items():
        record.example = check_shapes(data[path]) if path in data else None
