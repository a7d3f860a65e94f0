"""Real weights as people have them, and the torchvision model that they are for."""

from __future__ import annotations

import dataclasses
import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ._errors import ConversionError, first_line, refusal
from ._store import mismatches
from ._zoo import AUXILIARY_HEADS, INCEPTIONS, Recipe, first_convolution, shapes_of, suggestion

State = dict[str, Tensor]

_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_WRAPPERS = re.compile(r"^(?:(?:module|model)\.)+")
# torchvision's own files for DenseNet and ViT keep the keys of earlier releases.
_RENAMED = (
    (re.compile(r"(denselayer\d+\.(?:norm|relu|conv))\.([12])\."), r"\1\2."),
    (re.compile(r"\.mlp\.linear_1\."), ".mlp.0."),
    (re.compile(r"\.mlp\.linear_2\."), ".mlp.3."),
)


def read_file(path: Path) -> State:
    """The tensors in a safetensors or torch file, whatever its suffix. No code in it is run."""
    from safetensors.torch import load_file

    with path.open("rb") as file:
        start = file.read(9)
    try:
        if start[8:] == b"{":  # the length of a JSON header, then the header
            return tidy(load_file(path), str(path))
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")  # about pickle protocols, ahead of the error below
            content = torch.load(file, map_location="cpu", weights_only=True)
    except ConversionError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        found = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and found:
            raise ConversionError(
                f"{path} holds a pickled object ({found[1]}), and loading it could run code. "
                "Where you trust it, save the weights alone: torch.save(model.state_dict(), path)."
            ) from error
        raise ConversionError(
            f"{path} is truncated, or not a PyTorch or safetensors checkpoint."
        ) from error
    return tidy(content, str(path))


def tidy(content: Any, origin: str) -> State:
    """A plain float32 state dict, out of whatever a training script put around one."""
    while isinstance(content, Mapping):
        nests = ("state_dict", "model", "model_state_dict")
        inner = [content[key] for key in nests if isinstance(content.get(key), Mapping)]
        if not inner:
            break
        content = inner[0]
    items = content.items() if isinstance(content, Mapping) else ()
    state: State = {}
    for key, value in items:
        if isinstance(key, str) and isinstance(value, Tensor):
            name = _WRAPPERS.sub("", key.replace("_orig_mod.", ""))
            for old, new in _RENAMED:
                name = old.sub(new, name)
            if name in state:
                raise ConversionError(f"{origin} holds {name} twice. Keep one model's weights.")
            if value.is_complex() or value.is_meta or value.is_quantized or value.is_sparse:
                raise ConversionError(f"{origin}: {key} is not a plain real tensor.")
            state[name] = value.detach().float() if value.is_floating_point() else value
    if not state:
        raise ConversionError(
            f"{origin} holds no state dict, at the top or under 'state_dict' or 'model'."
        )
    return state


def _from_hub(repository: str) -> State:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    for name in _HUB_FILES:
        try:
            path = hf_hub_download(repository, name)
        except Exception as error:  # the hub's HTTP client, and its errors, change between releases
            offline = isinstance(error, LocalEntryNotFoundError)
            if offline or not isinstance(error, EntryNotFoundError):
                raise ConversionError(
                    f"Cannot download hf:{repository}: {first_line(error)}"
                ) from error
        else:
            return read_file(Path(path))
    raise ConversionError(f"hf:{repository} has neither {' nor '.join(_HUB_FILES)}.")


def _from_torchvision(name: str, weights: str) -> State:
    from torchvision import models

    known = models.get_model_weights(name).__members__
    if weights not in known:
        raise ConversionError(
            f"{weights!r} is neither a file nor one of the weights of {name} ({', '.join(known)})."
            f"{suggestion(weights, list(known))}"
        )
    try:
        content = known[weights].get_state_dict(check_hash=True, weights_only=True)
    except Exception as error:  # the network, the hash or the cached file
        raise ConversionError(
            f"Cannot download {known[weights].url}: {first_line(error)}. "
            "Fetch it another way, and pass the file to --weights."
        ) from error
    state = tidy(content, weights)
    if name == "googlenet":  # its auxiliary heads were never trained, and torchvision drops them
        return {key: x for key, x in state.items() if not key.startswith(AUXILIARY_HEADS)}
    return state


def pretrained(name: str, weights: str, transform_input: bool = False) -> tuple[nn.Module, Recipe]:
    """The model `name` with `weights`: a torchvision weights name, a file, `hf:REPO` or `none`."""
    recipe = Recipe.default(name)
    if weights.lower() == "none":
        recipe = dataclasses.replace(recipe, transform_input=transform_input)
        return recipe.build(), recipe
    if weights.startswith("hf:"):
        state = _from_hub(weights.removeprefix("hf:"))
    elif Path(weights).exists():
        state = read_file(Path(weights))
    else:
        state, transform_input = _from_torchvision(name, weights), name in INCEPTIONS
    recipe = Recipe.matching(name, shapes_of(state))
    recipe = dataclasses.replace(recipe, transform_input=transform_input)
    return _filled(recipe, state, weights), recipe


def _filled(recipe: Recipe, state: State, origin: str) -> nn.Module:
    model = recipe.skeleton()
    blanks = model.state_dict()
    # Files from before torch 0.4.1, among them some of torchvision's, lack these counters.
    counters = {key: torch.tensor(0) for key in blanks if key.endswith(".num_batches_tracked")}
    state = counters | state
    stem = f"{first_convolution(model)}.weight"
    if stem in state and state[stem].shape == (*blanks[stem].shape, 2):
        raise ConversionError(f"{origin} is converted already. Open it with pairnn.convert.load.")
    problems = mismatches(shapes_of(blanks), shapes_of(state))
    if problems:
        raise refusal(
            f"{origin} does not hold the real weights of {recipe.architecture}.", problems
        )
    # `blanks` carries the version of each module's format, which MNASNet insists on.
    blanks.update({key: state[key].to(blank.dtype) for key, blank in blanks.items()})
    model.load_state_dict(blanks, assign=True)
    return model


def resized(model: nn.Module, recipe: Recipe) -> nn.Module:
    """The variant of `model` that `recipe` names, with as much of its weights as fits.

    A head of another width is new. The first convolution's filters are repeated over the new
    channels and scaled, or summed for one channel, so a grey image keeps about its response.
    """
    result, state = recipe.build(), model.state_dict()
    fresh = result.state_dict()
    stem = f"{first_convolution(model)}.weight"
    old, new = state[stem].shape[1], recipe.in_channels
    if old != new:
        repeated = state[stem][:, [channel % old for channel in range(new)]] * (old / new)
        state[stem] = state[stem].sum(1, keepdim=True) if new == 1 else repeated
    fresh.update({key: x for key, x in state.items() if x.shape == fresh[key].shape})
    result.load_state_dict(fresh)
    return result
