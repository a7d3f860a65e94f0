"""Circular layer norm in stock torch calls.

Once the complex mean is gone, it is a real RMS norm over both parts together: E|z|^2 is twice their
mean square. torch's layer norm would subtract a rounding error from both parts. That gives a real
input an imaginary part, which a deep pretrained model can amplify a million times.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional as F

from ..._core.layout import view_complex
from ..._core.paths import is_plain_backward
from ..._core.types import Pair, RealTensor


class _Centre(torch.autograd.Function):
    """Each row less its mean. It is a projection, and so its own backward."""

    @staticmethod
    def forward(ctx: Any, rows: Pair) -> Pair:
        z = view_complex(rows)
        z = z - z[:, :1]  # this leaves a constant signal at exactly zero
        return torch.view_as_real(z.sub_(z.mean(1, keepdim=True))).detach()

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> Pair:
        return _Centre.apply(grad) if is_plain_backward(grad) else grad - grad.mean(1, keepdim=True)


def circular(rows: Pair, weight: RealTensor | None, bias: Pair | None, eps: float) -> Pair:
    """The norm of each of `(rows, features, 2)`."""
    centred = _Centre.apply(rows).flatten(1)
    gain = rows.new_ones(rows.shape[1]) if weight is None else weight
    gain = (gain * 0.5**0.5).unsqueeze(-1).expand(-1, 2).flatten()
    output = F.rms_norm(centred, gain.shape, gain, eps / 2).view(rows.shape)
    return output if bias is None else output + bias.reshape(-1, 2)
