"""The layers that work on pairs, as the real model's code finds and calls them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor, nn

from ... import nn as pnn
from ..._core.private import HOOKS
from ..._core.trees import leaves, map_tensors
from ..._core.view import Complex, view_of
from ..._view.routing import current_mode
from ...nn._norm import _Norm
from .._runtime.declared import Kind, has_pair_axis, signature_of
from .._runtime.record import record_of
from .mode import Lifting, suspended
from .promotion import latest
from .results import Follower, lent, result_kind
from .rules.functions import is_float
from .rules.layers import AVERAGES, LINEAR_LAYERS, PADDINGS, WEIGHTED, through_infinity
from .writes import Sharing, follow_order, keep, link, overwrite, shares_memory, state_view

_ALL_PAIRS = (*LINEAR_LAYERS.values(), pnn.MultiheadAttention, pnn.LSTM, pnn.GRU)


def call_outside(
    mode: Lifting, function: Any, args: Any, kwargs: dict[str, Any], ranks: set[int] | None = None
) -> Any:
    """Call code on pairs that has no annotations.

    Its results are pairs if it is known to stand for real code. Otherwise it is followed, and
    `ranks` are those that the layer in its place gave on the example.
    """
    tensors = leaves((args, kwargs))
    given = {id(x): mode.pair(x) for x in tensors}  # `q is k` must hold
    known = {id(y): (y, latest(x)) for x in tensors if is_float(y := given[id(x)])}
    args, kwargs = map_tensors(lambda x: given[id(x)], (args, kwargs))
    floats = filter(is_float, given.values())
    follower = Follower([(y, Kind.REAL if id(y) in mode.finished else Kind.PAIR) for y in floats])
    token = lent.set(known)
    try:
        result = (function if ranks is None else follower.around(function))(*args, **kwargs)
    finally:
        lent.reset(token)

    def inside(y: Tensor) -> Tensor:
        if id(y) in known:
            x = known[id(y)][1]
            return mode.inside(y, False) if x is y else x
        if ranks is None or not is_float(y):
            return mode.inside(y, True)
        kind = result_kind(type(function).__name__, y, follower.kinds.get(y), ranks)
        return mode.inside(y, kind is Kind.PAIR)

    return map_tensors(inside, result)


def _is_pair(layer: nn.Module, name: str, x: Tensor) -> bool:
    """Whether this attribute of a layer stands for a complex tensor."""
    if not is_float(x) or not has_pair_axis(x):
        return False
    if isinstance(layer, _Norm):
        return name not in ("weight", "running_var")
    if isinstance(layer, _ALL_PAIRS):
        return True
    if (record := record_of(layer)) is not None:
        return name in record.pairs
    raise ValueError(
        f"The model reads {type(layer).__name__}.{name}, which has shape {tuple(x.shape)} and may "
        "be real or a pair. Put such a layer in with `rules=`, which shows what its tensors are."
    )


class StandIn:
    """A module that works on pairs. If a rule made it, it looks like the one that it replaced."""

    __slots__ = "_layer", "_ranks", "_seen"
    _layer: Any
    _ranks: set[int]
    _seen: Callable[[Any], Any]

    def __init__(self, layer: nn.Module, ranks: set[int], seen: Callable[[Any], Any]) -> None:
        for name, value in (("_layer", layer), ("_ranks", ranks), ("_seen", seen)):
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        record = record_of(self._layer)
        return record.original if record else type(self._layer)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(mode := current_mode(), Lifting):
            return self._layer(*args, **kwargs)
        return suspended(_call_layer, mode, self._layer, self._ranks, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        layer, options = self._layer, _options(self._layer)
        if not hasattr(layer, name) and name in options:
            return options[name]
        value = getattr(layer, name)
        if isinstance(value, Tensor) and suspended(_is_pair, layer, name, value):
            return state_view(value)
        return self._seen(value)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._layer, name, suspended(_as_state, self._layer, name, value))

    def __getitem__(self, key: Any) -> Any:
        return self._seen(self._layer[key])

    def __iter__(self) -> Iterator[Any]:
        return map(self._seen, self._layer)

    def __len__(self) -> int:
        return len(self._layer)

    def __bool__(self) -> bool:
        return bool(self._layer)

    def __eq__(self, other: object) -> bool:
        return self._layer is actual(other)

    def __hash__(self) -> int:
        return hash(self._layer)


def actual(value: Any) -> Any:
    return value._layer if issubclass(type(value), StandIn) else value


def _options(layer: nn.Module) -> dict[str, Any]:
    record = record_of(layer)
    return (record and record.options) or {}


def _as_state(layer: nn.Module, name: str, value: Any) -> Any:
    """What the layer must hold where the model assigns `value` to its attribute."""
    old, x = getattr(layer, name, None), latest(value)
    if not isinstance(x, Tensor) or not isinstance(old, Tensor):
        return actual(value)
    if not _is_pair(layer, name, old):
        if isinstance(x, Complex):
            raise TypeError(f"{type(layer).__name__}.{name} is real, and cannot be given a pair")
        return x
    pair = keep(x if isinstance(x, Complex) else x.clone())
    if isinstance(old, nn.Parameter) and not isinstance(pair, nn.Parameter):
        return nn.Parameter(pair, x.requires_grad)
    return pair


def _as_reshaped(mode: Lifting, x: Tensor, result: Tensor, layer: nn.Module) -> Tensor:
    """The result of a layer that only reshapes, as the view of `x` that it may be."""
    if not isinstance(result, Complex):
        return result
    shape = result.shape
    if not any(getattr(layer, name) for name in HOOKS):
        with mode:
            return x.reshape(shape)
    if isinstance(x, Complex) and shares_memory(result.stored, x.stored):  # no hook replaced it
        link(result, x, lambda z: view_of(z.stored.reshape(*shape, 2)), Sharing.BY_STRIDES)
    return result


def _call_layer(mode: Lifting, layer: Any, ranks: set[int], args: Any, kwargs: Any) -> Any:
    if (meanings := signature_of(type(layer).forward)) is not None:
        args = map_tensors(mode.squares.power, args) if isinstance(layer, AVERAGES) else args
        call = partial(mode.call_layer, layer, meanings, layer, args, kwargs)
        run = partial(through_infinity, layer, call, args, kwargs)
        original = getattr(record_of(layer), "original", None)
        if len(args) == 1 and original in (*WEIGHTED, *PADDINGS):
            result = mode.squares.layer(layer.forward, args[0], run, original in WEIGHTED)
        else:
            result = run()
    else:
        result = call_outside(mode, layer, args, kwargs, None if record_of(layer) else ranks)
    if not args or result is (z := latest(args[0])):
        return result
    if _options(layer).get("inplace"):
        return overwrite(z, result)
    if isinstance(layer, (pnn.Flatten, pnn.Unflatten)):
        return _as_reshaped(mode, z, result, layer)
    if not isinstance(layer, _ALL_PAIRS):
        follow_order([z], result)
    return result
