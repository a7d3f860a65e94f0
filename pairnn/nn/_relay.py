"""How tools that look for torch's batch norms reach ours.

Ours cannot extend torch's classes, since tools would then swap them for real norms. So each has one
child that does: its relay. A relay has no state, and passes on whatever is done to it.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import partialmethod
from typing import Any

import torch
from torch import Tensor, nn

from .._core.trees import leaves, map_tensors
from ._frozen import frozen_train

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_RELAYED = (
    *("training", "num_features", "eps", "momentum", "affine", "track_running_stats"),
    *("weight", "bias", *_STATISTICS),
)
_WRITES = ("__setitem__", "copy_", "add_", "__iadd__")


class _Matrices(nn.Parameter):
    """A `(C, 2, 2)` tensor of a whitening norm, for code that expects one number for each channel.

    Every call goes to the tensor itself, but code that draws g, or fills each matrix with it,
    writes g times the identity. A matrix of ones would add the two parts up.
    """

    source: Tensor

    @classmethod
    def of(cls, source: Tensor) -> _Matrices:
        matrices = cls(torch.empty(0))
        matrices.source = source
        return matrices

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = args, kwargs or {}
        if func in (Tensor.data.__get__, Tensor.detach):  # type: ignore[attr-defined]
            return cls.of(func(args[0].source))
        if func.__name__ in ("constant_", "fill_", "normal_", "uniform_", "trunc_normal_"):
            target = leaves(given)[0]
            if isinstance(target, cls):
                gains = target.source.new_empty(len(target.source), 1)
                args, kwargs = map_tensors(lambda x: gains if x is target else _source(x), given)
                func(*args, **kwargs)
                target.source.detach().copy_(gains.expand(-1, 2).diag_embed())
                return target
        args, kwargs = map_tensors(_source, given)
        result = func(*args, **kwargs)
        if func.__name__ in _WRITES or func == Tensor.data.__set__:  # type: ignore[attr-defined]
            _as_gains(args[0] if isinstance(given[0][0], cls) else None)
        return given[0][0] if args and result is args[0] else result

    # Sets of parameters, such as those that an optimizer checks, take it for the tensor itself.

    def __hash__(self) -> int:
        return hash(self.source)

    def __eq__(self, other: object) -> Any:
        return _source(other) is self.source or self.source == _source(other)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.source, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.source.__reduce_ex__(protocol)


def _as_gains(matrices: Tensor | None) -> None:
    """If each matrix is filled with one number, keep that only on its diagonal."""
    if matrices is None or matrices.shape[1:] != (2, 2) or matrices.is_meta:
        return
    if (matrices == matrices[:, :1, :1]).all():
        matrices.data[:, 0, 1] = matrices.data[:, 1, 0] = 0


def _source(value: Any) -> Any:
    return value.source if isinstance(value, _Matrices) else value


class Relay(nn.Module):
    """Answers for `norm`. Asked itself it has that norm's parameters, but a model lists none twice.

    The statistics of a frozen norm stay as they are.
    """

    is_relay = True
    norm: Any

    def __init__(self, norm: nn.Module) -> None:
        vars(self).update(vars(nn.Module()), norm=norm)
        del vars(self)["training"]

    def __getattr__(self, name: str) -> Any:
        if name not in _RELAYED:
            return super().__getattr__(name)
        value = getattr(self.norm, name)
        return _Matrices.of(value) if self._is_matrix(name) and value is not None else value

    def _is_matrix(self, name: str) -> bool:
        return name in ("weight", "running_var") and self.norm.mode == "whiten"

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _RELAYED:
            super().__setattr__(name, value)
            if name == "train":  # the usual way to hold a norm in eval mode
                self.norm.train = value
        elif not (name in _STATISTICS and frozen_train(self.norm)):
            setattr(self.norm, name, _source(value))
            _as_gains(value if self._is_matrix(name) and value is _source(value) else None)

    def train(self, mode: bool = True) -> Any:
        if frozen := frozen_train(self.norm):
            frozen(mode)
        else:
            self.norm.training = mode
        return self

    def reset_running_stats(self) -> None:
        self.norm.reset_running_stats()

    def reset_parameters(self) -> None:
        self.norm.reset_parameters()

    def modules(self, *args: Any, **kwargs: Any) -> Iterator[nn.Module]:
        yield self
        if not frozen_train(self.norm):
            yield self.norm

    def named_parameters(self, prefix: str = "", recurse: bool = True, *a: Any, **k: Any) -> Any:
        return self.norm.named_parameters(prefix, True, *a, **k) if recurse else iter(())

    def named_buffers(self, prefix: str = "", recurse: bool = True, *a: Any, **k: Any) -> Any:
        return self.norm.named_buffers(prefix, True, *a, **k) if recurse else iter(())

    # A model casts, saves and loads its children by other calls than these.

    def to(self, *args: Any, **kwargs: Any) -> Any:
        self.norm.to(*args, **kwargs)
        return self

    float = partialmethod(to, torch.float32)
    double = partialmethod(to, torch.float64)
    half = partialmethod(to, torch.float16)
    bfloat16 = partialmethod(to, torch.bfloat16)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs.get("destination") is not None:
            return super().state_dict(*args, **kwargs)
        return self.norm.state_dict(**kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.norm.load_state_dict(*args, **kwargs)

    def forward(self, input: Tensor) -> Tensor:
        return self.norm._compute(input)

    def extra_repr(self) -> str:
        return ""

    def _load_from_state_dict(self, *args: Any) -> None:
        """There is nothing to load, where torch's norms would look for a counter."""


class Relay1d(Relay, nn.BatchNorm1d):
    pass


class Relay2d(Relay, nn.BatchNorm2d):
    pass


class Relay3d(Relay, nn.BatchNorm3d):
    pass
