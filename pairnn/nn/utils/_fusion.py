"""Folding a batch norm into the layer before it, for inference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ..._core.checks import check_pair, check_rank, check_size
from ..._core.layout import block_weight, on_channels
from ..._core.operation import leaf
from ..._core.precision import widen
from ..._core.types import Pair
from ..._kernels.conv.fused import convolve_fused, use_fused
from ..._kernels.conv.plan import Options
from ..._tensor.arithmetic import conj
from .._base import Layer
from .._batch_norm import _BatchNorm
from .._conv import _Conv, _ConvNd, _ConvTranspose
from .._variational import _VariationalConv
from ..functional._conv import pad_order, padding_widths
from ..functional._norm_modes import get_mode
from ..functional._padding import pad

_WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)


class _FusedConv(Layer):
    """A real convolution of the interleaved parts, whose 2x2 blocks need not be complex numbers."""

    _options = ("crelu",)
    crelu = False

    def __init__(self, conv: nn.Conv1d | nn.Conv2d | nn.Conv3d, crelu: bool = False) -> None:
        super().__init__()
        self.conv, self.crelu = conv, crelu

    @leaf
    def forward(self, input: Pair, output_size: Sequence[int] | None = None) -> Pair:
        output = self._convolve(input, output_size)
        return output.relu_() if self.crelu else output

    def _convolve(self, input: Pair, output_size: Sequence[int] | None) -> Pair:
        conv: Any = self.conv
        rank = len(conv.kernel_size)
        check_pair("fused convolution", "input", input)
        check_rank("fused convolution", input, (rank + 1, rank + 2))
        check_size("fused convolution", input, -rank - 1, conv.in_channels // 2, "channels")
        # A hook such as pruning's keeps a plain attribute, which only a call of `conv` renews.
        stored = "weight" not in conv.__dict__ and "bias" not in conv.__dict__
        if stored and output_size is None and use_fused(input, conv.weight, conv.bias):
            before, after = padding_widths(
                "fused convolution", conv.padding, conv.kernel_size, conv.stride, conv.dilation
            )
            if conv.padding_mode != "zeros" or before != after:
                mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
                input, before = pad(input, pad_order(before, after), mode), (0,) * rank
            sizes = conv.stride, before, conv.dilation, conv.transposed, conv.output_padding
            return convolve_fused(input, conv.weight, conv.bias, Options(*sizes, conv.groups))
        wanted = () if output_size is None else (list(output_size[-rank:]),)
        return on_channels(lambda x: conv(x, *wanted), input, rank)


def _check(conv: nn.Module, bn: nn.Module) -> None:
    if not isinstance(conv, _ConvNd) or not isinstance(bn, _BatchNorm):
        raise TypeError(
            "fuse_conv_bn: expected a pairnn convolution and a pairnn batch norm, "
            f"but got {type(conv).__module__}.{type(conv).__name__} and "
            f"{type(bn).__module__}.{type(bn).__name__}."
        )
    if bn.training or bn.running_mean is None:
        raise ValueError(
            "fuse_conv_bn: `bn` must normalise by running statistics. "
            "Build it with track_running_stats=True and call eval() first."
        )
    if bn.num_features != conv.out_channels:
        raise ValueError(
            f"fuse_conv_bn: `conv` gives {conv.out_channels} channels, "
            f"but `bn` takes {bn.num_features}."
        )


def _check_plain(layer: nn.Module, kinds: tuple[type, ...], steps: tuple[str, ...]) -> None:
    """Refuse a layer that computes more than its weights say."""
    stores = [store for m in layer.modules() for store in (m._forward_pre_hooks, m._forward_hooks)]
    hooks = [hook for store in stores for hook in store.values()]
    if not all(isinstance(hook, _WEIGHT_HOOKS) for hook in hooks):
        raise ValueError(
            f"fuse_conv_bn: the {type(layer).__name__} has forward hooks, which the fused layer "
            "would not run. Remove them first."
        )
    for step in steps:
        if getattr(getattr(layer, step), "__func__", None) not in [getattr(k, step) for k in kinds]:
            raise TypeError(
                f"fuse_conv_bn: {type(layer).__name__} has its own `{step}`, which the fused layer "
                "would not run. Leave these two layers as they are."
            )


@contextmanager
def _as_in_eval_mode(*layers: nn.Module) -> Iterator[None]:
    """A block in which the layers' weights are those that a call in eval mode would use."""
    modes = {module: module.training for layer in layers for module in layer.modules()}
    try:
        for module in modes:
            module.training = False
        for module in modes:
            for hook in module._forward_pre_hooks.values():
                hook(module, ())
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _fused_weight(conv: _ConvNd, matrix: Tensor) -> Tensor:
    """The real block weight, with each output channel's two rows mixed by its matrix."""
    weight = conv.weight.to(matrix.dtype)
    if not conv.transposed:
        rows = block_weight(weight).unflatten(0, (-1, 2))
        return torch.einsum("opq,oq...->op...", matrix, rows).flatten(0, 1)
    # Here the outputs lie along axis 1, and each group of input channels has its own.
    blocks = block_weight(conj(weight)).unflatten(1, (-1, 2)).unflatten(0, (conv.groups, -1))
    mixed = torch.einsum("gopq,gioq...->giop...", matrix.unflatten(0, (conv.groups, -1)), blocks)
    return mixed.flatten(2, 3).flatten(0, 1)


