"""Norms that can keep running statistics: batch norm and instance norm."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._core.operation import leaf
from .._core.types import Device, Pair
from ._reclass import reclass
from ._relay import Relay
from ._running_norm import _RelayedNorm, _RunningNorm
from .functional._batch_norm import batch_norm, instance_norm


class _BatchNorm(_RelayedNorm):
    _synchronised: type[_BatchNorm]
    """`SyncBatchNorm`, once that is defined."""

    def _synchronise(self, process_group: Any) -> None:
        if not isinstance(self, self._synchronised):
            steps = "forward", "_normalise", "_call"
            if any(getattr(type(self), name) is not getattr(_BatchNorm, name) for name in steps):
                super()._synchronise(process_group)  # a subclass that computes something else
            reclass(self, self._synchronised)
        self.process_group = process_group
        if isinstance(self._relay, Relay):
            self._attach_relay()

    def _call(
        self,
        input: Pair,
        mean: Pair | None,
        var: Tensor | None,
        measure: bool,
        momentum: Tensor | float,
    ) -> Pair:
        arguments = mean, var, self.weight, self.bias, measure, momentum, self.eps
        return batch_norm(input, *arguments, mode=self.mode, crelu=self.crelu)

    @leaf
    def forward(self, input: Pair) -> Pair:
        self._check(input, self._ranks, 1)
        return self._normalise(input)


class BatchNorm1d(_BatchNorm):
    """Normalise each channel of features or sequences over the batch.

    The arguments are those of `BatchNorm2d`.

    Shape:
        `(N, C, 2)` or `(N, C, L, 2)`, which is kept.

    Examples:
        >>> pnn.BatchNorm1d(3)(torch.randn(8, 3, 16, 2)).shape
        torch.Size([8, 3, 16, 2])
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalise each channel of images over the batch.

    It computes `y = W G (z - E z) + b`. The gain G makes `E|y|^2 = 1`, and the weight W starts as
    the identity. With V the covariance of the two parts:

    | `mode` | G | `weight` and `running_var` |
    |---|---|---|
    | `"whiten"` (Trabelsi et al., arXiv:1705.09792) | (2 (V + eps I))^(-1/2) | `(C, 2, 2)` |
    | `"split"` | (2 (diag V + eps))^(-1/2) | `(C, 2)` |
    | `"circular"` | (tr V + eps)^(-1/2) | `(C,)` |

    The whitening weight has four free numbers, where the paper's symmetric one has three. Theirs
    starts at 1 / sqrt(2), after whitening each part to a variance of 1, for the same output.

    A signal of one phase is whitened in float64, or in a traced graph is turned onto an axis first.

    Statistics are taken and kept in float32 at least, whatever the module's dtype. An empty batch
    leaves the running statistics alone, and so does a channel whose statistics are not finite.

    Tools that look for torch's batch norms, such as `update_bn` and `convert_sync_batchnorm`, reach
    this one through a child module that has no state. `pairnn.nn.utils.freeze_bn` holds it still.

    Args:
        num_features: The number of channels, C.
        eps: Added to the variance, so that a constant channel has a finite gain.
        momentum: How far each batch moves the running statistics. None averages all batches.
        affine: Whether to learn W and b.
        track_running_stats: Whether to keep running statistics, which eval mode then uses.
        device, dtype: Where the parameters live, and the dtype of their parts.
        bias: Whether an affine norm has b.
        mode: A row of the table above.
        crelu: Whether the layer ends in a `CReLU`. The result is that of the two layers in a row,
            and on the CPU it takes less time and memory.

    Shape:
        `(N, C, H, W, 2)`, which is kept. `bias` and `running_mean` are `(C, 2)`. A matrix in
        `weight` or `running_var` is indexed [output part, input part].

    Examples:
        >>> y = pnn.BatchNorm2d(3)(7 + 5 * torch.randn(8, 3, 16, 16, 2))
        >>> pairnn.abs_square(y).mean((0, 2, 3)).detach()
        tensor([1.0000, 1.0000, 1.0000])
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalise each channel of volumes over the batch.

    The arguments are those of `BatchNorm2d`.

    Shape:
        `(N, C, D, H, W, 2)`, which is kept.

    Examples:
        >>> pnn.BatchNorm3d(3)(torch.randn(8, 3, 4, 4, 4, 2)).shape
        torch.Size([8, 3, 4, 4, 4, 2])
    """

    _ranks = (5,)


class _InstanceNorm(_RunningNorm):
    _rank: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        mode: str = "circular",
        crelu: bool = False,
    ) -> None:
        options = eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(num_features, *options, bias=bias, mode=mode, crelu=crelu)

    def _call(
        self,
        input: Pair,
        mean: Pair | None,
        var: Tensor | None,
        measure: bool,
        momentum: Tensor | float,
    ) -> Pair:
        arguments = mean, var, self.weight, self.bias, measure, momentum, self.eps
        return instance_norm(input, *arguments, mode=self.mode, crelu=self.crelu)

    @leaf
    def forward(self, input: Pair) -> Pair:
        self._check(input, (self._rank + 1, self._rank + 2), -self._rank - 1)
        if input.ndim == self._rank + 2:
            return self._normalise(input.unsqueeze(0)).squeeze(0)
        return self._normalise(input)


class InstanceNorm1d(_InstanceNorm):
    """Normalise each channel of each sequence by itself.

    The arguments are those of `InstanceNorm2d`.

    Shape:
        `([N,] C, L, 2)`, which is kept.

    Examples:
        >>> pnn.InstanceNorm1d(3)(torch.randn(8, 3, 16, 2)).shape
        torch.Size([8, 3, 16, 2])
    """

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Normalise each channel of each image by itself.

    By default it computes `(z - E z) / sqrt(E|z - E z|^2 + eps)`, so turning the input's phase
    turns the output's by as much. The arguments are those of `BatchNorm2d`, but by default `mode`
    is `"circular"` and there are no parameters or running statistics.

    Shape:
        `([N,] C, H, W, 2)`, which is kept.

    Examples:
        >>> y = pnn.InstanceNorm2d(3)(7 + 5 * torch.randn(3, 16, 16, 2))
        >>> pairnn.abs_square(y).mean((1, 2))
        tensor([1.0000, 1.0000, 1.0000])
    """

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Normalise each channel of each volume by itself.

    The arguments are those of `InstanceNorm2d`.

    Shape:
        `([N,] C, D, H, W, 2)`, which is kept.

    Examples:
        >>> pnn.InstanceNorm3d(3)(torch.randn(8, 3, 4, 4, 4, 2)).shape
        torch.Size([8, 3, 4, 4, 4, 2])
    """

    _rank = 3
