"""Where asteroid's checkpoints keep the layers of `DCCRN` and `DCUNet`, and what else they hold."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ...models import DCCRN, DCUNet
from .._errors import ConversionError
from .state_files import unusable

PAIR: tuple[str, str] = "re_module", "im_module"
_FILTERS = [f"{side}.filterbank._filters" for side in ("encoder", "decoder")]
_WINDOWS = [f"{side}.filterbank.torch_window" for side in ("encoder", "decoder")]
FIXED = ("gain", "stft.window", "istft.window")
"""What the model computes for itself, and a checkpoint holds as filters."""


def layers_of(model: nn.Module, checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """The layers' tensors, from a state dict or from the whole file that `serialize` writes."""
    if not isinstance(model, (DCCRN, DCUNet)):
        raise TypeError(
            f'load_foreign: with "asteroid", `model` must be a pairnn.models.DCCRN or DCUNet, but '
            f"got {type(model).__name__}. For other networks of asteroid's layers, pass {PAIR}."
        )
    options = checkpoint.get("model_args", {})
    for name, ours in (("mask_bound", ("tanh", "BDT")), ("fix_length_mode", ("pad", None))):
        if options.get(name, ours[0]) not in ours:
            raise ConversionError(
                f"load_foreign: the checkpoint has {name}={options[name]!r}, but "
                f"{type(model).__name__} computes {name}={ours[0]!r}. Nothing was changed."
            )
    state = checkpoint.get("state_dict", checkpoint)
    _check_filters(model, state)
    return {key: x for key, x in state.items() if key not in (*_FILTERS, *_WINDOWS)}


def _check_filters(model: DCCRN | DCUNet, state: Mapping[str, Tensor]) -> None:
    """asteroid's transform is a bank of filters, whose shape and scale give away its frames."""
    n_fft, hop, width = model.stft.n_fft, model.stft.hop_length, model.stft.win_length
    if width % hop:  # its inverse then has a ripple, which ours removes
        raise ConversionError(
            f"load_foreign: the model gives asteroid's outputs only if `hop_length` ({hop}) "
            f"divides `win_length` ({width}). Nothing was changed."
        )
    window = torch.hann_window(width, dtype=torch.float64).sqrt()
    start = (n_fft - width) // 2
    waves = torch.fft.rfft(torch.eye(n_fft, dtype=torch.float64), dim=0)[:, start : start + width]
    waves = waves * window * 2 * (hop / (width * n_fft)) ** 0.5
    waves[[0, -1]] /= 2**0.5
    ours = torch.cat((waves.real, waves.imag))[:, None]
    for key in _FILTERS:
        theirs = state.get(key)
        if not isinstance(theirs, Tensor) or unusable(theirs, as_weight=True):
            raise ConversionError(
                f"load_foreign: this is not a checkpoint of asteroid's: it has no filters under "
                f"{key}. Nothing was changed."
            )
        allowed = max(1e-5, torch.finfo(theirs.dtype).eps) * ours.norm()
        if theirs.shape != ours.shape or not (theirs.to(ours) - ours).norm() <= allowed:
            raise ConversionError(
                f"load_foreign: {key} is not the transform of a model with n_fft={n_fft}, "
                f"hop_length={hop} and win_length={width}. Build the model with the checkpoint's "
                "stft_n_filters, stft_stride and stft_kernel_size. Nothing was changed."
            )


def their_name(model: Any, name: str) -> str:
    """asteroid counts DCCRN's LSTMs as one more encoder, with an empty decoder to match."""
    bottom, shift = f"encoders.{len(model.encoders)}", isinstance(model, DCCRN)
    rules: list[tuple[str, Any]] = [
        (r"^decoders\.(\d+)", lambda match: f"decoders.{int(match[1]) + shift}"),
        (r"^(decoders\.\d+)\.conv", r"\1.deconv"),
        (r"^head", "output_layer.0"),
        (r"^linear", f"{bottom}.linear"),
        (r"^lstms", f"{bottom}.rnn.rnns"),
        (r"\.real$", f".{PAIR[0]}.rnn"),
        (r"\.imag$", f".{PAIR[1]}.rnn"),
    ]
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return f"masker.{name}"
