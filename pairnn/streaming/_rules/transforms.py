"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...fft._short_time import SMALLEST_ENVELOPE, full_window, overlap_add
from .._windows import Signal
from .base import Context, padded, rule


@dataclass(frozen=True)
class Support:
    """The samples of a frame from `first` up to `last` are all that its window weighs."""

    first: int
    last: int
    tapered: bool
    """Whether the first of them has no weight either, as in a Hann window."""


def support_of(options: dict[str, Any], window: Tensor | None) -> Support:
    n_fft, _, width, _ = _framing(options)
    offset = (n_fft - width) // 2
    if window is None or not window.any():
        return Support(offset, offset + width, False)
    weighed = (window.abs() > torch.finfo(torch.float32).eps * window.abs().max()).nonzero()
    first, last = int(weighed[0]), int(weighed[-1]) + 1
    return Support(offset + max(first - 1, 0), offset + last, first > 0)


def _framing(options: dict[str, Any]) -> tuple[int, int, int, int]:
    """`n_fft`, the hop, the window's length, and the padding before the signal."""
    n_fft = options["n_fft"]
    width = options.get("win_length") or n_fft
    before = (n_fft - width) // 2 if options.get("align_to_window") else 0
    before = n_fft // 2 if options.get("center", True) else before
    return n_fft, options.get("hop_length") or n_fft // 4, width, before


@rule("stft")
def _stft(c: Context, input: Signal, **options: Any) -> Any:
    pair = int(options.get("pair_input", False))
    if input.axis != input.tensor.ndim - 1 - pair:
        return NotImplemented
    (n_fft, hop, _, before), support = _framing(options), c.step.facts
    span, before = support.last - support.first, before - support.first
    mode = options.get("pad_mode", "reflect")
    fill = 0 if mode == "constant" or before <= 0 else mode
    x, lead = padded(c, input, span, hop, before, fill, support.tapered)
    if span < n_fft:
        x = F.pad(x, [0, 0] * pair + [support.first, n_fft - support.last])
    return c.function(x, **options | {"center": False, "align_to_window": None}), lead


@rule("istft")
def _istft(c: Context, input: Signal, **options: Any) -> Any:
    if input.axis != input.tensor.ndim - 2:
        return NotImplemented
    (n_fft, hop, width, before), support = _framing(options), c.step.facts
    span, before = support.last - support.first, before - support.first
    spread, axis = c.memory.spreading(input, span, hop, before), input.axis - 1
    spread = replace(spread, start=spread.start + support.first)
    y = c.function(spread.input, **options | {"center": False, "length": None, "fade": True})
    y = spread.complete(y, axis)
    if options.get("fade") or span - hop <= before:
        return y, spread.lead
    if (indices := c.memory.early(input, spread.first, spread.input.shape[-2])) is not None:
        # Fewer frames overlap at the start, and `istft` makes up for those that are missing.
        power, present = full_window(options.get("window"), width, n_fft, y).square(), indices >= 0
        usual, actual = (
            spread.complete(overlap_add(power * frames[:, None], hop), 0)
            for frames in (torch.ones_like(present), present)
        )
        covered = actual >= SMALLEST_ENVELOPE
        gain = torch.where(covered, usual / actual.clamp(min=SMALLEST_ENVELOPE), 0)
        y = y * gain.view(-1, *[1] * (y.ndim - 1 - axis))
    return y, spread.lead
