"""Argument checks. Each takes the operation's name first, so that its message can start with it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from .private import is_jit_tracing
from .types import Ints, Pair

FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

LOGICAL = "A logical shape leaves out the pair axis."
"""Ends a message that shows a logical shape, for a reader who has not met the word."""


def logical_shape(x: Pair) -> tuple[int, ...]:
    """The shape of the complex tensor that `x` stands for."""
    return tuple(x.shape[:-1])


def check_pair(op: str, name: str, x: object) -> None:
    if isinstance(x, Tensor) and x.is_floating_point() and x.ndim > 0 and x.shape[-1] == 2:
        return
    wanted = f"{op}: `{name}` must be a pair tensor (floating point, last axis of size 2)"
    if not isinstance(x, Tensor):
        fix = "Make one with pairnn.from_complex or pairnn.from_real."
        if isinstance(x, PackedSequence):
            fix = "Unpack it with torch.nn.utils.rnn.pad_packed_sequence."
        elif isinstance(x, tuple) and x and isinstance(x[0], Tensor):
            fix = "If it came from a recurrent or attention layer, pass its first item, the output."
        raise TypeError(f"{wanted}, but got {type(x).__name__}. {fix}")
    if x.is_complex():
        raise TypeError(
            f"{wanted}, but has dtype {x.dtype}. Convert it with pairnn.from_complex. If it came "
            "from arithmetic on a pair, such as x * 1j, do that on pairnn.as_complex(x)."
        )
    if not x.is_floating_point():
        raise TypeError(f"{wanted}, but has dtype {x.dtype}. Convert it with .float().")
    raise ValueError(
        f"{wanted}, but has shape {tuple(x.shape)}. "
        "If it holds real values, convert it with pairnn.from_real"
        + (", or multiply by it with pairnn.scale." if op == "mul" else ".")
        + " To mix complex and real tensors freely, compute on pairnn.as_complex(x)."
    )


def check_real(op: str, name: str, x: object) -> None:
    if isinstance(x, Tensor) and x.is_floating_point():
        return
    wanted = f"{op}: `{name}` must be a real floating-point tensor"
    if not isinstance(x, Tensor):
        raise TypeError(f"{wanted}, but got {type(x).__name__}. Make one with torch.tensor.")
    take_part = "Take its .real or .abs(), or pass pair_input=True if the function has that option"
    fix = take_part if x.is_complex() else "Convert it with .float()"
    raise TypeError(f"{wanted}, but has dtype {x.dtype}. {fix}.")


def check_dtype(op: str, dtype: torch.dtype | None) -> None:
    """Check a `dtype=` argument, which always names the dtype of the parts."""
    if dtype is not None and dtype not in FLOAT_DTYPES:
        raise TypeError(
            f"{op}: `dtype` is the dtype of each part and must be floating point, but got {dtype}. "
            "For complex64 use torch.float32, and for complex128 torch.float64."
        )


def check_same_dtype(op: str, **tensors: Tensor | None) -> None:
    """Refuse mixed dtypes, as torch's matrix products do outside autocast."""
    first_name, first = next(iter(tensors.items()))
    for name, x in tensors.items():
        if (
            x is not None
            and first is not None
            and x.dtype != first.dtype
            and not autocast_enabled(x)
        ):
            raise TypeError(
                f"{op}: `{first_name}` has dtype {first.dtype} but `{name}` has {x.dtype}. "
                "Convert one of them with .to(dtype). The parts of complex128 are float64, and "
                ".cfloat() makes it complex64."
            )


def autocast_enabled(x: Tensor) -> bool:
    """Whether autocast is on for the device of `x`."""
    return not x.is_meta and torch.is_autocast_enabled("cpu" if x.is_cpu else x.device.type)


def check_broadcast(op: str, **shapes: Sequence[int]) -> None:
    """Check that (logical) shapes broadcast together."""
    longest = max([len(shape) for shape in shapes.values()])
    for axis in range(-longest, 0):
        # An export would fix an open size whose example is 1, if it were compared with 1.
        sizes = [s[axis] for s in shapes.values() if len(s) >= -axis]
        for first, second in combinations([n for n in sizes if type(n) is not int or n != 1], 2):
            if first != second and first != 1 and second != 1:
                listed = " and ".join(f"`{name}` {tuple(s)}" for name, s in shapes.items())
                raise ValueError(
                    f"{op}: the shapes of {listed} do not broadcast: "
                    f"at dim {axis}, sizes must be equal or 1. The pair axis is not shown."
                )