@torch.no_grad()
def fuse_conv_bn(conv: _ConvNd, bn: _BatchNorm) -> nn.Module:
    """One new layer that computes `bn(conv(x))` in eval mode, with a single convolution.

    Whitening is not a complex multiplication, but it is a real 2x2 matrix, so it folds into the
    convolution's real block weight. The result is frozen, and `conv` and `bn` are left as they are.
    Their masks, adapters and other parametrizations are folded in too.
    On the CPU it takes the same fast algorithms as `conv`, unless its input needs a gradient.

    Args:
        conv: A pairnn convolution of any rank, transposed or not.
        bn: The pairnn batch norm that follows it, in eval mode and with running statistics.

    Examples:
        >>> conv, bn = pnn.Conv2d(3, 8, 3), pnn.BatchNorm2d(8).eval()
        >>> x = torch.randn(1, 3, 9, 9, 2)
        >>> torch.allclose(pnn.utils.fuse_conv_bn(conv, bn)(x), bn(conv(x)), atol=1e-5)
        True
    """
    _check(conv, bn)
    _check_plain(conv, (_Conv, _ConvTranspose, _VariationalConv), ("forward",))
    _check_plain(bn, (_BatchNorm,), ("forward", "_normalise"))
    with _as_in_eval_mode(conv, bn):
        return _fused(conv, bn)


def _fused(conv: _ConvNd, bn: _BatchNorm) -> nn.Module:
    assert bn.running_mean is not None
    assert bn.running_var is not None
    mode = get_mode("fuse_conv_bn", bn.mode)
    matrix = mode.matrix(widen(bn.running_var), bn.weight, bn.eps)
    centre = widen(-bn.running_mean if conv.bias is None else conv.bias - bn.running_mean)
    bias = (matrix @ centre.unsqueeze(-1)).squeeze(-1) + (0 if bn.bias is None else bn.bias)

    rank = len(conv.kernel_size)
    names = "kernel_size", "stride", "padding", "dilation", "groups", "padding_mode"
    options = {
        name: getattr(conv, name) for name in (*names, *["output_padding"] * conv.transposed)
    }
    stock = getattr(nn, f"Conv{'Transpose' * conv.transposed}{rank}d")
    real = stock(2 * conv.in_channels, 2 * conv.out_channels, device="meta", **options)
    weight = _fused_weight(conv, matrix).to(conv.weight.dtype)
    real.weight = nn.Parameter(weight.movedim(1, -1).contiguous().movedim(-1, 1), False)
    real.bias = nn.Parameter(bias.flatten().to(weight.dtype), False)
    return _FusedConv(real, bn.crelu).eval()
