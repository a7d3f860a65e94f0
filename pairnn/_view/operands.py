"""Bringing the operands of a rule to pairs, as torch would promote them, and writing results."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from .._core import private
from .._core.conjugates import is_copy
from .._core.layout import join, parts
from .._core.types import Pair
from .._core.view import Complex, is_complex, native_pair, pair_of, view_of
from .._tensor.operands import constant


def viewed(x: Any) -> Any:
    """A native complex tensor as a `Complex` over the same memory, and anything else as it is."""
    if isinstance(x, Complex) or not is_complex(x) or x.layout is not torch.strided:
        return x
    if type(x) is Tensor and torch.compiler.is_compiling() and not x.requires_grad:
        with private.untraced():  # a constant of the model, which the graph should hold as floats
            return view_of(native_pair(x).detach())
    return view_of(native_pair(x.conj()), True) if x.is_conj() else view_of(native_pair(x))


def seen_as(z: Complex, pair: Pair) -> Complex:
    """What a move or a cast of the memory of `z` stands for. As in torch, only a view is lazy."""
    result = view_of(pair, z.conjugated)
    return view_of(pair_of(result)) if z.conjugated and is_copy(pair, z.stored) else result


def part_dtype(operands: Sequence[Any]) -> torch.dtype:
    """The dtype of the result's parts. As in torch, a tensor with no axes promotes no other."""
    with_axes, without = list[torch.dtype](), list[torch.dtype]()
    for x in operands:
        if isinstance(x, Complex):
            (with_axes if x.stored.ndim > 1 else without).append(x.stored.dtype)
        elif isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex()):
            (with_axes if x.ndim > 0 else without).append(x.dtype.to_real())
    deciding = with_axes or without
    return reduce(_wider, deciding) if deciding else torch.get_default_dtype()


def _wider(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    return a if a is b else torch.promote_types(a, b)


def promoted(x: Any, dtype: torch.dtype, device: torch.device | None = None) -> Pair:
    """Any tensor or number as a pair of this dtype. `device` is where a number goes."""
    if not isinstance(x, Tensor):
        return constant(x, dtype, device)
    if is_complex(x):
        pair = pair_of(viewed(x))
        return pair if pair.dtype is dtype else pair.to(dtype)
    x = x.to(dtype)
    return join(x, torch.zeros_like(x))


def to_store(target: Complex, value: Any) -> Pair:
    """What the memory of `target` must hold for it to equal `value`."""
    pair = promoted(value, target.stored.dtype, target.stored.device)
    if not target.conjugated:
        return pair
    re, im = parts(pair)
    return join(re, -im)


def write(target: Tensor, value: Any) -> Tensor:
    """Store the result of an operation in place."""
    if is_complex(target):
        z = viewed(target)
        # The ONNX exporter drops the broadcast that `copy_` would do by itself.
        z.stored.copy_(to_store(z, value).expand_as(z.stored))
    elif is_complex(value):
        raise RuntimeError(
            f"A complex result cannot be stored in a tensor of dtype {target.dtype}. "
            "Use the operation that is not in place."
        )
    else:
        target.copy_(value)
    return target


def become(z: Tensor, other: Complex) -> Tensor:
    """Make the object `z` stand for `other`, for the methods that change more than values."""
    if not isinstance(z, Complex):
        return NotImplemented
    with private.no_interception():
        torch.utils.swap_tensors(z, other)
    return z
