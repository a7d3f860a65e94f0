"""Records of the functions that make new pair tensors."""

from __future__ import annotations

import torch

import pairnn

from .._record import Record
from .._samples import BATCH, DEVICE, DTYPE, pair, sample

_PLACE = {"dtype": DTYPE, "device": DEVICE}
_SIZES = [sample(3, 2, **_PLACE), sample((5,), **_PLACE), sample((), **_PLACE)]
_LIKE = [sample(pair(BATCH, 5, 2)), sample(pair(), **_PLACE)]

RECORDS = [
    Record("zeros", pairnn.zeros, torch.zeros, _SIZES),
    Record("ones", pairnn.ones, torch.ones, _SIZES),
    Record(
        "full",
        pairnn.full,
        torch.full,
        [sample((3, 2), 1.5 - 2j, **_PLACE), sample((), 3, **_PLACE)],
    ),
    Record("eye", pairnn.eye, torch.eye, [sample(3, 2, **_PLACE), sample(2, **_PLACE)]),
    Record("randn", pairnn.randn, torch.randn, [sample(501, 2, **_PLACE).random()]),
    Record("zeros_like", pairnn.zeros_like, torch.zeros_like, _LIKE),
    Record("ones_like", pairnn.ones_like, torch.ones_like, _LIKE),
    Record(
        "full_like",
        pairnn.full_like,
        torch.full_like,
        [sample(pair(BATCH, 5, 2), 1.5 - 2j), sample(pair(), 3, **_PLACE)],
    ),
    Record(
        "randn_like", pairnn.randn_like, torch.randn_like, [sample(pair(BATCH, 201, 2)).random()]
    ),
]
