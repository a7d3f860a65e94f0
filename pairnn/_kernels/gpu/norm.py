"""The launches of a norm's two passes. All tensors are dense, and results are written in place."""

from __future__ import annotations

import math

import torch
import triton.language as tl
from torch import Tensor

from . import norm_kernels as kernels
from . import tiles
from .fixed_point import bits_to_drop
from .launching import launch
from .norm_kernels import Norm
from .norm_options import Options
from .tiles import Tiling, block, sum_rows, tiling

ROW_STEPS = 4
"""A layer norm holds parameters or statistics for each value, which leaves room for fewer."""


def _plan(shape: torch.Size, o: Options) -> tuple[int, Tiling, int, Norm]:
    """The programs that take tiles, with their tiling; then those that take sets, with theirs."""
    values, width = math.prod(shape[:-1]), shape[1] // o.groups if o.groups else 1
    # `splits` is sized by the most that there can be, which does not follow the length.
    if o.features:
        wide = tiles.LANES // block(max(o.features // 32, 8), tiles.LANES)
        programs, t = tiling(1, 1, values // o.features, o.features, False, ROW_STEPS, wide)
        splits = 1 if t.tiles <= 8 else 16
    else:
        planes = (shape[0], 1) if o.groups else (1, shape[0])
        programs, t = tiling(*planes, shape[1], math.prod(shape[2:-1]), bool(o.last))
        most = tiles.PROGRAMS * t.splits // programs
        splits = 128 if most > 64 else 16 if most > 4 else 2
    sets, members = t.samples * t.channels // width, block(width, 2 * tiles.LANES // splits)
    together = max(tiles.LANES // (splits * members), 1)  # at most one for a thread
    drop = bits_to_drop(math.ceil(t.tiles / t.splits) * t.SLOTS.value * t.STEPS.value)
    constants = o.size, bool(o.crelu), bool(o.centred), o.features > 0, together, members, splits
    n = Norm(sets, width, values // sets, drop, o.eps, *map(tl.constexpr, constants))
    return programs, t, math.ceil(sets / together), n


def forward(
    x: Tensor,
    parameters: list[Tensor | None],
    given: list[Tensor | None],
    results: tuple[Tensor, ...],
    shape: torch.Size,
    options: Options,
) -> None:
    y, mean, variance, saved = results
    programs, t, finishers, n = _plan(shape, options)
    if given[0] is not None:
        launch(kernels.given_statistics, finishers, given[0], given[1], saved, n)
    else:
        partials = x.new_empty((7, t.samples, t.channels, t.splits), dtype=torch.int64)
        launch(kernels.moments, programs, x, partials, t, n)
        launch(kernels.statistics, finishers, x, partials, saved, mean, variance, t, n)
    launch(kernels.normalise, programs, x, *parameters, saved, y, t, n)


def _rows(count: int, totals: list[Tensor | None]) -> list[Tensor | None]:
    """Where to write `count` terms of each total. A single term is the total."""
    return [
        t if t is None or count == 1 else t.new_empty((count, t.numel()), dtype=torch.float32)
        for t in totals
    ]


def backward(
    grad: Tensor,
    x: Tensor,
    parameters: list[Tensor | None],
    saved: Tensor,
    gradients: list[Tensor | None],
    shape: torch.Size,
    options: Options,
    given: bool,
) -> None:
    (weight, bias), (d_x, *totals) = parameters, gradients
    programs, t, finishers, n = _plan(shape, options)
    partials = x.new_empty((6, t.samples, t.channels, t.splits), dtype=torch.float32)
    feedback = None if given else partials.new_empty((5, n.sets))
    if not given or any(total is not None for total in totals):
        launch(kernels.correlations, programs, grad, x, weight, bias, saved, partials, t, n)
        # Parameters that go by position play no part in what is summed for a row.
        terms = _rows(t.samples, [None, None] if options.features else totals)
        late = None if options.features else weight
        launch(kernels.finish_gradients, finishers, partials, late, saved, feedback, *terms, t, n)
    else:
        terms = totals
    if options.features:
        programs, t = tiling(1, 1, options.features, n.sets, True, ROW_STEPS)
        terms = _rows(t.splits, totals)
        launch(kernels.row_gradients, programs, grad, x, weight, saved, feedback, d_x, *terms, t, n)
    elif d_x is not None:
        inputs = grad, x, weight, bias, saved, feedback
        launch(kernels.channel_gradient, programs, *inputs, d_x, t, n)
    sum_rows(*zip(terms, totals, strict=True))
