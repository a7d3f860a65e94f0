"""Rules for making complex tensors, and for changing a tensor's dtype or device."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.types import Pair
from .._core.view import is_complex, pair_of, view_of
from .._tensor import boundary
from .._tensor.operands import constant
from .kinds import composite, composites, primitive, register, spellings
from .operands import part_dtype, promoted, seen_as, viewed
from .routing import MAKERS, RULES, holds_complex, natively

Fill = Callable[..., Pair]


def _full(x: Pair, fill_value: Any) -> Pair:
    return x.copy_(promoted(fill_value, x.dtype, x.device).expand_as(x))


def _normal(x: Pair, mean: float = 0, std: float = 1, *, generator: Any = None) -> Pair:
    return x.normal_(mean, std * math.sqrt(0.5), generator=generator)


_FILLS: dict[str, Fill] = {
    "empty": lambda x: x,
    "zeros": Tensor.zero_,
    "ones": lambda x: x.copy_(constant(1, x.dtype, x.device).expand_as(x)),
    "full": _full,
    "randn": _normal,
    "rand": Tensor.uniform_,
}
_PLACEMENT = ("device", "layout", "pin_memory")


def _finished(
    fill: Fill, x: Pair, *args: Any, requires_grad: bool = False, **kwargs: Any
) -> Tensor:
    x = fill(x, *args, **kwargs)
    return view_of(x.requires_grad_() if requires_grad else x)


def _new(fill: Fill, *args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Any:
    """`torch.zeros` and its kin."""
    if dtype is not None and not dtype.is_complex:
        return NotImplemented
    if "size" in kwargs:
        args = (kwargs.pop("size"), *args)
    size, rest = (args[0], args[1:]) if isinstance(args[0], (tuple, list)) else (args, ())
    placement = {key: kwargs.pop(key) for key in _PLACEMENT if key in kwargs}
    x = torch.empty((*size, 2), dtype=dtype and dtype.to_real(), **placement)
    return _finished(fill, x, *rest, **kwargs)


def _new_from(name: str, input: Tensor, *args: Any, dtype: Any = None, **kwargs: Any) -> Tensor:
    """`Tensor.new_zeros` and its kin."""
    kwargs["device"] = kwargs.get("device") or input.device
    return getattr(torch, name)(*args, dtype=dtype or input.dtype, **kwargs)


def _like(fill: Fill, input: Tensor, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """`torch.zeros_like` and its kin, which keep the memory order."""
    if not (dtype or input.dtype).is_complex:
        return NotImplemented
    pair = promoted(input.detach(), part_dtype([input]))
    placement = {key: kwargs.pop(key) for key in _PLACEMENT if key in kwargs}
    x = torch.empty_like(pair, dtype=dtype and dtype.to_real(), **placement)
    order = kwargs.pop("memory_format", None) or torch.preserve_format
    return _finished(fill, pair_of(view_of(x).contiguous(memory_format=order)), *args, **kwargs)


def _either_like(name: str, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = _like(_FILLS[name], input, *args, **kwargs)
    if result is NotImplemented and is_complex(input):  # a real tensor of a complex one's shape
        return getattr(torch, f"{name}_like")(input.real, *args, **kwargs)
    return result


for _name, _fill in _FILLS.items():
    register(_name, partial(_new, _fill))
    register(f"{_name}_like", partial(_either_like, _name))
for _name in ("empty", "zeros", "ones", "full"):
    composite(f"Tensor.new_{_name}")(partial(_new_from, _name))


def _drawing(fill: Fill, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    z = viewed(input)
    fill(z.stored, *args, **kwargs)
    if z.conjugated:
        z.stored.select(-1, 1).neg_()
    return input


register("Tensor.normal_", partial(_drawing, _normal))
register("Tensor.uniform_", partial(_drawing, Tensor.uniform_))


@primitive("eye")
def _eye(*args: Any, dtype: torch.dtype, requires_grad: bool = False, **kwargs: Any) -> Tensor:
    x = promoted(torch.eye(*args, dtype=dtype.to_real(), **kwargs), dtype.to_real())
    return _finished(_FILLS["empty"], x, requires_grad=requires_grad)


@composite("linspace")
def _linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, **kwargs: Any) -> Any:
    if (dtype is not None and not dtype.is_complex) or kwargs.get("requires_grad"):
        return NotImplemented
    line = partial(torch.linspace, steps=steps, dtype=dtype and dtype.to_real(), **kwargs)
    start, end = start + 0j, end + 0j
    return torch.complex(line(start.real, end.real), line(start.imag, end.imag))


@composite("logspace")
def _logspace(start: Any, end: Any, steps: int, base: float = 10.0, **kwargs: Any) -> Tensor:
    return base ** torch.linspace(start, end, steps, **kwargs)


def _from_data(
    function: Any, data: Any, dtype: Any = None, device: Any = None, **kwargs: Any
) -> Any:
    """`torch.tensor` and its kin. NumPy reads the numbers, so that no complex tensor is made."""
    if isinstance(data, Tensor):
        if not holds_complex([data, dtype]) or kwargs:
            return NotImplemented
        converted = _to(data, device=device, dtype=dtype)
        return converted.detach().clone() if function is torch.tensor else converted
    is_array = isinstance(data, (np.ndarray, np.generic))
    given_complex = np.iscomplexobj(data) if is_array else holds_complex([data])
    if not (given_complex if dtype is None else dtype.is_complex):
        return NotImplemented
    values = np.asarray(data, None if given_complex and is_array else complex)
    part = dtype.to_real() if dtype else None if is_array else torch.get_default_dtype()
    x = function(values[..., None].view(values.real.dtype), dtype=part, device=device)
    return _finished(_FILLS["empty"], x, **kwargs)


for _function in (torch.tensor, torch.as_tensor, torch.asarray):
    RULES[_function] = partial(_from_data, _function)
    MAKERS.add(_function)


@primitive("Tensor.to")
def _to(input: Tensor, *args: Any, memory_format: Any = None, **kwargs: Any) -> Tensor:
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    given = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.dtype)]
    if is_complex(input) and given and not given[0].is_complex:
        if given[0] is torch.bool:
            return (input != 0).to(*args, **kwargs)
        warnings.warn("Casting complex values to real discards the imaginary part", stacklevel=2)
        return input.real.clone().to(*args, **kwargs)
    if not is_complex(input) and not (given and given[0].is_complex):
        return input.to(*args, **kwargs)

    def of_parts(x: Any) -> Any:
        return x.to_real() if isinstance(x, torch.dtype) else x

    z = viewed(input)
    pair = z.stored if is_complex(z) else promoted(z, given[0].to_real())
    moved = pair.to(*map(of_parts, args), **{key: of_parts(x) for key, x in kwargs.items()})
    result = view_of(moved) if not is_complex(z) else input if moved is pair else seen_as(z, moved)
    return result.contiguous(memory_format=memory_format or torch.preserve_format)


@composite("Tensor.type")
def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    return input.to(dtype, non_blocking) if isinstance(dtype, torch.dtype) else NotImplemented


def _cast(dtype: torch.dtype, input: Tensor, **kwargs: Any) -> Tensor:
    return _to(input, dtype, **kwargs)


for _name in ("cfloat", "cdouble", "chalf"):
    register(f"Tensor.{_name}", partial(_cast, getattr(torch, _name)), makes=True)
for _name in ("bool", "half", "bfloat16", "float", "double", "short", "int", "long"):
    register(f"Tensor.{_name}", partial(_cast, getattr(torch, _name)))
register("Tensor.byte", partial(_cast, torch.uint8))
register("Tensor.char", partial(_cast, torch.int8))
register("Tensor.type_as", _to)

composites(
    {
        "scalar_tensor": lambda s, **kwargs: torch.full((), s, **kwargs),
        "Tensor.new_tensor": partial(_new_from, "tensor"),
        "float_power": lambda input, exponent: torch.pow(
            *[x.to(torch.complex128) if isinstance(x, Tensor) else x for x in (input, exponent)]
        ),
    }
)

# Inside `OnPairs` a native complex tensor is a `Complex` too.
RULES[boundary.to_complex] = boundary.as_complex
MAKERS.add(boundary.to_complex)

# These take values to the host, which is no complex kernel.
for _name in ("item", "tolist", "numpy", "__array__", "__complex__", "__float__", "__bool__"):
    for _function in spellings(f"Tensor.{_name}"):
        RULES[_function] = partial(natively, _function)
