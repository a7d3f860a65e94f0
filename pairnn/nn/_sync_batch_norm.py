"""Batch norm over several processes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .._core.types import Device, Pair
from ._batch_norm import _BatchNorm
from ._running_norm import _RelayedNorm
from .functional._sync_batch_norm import sync_batch_norm


class SyncBatchNorm(_BatchNorm):
    """Normalise each channel over the batches of all processes together.

    The batches may differ in size, and some may be empty. It needs only `all_reduce`, so it runs on
    gloo (on the CPU too) as on NCCL. With no process group it is a plain batch norm. If all batches
    together hold a single value per channel, the output is the bias and nothing is tracked. The
    other arguments are those of `BatchNorm2d`.

    Args:
        process_group: The processes that share their statistics. By default all of them do.

    Shape:
        `(N, C, *, 2)` with up to three spatial axes, which is kept.

    Examples:
        >>> model = torch.nn.Sequential(pnn.Conv1d(1, 3, 5), pnn.BatchNorm1d(3))
        >>> pnn.SyncBatchNorm.convert_sync_batchnorm(model)[1]
        SyncBatchNorm(num_features=3)
    """

    _ranks = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        mode: str = "whiten",
        crelu: bool = False,
    ) -> None:
        options = eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(num_features, *options, bias=bias, mode=mode, crelu=crelu)
        self.process_group = process_group

    def _counts(self, input: Pair) -> bool:
        # Other processes' batches move the statistics even when this one is empty.
        shared = torch.distributed.is_available() and torch.distributed.is_initialized()
        return shared or super()._counts(input)

    def _call(
        self,
        input: Pair,
        mean: Pair | None,
        var: Tensor | None,
        measure: bool,
        momentum: Tensor | float,
    ) -> Pair:
        if not self.training:
            return super()._call(input, mean, var, measure, momentum)
        arguments = mean, var, self.weight, self.bias, True, momentum, self.eps, self.process_group
        return sync_batch_norm(input, *arguments, mode=self.mode, crelu=self.crelu)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Make every pairnn batch norm in `module` a `SyncBatchNorm`, and return the module.

        The norms are changed in place, and keep their parameters, buffers, hooks and mode. torch's
        function of this name does the same to them, and converts the real batch norms too.

        Raises:
            TypeError: For a norm with no synchronised form, such as a `MagnitudeBatchNorm2d`.
        """
        for norm in list(module.modules()):
            if isinstance(norm, _RelayedNorm):
                norm._synchronise(process_group)
        return module


_BatchNorm._synchronised = SyncBatchNorm
