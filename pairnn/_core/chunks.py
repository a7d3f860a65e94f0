"""Cutting a fast path's work into pieces whose temporaries stay in the CPU's cache."""

from __future__ import annotations

from collections.abc import Iterable

from torch import Tensor

CHUNK_BYTES = 2 << 20


def chunks(first: Tensor, *others: Tensor) -> Iterable[tuple[Tensor, ...]]:
    """Matching slices along axis 0; on an accelerator, or if they are small, the whole tensors.

    A full-size temporary costs more in fresh memory pages than in arithmetic. A small one is
    allocated again in the same place.
    """
    if not first.is_cpu or first.nbytes <= CHUNK_BYTES:
        return [(first, *others)]
    step = max(1, CHUNK_BYTES * len(first) // first.nbytes)
    return zip(*(x.split(step) for x in (first, *others)), strict=True)
