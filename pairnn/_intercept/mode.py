"""Seeing each call that a model makes, to torch or to pairnn, as it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._core.interception import open_blocks


class Interceptor(TorchFunctionMode):
    """In a `with` block, `intercept` is handed each torch call and each pairnn operation.

    It makes the call itself, and does not see the calls that this one makes in turn.
    """

    enters_layers = False
    """Whether it sees the calls inside pairnn's layers, in place of each `forward` as a whole."""

    def intercept(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for kind in types:
            if not issubclass(kind, Tensor):  # an object that imitates a tensor runs its own code
                with self:
                    return kind.__torch_function__(func, types, args, kwargs or {})
        return self.intercept(func, args, kwargs or {})

    def __enter__(self) -> Any:
        open_blocks.append(self)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        open_blocks.remove(self)
        super().__exit__(*error)


def name_of(function: Callable[..., Any]) -> str:
    """`linalg_eig` for `torch.linalg.eig`, and `mT` for the getter of that property."""
    name = getattr(function, "__name__", repr(function))
    if name not in ("__get__", "__set__"):
        return name
    attribute = function.__self__  # type: ignore[attr-defined]
    return getattr(attribute, "fget", attribute).__name__
