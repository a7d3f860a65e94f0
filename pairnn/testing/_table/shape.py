"""Records of the shape functions, the reductions, and the einops patterns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import einops
import torch

import pairnn

from .._record import Record
from .._samples import BATCH, DTYPE, Sample, integers, pair, sample
from ._common import on_parts


def _linear(target: Callable[..., Any], reference: Callable[..., Any], *samples: Sample) -> Record:
    return Record(target.__name__, target, reference, samples, symmetry="equivariant")


_X = pair(BATCH, 5, 2)
_SUMS = [
    sample(_X, -1),
    sample(pair(2, 3, 2), (0, -1), keepdim=True),
    sample(pair(3, 2), dtype=DTYPE),
    sample(pair(), 0, True),
]
_SPREADS = [
    sample(_X, -2),
    sample(pair(2, 3, 2), (0, -1), correction=0, keepdim=True),
    sample(pair(3, 2)),
]

RECORDS = [
    _linear(
        pairnn.reshape,
        torch.reshape,
        sample(_X, (-1, 2, 5)),
        sample(pair(3, 2), (-1,)),
        sample(pair(1, 1), ()),
    ),
    _linear(pairnn.flatten, torch.flatten, sample(_X, 1), sample(pair(3, 2)), sample(pair())),
    _linear(
        pairnn.unflatten,
        torch.unflatten,
        sample(pair(BATCH, 6), -1, (3, 2)),
        sample(pair(6, 2), 0, (2, -1)),
    ),
    _linear(pairnn.permute, torch.permute, sample(_X, (0, -1, 1)), sample(pair(), ())),
    _linear(pairnn.transpose, torch.transpose, sample(_X, -1, 1), sample(pair(), 0, -1)),
    _linear(
        pairnn.movedim,
        torch.movedim,
        sample(_X, -1, 1),
        sample(pair(2, 3, 4), (0, -1), (-1, 1)),
        sample(pair(), 0, -1),
    ),
    _linear(
        pairnn.squeeze,
        torch.squeeze,
        sample(pair(BATCH, 2, 1), -1),
        sample(pair(1, 2, 1)),
        sample(pair(1, 2, 1), (0, 1)),
        sample(pair(), -1),
    ),
    _linear(pairnn.unsqueeze, torch.unsqueeze, sample(_X, -1), sample(pair(), 0)),
    _linear(
        pairnn.cat,
        torch.cat,
        sample([_X, pair(BATCH, 5, 3)], -1),
        sample([pair(2, 3), pair(1, 3)]),
    ),
    _linear(pairnn.stack, torch.stack, sample([_X, _X], -1), sample([pair(), pair(), pair()])),
    _linear(pairnn.chunk, torch.chunk, sample(_X, 2, -2), sample(pair(3, 2), 3, -1)),
    _linear(pairnn.split, torch.split, sample(_X, 2, -2), sample(pair(3, 2), [1, 1], -1)),
    _linear(pairnn.narrow, torch.narrow, sample(_X, -2, 1, 3), sample(pair(3, 2), -1, -1, 1)),
    _linear(
        pairnn.gather,
        torch.gather,
        sample(_X, -1, integers(BATCH, 4, 3, high=2)),
        sample(pair(3, 2), 0, integers(5, 2, high=3)),
        sample(pair(), 0, integers(high=1)),
    ),
    _linear(pairnn.flip, torch.flip, sample(_X, (1, -1)), sample(pair(), (0,))),
    _linear(
        pairnn.roll,
        torch.roll,
        sample(_X, (2, -1), (1, -1)),
        sample(pair(3, 2), 1),
        sample(pair(), 1),
    ),
    _linear(
        pairnn.rearrange,
        einops.rearrange,
        sample(pair(BATCH, 6, 2), "b (h w) c -> b w (c h)", h=3),
        sample(pair(2, 3, 2), "pair ... -> (...) pair"),
        sample([pair(3), pair(3)], "list n -> (n list)"),
    ),
    _linear(
        pairnn.repeat,
        einops.repeat,
        sample(_X, "b ... c -> b ... (r c) 2", r=3),
        sample(pair(), " -> pair", pair=3),
    ),
    _linear(
        pairnn.reduce,
        lambda z, *args: on_parts(lambda x: einops.reduce(x, *args), z),
        sample(pair(BATCH, 6, 2), "b (h 2) c -> b h", "mean"),
        sample(pair(3, 2), "... -> ", "sum"),
    ),
    _linear(pairnn.sum, torch.sum, *_SUMS),
    _linear(pairnn.mean, torch.mean, *_SUMS),
    _linear(pairnn.cumsum, torch.cumsum, sample(_X, -2), sample(pair(2), -1), sample(pair(), 0)),
    Record(
        "prod",
        pairnn.prod,
        torch.prod,
        [sample(_X, -2), sample(pair(3, 1), -1, True), sample(pair(3, 2)), sample(pair())],
    ),
    Record(
        "cumprod",
        pairnn.cumprod,
        torch.cumprod,
        [sample(_X, -2), sample(pair(2), -1, dtype=DTYPE), sample(pair(), 0)],
    ),
    Record(
        "logcumsumexp",
        pairnn.logcumsumexp,
        torch.logcumsumexp,
        [sample(_X, -2), sample(pair(9, domain=lambda z: 5 * z), -1), sample(pair(), 0)],
    ),
    Record("var", pairnn.var, torch.var, _SPREADS, symmetry="invariant"),
    Record("std", pairnn.std, torch.std, _SPREADS, symmetry="invariant"),
]
