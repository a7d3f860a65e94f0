"""The structural similarity of two images, as a loss."""

from __future__ import annotations

import torch

from .._core.checks import check_positive
from .._core.types import PairOrReal, RealTensor
from ._loss import Loss
from .functional import _ssim as F


@torch.fx.wrap  # to a tracer, an argument left at None is a proxy like any other
def _range_of(given: RealTensor | float | None, default: float | None) -> RealTensor | float | None:
    return default if given is None else given


class SSIMLoss(Loss):
    """One minus the structural similarity (SSIM) of two magnitude images, or of two real ones.

    With the means m, sample variances v and covariance c of `|input|` and `|target|` in each window
    that lies wholly inside the image, and L = `data_range`, SSIM is

        (2 m1 m2 + (0.01 L)^2) (2 c + (0.03 L)^2)
        / ((m1^2 + m2^2 + (0.01 L)^2) (v1 + v2 + (0.03 L)^2)).

    The window is uniform, as in scikit-image's `structural_similarity`. Phases do not enter: to
    learn them too, add a loss such as `PerpendicularLoss`.

    Args:
        reduction: `"mean"`, `"sum"`, or `"none"` for the loss of each window.
        window_size: The side of the window, an odd number.
        data_range: The magnitude that counts as white. By default it is the largest magnitude in
            each image of the target, or 1 if that is all zero. For a real image with both signs it
            is the span. The call also takes a `data_range`, which may hold one for each sample.
        spatial_dims: How many of the last axes make an image: 1, 2 or 3.
        pair_input: If false, both images are real, with no pair axis, and keep their signs.

    Shape:
        Two tensors `(*, H, W, 2)`, or real `(*, H, W)`. An optional real `weight` broadcasts to
        `(*, H, W)` and weighs each window by its centre. A `data_range` is `(N,)` for the first
        axis, or broadcasts to `(*, 1, 1)`. The result is a real scalar, or with `reduction="none"`
        `(*, H - window_size + 1, W - window_size + 1)`.

    Examples:
        >>> image = torch.randn(4, 1, 16, 16, 2)
        >>> pnn.SSIMLoss()(-image, image)
        tensor(0.)
        >>> real = torch.rand(4, 1, 16, 16)
        >>> pnn.SSIMLoss(pair_input=False)(real, real, data_range=torch.ones(4))
        tensor(0.)
    """

    _options = ("reduction", "window_size", "data_range", "spatial_dims", "pair_input")

    def __init__(
        self,
        *,
        reduction: str = "mean",
        window_size: int = 7,
        data_range: float | None = None,
        spatial_dims: int = 2,
        pair_input: bool = True,
    ) -> None:
        super().__init__(reduction=reduction)
        F.check_window("SSIMLoss", window_size, spatial_dims)
        if data_range is not None:
            check_positive("SSIMLoss", data_range=data_range)
        self.window_size, self.data_range, self.spatial_dims = window_size, data_range, spatial_dims
        self.pair_input = pair_input

    def forward(
        self,
        input: PairOrReal,
        target: PairOrReal,
        weight: RealTensor | None = None,
        data_range: RealTensor | float | None = None,
    ) -> RealTensor:
        return F.ssim_loss(
            input,
            target,
            reduction=self.reduction,
            window_size=self.window_size,
            data_range=_range_of(data_range, self.data_range),
            spatial_dims=self.spatial_dims,
            weight=weight,
            pair_input=self.pair_input,
        )
