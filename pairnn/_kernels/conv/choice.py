"""The choice among the compiled algorithms, by an estimate of their costs.

It depends on shapes alone, so a run repeats exactly. Block sizes are in csrc/conv/tuning.h.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

POINTS = (4, 6, 8, 10, 18, 34)
"""The lengths that a tile of the source can have along an axis."""

MOST_POINTS = 256  # in a tile; the guard's margin shrinks as they grow
SHORT, SHORT_FILTER = 10, 5  # in a tile of several axes, only a longer filter repays more points
FEWEST_SOURCES = 3  # channels in a group; with fewer, the transforms work on nearly empty vectors
MARGIN = 1.1  # how much tiles must save, since the direct sum is the more accurate

# Costs are counted in multiply-adds of vectors that hold this many complex values. They were fitted
# to the times of 350 random layers, with AVX2 and AVX-512, and are mostly those of memory.
VECTOR = 8
COPY_COST = 18  # the direct sum's, to put one vector of a window in place
NARROW_COST, TAP_COST = 4, 5  # the narrow sum's, for one vector of a window and for one tap
INPUT_COST, OUTPUT_COST, FILTER_COST = 32, 18, 20  # to transform one vector at one point
CACHED_VECTORS, SPILL_COST = 256, 10  # each doubling of a tile's vectors beyond these adds this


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


class Cut(NamedTuple):
    """How one axis is tiled: see csrc/conv/cut.h. With one point it is not transformed."""

    points: int = 1
    segments: int = 1


class Choice(NamedTuple):
    algorithm: str
    cuts: tuple[Cut, ...] = (Cut(),) * 3


class _Counts(NamedTuple):
    """What a cut makes of one axis."""

    cut: Cut
    tiles: int
    taps: int  # of one segment of one phase
    source_copies: int
    target_copies: int


def _cuts(axis: Axis, transposed: bool) -> Iterator[_Counts]:
    """For each number of points, the segments that give the fewest products."""
    _, target, taps, stride, padding, dilation = axis
    common = math.gcd(stride, dilation)
    period, spacing = stride // common, dilation // common
    length = math.ceil(taps / period)  # of the longest phase's filter
    steps, phases = target, (min(period, taps), 1)
    if transposed:
        before = ((period - 1) * dilation + common - 1 - padding) // stride
        steps, phases = before + (target - 1 + padding) // stride + 1, (1, stride)

    def counts(points: int, segments: int) -> _Counts:
        part = math.ceil(length / segments)
        tiles = math.ceil(steps / ((points - part + 1) * spacing)) * spacing
        return _Counts(Cut(points, segments), tiles, part, phases[0] * segments, phases[1])

    yield counts(1, length)
    for points in POINTS if length > 1 else ():
        segments = {math.ceil(length / r) for r in range(2, min(points, length + 1))}
        options = [counts(points, n) for n in sorted(segments)]
        yield min(options, key=lambda c: c.tiles * c.source_copies)


def _vectors(channels: int) -> int:
    return math.ceil(channels / VECTOR)


def _tiled_cost(problem: Problem, axes: tuple[_Counts, ...]) -> float:
    points = math.prod([a.cut.points for a in axes])
    passes = 1 + problem.adjoint  # the backward pass also finds the weight's gradient
    too_long = any(SHORT < a.cut.points < points and a.taps <= SHORT_FILTER for a in axes)
    if too_long or problem.sources < FEWEST_SOURCES:
        return math.inf
    tiles = problem.batch * math.prod([a.tiles for a in axes])
    copies = math.prod([a.source_copies for a in axes])
    inputs = copies * _vectors(problem.sources)
    outputs = math.prod([a.target_copies for a in axes]) * _vectors(problem.targets)
    filters = passes * copies * problem.sources * outputs
    spill = SPILL_COST * max(0, math.log2(points * (inputs + min(outputs, 8)) / CACHED_VECTORS))
    transforms = (INPUT_COST + spill) * inputs + (OUTPUT_COST + spill) * passes * outputs
    products = 2 * (points + 1) * tiles * filters
    return MARGIN * (products + points * (tiles * transforms + FILTER_COST * filters))


def _direct_costs(problem: Problem) -> dict[str, float]:
    sources, targets, axes = problem.sources, problem.targets, problem.axes
    terms = problem.batch * math.prod(
        [a.target * a.taps / (a.stride if problem.transposed else 1) for a in axes]
    )

    def copying(channels: int) -> float:  # neighbouring taps of a few channels are copied together
        whole = _vectors(channels) if channels >= VECTOR else channels / VECTOR + 1 / axes[2].taps
        return COPY_COST * whole

    products = 2 * sources * _vectors(targets) * (1 + problem.adjoint)
    narrow: float = targets * (NARROW_COST * _vectors(sources) + TAP_COST)
    if problem.adjoint:
        narrow += 2 * targets * _vectors(sources) + copying(targets)
    costs = {"conv_direct": terms * (products + copying(sources))}
    if sources == targets == 1:
        costs["conv_depthwise"] = 0 if problem.groups > 1 else math.inf
    if targets <= VECTOR // 2:
        costs["conv_narrow"] = terms * narrow if sources > targets else math.inf
    return costs


def candidates(problem: Problem) -> dict[Choice, float]:
    """Each way that can solve this problem, with an estimate of its cost for one group."""
    costs = {Choice(name): cost for name, cost in _direct_costs(problem).items()}
    for axes in itertools.product(*[_cuts(axis, problem.transposed) for axis in problem.axes]):
        if 1 < math.prod([a.cut.points for a in axes]) <= MOST_POINTS:
            costs[Choice("conv_tiled", tuple([a.cut for a in axes]))] = _tiled_cost(problem, axes)
    return costs


def choose(problem: Problem) -> Choice:
    costs = candidates(problem)
    return min(costs, key=costs.__getitem__)
