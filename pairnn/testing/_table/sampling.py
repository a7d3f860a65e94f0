"""Records of `grid_sample`, `fold`, `unfold` and `normalize`."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pairnn.nn import functional

from .._record import Record
from .._samples import BATCH, pair, real, sample
from ._common import on_parts

_GAPS = {  # in torch's real `grid_sample`, and the release that closed each
    "func": ("2.15", "torch's real grid_sample has no forward mode before 2.15"),
    "second_order": ("2.10", "nor, in 2.9, a second derivative"),
}


def _grid_sample(z: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return on_parts(lambda x: F.grid_sample(x, *args, **kwargs), z)


RECORDS = [
    Record(
        "nn.functional.grid_sample",
        functional.grid_sample,
        _grid_sample,
        [
            sample(pair(BATCH, 2, 5, 4), real(BATCH, 4, 2, 2), align_corners=False),
            sample(pair(1, 2, 4, 5), real(1, 2, 3, 2), "bicubic", "reflection", True),
            sample(
                pair(2, 1, 3, 4, 2),
                real(2, 2, 1, 3, 3, domain=torch.tanh),
                "bilinear",
                "border",
                True,
            ),
        ],
        symmetry="equivariant",
        gaps={check: why for check, (until, why) in _GAPS.items() if torch.__version__ < until},
    ),
    Record(
        "nn.functional.unfold",
        functional.unfold,
        F.unfold,
        [sample(pair(BATCH, 2, 5, 4), (3, 2), 1, (1, 0), 2), sample(pair(2, 4, 5), 2, dilation=2)],
        symmetry="equivariant",
    ),
    Record(
        "nn.functional.fold",
        functional.fold,
        F.fold,
        [
            sample(pair(BATCH, 12, 6), (5, 4), (3, 2), 1, (1, 0), 2),
            sample(pair(8, 4), 4, 2, dilation=2),
        ],
        symmetry="equivariant",
    ),
    Record(
        "nn.functional.normalize",
        functional.normalize,
        F.normalize,
        [
            sample(pair(BATCH, 5, 2)),
            sample(pair(3, 2), 1, -1, eps=2.0),
            sample(pair(2, 3, 2), math.inf, (0, 2)),
            sample(pair(), dim=0),
        ],
        symmetry="equivariant",
    ),
]
