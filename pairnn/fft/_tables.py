"""Roots of unity, and a bounded cache for the tables that are made of them."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from .._core.layout import join
from .._core.paths import is_eager
from .._core.types import Pair

CACHE_BYTES = 64 * 2**20
CACHE_ENTRIES = 256

_cache: dict[Hashable, Tensor] = {}
_lock = threading.Lock()


def roots(k: Tensor, n: int, dtype: torch.dtype) -> Pair:
    """exp(2 pi i k / n) for integers k, good to the last bit or so and exact on the axes.

    Whole quarter turns are taken off in integers, which leaves an angle of at most pi / 4. That is
    small enough to need no float64, which some devices and ONNX runtimes lack.
    """
    k = (k % n + n) % n  # in ExecuTorch, the remainder of a negative integer is negative
    quarters = (8 * k + n) // (2 * n)
    angle = (4 * k - quarters * n).to(dtype) * (math.pi / (2 * n))
    cos, sin = angle.cos(), angle.sin()
    odd, opposite = quarters % 2 == 1, quarters % 4 >= 2
    turned = join(torch.where(odd, -sin, cos), torch.where(odd, cos, sin))
    return torch.where(opposite.unsqueeze(-1), -turned, turned)


def _may_cache(like: Tensor) -> bool:
    if not is_eager(like) or like.is_meta:
        return False
    # A CUDA graph would go on reading a table after its eviction.
    return not (like.is_cuda and torch.cuda.is_current_stream_capturing())


def _remember(key: Hashable, table: Tensor) -> None:
    # Under a fake-tensor mode even a plain input gets a table without values.
    if type(table) is not Tensor or table.nbytes > CACHE_BYTES:
        return
    with _lock:
        _cache[key] = table
        while len(_cache) > CACHE_ENTRIES or sum(x.nbytes for x in _cache.values()) > CACHE_BYTES:
            del _cache[next(iter(_cache))]


def cached(build: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Turn `build(dtype, device, *args)` into `table(like, *args)`, which eager calls share.

    Under a compiler, an exporter or a `torch.func` transform, the table is part of the graph.
    """

    @functools.wraps(build)
    def table(like: Tensor, *args: Any) -> Tensor:
        if not _may_cache(like):
            return build(like.dtype, like.device, *args)
        key = (build, like.dtype, like.device, args)
        found = _cache.get(key)
        if found is None:
            # Autograd could not save an inference tensor. The blocking copy from the CPU leaves
            # the table ready for every stream.
            with torch.inference_mode(False):
                found = build(like.dtype, torch.device("cpu"), *args).to(like.device)
            _remember(key, found)
        return found

    return table
