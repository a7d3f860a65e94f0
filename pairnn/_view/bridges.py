"""The parts of torch that never ask `__torch_function__`, made to ask while a model runs on pairs.

They are `autograd.Function`, TorchScript functions, `vmap` and checkpointing. torch offers no hook
for any of them, so their entry points are replaced for the length of the call. On other threads,
and outside `OnPairs`, each replacement calls the original.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.overrides import handle_torch_function
from torch.utils import checkpoint

from .._core import private
from .._core.view import Complex, is_complex, view_of
from .._intercept import Patch, Patches
from .._tensor.boundary import from_complex
from .routing import OnPairs, current_mode, is_on_pairs


def _unwrap(values: Any) -> tuple[list[Any], list[bool]]:
    flags = [is_complex(x) for x in values]
    return [from_complex(x) if flag else x for x, flag in zip(values, flags, strict=True)], flags


def _wrap(values: Any, flags: list[bool]) -> tuple[Any, ...]:
    pairs = zip(values, flags, strict=True)
    return tuple(view_of(x) if flag and x is not None else x for x, flag in pairs)


class _Context:
    """The `ctx` of a user's Function, which speaks of complex tensors where torch's has pairs."""

    def __init__(self, ctx: Any) -> None:
        vars(self)["_ctx"] = ctx

    def __getattr__(self, name: str) -> Any:
        if name in ("mark_dirty", "mark_non_differentiable"):
            return lambda *tensors: getattr(self._ctx, name)(*_unwrap(tensors)[0])
        return getattr(self._ctx, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._ctx, name, value)

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        pairs, self._ctx.saved_complex = _unwrap(tensors)
        self._ctx.save_for_backward(*pairs)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return _wrap(self._ctx.saved_tensors, self._ctx.saved_complex)

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        return self._ctx.needs_input_grad[1:]


class _Call:
    """One call of a user's Function, and which of its arguments and results are complex."""

    def __init__(self, function: Any, takes: list[bool]) -> None:
        self.function, self.takes, self.gives, self.single = function, takes, list[bool](), False
        self.mode = current_mode()


class _OnPairs(Function):
    """A user's Function, between pairs. Both of its passes run as complex code."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *pairs: Any) -> tuple[Any, ...]:
        function, context, args = call.function, _Context(ctx), _wrap(pairs, call.takes)
        ctx.user_call, ctx.saved_complex = call, []
        if function.setup_context is Function.setup_context:
            result = function.forward(context, *args)
        else:
            result = function.forward(*args)
            function.setup_context(context, args, result)
        call.single = not isinstance(result, tuple)
        outputs, call.gives = _unwrap([result] if call.single else result)
        # Autograd forbids in-place changes to a view made in a Function, but not to an alias.
        known = [*pairs, *(ctx.to_save or ()), *(ctx.non_differentiable or ())]
        return tuple(
            x.detach() if flag and not any(x is y for y in known) else x
            for x, flag in zip(outputs, call.gives, strict=True)
        )

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        call, context = ctx.user_call, _Context(ctx)
        defines_vjp = call.function.vjp is not Function.vjp
        with running(call.mode):
            backward = call.function.vjp if defines_vjp else call.function.backward
            result = backward(context, *_wrap(grads, call.gives))
            results = list(result) if isinstance(result, tuple) else [result]
            for index, takes_complex in enumerate(call.takes):
                if results[index] is not None and takes_complex != is_complex(results[index]):
                    results[index] = results[index] + 0j if takes_complex else results[index].real
        return None, *_unwrap(results)[0]


def _apply(original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if private.is_torchs_own(function):
        with private.no_interception():
            return original(function, *args)
    if function is _OnPairs or private.in_transform():
        return original(function, *args, **kwargs)
    mode: Any = current_mode()
    if not mode.enters_functions and function is not checkpoint.CheckpointFunction:
        return handle_torch_function(function.apply, (), *args, **kwargs)
    if function.setup_context is not Function.setup_context:
        bound = inspect.signature(function.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
    pairs, flags = _unwrap(args)
    call = _Call(function, flags)
    outputs = _wrap(_OnPairs.apply(call, *pairs, **kwargs), call.gives)
    return outputs[0] if call.single else outputs


def _script(original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    source = private.python_source(function)
    return original(function, *args, **kwargs) if source is None else source(*args, **kwargs)


def _add_batch_dim(original: Any, x: Tensor, dim: int, level: int) -> Tensor:
    if not is_complex(x):
        return original(x, dim, level)
    return view_of(original(from_complex(x), dim, level))


def _remove_batch_dim(original: Any, x: Tensor, level: int, size: int, dim: int) -> Tensor:
    if not isinstance(x, Complex):
        return original(x, level, size, dim)
    return view_of(original(from_complex(x), level, size, dim % (x.ndim + 1)))


def _checkpoint_frame(original: Any, recompute: Any, /, *args: Any, **kwargs: Any) -> Any:
    return original(running(current_mode())(recompute), *args, **kwargs)


def _patches() -> Iterator[Patch]:
    yield Patch(Function, "apply", _apply)
    for point, ours in (
        (private.SCRIPT_CALL, _script),
        (private.ADD_BATCH_DIM, _add_batch_dim),
        (private.REMOVE_BATCH_DIM, _remove_batch_dim),
        (private.CHECKPOINT_FRAME, _checkpoint_frame),
    ):
        if point:  # without its bridge, a part of torch gets a native tensor or an error
            yield Patch(*point, ours)
    if not private.CHECKPOINT_FRAME:  # but a checkpoint would recompute something else
        refuse = private.refusal("torch.utils.checkpoint:_CheckpointFrame", "A converted model")
        yield Patch(torch.autograd.graph.saved_tensors_hooks, "__enter__", refuse)


_BRIDGES = Patches(is_on_pairs, *_patches())


@contextmanager
def running(mode: OnPairs | None = None) -> Iterator[None]:
    """A block in which a model's code runs on pairs: complex code, or that which `mode` serves."""
    mode = mode or OnPairs()
    if type(current_mode()) is type(mode):
        yield
        return
    with _BRIDGES, mode:
        yield
