"""The geometry of a convolution, and the choice among the compiled algorithms.

The choice depends on shapes alone, so a run repeats exactly. Block sizes are in csrc/conv/tuning.h.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import library

Sizes = tuple[int, ...]

# Costs are counted in multiply-adds of vectors that hold this many complex values.
VECTOR = 8
COPY_COST = 3  # the direct sum's, to put one vector of a window in place
FILTER_COST = 16  # a tiled algorithm's, for one vector of filters at one point
MARGIN = 1.2  # how much a tiled algorithm must save, since the direct sum is the more accurate
FEWEST_SOURCES = 3  # channels in a group; with fewer, the transforms work on nearly empty vectors


class Tiled(NamedTuple):
    """An algorithm that transforms tiles of `points` values along each of the last `rank` axes."""

    rank: int
    points: int
    taps: range
    transform_cost: int  # for one vector at one point


TILED = {
    "conv_winograd_2d": Tiled(2, 6, range(3, 4), 6),
    "conv_winograd_3d": Tiled(3, 6, range(3, 4), 9),
    "conv_fourier_8x8": Tiled(2, 8, range(1, 8), 22),
    "conv_fourier_16": Tiled(1, 16, range(2, 16), 9),
    "conv_fourier_32": Tiled(1, 32, range(2, 32), 12),
}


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


class Axis(NamedTuple):
    source: int
    target: int
    taps: int
    stride: int
    padding: int
    dilation: int


class Problem(NamedTuple):
    """`Shape` in csrc/conv/conv.h, which explains it."""

    batch: int
    groups: int
    sources: int
    targets: int
    transposed: bool
    adjoint: bool
    axes: tuple[Axis, ...]

    def backward(self) -> Problem:
        axes = tuple(a._replace(source=a.target, target=a.source) for a in self.axes)
        return Problem(*self[:2], self.targets, self.sources, not self.transposed, True, axes)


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


def candidates(problem: Problem) -> dict[str, float]:
    """Each algorithm that can solve this problem, with an estimate of its cost for one group."""
    sources, axes = problem.sources, problem.axes
    source_vectors, vectors = (math.ceil(n / VECTOR) for n in (sources, problem.targets))
    products = 2 * sources * vectors
    terms = problem.batch * math.prod(a.target * a.taps for a in axes)
    costs: dict[str, float] = {"conv_direct": terms * (products + COPY_COST * source_vectors)}
    if sources == problem.targets == 1:
        costs["conv_depthwise"] = 0 if problem.groups > 1 else math.inf
    if any(a.stride > 1 for a in axes):
        return costs
    for name, (rank, side, taps, transform_cost) in TILED.items():
        plain, tiled = axes[:-rank], axes[-rank:]
        if all(a.taps == 1 for a in plain) and all(a.taps in taps for a in tiled):
            tiles = problem.batch * math.prod(a.target for a in plain)
            for a in tiled:
                tiles *= math.ceil(a.target / ((side - a.taps + 1) * a.dilation)) * a.dilation
            each_point = tiles * (products + transform_cost * (source_vectors + vectors))
            cost = MARGIN * side**rank * (each_point + FILTER_COST * sources * vectors)
            costs[name] = cost if sources >= FEWEST_SOURCES else math.inf
    return costs


def choose(problem: Problem) -> str:
    costs = candidates(problem)
    return min(costs, key=costs.__getitem__)


def _pass(problem: Problem) -> Pass:
    numbers = *problem[:-1], *(n for axis in problem.axes for n in axis)
    return Pass(choose(problem), library.indices(*numbers))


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
