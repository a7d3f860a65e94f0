"""The linear recurrence h[t] = a[t] h[t - 1] + x[t], for all t at once."""

from __future__ import annotations

import torch

from ..._core.checks import logical_shape
from ..._core.dims import resolve_dim
from ..._core.operation import operation
from ..._core.precision import working_dtype
from ..._core.types import Pair
from ..._kernels import scan as faster
from ..._tensor.arithmetic import product


def _states(a: Pair, x: Pair) -> Pair:
    """Along axis 0, from zero. Two steps in a row are one step of a sequence half as long."""
    length = x.shape[0]
    if length == 1:
        return x
    whole = length - length % 2

    def at(start: int, stop: int) -> Pair:  # a decay of length 1 serves every step
        return a if a.shape[0] == 1 else a[start:stop:2]

    odd = product(at(1, whole).to(x.dtype), x[0:whole:2]) + x[1::2]
    odd = _states(product(at(1, whole), at(0, whole)), odd)
    even = x[:1]
    if length > 2:
        later = product(at(2, length).to(x.dtype), odd[: (length - 1) // 2]) + x[2::2]
        even = torch.cat((even, later))
    states = torch.stack((even[: length // 2], odd), dim=1).reshape(whole, *odd.shape[1:])
    return states if length == whole else torch.cat((states, even[-1:]))


def _formula(a: Pair, x: Pair, initial: Pair) -> Pair:
    first = product(a[:1].to(x.dtype), initial) + x[:1]
    return _states(a, torch.cat((first, x[1:])) if x.shape[0] > 1 else first)


def _check_fits(name: str, x: Pair, shape: tuple[int, ...]) -> None:
    sizes = logical_shape(x)
    fits = [size == full or size == 1 for size, full in zip(sizes[::-1], shape[::-1], strict=False)]
    if len(sizes) > len(shape) or not all(fits):
        raise ValueError(
            f"linear_scan: `{name}` must broadcast to the logical shape {shape}, but has {sizes}."
        )


@operation
def linear_scan(decay: Pair, input: Pair, dim: int = 0, initial: Pair | None = None) -> Pair:
    """Run the recurrence h[t] = decay[t] h[t - 1] + input[t], and return every h[t].

    A sequence of L steps takes one compiled pass, or else about 2 log2(L) rounds of whole-tensor
    operations. Nothing is divided, so a decay of 0 is allowed, and starts the sequence afresh. The
    states are returned in float32 at least, so that the last can be the next call's `initial`.

    Args:
        decay: The factor at each step. It broadcasts against `input`. If it is the same at every
            step, leave that axis out or give it size 1, which is quicker and more accurate.
        input: What is added at each step.
        dim: The logical axis of `input` along which time runs.
        initial: The state before the first step. It is zero by default.

    Shape:
        `input` and the result are `(*, 2)`. `initial` broadcasts against one step of `input`,
        which lacks the axis `dim`.

    Examples:
        >>> pnn.functional.linear_scan(torch.tensor([0.0, 0.5]), pairnn.ones(3))
        tensor([[1.0000, 0.0000],
                [1.0000, 0.5000],
                [0.7500, 0.5000]])
    """
    dim = resolve_dim("linear_scan", dim, input.ndim - 1)
    _check_fits("decay", decay, logical_shape(input))
    x = input.to(torch.promote_types(decay.dtype, working_dtype(input)))
    a, shape = decay.to(x.dtype)[(None,) * (x.ndim - decay.ndim)], logical_shape(x)
    initial = x.new_zeros(2) if initial is None else initial.to(x.dtype)
    _check_fits("initial", initial, (*shape[:dim], *shape[dim + 1 :]))
    first = initial[(None,) * (len(shape) - initial.ndim)].unsqueeze(dim)
    return faster.scan(_formula, a, x, first, dim) if shape[dim] else x