def check_shape(op: str, name: str, x: Tensor | None, shape: Sequence[int]) -> None:
    """Check the stored shape of an optional parameter or buffer."""
    if x is not None and tuple(x.shape) != tuple(shape):
        raise ValueError(
            f"{op}: `{name}` must have shape {tuple(shape)}, but has {tuple(x.shape)}."
        )


def check_rank(op: str, x: Pair, ranks: Collection[int], name: str = "input") -> None:
    """Check the number of logical axes."""
    if x.ndim - 1 not in ranks:
        raise ValueError(
            f"{op}: `{name}` must have {' or '.join(map(str, ranks))} axes before the pair axis, "
            f"but has logical shape {logical_shape(x)}."
        )


def check_size(op: str, x: Pair, dim: int, size: int, what: str, name: str = "input") -> None:
    """Check that logical axis `dim` holds `size` of `what` ("channels", "features")."""
    rank = x.ndim - 1
    if not -rank <= dim < rank or x.shape[dim % rank] != size:
        raise ValueError(
            f"{op}: `{name}` must have {size} {what} at dim {dim}, "
            f"but has logical shape {logical_shape(x)}. {LOGICAL}"
        )


def check_kernel_fits(
    op: str, x: Pair, padding: Sequence[int], kernel: Sequence[int], dilation: Sequence[int]
) -> None:
    """Check that the last axes, with their total `padding`, hold one window at least."""
    size = logical_shape(x)[-len(kernel) :]
    for axis, taps in enumerate(kernel):
        if size[axis] + padding[axis] <= dilation[axis] * (taps - 1):
            raise ValueError(
                f"{op}: an input of size {size} is smaller than the kernel {tuple(kernel)} at "
                f"dilation {tuple(dilation)}, even with its padding. Pad it more, or use a smaller "
                "kernel."
            )


def check_module(op: str, **modules: object) -> None:
    for name, module in modules.items():
        if not isinstance(module, torch.nn.Module):
            raise TypeError(
                f"{op}: `{name}` must be an instance of torch.nn.Module, such as "
                f"torch.nn.Tanh(), but got {module!r}."
            )


def check_choice(op: str, name: str, value: object, choices: Collection[Any]) -> None:
    if value not in choices:
        listed = ("one of " if len(choices) != 1 else "") + ", ".join(map(repr, choices))
        raise ValueError(f"{op}: `{name}` must be {listed}, but got {value!r}.")


def check_counts(op: str, minimum: float = 1, **values: object) -> None:
    """Check that each value is an integer of at least `minimum`."""
    for name, value in values.items():
        if isinstance(value, Tensor) and is_jit_tracing():  # there a size is a tensor
            value = int(value)
        if not isinstance(value, (int, torch.SymInt, Integral)):
            raise TypeError(f"{op}: `{name}` must be an integer, but got {value!r}.")
        if value < minimum:
            raise ValueError(f"{op}: `{name}` must be at least {minimum}, but got {value}.")


def check_range(op: str, name: str, value: float, low: float, high: float | None = None) -> None:
    """Check that `low <= value <= high`; NaN fails."""
    if not (value >= low and (high is None or value <= high)):
        bounds = f"at least {low}" if high is None else f"between {low} and {high}"
        raise ValueError(f"{op}: `{name}` must be {bounds}, but got {value}.")


def check_positive(op: str, **values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{op}: `{name}` must be positive, but got {value}.")


def check_divisible(op: str, name: str, value: int, divisor_name: str, divisor: int) -> None:
    if value % divisor != 0:
        raise ValueError(
            f"{op}: `{name}` ({value}) must be divisible by `{divisor_name}` ({divisor})."
        )


def per_axis(op: str, name: str, value: Ints, rank: int, minimum: float = 1) -> tuple[int, ...]:
    """Expand one integer, or check a sequence, to one integer for each of `rank` axes."""
    values = tuple(value) if isinstance(value, (tuple, Sequence)) else (value,)
    if len(values) not in (1, rank):
        each = f" or {rank} integers" if rank > 1 else ""
        raise ValueError(f"{op}: `{name}` must be one integer{each}, but got {value!r}.")
    for item in values:
        if type(item) is not int or item < minimum:
            check_counts(op, minimum, **{name: item})
    return values * (rank // len(values))
