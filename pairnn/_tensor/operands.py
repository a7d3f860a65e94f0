"""Broadcasting and type promotion, as torch does them for the complex tensors that pairs mean."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Number

import torch
from torch import Tensor

from .._core.checks import check_broadcast
from .._core.layout import join
from .._core.types import Device, Pair, Scalar


def result_dtype(pairs: Sequence[Pair]) -> torch.dtype:
    """torch's rule: a single number, here of shape `(2,)`, does not promote a tensor with axes."""
    deciding = [x for x in pairs if x.ndim > 1] or pairs
    dtype = deciding[0].dtype
    for x in deciding[1:]:
        dtype = torch.promote_types(dtype, x.dtype)
    return dtype


def constant(value: Scalar, dtype: torch.dtype | None, device: Device) -> Pair:
    """A Python number as a pair of shape `(2,)`, filled in on the device rather than copied."""
    is_real = isinstance(value, (int, float, torch.SymInt, torch.SymFloat))
    parts = (value, 0) if is_real else (float(value.real), float(value.imag))
    dtype = dtype or torch.get_default_dtype()
    return join(*[torch.full((), part, dtype=dtype, device=device) for part in parts])


def operands(op: str, wide: bool = True, **values: Pair | Scalar) -> tuple[list[Pair], torch.dtype]:
    """The arguments of a pointwise operation as pairs of one dtype, and its result's dtype.

    With `wide`, that one dtype is float32 at least. The shapes are checked, but not expanded.
    """
    tensors = {name: x for name, x in values.items() if isinstance(x, Tensor)}
    if not tensors:
        names = " or ".join(f"`{name}`" for name in values)
        raise TypeError(
            f"{op}: {names} must be a pair tensor, but got only numbers. Make one with pairnn.full."
        )
    check_broadcast(op, **{name: x.shape[:-1] for name, x in tensors.items()})
    pairs = list(tensors.values())
    dtype = result_dtype(pairs)
    working = torch.float32 if wide and dtype != torch.float64 else dtype
    device = ([x for x in pairs if not x.is_cpu] or pairs)[0].device

    def prepared(x: Pair | Scalar) -> Pair:
        if not isinstance(x, Tensor):
            return constant(x, working, device)
        # As in torch, a single number on the CPU may meet tensors on any device.
        return x.to(device, working) if x.ndim == 1 and x.is_cpu else x.to(working)

    return [prepared(x) for x in values.values()], dtype


def check_scalar(op: str, name: str, value: object) -> None:
    if not isinstance(value, (Number, torch.SymInt, torch.SymFloat)):
        raise TypeError(f"{op}: `{name}` must be a Python number, but got {type(value).__name__}.")
