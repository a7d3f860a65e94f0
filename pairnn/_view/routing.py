"""Carrying out a torch call on complex values: by our rule, by torch's kernel, or not at all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.layout import as_native
from .._core.paths import is_onnx_export, is_real_only
from .._core.precision import widen
from .._core.signatures import is_declared
from .._core.trees import map_tensors
from .._core.view import Complex, is_complex, pair_of
from .._intercept import Interceptor, listening, name_of
from .operands import become, viewed, write

Rule = Callable[..., Any]

RULES: dict[Any, Rule] = {}
"""By torch function. A rule takes its arguments. It may decline by returning `NotImplemented`, or
by raising `Declined`. Any other error reaches the caller, so that a broken rule shows."""

MAKERS: set[Any] = set()
"""The functions whose rules also apply to real arguments, since they can make a complex tensor."""

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_INITIALISERS = [x for x in vars(torch.nn.init).values() if callable(x)]
_NOTHING_COMPLEX = (int, float, bool, type(None), slice, str)


class Declined(Exception):
    """The call is not for this rule. Its cause is raised where torch's kernel cannot be used."""


class OnPairs(Interceptor):
    """In its block, whatever would make a complex tensor makes a `Complex`."""

    enters_functions = True
    """Whether it sees the calls inside an `autograd.Function`, in place of `apply` as a whole."""

    def intercept(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return route(function, args, kwargs)


def current_mode() -> OnPairs | None:
    """The `OnPairs` that would be handed a call made now."""
    for mode in reversed(listening()):
        if isinstance(mode, OnPairs):
            return mode
    return None


def is_on_pairs() -> bool:
    return current_mode() is not None


def holds_complex(values: Any) -> bool:
    """Whether a complex tensor, number or dtype is among these values."""
    for value in values:
        if isinstance(value, Complex):
            return True
        if type(value) in _NOTHING_COMPLEX:
            continue
        if isinstance(value, (list, tuple)):
            found = holds_complex(value)
        elif isinstance(value, torch.dtype):
            found = value.is_complex
        else:
            found = is_complex(value) or isinstance(value, (complex, np.complexfloating))
        if found:
            return True
    return False


def route(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    involved = holds_complex(args) or (bool(kwargs) and holds_complex(kwargs.values()))
    rule = RULES.get(function) if involved or function in MAKERS else None
    if rule is None and is_declared(function):  # one of pairnn's, which knows the view
        args, kwargs = map_tensors(viewed, (args, kwargs)) if involved else (args, kwargs)
        return function(*args, **kwargs)
    if kwargs.get("out") is not None and (involved or rule is not None):
        return _into(function, args, **kwargs)
    cause = None
    if rule is not None:
        named = kwargs and {_NUMPY_NAMES.get(k, k): x for k, x in kwargs.items() if k != "out"}
        try:
            result = rule(*args, **named)
        except Declined as declined:
            cause, result = declined.__cause__, NotImplemented
        if result is not NotImplemented:
            return result
    if involved:
        _check_kernels_allowed(function, cause)
        return natively(function, *args, **kwargs)
    result = function(*args, **kwargs)
    if type(result) is Tensor and result.is_complex():
        _check_kernels_allowed(function, cause)
        return viewed(result)
    return result


def _check_kernels_allowed(function: Callable[..., Any], cause: BaseException | None) -> None:
    if not is_real_only() and not is_onnx_export():
        return
    if cause is not None:
        raise cause
    raise RuntimeError(
        f"{name_of(function)}: pairnn has no rule for this call in real operations, and torch's "
        f"complex kernels cannot be used {'inside real_only' if is_real_only() else 'in ONNX'}. "
        "Write this step with other operations; docs/native.md lists those that need a kernel."
    )


def natively(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call torch's complex kernel, through views of the same memory."""

    def native(x: Tensor) -> Tensor:
        return as_native(widen(pair_of(x))) if isinstance(x, Complex) else x

    name, first = name_of(function), next(iter((*args, *kwargs.values())), None)
    changes = name in ("__setitem__", "__set__") or (name[-1] == "_" and name[-2] != "_")
    if not (changes or kwargs.get("inplace")) or not isinstance(first, Complex):
        given, named = map_tensors(native, (args, kwargs))
        return map_tensors(viewed, function(*given, **named))
    # The native tensor may be a copy, so the change is made on one and written back.
    with torch.set_grad_enabled(torch.is_grad_enabled() and function not in _INITIALISERS):
        changed = native(first).clone()
        given, named = map_tensors(lambda x: changed if x is first else native(x), (args, kwargs))
        result = function(*given, **named)
        write(first, changed) if changed.shape == first.shape else become(first, viewed(changed))
    return first if result is changed else result


def _into(function: Callable[..., Any], args: Any, /, out: Any, **kwargs: Any) -> Any:
    """`function(..., out=out)`."""
    results = route(function, args, kwargs)
    several = isinstance(out, (tuple, list))
    for target, value in zip(out, results, strict=True) if several else [(out, results)]:
        write(target if target.shape == value.shape else target.resize_(value.shape), value)
    return out
