"""`linear` on torch's complex matrix product."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.nn import functional as F

from ..._core.layout import view_complex
from ..._core.types import Pair
from ..affine import Passes


def _composed(x: Pair, weight: Pair, bias: Pair | None) -> Pair:
    offset = None if bias is None else view_complex(bias)
    return torch.view_as_real(F.linear(view_complex(x), view_complex(weight), offset)).detach()


def _composed_backward(grad: Pair, x: Pair, weight: Pair, needs: Sequence[bool]) -> list[Pair]:
    w, count = view_complex(weight), x.shape[:-2].numel()
    g, grads = view_complex(grad).reshape(count, w.shape[0]), []
    if needs[0]:  # g conj(W). Conjugating makes a copy, so it is done to the smaller side.
        small = count < w.shape[1]
        rows = (g.conj_physical() @ w).conj_physical_() if small else g @ w.conj_physical()
        grads.append(torch.view_as_real(rows).view(x.shape))
    if needs[1]:
        rows = view_complex(x).reshape(count, w.shape[1])
        grads.append(torch.view_as_real(g.T @ rows.conj_physical()))
    if needs[2]:
        grads.append(torch.view_as_real(g).sum(0))
    return grads


COMPOSED = Passes(_composed, _composed_backward)
