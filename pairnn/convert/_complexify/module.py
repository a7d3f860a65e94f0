"""The modules of a model that `complexify` made.

A layer that has a rule is swapped for pairnn's. Any other module is a copy of the original, whose
own code runs under `Lifting`. To that code, a swapped layer still looks like the original.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..._core.operation import leaf
from ..._core.precision import widen
from ..._core.private import CALL_WITH_HOOKS, COMPILED_CALL, HOOKS
from ..._core.trees import leaves, map_held, map_leaves
from ..._core.view import pair_of, view_of
from ..._tensor import boundary, modulus
from ..._view.operands import write
from ..._view.routing import current_mode
from ...nn._base import Layer
from .._runtime.boundary import Crossing
from .._runtime.declared import (
    Kind,
    Shapes,
    by_name,
    by_rank,
    gained_pair_axis,
    look_up,
    note,
    note_stored,
    ranks,
    undeclared,
)
from .._runtime.module import Converted, entering
from .._runtime.record import Record, record_of
from .mode import Lifting, is_lifting, suspended
from .promotion import latest
from .results import lent
from .rules.functions import as_pair, is_float
from .stand_in import StandIn, actual, call_outside
from .state import check_loadable, keeping_state, restore_views, statistics_of, views_in
from .writes import input_view, usable, was_written

READOUTS = {"real": boundary.real, "abs": modulus.abs, None: None}
RESULT = "return"
"""The path under which a module's example holds its results."""

noting: ContextVar[dict[nn.Module, Shapes] | None] = ContextVar("noting", default=None)
"""If set, it is filled with what each module's methods are given."""
_reads_out_later: ContextVar[nn.Module | None] = ContextVar("reads_out_later", default=None)


class _LayerInside(StandIn):
    __slots__ = ()

    def register_forward_hook(self, hook: Any, **options: Any) -> Any:
        return self._layer.register_forward_hook(OwnHook(hook), **options)


def _seen(value: Any, ranks: set[int] | None = None) -> Any:
    is_layer = isinstance(value, nn.Module) and not isinstance(value, (Complexified, StandIn))
    return _LayerInside(value, ranks or set(), _seen) if is_layer else value


class _Children(dict[str, Any]):
    """Stands in for a module's dict of submodules. A layer that the model makes is converted."""

    def __init__(self, modules: Any = (), ranks: Any = ()) -> None:
        super().__init__(modules)
        self.ranks: dict[str, set[int]] = dict(ranks)
        """For each child that has been replaced, those of its results on the example."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return _seen(value, self.ranks.get(name)) if is_lifting() else value

    def __setitem__(self, name: str, value: Any) -> None:
        mode, old = current_mode(), super().get(name)
        if isinstance(mode, Lifting) and value is not None and not _is_converted(value):
            value = suspended(mode.record.lift, value)  # type: ignore[arg-type]
        if old is not None and (record := record_of(old)) and record.example:
            results = [seen for path, seen in record.example.items() if path.startswith(RESULT)]
            self.ranks[name] = set().union(*map(ranks, results))
        super().__setitem__(name, actual(value))

    def values(self) -> Any:
        return [self[name] for name in self] if is_lifting() else super().values()

    def items(self) -> Any:
        return list(zip(self, self.values(), strict=True)) if is_lifting() else super().items()

    def copy(self) -> _Children:
        return _Children(super().items(), self.ranks)

    def __reduce__(self) -> Any:
        return _Children, (list(super().items()), self.ranks)


def _is_converted(module: nn.Module) -> bool:
    return isinstance(module, (Layer, StandIn))


class _Entry(Crossing):
    """A call of some of the real code of a module. If `lifts`, real results leave as pairs too."""

    mode: Lifting

    def __init__(self, module: nn.Module, method: str, lifts: bool) -> None:
        record = record_of(module) or Record(type(module))
        super().__init__(f"{type(module).__name__}.{method}", method, Lifting(record))
        self.example = record.example if isinstance(module, Complexified) else None
        self.lifts, self.lent = lifts, lent.get()

    def kinds(self, tensors: list[tuple[str, Tensor]]) -> list[Kind]:
        floats, example = [(path, x) for path, x in tensors if is_float(x)], self.example
        if example is None:
            kinds = [Kind.PAIR] * len(floats)
        elif any(path.startswith(f"{self.method}.") for path in example):
            seen = [look_up(example, path) for path, _ in floats]
            kinds = [by_rank(x, ranks(s), ranks(s)) for (_, x), s in zip(floats, seen, strict=True)]
            # A call on real tensors alone, whose first has a new last axis of 2, has more likely
            # left out the batch axis of a pair.
            if set(kinds) == {Kind.REAL} and not any(x.is_complex() for _, x in tensors):
                first = tensors[0][1]
                if first is floats[0][1] and first.ndim > 1 and gained_pair_axis(first, seen[0]):
                    kinds[0] = Kind.UNDECLARED
        else:
            kinds = [self._unseen(example, i, *item) for i, item in enumerate(floats)]
        return [self._lent(x) or kind for (_, x), kind in zip(floats, kinds, strict=True)]

    def _unseen(self, example: Shapes, index: int, path: str, x: Tensor) -> Kind:
        """In a method that the example did not run, the first float tensor is a pair.

        The side inputs of `forward` lend their ranks to the arguments that have their names.
        """
        namesake = "forward" + path.removeprefix(self.method)
        is_main = namesake == next((key for key in example if key.startswith("forward.")), None)
        if (seen := look_up(example, namesake)) and not is_main:
            return by_rank(x, ranks(seen), ranks(seen))
        return undeclared(x) if index else Kind.PAIR

    def _lent(self, x: Tensor) -> Kind | None:
        if not self.lent or id(x) not in self.lent:
            return None
        return Kind.REAL if self.lent[id(x)][1] is x else Kind.PAIR

    def view(self, x: Tensor) -> Tensor:
        if self._lent(x) is Kind.PAIR:
            return self.lent[id(x)][1]  # type: ignore[index]
        return input_view(pair_of(x) if x.is_complex() else x)

    def returned(self, x: Tensor) -> Tensor:
        result = super().returned(x := usable(x))
        if self.lent is not None and is_float(result):
            self.lent[id(result)] = result, x
        return result

    def leave(self, result: Any) -> Any:
        def lifted(x: Tensor) -> Tensor:
            is_real = is_float(x := latest(x)) and id(x) not in self.mode.finished
            return view_of(as_pair(x)) if self.lifts and is_real else x

        if isinstance(result, (nn.Module, tuple, list)) and leaves(result, StandIn):
            result = map_leaves(actual, result)
        self._write_back()
        return super().leave(map_held(lifted, result))

    def _write_back(self) -> None:
        """What the model wrote to its arguments reaches the caller's tensors."""
        for z in self.inside.values():
            x = self.given[id(z)]
            base = x if x._base is None else x._base
            learns = base.is_leaf and base.requires_grad and torch.is_grad_enabled()
            if not self._lent(x) and was_written(z) and not learns:  # type: ignore[arg-type]
                write(x if x.is_complex() else view_of(x), z)


