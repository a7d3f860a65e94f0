"""The modules of a model that `from_native` made."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

from torch import Tensor, nn

from ..._view.routing import is_on_pairs
from ...nn._base import Function
from .._runtime.boundary import Crossing, on_pairs
from .._runtime.declared import Kind, by_rank, gained_pair_axis, look_up, ranks, undeclared
from .._runtime.module import Converted, added, entering
from .._runtime.record import Record


def forward_of(module: nn.Module) -> Callable[..., Any]:
    """The function that names the arguments of a call."""
    return module.function if isinstance(module, Function) else module.forward


class _IntoForward(Crossing):
    """The example's dtypes say which arguments are complex. A shape that belies them is refused."""

    def __init__(self, op: str, record: Record) -> None:
        super().__init__(op, "forward")
        self.record = record

    def kind(self, path: str, x: Tensor) -> Kind:
        if self.record.example is None:  # a part of the model may also take real tensors
            return Kind.PAIR if self.record.is_root else undeclared(x)
        seen = look_up(self.record.example, path)
        real, complex_ = ranks(seen), ranks(seen, of_complex=True)
        if bool(real) == bool(complex_):
            return by_rank(x, real, complex_)
        if real:
            like_a_pair = x.ndim not in real and x.ndim - 1 in real and gained_pair_axis(x, seen)
            return Kind.UNDECLARED if like_a_pair else Kind.REAL
        like_a_real = x.ndim in complex_ and x.ndim - 1 not in complex_
        like_a_real &= any(entry[-1] == 2 for entry in seen)
        return Kind.UNDECLARED if like_a_real and undeclared(x) is Kind.UNDECLARED else Kind.PAIR


class FromNative(Converted):
    """A module that was written for complex dtypes."""

    @staticmethod
    def _entry_points(original: Any, has_hooks: bool) -> dict[str, Any]:
        """Hooks that the original had run on pairs too. Later ones, such as FSDP's, do not."""
        members = Converted._entry_points(original, has_hooks)
        for name, member in added(original).items():
            if isinstance(member, (staticmethod, classmethod)):
                members[name] = type(member)(on_pairs(member.__func__))
        if has_hooks or original.__call__ is not nn.Module.__call__:
            members["__call__"] = entering(original.__call__)
        return members

    def _run_method(self: Any, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if is_on_pairs():
            return method(self, *args, **kwargs)
        original = self._conversion.original
        bound, op = MethodType(method, self), f"{original.__name__}.{method.__name__}"
        if method is not original.forward and method is not original.__call__:
            return Crossing(op).run(bound, args, kwargs)
        return _IntoForward(op, self._conversion).run(bound, args, kwargs, forward_of(self))
