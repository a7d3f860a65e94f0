"""Exporting complex batch norms in a form that folds into the layer before them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from .._core.layout import on_channels, split_axis
from .._core.types import Pair, RealTensor
from .._core.view import is_complex
from .._intercept import Interceptor
from ..nn.functional import batch_norm


@contextmanager
def norms_as_convolutions(model: nn.Module) -> Iterator[None]:
    """With fixed statistics, a norm is a real 1 x 1 convolution of each channel's two parts."""
    mode = _Mode()

    def enter(*_: Any) -> None:
        mode.__enter__()

    # Entered around the exporter, the mode would suspend the exporter's own in each operation.
    with (
        model.register_forward_pre_hook(enter),
        model.register_forward_hook(lambda *_: mode.__exit__(None, None, None), always_call=True),
    ):
        yield


class _Mode(Interceptor):
    enters_layers = True

    def intercept(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if function is batch_norm:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            x = given["input"]
            if not given.get("training") and not is_complex(x) and x.ndim <= 6:
                return _by_convolution(**given)
        return function(*args, **kwargs)


def _by_convolution(input: Pair, crelu: bool = False, **state: Any) -> Pair:
    channels = input.shape[1]
    # The norm itself says what it makes of 1 and i, and of 0.
    units = torch.eye(2, dtype=input.dtype, device=input.device)[:, None].expand(2, channels, 2)
    linear: dict[str, Any] = {"running_mean": torch.zeros_like(state["running_mean"]), "bias": None}
    gains = batch_norm(units, **state | linear).permute(1, 2, 0).reshape(2 * channels, 2)
    offset = batch_norm(torch.zeros_like(units[:1]), **state).flatten()

    def real(x: RealTensor) -> RealTensor:
        convolve = torch.conv2d if x.ndim == 4 else torch.conv3d
        y = convolve(x, gains.view(-1, 2, *[1] * (x.ndim - 2)), offset, groups=channels)
        return y.relu() if crelu else y

    # The layouts are those of the linear layers and convolutions, so that they cancel.
    if input.ndim == 3:
        return split_axis(real(input.flatten(1)[..., None, None]).flatten(1), 1, (channels, 2))
    if input.ndim == 4:
        return on_channels(real, input.unsqueeze(2), 2).squeeze(2)
    return on_channels(real, input, input.ndim - 3)
