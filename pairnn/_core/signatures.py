"""Reading off a function's annotations which of its arguments and results are pair tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import UnionType
from typing import (
    Annotated,
    Any,
    Protocol,
    TypeAlias,
    TypeGuard,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from torch import Tensor

from .trees import map_leaves
from .types import Holds

Meaning: TypeAlias = "Holds | tuple[Meaning, ...] | None"
"""What all the tensors in a value hold, or for a tuple, what those in each of its places do."""

_GROUPS = (Union, UnionType, tuple, list, Sequence)


def meaning_of(hint: Any) -> Meaning:
    """A plain `Tensor` is a mask or an index. Where a signature says `Any`, floats are pairs."""
    if hint is Any:
        return Holds.PAIRS
    members, origin = get_args(hint), get_origin(hint)
    if origin is Annotated:
        return members[1]
    if hasattr(hint, "_fields"):
        return tuple(map(meaning_of, get_type_hints(hint, include_extras=True).values())) or None
    if origin is tuple and Ellipsis not in members:
        return tuple(map(meaning_of, members))
    found = [m for m in map(meaning_of, members) if m is not None] if origin in _GROUPS else []
    if not found:
        return None
    # Of `Pair | tuple[Pair, Tensor]`, the tuple describes both.
    return next((m for m in found if isinstance(m, tuple) and found[0] in (m, m[0])), found[0])


def map_meant(
    function: Callable[[Any], Any], wanted: tuple[Holds, ...], meaning: Meaning, value: Any
) -> Any:
    """`value`, with `function` of each tensor in it whose meaning is among `wanted`."""
    if not isinstance(meaning, tuple):
        if meaning not in wanted:
            return value
        if isinstance(value, Tensor):
            return function(value)
        return map_leaves(lambda x: function(x) if isinstance(x, Tensor) else x, value)
    if not isinstance(value, (tuple, list)) or len(value) != len(meaning):
        return map_meant(function, wanted, meaning[0], value)
    items = [map_meant(function, wanted, m, item) for m, item in zip(meaning, value, strict=True)]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


class Meanings:
    """The meaning of each parameter of a function, and of its result."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.parameters = dict(inspect.signature(function).parameters)
        self.hints = get_type_hints(function, include_extras=True)
        self.result = meaning_of(self.hints.get("return"))
        self.by_name = {name: meaning_of(self.hints.get(name)) for name in self.parameters}
        kinds = [(p.kind, self.by_name[name]) for name, p in self.parameters.items()]
        self.by_position = [
            m for kind, m in kinds if kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
        ]
        self.rest = next((m for kind, m in kinds if kind == inspect.Parameter.VAR_POSITIONAL), None)
        self.is_method = "self" in self.parameters
        self.is_layer = self.is_method  # and `nn.functional` says so of its functions
        flag = self.parameters.get("pair_input")
        self.pair_input = flag is not None and flag.default is True

    def pairs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Holds, ...]:
        """The meanings that are pairs in this call. A layer keeps `pair_input` as an attribute."""
        default = getattr(args[0], "pair_input", False) if self.is_method else self.pair_input
        return (Holds.PAIRS, Holds.EITHER) if kwargs.get("pair_input", default) else (Holds.PAIRS,)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(
            inspect.Signature(list(self.parameters.values())).bind(*args, **kwargs).arguments
        )

    def select(self, wanted: tuple[Holds, ...], name: str, value: Any) -> list[Tensor]:
        """The tensors with such a meaning in the argument of this name, or in the `"return"`."""
        found: list[Tensor] = []
        map_meant(found.append, wanted, meaning_of(self.hints.get(name)), value)
        return found

    def map_arguments(
        self,
        function: Callable[[Any], Any],
        wanted: tuple[Holds, ...],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        meanings = self.by_position + [self.rest] * (len(args) - len(self.by_position))
        return (
            tuple([map_meant(function, wanted, meanings[i], x) for i, x in enumerate(args)]),
            {k: map_meant(function, wanted, self.by_name.get(k), x) for k, x in kwargs.items()},
        )

    def map_result(
        self, function: Callable[[Any], Any], wanted: tuple[Holds, ...], result: Any, like: Any
    ) -> Any:
        """`function` of each pair in the result of a call whose first pair was `like`, if any.

        Layers return pairs channels-last, but code written for torch may `view` its results. So
        here, as there, a contiguous input gives a contiguous output.
        """
        dense = self.is_layer and like is not None and like.is_contiguous()

        def wrap(x: Tensor) -> Any:
            return function(x.contiguous() if dense else x) if x.is_floating_point() else x

        return map_meant(wrap, wanted, self.result, result)


class Declared(Protocol):
    """A function that says which of its tensors are pairs: an operation, or a layer's `forward`."""

    meanings: Meanings
    __name__: str
    __wrapped__: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


def is_declared(function: object) -> TypeGuard[Declared]:
    return isinstance(getattr(function, "meanings", None), Meanings)


def speaks_of_pairs(function: Callable[..., Any]) -> bool:
    """Whether an annotation of this function is, or holds, `Pair` or `RealTensor`."""

    def is_marked(hint: Any) -> bool:
        return isinstance(hint, Holds) or any(map(is_marked, get_args(hint)))

    try:
        return any(map(is_marked, get_type_hints(function, include_extras=True).values()))
    except (NameError, AttributeError, TypeError):  # annotations meant for a type checker alone
        return False
