"""Real tensors that were shaped for the logical axes, and so land one axis late on a pair."""

from __future__ import annotations

import re

from torch import Tensor

BROADCASTING = re.compile(r"mul(tiply)?|r?(true_?)?div(ide)?|where|masked_fill|lerp|addc(mul|div)")


def _is_sampling_mask(x: Tensor) -> bool:
    """fastMRI's `(1, W, 1)` has the shape of a gain for each channel, and is right as it is."""
    return x.shape[-2] == x.numel() and set(x.unique().tolist()) == {0, 1}


def lands_late(real: Tensor, pair: Tensor) -> tuple[str, str] | None:
    """The problem and its fix, if `real` would fit the batch and channels of a complex tensor.

    `gain[:, :, None, None]` meets the rows of `(N, C, H, W, 2)`, and if H = C nothing fails. With
    all five axes it could be read in only one way.
    """
    logical = pair.shape[:-1]
    if not 2 <= real.ndim <= len(logical) or real.shape[-1] != 1:
        return None
    axes = {axis: n for axis, n in enumerate(real.shape, len(logical) - real.ndim) if n != 1}
    if not axes or any(axis > 1 or logical[axis] != n for axis, n in axes.items()):
        return None
    if _is_sampling_mask(real):
        return None
    meant, met = (" and ".join(str(axis + shift) for axis in axes) for shift in (0, 1))
    return (
        f"a real tensor of shape {tuple(real.shape)} fits dim {meant} of the logical shape "
        f"{tuple(logical)}, but the pair axis shifts it to dim {met}",
        f"pairnn.scale or pairnn.where. If dim {met} is meant, give the tensor {pair.ndim} axes",
    )
