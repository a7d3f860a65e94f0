"""All that follows from the shapes of a convolution: its output, and the arguments of the C++."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import library
from . import choice
from .choice import Axis, Problem

Sizes = tuple[int, ...]


class Options(NamedTuple):
    """The arguments of `torch.convolution` that follow the tensors."""

    stride: Sizes
    padding: Sizes
    dilation: Sizes
    transposed: bool
    output_padding: Sizes
    groups: int

    @staticmethod
    def of(*values: Any) -> Options:
        """With tuples for the lists that an operator receives, so that it can be hashed."""
        return Options._make([tuple(v) if isinstance(v, list) else v for v in values])


class Pass(NamedTuple):
    """The first two arguments of `library.call`."""

    algorithm: str
    shape: Any


class Plan(NamedTuple):
    output_shape: Sizes
    input_strides: Sizes
    output_strides: Sizes
    forward: Pass
    backward: Pass


def _pass(problem: Problem) -> Pass:
    algorithm, cuts = choice.choose(problem)
    numbers = *problem[:-1], *(n for axis in (*problem.axes, *cuts) for n in axis)
    return Pass(algorithm, library.indices(*numbers))


def output_shape(input: Sequence[int], weight: Sequence[int], options: Options) -> Sizes:
    """From the stored shapes of a batched input and a weight. They may be symbolic."""
    stride, padding, dilation, transposed, extra, groups = options
    sizes = []
    for i, (size, taps) in enumerate(zip(input[2:-1], weight[2:-1], strict=True)):
        reach = dilation[i] * (taps - 1) + 1 - 2 * padding[i]
        grown = (size - 1) * stride[i] + reach + extra[i]
        sizes.append(grown if transposed else (size - reach) // stride[i] + 1)
    return input[0], weight[1] * groups if transposed else weight[0], *sizes, 2


def channels_last(shape: Sequence[int]) -> Sizes:
    """The strides of `(N, C, *S, 2)` in the memory order N, *S, C, 2."""
    strides = [2 * shape[1]]
    for size in shape[-2:1:-1]:
        strides.insert(0, strides[0] * size)
    return strides[0], 2, *strides[1:], 1


@functools.lru_cache(maxsize=1024)
def plan(input: Sizes, weight: Sizes, options: Options) -> Plan:
    """All that follows from the shapes. The C++ trusts it, so it checks them once more."""
    stride, padding, dilation, transposed, _, groups = options
    output = output_shape(input, weight, options)
    fits = input[1] == (weight[0] if transposed else weight[1] * groups)
    fits &= input[-1] == weight[-1] == 2 and 4 <= len(input) <= 6 and min(padding) >= 0
    if not fits or min(*input, *weight, *output, *stride, *dilation) < 1 or weight[0] % groups:
        raise RuntimeError(
            f"convolution: an input of logical shape {tuple(input[:-1])} and a weight of "
            f"{tuple(weight[:-1])} give no output with {options}."
        )
    axes = list(map(Axis, input[2:-1], output[2:-1], weight[2:-1], stride, padding, dilation))
    padded = (*[Axis(1, 1, 1, 1, 0, 1)] * (3 - len(axes)), *axes)
    channels = input[1] // groups, output[1] // groups
    problem = Problem(input[0], groups, *channels, transposed, False, padded)
    strides = channels_last(input), channels_last(output)
    return Plan(output, *strides, _pass(problem), _pass(problem.backward()))
