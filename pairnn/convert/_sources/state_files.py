"""The tensors in a checkpoint, whatever a training script put around them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._errors import ConversionError
from .pickles import read_pickled

State = dict[str, Tensor]

_USUAL_ENTRIES = ("state_dict", "model", "model_state_dict")
_DEEPEST = 50
_RENAMED = (
    (re.compile(r"_orig_mod\."), ""),  # torch.compile's wrapper
    # torchvision's own files for DenseNet and ViT keep the keys of earlier releases.
    (re.compile(r"(denselayer\d+\.(?:norm|relu|conv))\.([12])\."), r"\1\2."),
    (re.compile(r"\.mlp\.linear_1\."), ".mlp.0."),
    (re.compile(r"\.mlp\.linear_2\."), ".mlp.3."),
)


def read_file(path: Path) -> Any:
    """What a safetensors or torch file holds, whatever its suffix. No code in it is run."""
    from safetensors.torch import load_file

    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # the length of a JSON header, then the header
        file.seek(0)
        try:
            return load_file(path) if is_safetensors else read_pickled(file)
        except ConversionError as error:
            raise ConversionError(
                f"Cannot read {path}: {error} If you trust it, open it with "
                "torch.load(path, weights_only=False) and write it again with torch.save."
            ) from error
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise ConversionError(
                f"{path} is truncated, or not a PyTorch or safetensors checkpoint."
            ) from error


def renamed(key: str) -> str:
    for old, new in _RENAMED:
        key = old.sub(new, key)
    return key


def flattened(content: Any, origin: str) -> State:
    """Every tensor in nested dicts and lists, under its path with dots between the steps."""
    state: State = {}
    finished: set[int] = set()  # a dict that is held in several places is read once

    def walk(value: Any, path: str, around: tuple[int, ...]) -> None:
        if isinstance(value, Tensor):
            name = renamed(path).removesuffix(".")
            if state.setdefault(name, value) is not value:
                raise ConversionError(f"{origin} holds {name} twice. Keep one model's weights.")
        elif isinstance(value, (Mapping, list, tuple)) and id(value) not in finished:
            if id(value) in around or len(around) > _DEEPEST:
                fault = "contains itself" if id(value) in around else "is nested too deeply"
                raise ConversionError(
                    f"{origin} {fault}, at {path[:-1][:80]}. "
                    "Save the weights alone: torch.save(model.state_dict(), path)."
                )
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                walk(item, f"{path}{key}.", (*around, id(value)))
            finished.add(id(value))

    walk(content, "", ())
    if not state:
        raise ConversionError(
            f"{origin} holds no state dict. A pickled object, such as a whole model, is not "
            "opened, since that could run code. Save the weights alone: "
            "torch.save(model.state_dict(), path)."
        )
    return state


def usual_entry(content: Any) -> str:
    """The path of the entry in which training scripts keep their main model, such as `model.`."""
    for key in _USUAL_ENTRIES if isinstance(content, Mapping) else ():
        if isinstance(content.get(key), Mapping):
            return f"{key}.{usual_entry(content[key])}"
    return ""


def unusable(value: Tensor, as_weight: bool) -> str | None:
    """Why these are not plain numbers. A weight in integers means nothing without its scale."""
    if value.is_meta or value.is_nested or value.layout != torch.strided:
        return "is not a dense tensor with values; make it dense, or dequantise it"
    is_float = value.is_floating_point() and "float4" not in str(value.dtype)  # two to a byte
    if not (is_float or value.is_complex()) and (as_weight or value.is_quantized):
        return f"is {value.dtype}; dequantise it to floating point"
    return None
