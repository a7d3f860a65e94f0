"""The decorator that makes a function a pairnn operation."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from numbers import Number
from typing import Any, ParamSpec, TypeVar

import torch
from torch import fx

from .checks import check_pair, check_real

P = ParamSpec("P")
R = TypeVar("R")
Check = Callable[[str, str, Any], None]

observers: list[Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]] = []
"""The last of these, if any, is handed `(function, args, kwargs)` and makes the call itself."""


def _unless(exempt: tuple[type, ...], check: Check) -> Check:
    def check_other(op: str, name: str, value: object) -> None:
        if isinstance(value, torch.Tensor) or not isinstance(value, exempt):  # the quick test first
            check(op, name, value)

    return check_other


def _check_pairs(op: str, name: str, values: object) -> None:
    if not isinstance(values, (list, tuple)):
        raise TypeError(
            f"{op}: `{name}` must be a list or tuple of pair tensors, "
            f"but got {type(values).__name__}."
        )
    for index, value in enumerate(values):
        check_pair(op, f"{name}[{index}]", value)


_NUMBERS = (Number, torch.SymInt, torch.SymFloat)
_CHECKS: dict[str, Check] = {
    "Pair": check_pair,
    "Pair | None": _unless((type(None),), check_pair),
    "Pair | Scalar": _unless(_NUMBERS, check_pair),
    "Sequence[Pair]": _check_pairs,
    "RealTensor": check_real,
    "RealTensor | None": _unless((type(None),), check_real),
    "RealTensor | float": _unless(_NUMBERS, check_real),
}


_NEVER_PROXIES = (torch.Tensor, torch.nn.Parameter, int, type(None))


def _find_proxy(values: Any) -> fx.Proxy | None:
    for value in values:
        if type(value) not in _NEVER_PROXIES:
            found = _find_proxy(value) if isinstance(value, (list, tuple)) else value
            if isinstance(found, fx.Proxy):
                return found
    return None


def _as_wrapper(call: Callable[..., Any], function: Callable[P, R]) -> Callable[P, R]:
    # torch.compile caches by code object: with a shared one, all operations would share one limit.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call)


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """Check arguments by their annotations, and be one step to `torch.fx` and to `audit`.

    The annotations in `_CHECKS` are enforced, so the body can trust its pair tensors. Being a
    single node under `torch.fx.symbolic_trace`, it can also branch on shapes.

    `__torch_function__` would serve fx too, but it suspends every active mode inside the call,
    among them `torch.device(...)` and those that `torch.export` depends on.
    """
    op = function.__name__.lstrip("_")
    checks = tuple(
        (
            position if p.kind is p.POSITIONAL_OR_KEYWORD else sys.maxsize,
            p.name,
            _CHECKS[p.annotation],
        )
        for position, p in enumerate(inspect.signature(function).parameters.values())
        if p.annotation in _CHECKS and p.kind is not p.VAR_POSITIONAL
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        proxy = _find_proxy((*args, *kwargs.values()) if kwargs else args)
        if proxy is not None:
            return proxy.tracer.create_proxy("call_function", call, args, kwargs)
        for position, name, check in checks:
            if position < len(args):
                check(op, name, args[position])
            elif name in kwargs:
                check(op, name, kwargs[name])
        if observers:
            return observers[-1](function, args, kwargs)
        return function(*args, **kwargs)

    return _as_wrapper(call, function)


def leaf(forward: Callable[P, R]) -> Callable[P, R]:
    """Keep a module whole under `torch.fx`, as torch's own are, so that `eval()` still reaches it.

    For the `forward` of a module that reads `self.training` or updates a buffer.
    """

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        proxy = _find_proxy((*args, *kwargs.values()))
        if proxy is not None and isinstance(proxy.tracer, fx.Tracer):
            path = proxy.tracer.path_of_module(self)
            if path:
                return proxy.tracer.create_proxy("call_module", path, args, kwargs)
        return forward(self, *args, **kwargs)

    return _as_wrapper(call, forward)
