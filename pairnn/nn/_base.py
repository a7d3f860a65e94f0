"""What the modules share."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._core.checks import check_dtype
from .._core.operation import takes_complex
from .._core.signatures import is_declared, speaks_of_pairs
from .._core.types import Device

_ADAPTER_KEY = re.compile(r"(.*\.)?parametrizations\.\w+\.\d+\.up")


class Layer(nn.Module):
    """A plain `nn.Module` that prints its options and keeps its parameters' layout.

    No layer subclasses its torch namesake: to other tools, `isinstance(m, nn.Conv2d)` promises a
    real weight, and init loops, LoRA and `convert_sync_batchnorm` would corrupt a pair one.
    """

    _options: tuple[str, ...] = ()
    """The attributes that `repr` shows, unless they have their defaults."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Let a layer take a complex tensor wherever its signature says that it takes a pair."""
        super().__init_subclass__(**options)
        forward = vars(cls).get("forward")
        if forward and not is_declared(forward) and speaks_of_pairs(forward):
            cls.forward = takes_complex(forward)

    def extra_repr(self) -> str:
        values = {name: getattr(self, name) for name in self._options}
        if "bias" in values and not isinstance(values["bias"], bool):
            values["bias"] = values["bias"] is not None
        arguments = inspect.signature(type(self).__init__).parameters
        shown = []
        for name, value in values.items():
            default = arguments[name].default if name in arguments else inspect.Parameter.empty
            if any(item != default for item in (value if isinstance(value, tuple) else (value,))):
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)

    def _parameter(self, *shape: int, device: Device, dtype: torch.dtype | None) -> nn.Parameter:
        """An uninitialised parameter of this stored shape."""
        check_dtype(type(self).__name__, dtype)
        return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        # Adapters are loaded with strict=False, under which torch drops what it cannot place. Every
        # layer is handed the same list of such keys.
        super()._load_from_state_dict(state, prefix, *rest)
        *_, unexpected, errors = rest
        lost = [key for key in unexpected if key.endswith(".up") and _ADAPTER_KEY.fullmatch(key)]
        if lost and not errors:
            errors.append(
                f"The model has no adapter for {lost[0]!r}. Give it the same add_adapters call as "
                "the model that was saved, and load before torch.compile or DDP wraps it."
            )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # `.to(memory_format=...)` takes every 4-D or 5-D tensor for a real kernel, and restrides
        # or refuses it. Two more axes hide ours; the layers choose their own memory order.
        def convert(tensor: Tensor) -> Tensor:
            if tensor.ndim not in (4, 5):
                return fn(tensor)
            hidden = tensor[None, None]
            converted = fn(hidden)
            return tensor if converted is hidden else converted[0, 0]

        return super()._apply(convert, recurse)


class Function(nn.Module):
    """A plain function, for the tools that work on modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        if isinstance(owner := getattr(function, "__self__", None), nn.Module):
            self.owner = owner  # a module's method brings its parameters

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def as_module(op: str, model: Callable[..., Any]) -> nn.Module:
    if isinstance(model, nn.Module):
        return model
    if isinstance(model, type) or not callable(model):
        raise TypeError(
            f"{op}: `model` must be a function or an instance of torch.nn.Module, such as "
            f"torch.nn.Tanh(), but got {model!r}."
        )
    return Function(model)
