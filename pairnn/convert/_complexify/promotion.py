"""Real tensors into which the model writes complex values, as into `torch.zeros(...)`.

A tensor cannot grow an axis. So a view takes its place: at once wherever the model uses it, and
when the call ends, wherever the model keeps it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..._core.view import Complex, view_of
from ..._view.operands import promoted

_DEEPEST = 24


class _Origin(NamedTuple):
    source: Tensor
    take: Callable[[Complex], Complex]
    depth: int
    with_grad: bool


@dataclass
class Ledger:
    """The real tensors of one call from outside."""

    made: set[int] = field(default_factory=set)
    """The ids of those that the call made. No older tensor can have one of them."""
    promoted: list[weakref.ref[Tensor]] = field(default_factory=list)
    squares: dict[int, Any] = field(default_factory=dict)
    """By edition, what follows the squares. A hook leaves the model and enters it again."""


ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)

_origins, _views = WeakIdKeyDictionary(), WeakIdKeyDictionary()


def note_real_view(view: Tensor, source: Tensor, take: Callable[[Complex], Complex]) -> None:
    depth = _origins[source].depth + 1 if source in _origins else 0
    if depth < _DEEPEST:  # a model may keep a view of its last view for ever
        _origins[view] = _Origin(source, take, depth, torch.is_grad_enabled())


def real_root(x: Tensor) -> Tensor:
    """The tensor of which the model took the view `x`, or `x` itself."""
    while x in _origins:
        x = _origins[x].source
    return x


def is_new(x: Tensor) -> bool:
    """Whether this call made the memory of the real tensor `x`."""
    return (current := ledger.get()) is not None and id(real_root(x)) in current.made


def promote(root: Tensor) -> Complex:
    with torch.enable_grad():
        z = _views[root] = view_of(promoted(root, root.dtype))
    if (current := ledger.get()) is not None:
        current.promoted.append(weakref.ref(root))
    return z


def forget(roots: list[Tensor]) -> None:
    """Let these tensors and their views be real again."""
    ids = set(map(id, roots))
    for x in [x for x in list(_views.keys()) if id(real_root(x)) in ids] if ids else ():
        del _views[x]


def is_promoted(x: Any) -> bool:
    return bool(_views) and type(x) is Tensor and x in _views


def latest(x: Any) -> Any:
    """`x`, or if it is a real tensor into which complex values were written, their view."""
    if not _views or not isinstance(x, Tensor) or isinstance(x, Complex):
        return x
    if x not in _views and (origin := _origins.get(x)):
        source = latest(origin.source)
        if source is not origin.source:
            with torch.set_grad_enabled(origin.with_grad):
                _views[x] = origin.take(source)
    return _views.get(x, x)
