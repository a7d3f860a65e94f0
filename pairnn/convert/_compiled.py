"""A converted model under `torch.compile`.

Dynamo cannot trace the complex view. So it is handed the whole call as one pure function of
tensors, which it steps over; the next stage of the compiler runs that function and records only the
real operations that come of it. Whatever else the call reads is passed in too, so that Dynamo
compiles again when it changes, and whatever the call assigns comes back as a result.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._core import private
from .._core.trees import contents, held, leaves, refilled
from .._core.view import Complex, is_complex
from .._tensor.boundary import from_complex, to_complex
from .._view.operands import viewed
from ._boundary import run

Place = tuple[str, str]
"""The path of a submodule, and the name of one of its attributes."""


class _Plan:
    """How to put a result together again, from the list of tensors that the graph returns."""

    def __init__(self, value: Any, tensors: list[Tensor], outer: tuple[Any, ...] = ()) -> None:
        self.index, self.is_complex, self.parts = -1, is_complex(value), {}
        if isinstance(value, Tensor):
            self.index = len(tensors)
            tensors.append(from_complex(viewed(value)) if self.is_complex else value)
        elif isinstance(value, (torch.SymInt, torch.SymFloat)):
            self.value = int(value) if isinstance(value, torch.SymInt) else float(value)
        elif (held(value) or isinstance(value, (tuple, list))) and all(
            value is not x for x in outer
        ):
            items = contents(value).items()
            self.parts = {key: _Plan(x, tensors, (*outer, value)) for key, x in items}
            self.value = refilled(value, dict.fromkeys(self.parts, 0))  # it keeps no tensor alive
        else:
            self.value = value

    def build(self, tensors: list[Tensor]) -> Any:
        if self.index >= 0:
            x = tensors[self.index]
            return torch.complex(x[..., 0], x[..., 1]) if self.is_complex else x
        if not self.parts:
            return self.value
        return refilled(self.value, {key: part.build(tensors) for key, part in self.parts.items()})


class _Trace:
    """What one compilation of a call knows, apart from tensors."""

    def __init__(self, model: nn.Module, method: Callable[..., Any]) -> None:
        self.model, self.method, self.plan = weakref.ref(model), method, None
        kinds = (bool, int, float, str, Tensor)
        self.places = [place for place, x in _variables(model).items() if isinstance(x, kinds)]


class _Traces:
    """Each is an attribute: Dynamo would not see what a dict gains while it is tracing."""


_traces, _keys = _Traces(), itertools.count()


def _stores(module: nn.Module) -> tuple[dict[str, Any], ...]:
    return module._parameters, module._buffers, vars(module)


def _variables(model: nn.Module) -> dict[Place, Any]:
    return {
        (path, name): value
        for path, module in model.named_modules()
        for store in _stores(module)
        for name, value in dict.items(store)
    }


@torch.compiler.assume_constant_result
def _new_trace(model: nn.Module, method: Callable[..., Any]) -> str:
    for module in model.modules():  # views that an eager call left behind
        left = {name: x for name, x in vars(module).items() if isinstance(x, Complex)}
        vars(module).update({name: to_complex(x) for name, x in left.items()})
    key = f"trace{next(_keys)}"
    setattr(_traces, key, _Trace(model, method))
    weakref.finalize(model, delattr, _traces, key)
    return key


@contextmanager
def _holding(model: nn.Module, values: dict[Place, Any]) -> Iterator[None]:
    """A block in which the model has these values, and after which it is as it was."""
    saved = [(store, dict(dict.items(store))) for m in model.modules() for store in _stores(m)]
    try:
        for (path, name), value in values.items():
            next(s for s in _stores(model.get_submodule(path)) if name in s)[name] = value
        yield
    finally:
        for store, old in saved:
            dict.clear(store)
            dict.update(store, old)


@torch.compiler.allow_in_graph
def _pure_call(key: str, values: list[Any], args: Any, kwargs: Any) -> list[Tensor]:
    trace, tensors = getattr(_traces, key), list[Tensor]()
    model = trace.model()
    with _holding(model, dict(zip(trace.places, values, strict=True))), _Constants():
        before = _variables(model)
        result = run(model, trace.method, args, dict(kwargs))
        changes = [(*p, x) for p, x in _variables(model).items() if before.get(p, before) is not x]
        plan = _Plan((result, changes), tensors)
    trace.plan = trace.plan or plan
    return tensors


class _Constants(TorchFunctionMode):
    """Lets a trace take up the tensors that the model keeps in closures, lists and the like."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for x in leaves((args, kwargs)):
            if not isinstance(x, Complex) and private.take_as_constant(x) and x.requires_grad:
                raise RuntimeError(
                    f"The model uses a tensor of shape {tuple(x.shape)} that requires a gradient "
                    "but is not one of its parameters, so compiled code could not train it. Give "
                    "from_native a module that holds it."
                )
        return func(*args, **(kwargs or {}))


def run_compiled(model: Any, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`run`, in the form that Dynamo can trace."""
    key = _new_trace(model, method)
    trace = getattr(_traces, key)
    values = [getattr(model.get_submodule(path), name) for path, name in trace.places]
    tensors = _pure_call(key, values, args, kwargs)
    result, changes = trace.plan.build(tensors)
    for path, name, value in changes:
        setattr(model.get_submodule(path), name, value)
    return result
