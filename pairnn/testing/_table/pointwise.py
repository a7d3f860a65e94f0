"""Records of arithmetic, the elementary functions, and the other pointwise functions."""

from __future__ import annotations

import torch
from torch import Tensor

import pairnn

from .._record import Record
from .._samples import BATCH, mask, pair, real, sample
from ._common import on_parts


def _off_zero(z: Tensor) -> Tensor:
    return z + z.sgn() / 2


def _off_poles(z: Tensor) -> Tensor:
    return z / (1 + z.abs())


def _some_infinite(z: Tensor) -> Tensor:
    return on_parts(lambda x: x.masked_fill(x > 0.5, torch.inf), z)


_UNARY = [sample(pair(BATCH, 5, 2)), sample(pair())]
_NONZERO = [sample(pair(BATCH, 5, 2, domain=_off_zero)), sample(pair(domain=_off_zero))]
_BOUNDED = [sample(pair(BATCH, 5, 2, domain=_off_poles)), sample(pair(domain=_off_poles))]
_BINARY = [
    sample(pair(BATCH, 1, 2), pair(5, 1, domain=_off_zero)),
    sample(pair(), pair(2, domain=_off_zero)),
    sample(pair(2, 3), 0.5 - 2j),
    sample(3, pair(2, domain=_off_zero)),
]
_SUMS = [sample(pair(BATCH, 1, 2), pair(5, 1), alpha=2 - 1j), *_BINARY[1:]]
_TERNARY = [
    sample(pair(BATCH, 1, 2), pair(5, 1), pair(2, domain=_off_zero), value=0.5j),
    sample(pair(), pair(), pair(domain=_off_zero)),
]
_READS_VALUES = "it returns a Python bool, as torch's does"

RECORDS = [
    Record("add", pairnn.add, torch.add, _SUMS),
    Record("sub", pairnn.sub, torch.sub, _SUMS),
    Record("mul", pairnn.mul, torch.mul, _BINARY),
    Record("div", pairnn.div, torch.div, _BINARY, singular_at_zero=True),
    Record("addcmul", pairnn.addcmul, torch.addcmul, _TERNARY),
    Record("addcdiv", pairnn.addcdiv, torch.addcdiv, _TERNARY, singular_at_zero=True),
    Record("reciprocal", pairnn.reciprocal, torch.reciprocal, _NONZERO, singular_at_zero=True),
    Record(
        "scale",
        pairnn.scale,
        torch.mul,
        [sample(pair(BATCH, 1, 2), real(5, 2)), sample(pair(), real()), sample(pair(2), -1.5)],
        symmetry="equivariant",
    ),
    Record("conj", pairnn.conj, torch.conj_physical, _UNARY),
    Record("abs_square", pairnn.abs_square, lambda z: z.abs() ** 2, _UNARY, symmetry="invariant"),
    Record("exp", pairnn.exp, torch.exp, _UNARY),
    Record("log", pairnn.log, torch.log, _NONZERO, singular_at_zero=True),
    Record("log1p", pairnn.log1p, torch.log1p, [*_UNARY, sample(pair(4, domain=lambda z: z / 99))]),
    Record("sqrt", pairnn.sqrt, torch.sqrt, _NONZERO),
    Record(
        "pow",
        pairnn.pow,
        torch.pow,
        [
            sample(pair(BATCH, 1, 2, domain=_off_zero), pair(5, 1, domain=_off_poles)),
            *[sample(pair(2, 3, domain=_off_zero), w) for w in (0, 1, 5, 0.5, 1.7, 0.5 - 1j)],
            sample(2 - 1j, pair(2)),
        ],
    ),
    Record("sin", pairnn.sin, torch.sin, _UNARY),
    Record("cos", pairnn.cos, torch.cos, _UNARY),
    Record("tan", pairnn.tan, torch.tan, _BOUNDED),
    Record("sinh", pairnn.sinh, torch.sinh, _UNARY),
    Record("cosh", pairnn.cosh, torch.cosh, _UNARY),
    Record("tanh", pairnn.tanh, torch.tanh, _BOUNDED),
    Record("sigmoid", pairnn.sigmoid, torch.sigmoid, _UNARY),
    Record(
        "where",
        pairnn.where,
        torch.where,
        [
            sample(mask(BATCH, 5, 2), pair(BATCH, 1, 2), pair(5, 1)),
            sample(mask(5, 2), 1 - 2j, pair(2)),
            sample(mask(), pair(), pair()),
        ],
    ),
    Record(
        "isfinite",
        pairnn.isfinite,
        torch.isfinite,
        [sample(pair(BATCH, 5, 2, domain=_some_infinite)), sample(pair())],
    ),
    Record(
        "allclose",
        pairnn.allclose,
        torch.allclose,
        [sample(pair(3, 2), pair(2), atol=atol) for atol in (0.1, 10)],
        gaps=dict.fromkeys(("meta", "func", "export"), _READS_VALUES),
    ),
    Record(
        "round",
        pairnn.round,
        lambda z, decimals=0: on_parts(lambda x: x.round(decimals=decimals), z),
        [sample(pair(BATCH, 5, 2, domain=lambda z: 5 * z)), sample(pair(2), decimals=1)],
        gaps={"bad_input": "it takes integer pairs on purpose"},
    ),
]
