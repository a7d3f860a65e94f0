"""Writes through a lazy conjugate, whose values are not the ones in its memory."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import private
from .paths import is_eager, is_onnx_export
from .trees import map_tensors


class Copy:
    """A new tensor in the place of a view, which can tell whether it has been written to."""

    def __init__(self, values: Tensor) -> None:
        if torch.is_inference_mode_enabled():  # torch counts no writes to a tensor made there
            with torch.inference_mode(False), torch.no_grad():
                values = values.clone()
        self.values, self._writes = values, private.write_count(values)

    def was_written(self) -> bool:
        return private.write_count(self.values) != self._writes


stand_ins: list[Copy] = []
"""The copies that a trace has handed out where eager code gets a view."""


def stand_in(values: Tensor) -> Tensor:
    """`refuse_lost_writes` sees to it that the result is only read."""
    stand_ins.append(Copy(values))
    return stand_ins[-1].values


class _BatchedNegation(torch.autograd.Function):
    """torch's negated view, with the rule for `vmap` that it lacks."""

    @staticmethod
    def forward(part: Tensor) -> Tensor:
        return private.negated_view(part)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return -grad

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> Tensor:
        return negated(tangent)

    @staticmethod
    def vmap(info: Any, dims: tuple[int], part: Tensor) -> tuple[Tensor, int]:
        return negated(part), dims[0]


class _Negated(Tensor):
    """A negated view that stays out of compiled graphs, which would read its memory as it is."""

    plain: Tensor

    @classmethod
    def of(cls, x: Tensor) -> Tensor:
        if type(x) is not Tensor or not x.is_neg():
            return x
        private.hide_from_dynamo(cls)
        hidden = x.as_subclass(cls)
        hidden.plain = x
        return hidden

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(cls.__torch_function__)(func, types, args, kwargs)
        args, kwargs = map_tensors(lambda x: x.plain if type(x) is cls else x, (args, kwargs or {}))
        return map_tensors(cls.of, func(*args, **kwargs))


def negated(part: Tensor) -> Tensor:
    """`-part` over the same memory. ONNX has no such view, and gets a stand-in."""
    if is_onnx_export():
        return stand_in(-part)
    if not private.in_transform():
        return _Negated.of(private.negated_view(part))
    try:
        return private.negated_view(part)
    except RuntimeError:  # there is a `vmap` at some level
        return _BatchedNegation.apply(part)


def refuse_lost_writes() -> None:
    tracing = not is_eager()
    lost = tracing and any(copy.was_written() for copy in stand_ins)
    if lost or not tracing:
        stand_ins.clear()
    if lost:
        raise RuntimeError(
            "The code writes in place to the parts of a lazy conjugate, such as `z.conj().imag`. "
            "That cannot reach `z` in the graph that is being traced. Write to "
            "`z.imag`, or to the parts of `z.conj_physical()`."
        )


def is_copy(result: Tensor, source: Tensor) -> bool:
    """Whether `result` is known to have memory of its own. A traced tensor has none to compare."""
    return is_eager(result, source) and result.untyped_storage() is not source.untyped_storage()
