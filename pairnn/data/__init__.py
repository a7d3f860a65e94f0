"""Measurements that ship with the package."""

from __future__ import annotations

from importlib import resources

import numpy as np
import torch

from .._core.checks import check_choice
from .._core.types import Pair

__all__ = ["amplifier"]


def amplifier(split: str) -> tuple[Pair, Pair]:
    """The measured I/Q input and output of a 3.5 GHz Doherty power amplifier.

    Each is one float32 sequence `(samples, 2)` at 983.04 MS/s, aligned with the other. `split` is
    `"train"` (58,980 samples), `"validation"` or `"test"` (19,662 each); `"val"` names the
    validation split too, as it does in the source.

    The data are OpenDPD's APA_200MHz set: Apache-2.0, copyright 2024 Yizhuo Wu and Chang Gao. Cite
    doi:10.1109/ISCAS58744.2024.10558162 and arXiv:2507.06849.

    Examples:
        >>> x, y = pairnn.data.amplifier("test")
        >>> x.shape
        torch.Size([19662, 2])
    """
    check_choice("amplifier", "split", split, ("train", "validation", "val", "test"))
    name = "validation" if split == "val" else split
    with (resources.files(__name__) / "amplifier.npz").open("rb") as file, np.load(file) as data:
        return torch.from_numpy(data[f"{name}_input"]), torch.from_numpy(data[f"{name}_output"])
