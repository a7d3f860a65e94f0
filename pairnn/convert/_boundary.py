"""The modules of a model that `from_native` made: pairs outside, complex code inside.

Such a module is a copy of the original, of a subclass of its class. Its complex parameters and
buffers are stored as pairs, and are seen as `Complex` views only while the model runs.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from .._core.checks import check_pair
from .._core.layout import as_native
from .._core.precision import widen
from .._core.trees import held, map_held
from .._core.view import Complex, is_complex, view_of
from .._tensor.boundary import from_complex
from .._view.bridges import running
from .._view.operands import viewed
from .._view.routing import is_on_pairs
from ..nn.utils._probe import could_be_pair

Kinds: TypeAlias = dict[str, list[bool]]
"""For each argument of a call, by name, whether each of its tensors is complex."""


class Views(dict[str, Any]):
    """Stands in for a module's dict of parameters, or of buffers. `names` are the complex ones."""

    def __init__(self, tensors: Any = (), names: Iterable[str] = ()) -> None:
        super().__init__(tensors)
        self.names = set(names)

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        seen_as_complex = name in self.names and value is not None and is_on_pairs()
        return view_of(value) if seen_as_complex else value

    def __setitem__(self, name: str, value: Any) -> None:
        if is_complex(value) and is_on_pairs():
            self.names.add(name)
            value = from_complex(value)
        elif not isinstance(value, nn.Parameter) and is_on_pairs():  # FSDP swaps in whole pairs
            self.names.discard(name)
        super().__setitem__(name, value)

    def items(self) -> Any:
        return [(name, self[name]) for name in self] if is_on_pairs() else super().items()

    def copy(self) -> Views:
        return Views(dict.items(self), self.names)

    def __reduce__(self) -> Any:
        return Views, (list(dict.items(self)), self.names)


def complex_names(module: nn.Module) -> list[str]:
    """Those of the module's own parameters and buffers that stand for complex ones."""
    stores = module._parameters, module._buffers
    return [name for store in stores if isinstance(store, Views) for name in store.names]


def load_native(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook that lets `load_state_dict` take the original's complex tensors."""
    for name in complex_names(module):
        if is_complex(state.get(prefix + name)):
            state[prefix + name] = from_complex(state[prefix + name])


def by_name(method: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a method under their names, or where they have none, their positions."""
    code = inspect.unwrap(method).__code__
    names = code.co_varnames[1 : code.co_argcount]
    return {names[i] if i < len(names) else str(i): x for i, x in enumerate(args)} | kwargs


def _as_view(op: str, name: str, x: Tensor, is_pair: bool | None) -> Tensor:
    if is_pair:
        check_pair(op, name, x)
    elif is_pair is None and could_be_pair(x):
        raise ValueError(
            f"{op}: `{name}` has shape {tuple(x.shape)} and may be real or a pair, and the example "
            "given to from_native did not show which. Put it in the example, or for a pair pass "
            "pairnn.as_complex of it."
        )
    return view_of(x) if is_pair else x


def _viewed_argument(op: str, name: str, value: Any, flags: list[bool] | None) -> Any:
    """One argument, with a view for each pair. A list may have another length than the example."""
    tensors = held(value)
    meant: list[bool | None] = list(flags or ())
    if len(meant) != len(tensors):
        meant = [meant[0] if len(set(meant)) == 1 else None] * len(tensors)
    marks = iter(meant)

    def convert(x: Tensor) -> Tensor:
        is_pair = next(marks)
        if x.is_floating_point():
            return _as_view(op, name, x, is_pair)
        if is_pair and not x.is_complex():
            check_pair(op, name, x)
        return viewed(x)

    return map_held(convert, value)


def run(module: Converted, method: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call one of the original's methods from outside, and return the kind that was given."""
    given, arguments = (
        [x for x in held((args, kwargs)) if x.is_complex()],
        by_name(method, args, kwargs),
    )
    op = f"{type(module).__name__}.{method.__name__}"
    for name, value in arguments.items():
        flags = module.complex_inputs(method, name, value)
        arguments[name] = _viewed_argument(op, name, value, flags)
    with running():
        positional = list(arguments.values())[: len(args)]
        result = method(module, *positional, **{name: arguments[name] for name in kwargs})

    def returned(x: Tensor) -> Tensor:
        if not x.is_complex() or any(isinstance(z, Complex) for z in given):
            return viewed(x)
        pair = from_complex(viewed(x))
        return as_native(widen(pair)) if given else pair

    return map_held(returned, result)


class Converted:
    """What the class of a converted module adds to the original's."""

    _original: Any
    _kinds: Kinds | None = None
    """What `forward` was given in the example; None if there was no example."""
    _is_root = False

    def __init_subclass__(cls, **options: Any) -> None:
        """The original's own hook must not run: it may enter the subclass in a registry."""

    def complex_inputs(self, method: Any, name: str, value: Any) -> list[bool] | None:
        if method.__name__ not in ("forward", "__call__") and method is not self._original.forward:
            return None
        if self._kinds is not None:
            return self._kinds.get(name)
        # With no example, the model's inputs are complex. A part of it may also take real ones.
        return [x.is_floating_point() if self._is_root else could_be_pair(x) for x in held(value)]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (self._original,), self.__getstate__()


def _blank(original: Any) -> nn.Module:
    return object.__new__(converted_class(original))


def _from_outside(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Converted, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from ._compiled import run_compiled  # it imports Dynamo, which takes seconds

            return run_compiled(self, method, args, kwargs)
        if is_on_pairs():
            return method(self, *args, **kwargs)
        return run(self, method, args, kwargs)

    # torch.compile caches by code object: with a shared one, all models would share one limit.
    call.__code__ = call.__code__.replace(co_name=method.__name__)
    return functools.wraps(method)(call)


@functools.cache
def converted_class(original: Any) -> type[nn.Module]:
    """A subclass whose `forward`, and every other method that the author added, runs on pairs."""
    methods = {
        name: _from_outside(method)
        for name in dir(original)
        if inspect.isfunction(method := inspect.getattr_static(original, name))
        and (name == "forward" or not (name.startswith("_") or hasattr(nn.Module, name)))
        and (name == "forward" or not method.__module__.startswith("torch."))
    }
    details = {
        "_original": original,
        "__module__": original.__module__,
        "__doc__": original.__doc__,
    }
    return type(original)(original.__name__, (Converted, original), methods | details)