def _enter(module: Any, name: str, function: Any, args: Any, kwargs: Any, lifts: bool) -> Any:
    """Call some of the real code of `module`, from inside the model or from outside."""
    signature = module.forward if name in ("forward", "call") else function

    def call(*args: Any, **kwargs: Any) -> Any:
        if not name or (shapes := noting.get()) is None:
            return function(*args, **kwargs)
        arguments = by_name(signature, args, kwargs)
        note(shapes.setdefault(module, {}), name, arguments)
        result = function(*args, **kwargs)
        note_stored(shapes[module], name, arguments)
        return result

    if is_lifting():
        return call(*args, **kwargs)
    with keeping_state(module):
        return _Entry(module, name or "hook", lifts).run(call, args, kwargs, signature)


class OwnHook:
    """A hook that is part of the real model, and so is written for real tensors."""

    def __init__(self, hook: Callable[..., Any], name: str = "", is_after: bool = False) -> None:
        self.hook, self.name, self.is_after = hook, name, is_after

    def __call__(self, module: nn.Module, *args: Any) -> Any:
        record = record_of(module)
        readout = record.readout if record and self.is_after and not is_lifting() else None

        def call(*args: Any) -> Any:
            return read_out(readout, self.hook(module, *args))

        return _enter(module, self.name, call, args, {}, True)


def entry_name(module: nn.Module) -> str:
    """The path of a call's arguments in the example. A hook may hand `forward` other ones."""
    hooks = module._forward_pre_hooks.values()
    has_hooks = any(getattr(hook, "name", True) for hook in hooks)
    return "call" if has_hooks or _has_own_call(module) else "forward"


def _has_own_call(module: nn.Module) -> bool:
    kind = module._made_from[0] if isinstance(module, Converted) else type(module)
    return kind.__call__ is not nn.Module.__call__


def _hooks(module: nn.Module) -> list[Any]:
    return [hook for name in HOOKS for hook in getattr(module, name).values()]


def own_hooks(module: nn.Module, are_named: bool = True) -> None:
    """Make the forward hooks that `module` has part of its real code."""
    for kind, hooks in (("after", module._forward_hooks), ("before", module._forward_pre_hooks)):
        for index, (key, hook) in enumerate(hooks.items()):
            if type(hook) is not OwnHook:
                hooks[key] = OwnHook(hook, f"hook {kind} {index}" * are_named, kind == "after")


def read_out(readout: str | None, output: Any) -> Any:
    """The real result for each pair or view in `output`."""
    if (function := READOUTS[readout]) is None:
        return output
    mode = current_mode()

    def read(x: Tensor) -> Tensor:
        if not isinstance(mode, Lifting):
            return function(x) if is_float(x) else x
        if id(x) in mode.finished or not is_float(pair := as_pair(usable(x))):
            return x
        result = function(pair)
        return mode.finished.setdefault(id(result), result)

    return suspended(map_held, read, output)


