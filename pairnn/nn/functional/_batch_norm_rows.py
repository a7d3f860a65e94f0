"""Batch norm's formula, arranged so that Inductor's CPU back end can vectorise it.

That back end runs a loop over every other float, or over an axis of size 2, one float at a time.
So here each position is one row of 2C floats, and a 2x2 matrix acts on a row as
diagonal * row + off-diagonal * (the row with its parts swapped).
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.types import Pair
from ._norm_modes import Mode, entries, times


def _row(values: Tensor) -> Tensor:
    """A new `(C, 2)` tensor as a row.

    Inductor must store what `as_strided` reads. After a plain `flatten` it would compute these
    few numbers again inside the long loop, with an index arithmetic that does not vectorise.
    """
    return values.contiguous().as_strided((values.numel(),), (1,))


def _average(rows: Tensor) -> Pair:
    # Sample by sample first: one sample's rows stay in the cache while its columns are summed.
    return _row(rows.mean(1).mean(0)).view(-1, 2)


def batch_norm_by_rows(
    mode: Mode,
    x: Pair,
    weight: Tensor | None,
    bias: Pair | None,
    eps: float,
    statistics: tuple[Pair, Tensor] | None,
) -> tuple[Pair, Pair, Tensor]:
    """The output for `(N, C, *S, 2)`, with its mean and variance: given, or else the batch's."""
    positions = x.movedim(1, -2)
    rows = positions.reshape(x.shape[0], -1, 2 * x.shape[1])
    is_real = _row((torch.arange(rows.shape[-1], device=x.device) % 2).to(x.dtype)) == 0
    swapped = torch.where(is_real, F.pad(rows, (-1, 1)), F.pad(rows, (1, -1)))
    shift = _average(rows.detach()) if statistics is None else statistics[0]
    rows, swapped = rows - shift.flatten(), swapped - _row(shift.flip(-1))
    if statistics is None:
        rest = _average(rows)  # the rounding error of `shift`
        (rr, ii), (ri, ir) = _average(rows * rows).unbind(1), _average(rows * swapped).unbind(1)
        moments = torch.stack((rr, ri, ir, ii), -1).view(-1, 2, 2)
        variance = mode.from_covariance(moments - rest.unsqueeze(-1) * rest.unsqueeze(-2))
    else:
        rest, variance = torch.zeros_like(shift), statistics[1]
    matrix = mode.matrix(variance, weight, eps)
    a, b, c, d = entries(matrix)
    offset = (0 if bias is None else bias) - times(matrix, rest)
    output = rows * _row(torch.stack((a, d), -1)) + swapped * _row(torch.stack((b, c), -1))
    return (output + _row(offset)).view(positions.shape).movedim(-2, 1), shift + rest, variance
