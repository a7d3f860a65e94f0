"""Running a real model's own code on complex values.

Inside, each complex value is a `Complex` view that claims a real dtype, and each call that is given
one follows its rule. Whatever comes of constants and buffers alone stays an ordinary real tensor.
Outside, and in the layers that were swapped, every floating-point tensor is a pair.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionMeta
from torch.overrides import handle_torch_function

from ..._core.signatures import is_declared
from ..._core.trees import leaves, map_tensors
from ..._core.view import Complex, view_of
from ..._intercept import name_of
from ..._view.kinds import spellings
from ..._view.routing import OnPairs, current_mode
from .._errors import ConversionError
from .._runtime.declared import has_pair_axis
from .._runtime.record import Record
from .promotion import latest, ledger, note_real_view
from .results import real_arguments, real_results
from .rules.functions import IN_PLACE, RULES, as_pair, is_float, moves, of_real_part, on_pairs
from .rules.squares import Squares
from .writes import (
    before_write,
    follow_order,
    is_doubtful,
    overwrite,
    rearrange,
    shares_memory,
    usable,
)

on_missing_rule: ContextVar[Callable[[str], None]] = ContextVar("on_missing_rule")
"""If set, it is told of each function that has no rule, and the run goes on with the real part."""

_NO_TENSORS = frozenset((int, float, bool, type(None), slice, str, torch.Size))
_NO_VALUES = ("shape", "size", "ndim", "dim", "numel", "__len__", "dtype", "device")


def _holds_view(values: Any) -> bool:
    for x in values:
        if type(x) not in _NO_TENSORS and (
            _holds_view(x) if isinstance(x, (list, tuple)) else isinstance(latest(x), Complex)
        ):
            return True
    return False


def _reads(function: Any) -> bool:
    return name_of(function) not in _NO_VALUES


def _note_real_views(function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
    """Complex values may yet be written to one of them, which the others must then show."""
    if not args or not is_float(source := args[0]):
        return
    rest, is_alias = args[1:], name_of(function) in ("detach", "data")

    def take(index: int, z: Complex) -> Complex:
        return leaves(moves(function, z, *rest, **kwargs))[index]

    for index, view in enumerate(leaves(result)):
        if view is not source and (is_alias or shares_memory(view, source)):
            note_real_view(view, source, partial(take, index))


def _called_as(key: Any) -> list[Any]:
    """The functions by which torch announces a call of what a key of `rules=` names."""
    if isinstance(key, str):
        return spellings(key if "." in key[1:] else f"Tensor.{key.lstrip('.')}")
    if key is getattr(operator, name := getattr(key, "__name__", ""), None):
        names = f"__{name}__", name.removeprefix("true")
        return [function for each in names for function in spellings(f"Tensor.{each}")]
    return [key]


def check_announced(rules: Mapping[Any, Any]) -> None:
    """Refuse a rule for a Python function that tells nobody when it is called."""
    for key in filter(inspect.isfunction, rules):
        is_torchs = key.__module__.partition(".")[0] == "torch"
        if not is_torchs and "handle_torch_function" not in key.__code__.co_names:
            raise TypeError(
                f"complexify: `rules` names the Python function {key.__qualname__}, whose calls "
                "torch does not announce. Give rules for the operations inside it or for the "
                "module that calls it, or decorate it with torch.overrides.wrap_torch_function."
            )


class Lifting(OnPairs):
    """In its block, real code runs on complex values, by the rules that `record` names."""

    enters_functions = False

    def __init__(self, record: Record) -> None:
        super().__init__()
        self.record, rules = record, record.rules
        self.rules = {function: rule for key, rule in rules.items() for function in _called_as(key)}
        shared = current.squares if (current := ledger.get()) else {}
        self.squares: Squares = shared.setdefault(record.edition, Squares(record.edition))
        self.finished: dict[int, Tensor] = {}
        """The real tensors that a readout or a layer gave, which are not made pairs again."""

    def intercept(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if function is suspended:
            return _call(*args, **kwargs)
        if is_declared(function):  # one of pairnn's, which knows the view
            if function.meanings.is_method:
                return self.call_layer(function, function.meanings, args[0], args[1:], kwargs)
            args, kwargs = map_tensors(usable, (args, kwargs))
            return function(*args, **kwargs)
        if _holds_view(args) or (kwargs and _holds_view(kwargs.values())):
            result = self._on_views(function, args, kwargs)
        else:
            result = function(*args, **kwargs)
            if RULES.get(function) is moves:
                _note_real_views(function, args, kwargs, result)
        is_new = isinstance(result, Tensor) and not (args and result is args[0])
        if is_new and not isinstance(result, Complex) and (current := ledger.get()):
            current.made.add(id(result))
        return result

    def _on_views(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        def known(x: Tensor) -> Tensor:
            return usable(x) if is_doubtful(x := latest(x)) and _reads(function) else x

        args, kwargs = map_tensors(known, (args, kwargs))
        args = (kwargs.pop("input"),) if not args and "input" in kwargs else args
        target = kwargs.pop("out", None)
        if kwargs.pop("inplace", False) or (function in IN_PLACE and function not in self.rules):
            function, target = IN_PLACE.get(function, function), args[0]
        rearranges = RULES.get(function) is moves
        if target is not None and not rearranges:
            old = before_write(target)
            args = tuple(old if x is target else x for x in args)
        result = self._apply(function, args, kwargs)
        if target is None:
            if function is not Tensor.contiguous and not rearranges:
                follow_order(args, result)
            return result
        target = (rearrange if rearranges else overwrite)(target, result)
        self.squares.written(target, result)
        return target

    def _apply(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        owner = getattr(function, "__self__", None)
        key = owner if isinstance(owner, FunctionMeta) else function
        if key in self.rules:
            return on_pairs(self.rules[key], *args, **kwargs)
        if key in RULES:
            return self.squares.apply(RULES[key], function, args, kwargs)
        if key is not function and sum(map(_is_number, leaves(args))) == 1:
            return _own_backward(function, args, kwargs)
        on_missing_rule.get(_refuse)(name_of(key))
        return on_pairs(lambda result: result, of_real_part(function, *args, **kwargs))

    def pair(self, x: Tensor) -> Tensor:
        """`x` as it is outside."""
        return x if id(x) in self.finished else as_pair(usable(x))

    def inside(self, x: Tensor, is_pair: bool) -> Tensor:
        """A tensor from outside, as the model's code sees it."""
        if is_pair and x.is_floating_point() and has_pair_axis(x):
            return view_of(x)
        return self.finished.setdefault(id(x), x)

    def call_layer(
        self, function: Any, meanings: Any, layer: Any, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """Call a layer, or its unbound `forward`, whose signature says which tensors are real."""
        own, tensors = (() if function is layer else (layer,)), leaves((args, kwargs))
        if len(args) == 1 and not kwargs and isinstance(z := args[0], Complex):  # the usual call
            given = {id(z): usable(z).stored}
        else:
            real = set(map(id, real_arguments(meanings, (layer, *args), kwargs)))
            given = {id(x): x if id(x) in real else self.pair(x) for x in tensors}  # `q is k` holds
        views = {id(given[id(x)]): latest(x) for x in tensors}
        pairs, named = map_tensors(lambda x: given[id(x)], (args, kwargs))
        result = function(*own, *pairs, **named)
        real = set(map(id, real_results(meanings, (layer, *args), kwargs, result)))
        return map_tensors(
            lambda x: views[id(x)] if id(x) in views else self.inside(x, id(x) not in real), result
        )


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _is_number(x: Tensor) -> bool:
    return isinstance(x, Complex) or is_float(x)


def _own_backward(apply: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """An `autograd.Function` of one tensor acts on each part, so that its backward pass holds."""

    def call(take: Callable[[Tensor], Tensor]) -> Tensor:
        return apply(*[take(x.stored) if isinstance(x, Complex) else x for x in args], **kwargs)

    re, im = (call(lambda x, i=i: x[..., i].clone()) for i in (0, 1))  # type: ignore[misc]
    return view_of(torch.stack((re, im - call(lambda x: torch.zeros_like(x[..., 0]))), -1))


def is_lifting() -> bool:
    return isinstance(current_mode(), Lifting)


def suspended(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Make a call to which no rule applies."""
    if is_lifting():
        return handle_torch_function(suspended, (), function, *args, **kwargs)
    return function(*args, **kwargs)


def _refuse(name: str) -> None:
    raise ConversionError(
        f"The converted model has no rule for {name} of complex values. Give complexify one with "
        "`rules=` (see docs/convert.md)."
    )