class _WithViews(NamedTuple):
    """A module's state, and which of its complex attributes are views."""

    state: Any
    views: list[Tensor]


class Complexified(Converted, Layer):
    """A module whose code was written for real tensors. It takes and returns pairs."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:  # as when a Sequential is sliced
        super().__init__(*args, **kwargs)
        self._modules, own = self._modules, self._conversion
        for part in self.modules():
            if (record := record_of(part)) and record.lift:
                own.rules, own.edition, own.lift = record.rules, record.edition, record.lift
                break

    def __getstate__(self) -> Any:
        state, views = super().__getstate__(), views_in(self)
        return _WithViews(state, views) if views else state

    def __setstate__(self, state: Any) -> None:
        state, views = state if isinstance(state, _WithViews) else (state, [])
        super().__setstate__(state)
        if views:
            restore_views(self, views)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_modules":  # containers renumber their children
            value = _Children({key: actual(child) for key, child in value.items()})
        elif name in statistics_of(self) and isinstance(value, Tensor) and not is_lifting():
            value = value if value.is_complex() else widen(value)
        super().__setattr__(name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hooks = _hooks(self)
        if _has_own_call(self) or (hooks and all(type(hook) is OwnHook for hook in hooks)):
            return self._call_with_hooks(*args, **kwargs)
        if hooks and isinstance(mode := current_mode(), Lifting):
            return suspended(call_outside, mode, super().__call__, args, kwargs)
        return super().__call__(*args, **kwargs)

    @entering
    def _call_with_hooks(self, *args: Any, **kwargs: Any) -> Any:
        token = _reads_out_later.set(self)
        try:
            output = super().__call__(*args, **kwargs)
        finally:
            _reads_out_later.reset(token)
        return read_out(self._conversion.readout, output)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Dynamo cannot begin inside real code, so a call from there stays in eager mode."""
        super().compile(*args, **kwargs)
        compiled, eager = getattr(self, COMPILED_CALL), getattr(self, CALL_WITH_HOOKS)

        def call(*args: Any, **kwargs: Any) -> Any:
            is_inside = not torch.compiler.is_dynamo_compiling() and is_lifting()
            return (eager if is_inside else compiled)(*args, **kwargs)

        setattr(self, COMPILED_CALL, call)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        statistics = [dict.get(self._buffers, name) for name in statistics_of(self)]

        def cast(x: Tensor) -> Tensor:
            new = fn(x)
            is_too_narrow = new.element_size() < 4 and any(x is kept for kept in statistics)
            return x.to(new.device, torch.float32) if is_too_narrow else new

        return suspended(super()._apply, cast if statistics else fn, recurse)

    def register_forward_hook(self, hook: Any, **options: Any) -> Any:
        return super().register_forward_hook(OwnHook(hook) if is_lifting() else hook, **options)

    def register_forward_pre_hook(self, hook: Any, **options: Any) -> Any:
        return super().register_forward_pre_hook(OwnHook(hook) if is_lifting() else hook, **options)

    def _load_from_state_dict(self: Any, state: Any, prefix: str, metadata: Any, *rest: Any) -> Any:
        if self._conversion.is_root:
            check_loadable(self, state, prefix)
        for name, x in self.named_parameters(recurse=False):
            is_real = name not in getattr(self._parameters, "pairs", ())
            # A position bias may be stored as a pair, whose imaginary part has no effect.
            if is_real and getattr(state.get(prefix + name), "shape", None) == (*x.shape, 2):
                state[prefix + name] = state[prefix + name][..., 0]
        # A plain dict has no version, which the original's loader may take for an old one.
        super()._load_from_state_dict(state, prefix, {"version": self._version} | metadata, *rest)

    @staticmethod
    def _entry_points(original: Any, has_hooks: bool) -> dict[str, Any]:
        @functools.wraps(original.forward)
        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            record = self._conversion
            output = (record.forward or MethodType(original.forward, self))(*args, **kwargs)
            if record.readout is None or _reads_out_later.get() is self:
                return output
            return read_out(record.readout, output)

        def below_own_call(self: Any, *args: Any, **kwargs: Any) -> Any:
            """The author's `__call__` is real code. The hooks that a user added work on pairs."""
            call, mode = MethodType(getattr(original, CALL_WITH_HOOKS), self), current_mode()
            if isinstance(mode, Lifting) and any(type(x) is not OwnHook for x in _hooks(self)):
                return suspended(call_outside, mode, call, args, kwargs)
            return call(*args, **kwargs)

        forward.__name__ = "forward"
        own = {"forward": leaf(entering(forward)), "extra_repr": original.extra_repr}
        if original.__call__ is not nn.Module.__call__:
            own[CALL_WITH_HOOKS] = below_own_call
        return Converted._entry_points(original, has_hooks) | own

    def _run_method(self, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        is_call = method.__name__ in ("forward", "_call_with_hooks")
        name = entry_name(self) if method.__name__ == "_call_with_hooks" else method.__name__
        return _enter(self, name, MethodType(method, self), args, kwargs, is_call)
