"""Which float tensors of a call are pairs. Annotations and the example say so, or nothing does."""

from __future__ import annotations

import enum
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from torch import Tensor

from ..._core.signatures import Meanings, is_declared, map_meant, speaks_of_pairs
from ..._core.trees import contents
from ..._core.types import Holds

Seen: TypeAlias = list[list[Any]]
"""A tensor of the example as `[dtype, *shape]`: once for each rank, and kind, that it had."""
Shapes: TypeAlias = dict[str, Seen]
"""By the tensor's path, such as `forward.x` or `forward.state.0`."""


class Kind(enum.Enum):
    REAL = enum.auto()
    PAIR = enum.auto()
    UNDECLARED = enum.auto()


def by_name(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call under their names, or where they have none, their positions."""
    code = getattr(inspect.unwrap(getattr(function, "__func__", function)), "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    return {names[i] if i < len(names) else f"args[{i}]": x for i, x in enumerate(args)} | kwargs


def by_path(path: str, value: Any, outer: tuple[Any, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif not any(value is x for x in outer):
        for key, item in contents(value).items():
            yield from by_path(f"{path}.{key}", item, (*outer, value))


def note(shapes: Shapes, path: str, value: Any) -> None:
    """Add the tensors in `value` to what the example showed."""
    for key, x in by_path(path, value):
        entry, seen = [str(x.dtype).removeprefix("torch."), *x.shape], shapes.setdefault(key, [])
        if len(entry) - 1 not in ranks(seen, _is_complex(entry)):
            seen.append(entry)


def note_stored(shapes: Shapes, path: str, arguments: dict[str, Any]) -> None:
    """After a call, add what the model has stored in its arguments, for the next call."""
    for key, x in by_path(path, arguments):
        if key not in shapes:
            note(shapes, key, x)


def check_shapes(shapes: Any) -> Shapes:
    def is_entry(entry: Any) -> bool:
        kinds = list(map(type, entry)) if isinstance(entry, list) else []
        return kinds[:1] == [str] and set(kinds[1:]) <= {int}

    lists = shapes.values() if isinstance(shapes, dict) else [None]
    if not all(isinstance(seen, list) and all(map(is_entry, seen)) for seen in lists):
        raise ValueError("each tensor of the example must be given as lists of a dtype and sizes")
    return shapes


def _is_complex(entry: list[Any]) -> bool:
    return entry[0].startswith("complex")


def ranks(seen: Seen, of_complex: bool = False) -> set[int]:
    return {len(entry) - 1 for entry in seen if _is_complex(entry) == of_complex}


def look_up(shapes: Shapes, path: str) -> Seen:
    """A list may be longer than the example's. Its further items are like the others."""
    if path in shapes:
        return shapes[path]
    anywhere = functools.partial(re.sub, r"\d+(?=$|[].])", "#")
    return [x for key, seen in shapes.items() if anywhere(key) == anywhere(path) for x in seen]


def has_pair_axis(x: Tensor) -> bool:
    """Without it a tensor is real. With it, a tensor may still be either."""
    return x.ndim > 0 and x.shape[-1] == 2


def gained_pair_axis(x: Tensor, seen: Seen) -> bool:
    """Whether the last axis has size 2, which in the example it had not."""
    is_fixed = x.ndim > 0 and type(x.shape[-1]) is int  # a question would constrain a free size
    return is_fixed and has_pair_axis(x) and all(entry[-1] != 2 for entry in seen)


def undeclared(x: Tensor) -> Kind:
    return Kind.UNDECLARED if has_pair_axis(x) else Kind.REAL


def by_rank(x: Tensor, real_ranks: set[int], complex_ranks: set[int]) -> Kind:
    """A tensor of the example's rank is real, and one with an axis more is a pair."""
    is_real, is_pair = x.ndim in real_ranks, x.ndim - 1 in complex_ranks
    if is_real == is_pair:
        return undeclared(x)
    return Kind.PAIR if is_pair and has_pair_axis(x) else Kind.REAL


_signatures: WeakKeyDictionary[Any, Meanings | None] = WeakKeyDictionary()


def signature_of(function: Callable[..., Any]) -> Meanings | None:
    """What the annotations say, if they use `Pair` or `RealTensor`."""
    if is_declared(function):
        return function.meanings
    if function not in _signatures:
        _signatures[function] = Meanings(function) if speaks_of_pairs(function) else None
    return _signatures[function]


def annotated(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[int, Kind]:
    """The kind of each tensor, by its id, whose parameter is annotated."""
    function, found = getattr(function, "__func__", function), dict[int, Kind]()
    meanings = signature_of(function) if inspect.isfunction(function) else None
    for name, value in arguments.items():
        if meanings is not None and meanings.hints.get(name) is not Any:
            for holds, kind in ((Holds.PAIRS, Kind.PAIR), (Holds.REALS, Kind.REAL)):
                tensors: list[Tensor] = []
                map_meant(tensors.append, (holds,), meanings.by_name.get(name), value)
                found |= {id(x): kind for x in tensors}
    return found
