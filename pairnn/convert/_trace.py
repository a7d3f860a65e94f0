"""The `torch.fx` graph of one module's own `forward`, with its children left whole.

A trace records one run, so whatever else that run depended on would be frozen without a word.
Everything of that kind that can be seen is refused here.
"""

from __future__ import annotations

import operator
import os
import random
import sys
import traceback
from collections import OrderedDict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, fx, nn

from ._errors import ConversionError, first_line
from ._program import is_static

_LIBRARIES = (f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")


def _line(frames: Iterable[tuple[Any, int]]) -> str:
    """The first of these frames that is outside torch and pairnn, as `file.py:12`."""
    for frame, number in frames:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return f"{os.path.basename(frame.f_code.co_filename)}:{number}"
    return ""


class _Proxy(fx.Proxy):
    """fx would record `x += y` as `x + y`, and lose the change to other names for `x`."""

    is_tensor_argument = False

    def _in_place(self, function: Callable[..., Any], other: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", function, (self, other), {})

    def __iadd__(self, other: Any) -> fx.Proxy:
        return self._in_place(operator.iadd, other)

    def __isub__(self, other: Any) -> fx.Proxy:
        return self._in_place(operator.isub, other)

    def __imul__(self, other: Any) -> fx.Proxy:
        return self._in_place(operator.imul, other)

    def __itruediv__(self, other: Any) -> fx.Proxy:
        return self._in_place(operator.itruediv, other)


def _isinstance(value: Any, kinds: Any, /, builtin: Any = isinstance) -> bool:
    """`isinstance` during a trace. A proxy is no tensor, so such a test would lose a branch."""
    if type(value) is _Proxy and issubclass(Tensor, kinds):
        caller: Any = sys._getframe(1)
        if caller.f_code is torch.is_tensor.__code__:
            caller = caller.f_back
        if not caller.f_code.co_filename.startswith(_LIBRARIES):
            if not value.is_tensor_argument:
                raise ConversionError("asks whether a computed value is a tensor")
            return True
    return builtin(value, kinds)


class _Tracer(fx.Tracer):
    """Its graphs have two placeholders, `args` and `kwargs`, and note each node's source line."""

    proxy_buffer_attributes = True
    trace_asserts = True

    def __init__(self, call: tuple[Any, Any], whole: tuple[Callable[..., Any], ...]) -> None:
        super().__init__(autowrap_functions=whole)
        self.call = call

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        try:
            path = self.path_of_module(m)
        except NameError:  # made on the spot, as in `nn.ReLU()(x)`
            return forward(*args, **kwargs)
        return self.create_proxy("call_module", path, args, kwargs)

    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        def spread(proxy: Any, value: Any) -> Any:
            if isinstance(value, (tuple, list)):
                items = [spread(proxy[i], item) for i, item in enumerate(value)]
                return (
                    type(value)(*items)
                    if hasattr(value, "_fields")
                    else (tuple(items) if isinstance(value, tuple) else items)
                )
            if isinstance(value, dict):
                return {key: spread(proxy[key], item) for key, item in value.items()}
            proxy.is_tensor_argument = isinstance(value, Tensor)
            return value if is_static(value) else proxy

        proxies = [self.create_proxy("placeholder", name, (), {}) for name in ("args", "kwargs")]
        args, kwargs = map(spread, proxies, self.call)
        return lambda: root_fn(self.root, *args, **kwargs), []

    def create_arg(self, a: Any) -> Any:
        if type(a) is OrderedDict:
            return self.create_node(
                "call_function", OrderedDict, (self.create_arg([*a.items()]),), {}
            )
        if isinstance(a, Tensor) and not any(a is x for x in state(self.root)):
            if a.requires_grad:
                raise ConversionError("uses a trainable tensor that is not one of its parameters")
            node = self.create_node("get_attr", "constant", (), {})
            node.meta["constant"] = a
            return node
        return super().create_arg(a)

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        if not torch.is_grad_enabled():
            raise ConversionError("turns gradients off, or has a backward pass of its own")
        node = super().create_node(*args, **kwargs)
        node.meta["line"] = _line(traceback.walk_stack(None))
        return node


def state(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _generators() -> tuple[Any, ...]:
    numpy_state: Any = np.random.get_state()
    seeds = torch.get_rng_state().numpy().tobytes(), numpy_state[1].tobytes(), numpy_state[2]
    return random.getstate(), *seeds


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {**vars(module), **dict(module.named_buffers(recurse=False))}


def _trace_once(module: nn.Module, tracer: _Tracer) -> fx.Graph:
    generators, before = _generators(), _attributes(module)
    try:
        with torch.enable_grad(), mock.patch("builtins.isinstance", _isinstance):
            graph = tracer.trace(module)
    except Exception as error:
        line = _line(reversed([*traceback.walk_tb(error.__traceback__)]))
        cause = first_line(error)
        if not isinstance(error, ConversionError):
            cause = f"cannot be traced: {cause}"
        raise ConversionError(cause + (f" ({line})" if line else "")) from error
    if _generators() != generators:
        raise ConversionError("draws random numbers that a trace would freeze")
    changed = [k for k, v in _attributes(module).items() if k not in before or before[k] is not v]
    if changed:
        raise ConversionError(f"assigns to self.{changed[0]} in its forward")
    return graph


def _same(first: fx.Graph, second: fx.Graph) -> bool:
    return str(first) == str(second) and all(
        torch.equal(a.meta["constant"], b.meta["constant"])
        for a, b in zip(first.nodes, second.nodes, strict=True)
        if "constant" in a.meta
    )


def trace(
    module: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    whole: tuple[Callable[..., Any], ...] = (),
) -> dict[tuple[bool, ...], fx.Graph]:
    """The graphs of a call, by the values of `module.training` that they hold for; eval first.

    The functions in `whole` stay single nodes. The module is left in eval mode.
    """
    graphs = {}
    try:
        for below in (True, False):
            for own in (True, False):
                for child in module.modules():
                    child.training = own if child is module else below
                graphs[own, below] = _trace_once(module, _Tracer((args, kwargs), whole))
    finally:
        for child in module.modules():
            child.training = False
    if not all(_same(graphs[own, True], graphs[own, False]) for own in (True, False)):
        raise ConversionError("reads `training` of a submodule; read self.training instead")
    if _same(graphs[False, False], graphs[True, True]):
        return {(False, True): graphs[False, False]}
    return {(False,): graphs[False, False], (True,): graphs[True, True]}
