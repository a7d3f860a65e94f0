"""What the norms with running statistics share, and what other tools may do to a batch norm."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._core.checks import check_counts, check_pair, check_range, check_rank, check_size
from .._core.precision import widen
from .._core.private import BatchNormBase
from .._core.types import Device, Pair
from ._frozen import FrozenTrain, frozen_train
from ._norm import _Norm
from ._relay import Relay, Relay1d, Relay2d, Relay3d
from .functional._norm_modes import get_mode

_STATISTICS = ("running_mean", "running_var")


class _RunningNorm(_Norm):
    _options: tuple[str, ...] = (
        *("num_features", "eps", "momentum", "affine", "track_running_stats"),
        *("mode", "crelu"),
    )
    running_mean: Pair | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        mode: str = "whiten",
        crelu: bool = False,
    ) -> None:
        op = type(self).__name__
        check_counts(op, num_features=num_features)
        if momentum is not None:
            check_range(op, "momentum", momentum, 0, 1)
        super().__init__((num_features,), eps, affine, affine and bias, mode, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats, self.crelu = affine, track_running_stats, crelu
        for name, shape, kind in (
            ("running_mean", (num_features, 2), dtype),
            ("running_var", (num_features, *get_mode(op, mode).tail), dtype),
            ("num_batches_tracked", (), torch.long),
        ):
            buffer = torch.empty(shape, device=device, dtype=kind)
            self.register_buffer(name, widen(buffer) if track_running_stats else None)
        self.reset_parameters()
        self._attach_relay()

    def _attach_relay(self) -> None:
        """Only batch norms have one."""

    def reset_running_stats(self) -> None:
        """Go back to the statistics of white noise with E|z|^2 = 1, and a count of 0."""
        if not self.track_running_stats or frozen_train(self):
            return
        for buffer in (self.running_mean, self.num_batches_tracked):
            if buffer is not None:
                buffer.zero_()
        if self.running_var is not None:
            mode = get_mode(type(self).__name__, self.mode)
            self.running_var.copy_(mode.unit_variance(self.running_var))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_running_stats()

    # In half precision a small step would leave the statistics where they are, so they never go
    # below float32: neither when they are assigned, nor when the module is cast.

    def __setattr__(self, name: str, value: Any) -> None:
        is_statistic = name in _STATISTICS and isinstance(value, Tensor)
        super().__setattr__(name, widen(value) if is_statistic else value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = {name: self._buffers.get(name) for name in _STATISTICS}
        super()._apply(fn, recurse)
        for name, old in before.items():
            new = self._buffers.get(name)
            if old is not None and new is not None and new.element_size() < 4:
                self._buffers[name] = old.to(new.device, torch.float32)
        return self

    def _check(self, input: Pair, ranks: range | tuple[int, ...], channel_dim: int) -> None:
        op = type(self).__name__
        check_pair(op, "input", input)
        check_rank(op, input, ranks)
        check_size(op, input, channel_dim, self.num_features, "channels")

    def _normalise(self, input: Pair) -> Pair:
        """Normalise a checked batch, and count it if it moved the running statistics."""
        tracking, batches = self.training and self.track_running_stats, self.num_batches_tracked
        momentum: Tensor | float = self.momentum or 0.0
        if self.momentum is None and batches is not None:  # a plain average of all batches
            momentum = 1 / (batches + 1).to(torch.promote_types(input.dtype, torch.float32))
        mean, variance = self.running_mean, self.running_var
        if self.training and not tracking:
            mean = variance = None
        output = self._call(input, mean, variance, self.training or mean is None, momentum)
        if tracking and batches is not None and self._counts(input):
            batches.add_(1)
        return output

    def _counts(self, input: Pair) -> bool:
        return input.numel() > 0

    def _call(
        self,
        input: Pair,
        mean: Pair | None,
        var: Tensor | None,
        measure: bool,
        momentum: Tensor | float,
    ) -> Pair:
        raise NotImplementedError


class _RelayedNorm(_RunningNorm):
    """A batch norm with a relay. If a tool replaces that, the norm becomes what the tool meant."""

    _ranks: range | tuple[int, ...]
    _relay: nn.Module

    def _attach_relay(self) -> None:
        kinds = {(2, 3): Relay1d, (5,): Relay3d}
        # Never torch's SyncBatchNorm, which DDP refuses on the CPU.
        self._modules["_relay"] = kinds.get(tuple(self._ranks), Relay2d)(self)

    def _synchronise(self, process_group: Any) -> None:
        raise TypeError(
            f"convert_sync_batchnorm: {type(self).__name__} has no synchronised form. Convert only "
            "the other parts of the model, or use a pairnn BatchNorm1d, 2d or 3d."
        )

    def _replace_relay(self, new: Any) -> None:
        old, name = self._relay, type(new).__name__
        if isinstance(new, nn.Module) and any(isinstance(m, Relay) for m in new.modules()):
            self._modules["_relay"] = new  # a replica, or a wrapper around it
        elif isinstance(new, nn.SyncBatchNorm):
            self._synchronise(new.process_group)
        elif name.startswith("FrozenBatchNorm"):  # timm, torchvision and others each have their own
            if not frozen_train(self):
                FrozenTrain(self, [], self.training).freeze()
            # It stays, without its buffers, for the tool that unfreezes to find.
            vars(new).update(new._buffers, _buffers={})
            self._modules["_relay"] = new
        elif isinstance(new, BatchNormBase) and type(old).__name__.startswith("FrozenBatchNorm"):
            if frozen := frozen_train(self):
                frozen.unfreeze()
                vars(self).pop("reset_running_stats", None)
            self._attach_relay()
        else:
            raise TypeError(
                f"{type(self).__name__}: a tool for torch's batch norms tried to make this one a "
                f"{name}, which cannot stand in for a complex norm. Replace the pairnn layer "
                "itself, or keep it away from that tool."
            )

    def add_module(self, name: str, module: nn.Module | None) -> None:
        if name == "_relay":
            self._replace_relay(module)
        else:
            super().add_module(name, module)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_relay":
            self._replace_relay(value)
        else:
            super().__setattr__(name, value)

    def _normalise(self, input: Pair) -> Pair:
        relay: Any = self._modules["_relay"]
        if isinstance(relay, Relay):
            hooked = relay._forward_hooks or relay._forward_pre_hooks or relay._backward_hooks
            if hooked or relay._backward_pre_hooks or "forward" in relay.__dict__:
                return relay(input)
        elif not frozen_train(self) and not any(isinstance(m, Relay) for m in relay.modules()):
            raise TypeError(
                f"{type(self).__name__}: a tool for torch's batch norms has put a "
                f"{type(relay).__name__} into this one's `_modules`, where it has no effect. Have "
                "the tool use add_module, or replace the pairnn layer itself."
            )
        return self._compute(input)

    def _compute(self, input: Pair) -> Pair:
        return super()._normalise(input)

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        # Lightning's `filter_params(train_bn=False)` passes over the relay, and then asks us as it
        # would any other layer. Nothing but the caller tells that question from anyone else's.
        if not recurse:
            caller = sys._getframe(1)
            is_filter = caller.f_code.co_name == "filter_params"
            if is_filter and not caller.f_locals.get("train_bn", True):
                return iter(())
        return super().parameters(recurse)

    def __repr__(self) -> str:
        if len(self._modules) > 1:
            return super().__repr__()
        return f"{type(self).__name__}({self.extra_repr()})"
