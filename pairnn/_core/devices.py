"""How devices differ: the dtypes that they lack, and the precision that they give up."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@functools.cache
def has_float64(device: torch.device) -> bool:
    """MPS has none, and nor have some of Intel's GPUs."""
    try:
        torch.ones(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def _set_older_flags(convolutions: bool, products: str) -> tuple[bool, str]:
    """Set torch's two older TF32 flags, and give what they were. The newer must all be "ieee"."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch 2.9 calls them deprecated
        try:
            before = torch.backends.cudnn.allow_tf32
        except RuntimeError:  # torch will not read a flag that contradicts the newer ones
            before = True
        precision = torch.get_float32_matmul_precision()
        torch.backends.cudnn.allow_tf32 = convolutions
        torch.set_float32_matmul_precision(products)
    return before, precision


@contextmanager
def full_precision() -> Iterator[None]:
    """A block in which float32 products keep all their bits, where TF32 would keep 10.

    torch has older flags and newer ones, and parts of it raise if they disagree, so both are set.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    flags = backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn

    def all_ieee() -> None:
        for flag in flags:
            flag.fp32_precision = "ieee"

    newer = [flag.fp32_precision for flag in flags]
    all_ieee()
    older = _set_older_flags(False, "highest")
    all_ieee()  # setting an older flag resets newer ones
    try:
        yield
    finally:
        all_ieee()
        _set_older_flags(*older)
        for flag, value in zip(flags, newer, strict=True):
            flag.fp32_precision = "none"  # which follows the wider setting, as it may have before
            if flag.fp32_precision != value:
                flag.fp32_precision = value
