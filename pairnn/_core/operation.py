"""The decorators that make a function a pairnn operation, or the `forward` of a layer."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from inspect import Parameter
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, fx
from torch.overrides import handle_torch_function

from .arguments import check_for
from .conjugates import Copy, is_copy
from .interception import listening, open_blocks
from .layout import as_native
from .paths import is_eager
from .precision import widen
from .signatures import Meanings
from .trees import leaves, map_tensors
from .types import Holds, Pair
from .view import Complex, is_complex, pair_of, view_of

P = ParamSpec("P")
R = TypeVar("R")

_PLAIN = (Tensor, torch.nn.Parameter)
_NO_TENSORS = (int, type(None), float, bool, str)


def _unusual(values: Any) -> Any:
    """The first fx proxy or complex tensor among these values, if there is one."""
    for value in values:
        if type(value) in _PLAIN:
            if value.is_complex():
                return value
        elif type(value) not in _NO_TENSORS:
            found = _unusual(value) if isinstance(value, (list, tuple)) else value
            if found is not None and (isinstance(found, fx.Proxy) or is_complex(found)):
                return found
    return None


def _through_pairs(function: Callable[..., Any], meanings: Meanings, args: Any, kwargs: Any) -> Any:
    """Call `function` with a pair for each complex tensor, and return the kind that was given."""
    given: list[tuple[Tensor, Pair]] = []
    copies: list[Copy] = []

    def unwrap(x: Tensor) -> Tensor:
        if not is_complex(x):
            return x
        pair = pair_of(x)
        if not given and _is_conjugate(x):
            copies.append(Copy(pair))
            pair = copies[0].values
        given.append((x, pair))
        return pair

    def wrap(x: Pair) -> Tensor:
        is_view = any(isinstance(z, Complex) for z, _ in given)
        return view_of(x) if is_view else as_native(widen(x))

    pairs = meanings.pairs(args, kwargs)
    positional, named = meanings.map_arguments(unwrap, pairs, args, kwargs)
    result = function(*positional, **named)
    if not given:
        return result
    first, pair = given[0]
    if copies:  # no write to the pair of a lazy conjugate reaches the caller's memory by itself
        name, results = function.__name__, leaves(result)
        if copies[0].was_written():
            with torch.set_grad_enabled(torch.is_grad_enabled() and not name.endswith("_")):
                return first.copy_(wrap(pair))
        if name in ("real", "imag"):
            return getattr(first, name)
        if result is pair:
            return first
        moved = meanings.result is Holds.PAIRS and not meanings.is_layer and len(given) == 1
        if moved and is_eager(pair) and not any(is_copy(x, pair) for x in results):
            args, kwargs = map_tensors(lambda x: x.conj() if x is first else x, (args, kwargs))
            return map_tensors(torch.conj, _through_pairs(function, meanings, args, kwargs))
    return meanings.map_result(wrap, pairs, result, pair)


def _is_conjugate(z: Tensor) -> bool:
    if torch.compiler.is_dynamo_compiling():
        return False
    return z.conjugated if isinstance(z, Complex) else z.is_conj()


def _as_wrapper(call: Callable[..., Any], function: Callable[P, R]) -> Callable[P, R]:
    # torch.compile caches by code object: with a shared one, all operations would share one limit.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call)


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """Check arguments by their annotations, take complex tensors for pairs, and be a single step.

    Each `Pair` and `RealTensor` in an annotation is enforced, so the body can trust it. The call is
    one node to `torch.fx`, so the body can branch on shapes, and one call to an `Interceptor`.

    Other torch function modes are not handed the call, since that would suspend them inside it:
    among them are `torch.device(...)` and those that `torch.export` depends on.
    """
    op, meanings = function.__name__.lstrip("_"), Meanings(function)
    checks = tuple(
        (sys.maxsize if p.kind is p.KEYWORD_ONLY else position, name, check)
        for position, (name, p) in enumerate(meanings.parameters.items())
        if (check := check_for(meanings.hints.get(name)))
    )
    for _, name, _ in checks:
        if meanings.parameters[name].kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            raise TypeError(f"{op}: only an argument that has a name can be checked, not `{name}`.")

    def checked(*args: Any, **kwargs: Any) -> Any:
        for position, name, check in checks:
            if position < len(args):
                check(op, name, args[position])
            elif name in kwargs:
                check(op, name, kwargs[name])
        return function(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        if open_blocks and listening():
            return handle_torch_function(call, (), *args, **kwargs)
        found = _unusual((*args, *kwargs.values()) if kwargs else args)
        if found is None:
            return checked(*args, **kwargs)
        if isinstance(found, fx.Proxy):
            return found.tracer.create_proxy("call_function", call, args, kwargs)
        return _through_pairs(checked, meanings, args, kwargs)

    _as_wrapper(checked, function)
    _as_wrapper(call, function).meanings = meanings  # type: ignore[attr-defined]
    return call


def takes_complex(function: Callable[P, R]) -> Callable[P, R]:
    """Take complex tensors for pairs, as an `operation` does, but be no step of its own.

    For the `forward` of a layer, and for functions that check their own arguments.
    """
    meanings = Meanings(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        if open_blocks and any(not mode.enters_layers for mode in listening()):
            return handle_torch_function(call, (), *args, **kwargs)
        if isinstance(_unusual((*args, *kwargs.values()) if kwargs else args), Tensor):
            return _through_pairs(function, meanings, args, kwargs)
        return function(*args, **kwargs)

    _as_wrapper(call, function).meanings = meanings  # type: ignore[attr-defined]
    return call


def leaf(forward: Callable[P, R]) -> Callable[P, R]:
    """Keep a module whole under `torch.fx`, as torch's own are, so that `eval()` still reaches it.

    For the `forward` of a module that reads `self.training` or updates a buffer.
    """

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        proxy = _unusual((*args, *kwargs.values()))
        if isinstance(proxy, fx.Proxy) and isinstance(proxy.tracer, fx.Tracer):
            path = proxy.tracer.path_of_module(self)
            if path:
                return proxy.tracer.create_proxy("call_module", path, args, kwargs)
        return forward(self, *args, **kwargs)

    return _as_wrapper(call, forward)
