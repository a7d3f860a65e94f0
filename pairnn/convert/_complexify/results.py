"""Calling a layer that works on pairs from the real model's code, and reading its result."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..._core.signatures import Meanings, is_declared, map_meant
from ..._core.trees import leaves
from ..._core.types import Holds
from ..._intercept import Interceptor
from .._runtime.declared import Kind, has_pair_axis
from .rules.functions import is_float

lent: ContextVar[dict[int, tuple[Tensor, Tensor]] | None] = ContextVar("lent", default=None)
"""While code outside the model runs for it: by id, each tensor there, and what it is inside."""


def _real_meanings(meanings: Meanings, args: Any, kwargs: dict[str, Any]) -> tuple[Holds, ...]:
    return tuple(holds for holds in Holds if holds not in meanings.pairs(args, kwargs))


def real_arguments(meanings: Meanings, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """Beside a `Pair`, a plain `Tensor` is a mask or an index."""
    found: list[Tensor] = []
    meanings.map_arguments(found.append, _real_meanings(meanings, args, kwargs), args, kwargs)
    if Holds.PAIRS in meanings.by_name.values():
        given = dict(zip(meanings.parameters, args, strict=False)) | kwargs
        plain = [name for name in given if name in meanings.hints and not meanings.by_name[name]]
        found += leaves([given[name] for name in plain])
    return found


def real_results(meanings: Meanings, args: Any, kwargs: dict[str, Any], result: Any) -> list[Any]:
    found: list[Tensor] = []
    if meanings.result is not Holds.PAIRS:
        map_meant(found.append, _real_meanings(meanings, args, kwargs), meanings.result, result)
    return found


class Follower(Interceptor):
    """Follows a layer that has no annotations, by the signatures of the operations that it calls.

    One of torch's is followed only if it keeps the rank of a pair, or adds no axis to real tensors.
    """

    def __init__(self, kinds: list[tuple[Tensor, Kind]]) -> None:
        super().__init__()
        self.kinds = WeakIdKeyDictionary()
        for x, kind in kinds:
            self.kinds[x] = kind

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return call

    def intercept(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        outputs = [x for x in leaves(result) if is_float(x) and x not in self.kinds]
        if outputs and is_declared(function):
            real = set(map(id, real_results(function.meanings, args, kwargs, result)))
            for x in outputs:
                self.kinds[x] = Kind.REAL if id(x) in real else Kind.PAIR
        elif outputs:
            given = [(self.kinds[x], x.ndim) for x in leaves((args, kwargs)) if x in self.kinds]
            for x in outputs if given else ():
                self.kinds[x] = _inherited(x, given)
        return result


def _inherited(x: Tensor, given: list[tuple[Kind, int]]) -> Kind:
    if not has_pair_axis(x):
        return Kind.REAL
    if (Kind.PAIR, x.ndim) in given:
        return Kind.PAIR
    stays_real = all(kind is Kind.REAL for kind, _ in given) and x.ndim <= max(r for _, r in given)
    return Kind.REAL if stays_real else Kind.UNDECLARED


def result_kind(name: str, x: Tensor, followed: Kind | None, ranks: set[int]) -> Kind:
    """What a layer with no annotations returned. `ranks` are those of the one it replaced."""
    if not has_pair_axis(x):
        return Kind.REAL
    has_axis_more = x.ndim - 1 in ranks and x.ndim not in ranks
    if followed is Kind.PAIR or (followed is not Kind.REAL and has_axis_more):
        return Kind.PAIR
    if followed is Kind.REAL and not has_axis_more:
        return Kind.REAL
    raise ValueError(
        f"{name}: its result has shape {tuple(x.shape)} and may be real or a pair. Say which by "
        "annotating its forward with `-> Pair` or `-> RealTensor`, from pairnn.typing."
    )
