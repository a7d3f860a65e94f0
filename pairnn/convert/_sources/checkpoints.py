"""Real weights as people have them, and the model that they are for."""

from __future__ import annotations

import dataclasses
import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._errors import ConversionError, first_line, refusal, some
from .._tree import tied_names
from .repositories import read_hub, read_local
from .state_files import State, flattened, read_file, renamed, unusable, usual_entry
from .torchvision import (
    AUXILIARY_HEADS,
    INCEPTIONS,
    Recipe,
    Shapes,
    first_convolution,
    shapes_of,
    suggestion,
    usual_shapes,
)

_HUB = re.compile(r"hf(?:[-_]hub)?:(?P<repository>[^@]*)(?:@(?P<revision>.+))?")  # timm's too
# Files from before torch 0.4.1, among them some of torchvision's, lack these counters.
_COUNTER = ".num_batches_tracked"


def _from_torchvision(name: str, weights: str) -> Any:
    from torchvision import models

    known = models.get_model_weights(name).__members__
    if weights not in known:
        raise ConversionError(
            f"{weights!r} is neither a file nor one of the weights of {name} ({', '.join(known)})."
            f"{suggestion(weights, list(known))}"
        )
    try:
        content = known[weights].get_state_dict(check_hash=True, weights_only=True)
    except pickle.UnpicklingError:  # torch has fetched a file in a format that it refuses to read
        cache = Path(torch.hub.get_dir(), "checkpoints")
        content = read_file(cache / known[weights].url.rpartition("/")[2])
    except Exception as error:  # the network, the hash or the cached file
        raise ConversionError(
            f"Cannot download {known[weights].url}: {first_line(error)}. "
            "Fetch it another way, and pass the file to --weights."
        ) from error
    if name == "googlenet":  # its auxiliary heads were never trained, and torchvision drops them
        return {key: x for key, x in content.items() if not key.startswith(AUXILIARY_HEADS)}
    return content


def pretrained(
    name: str,
    weights: str,
    transform_input: bool = False,
    prefix: str | None = None,
    say: Callable[[str], None] = print,
) -> tuple[nn.Module, Recipe]:
    """The model `name` with `weights`: a torchvision weights name, a file, `hf:REPO` or `none`.

    `prefix` chooses among several models in one file. `say` is told what was left out.
    """
    recipe = Recipe.default(name)
    if weights.lower() == "none":
        recipe = dataclasses.replace(recipe, transform_input=transform_input)
        return recipe.build(), recipe
    if _HUB.fullmatch(weights) or Path(weights).exists():
        content = read_weights(weights)
    else:
        content, transform_input = _from_torchvision(name, weights), name in INCEPTIONS

    def variant(shapes: Shapes) -> Recipe:
        return dataclasses.replace(Recipe.matching(name, shapes), transform_input=transform_input)

    wanted = Wanted(name, usual_shapes(name), lambda shapes: variant(shapes).skeleton())
    model = filled(wanted, content, weights, prefix, say)
    return model, variant(shapes_of(model.state_dict()))


def read_weights(weights: str) -> Any:
    """The content of `hf:REPO`, a folder like it, an index of shards, or a file."""
    hub = _HUB.fullmatch(weights)
    return read_hub(hub["repository"], hub["revision"]) if hub else read_local(Path(weights))


class Wanted(NamedTuple):
    """The model that a checkpoint is searched for."""

    name: str
    keys: Iterable[str]
    variant: Callable[[Shapes], nn.Module]
    """The model for weights of these shapes."""


def filled(
    wanted: Wanted, content: Any, origin: str, prefix: str | None, say: Callable[[str], None]
) -> nn.Module:
    """The wanted model, with the weights in a checkpoint's `content`."""
    found = _choose(wanted, content, origin, prefix, say)
    # `blanks` carries the version of each module's format, which MNASNet insists on.
    blanks = found.model.state_dict()
    blanks.update({key: found.state[key].detach().to(x.dtype) for key, x in blanks.items()})
    found.model.load_state_dict(blanks, assign=any(x.is_meta for x in found.model.parameters()))
    return found.model


def mismatches(wanted: Shapes, given: Shapes) -> list[str]:
    """How the keys and shapes of a state dict differ from a model's, in at most three lines."""
    groups = {
        "missing": [key for key in wanted if key not in given],
        "unexpected": [key for key in given if key not in wanted],
        "wrong shape": [
            f"{key} {given[key]} for {shape}"
            for key, shape in wanted.items()
            if given.get(key, shape) != shape
        ],
    }
    return [f"{kind}: {some(keys)}" for kind, keys in groups.items() if keys]


class _Candidate(NamedTuple):
    """The tensors under one prefix, read as the weights of an architecture."""

    prefix: str
    model: nn.Module
    state: State
    problems: list[str]


def _candidate(wanted: Wanted, tensors: State, prefix: str) -> _Candidate:
    inside = {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}
    model = wanted.variant(shapes_of(inside))
    blanks = model.state_dict()
    # A stray key within one of the model's own parts is a fault: resnet34 has all of resnet18's.
    parts = {key.partition(".")[0] for key in blanks}
    state = {key: torch.tensor(0) for key in blanks if key.endswith(_COUNTER)}
    state |= {key: x for key, x in inside.items() if key.partition(".")[0] in parts}
    ties = [[key for key in names if key in blanks] for names in tied_names(model)]
    for names in ties:  # safetensors holds a tied tensor under one name only
        if given := [state[key] for key in names if key in state]:
            state = dict.fromkeys(names, given[0]) | state
    faults = [
        f"{key} {fault}"
        for key, blank in blanks.items()
        if key in state and (fault := _fault(state[key], blank))
    ]
    if any(state[key].shape == (*x.shape, 2) for key, x in blanks.items() if key in state):
        faults = ["it is converted already; open it with pairnn.convert.load"]
    problems = [some(faults, 1)] if faults else mismatches(shapes_of(blanks), shapes_of(state))
    return _Candidate(prefix, model, state, problems or _broken_ties(ties, state))


def _broken_ties(ties: list[list[str]], state: State) -> list[str]:
    """Loading would keep one of two tensors that the model ties, and drop the other."""
    return [
        f"{key} differs from {names[0]}, but the model ties them; untie them in its configuration, "
        "as with tie_word_embeddings"
        for names in ties
        for key in names[1:]
        if not state[key].float().equal(state[names[0]].float())
    ]


def _fault(value: Tensor, blank: Tensor) -> str | None:
    return "is complex" if value.is_complex() else unusable(value, blank.is_floating_point())


def _likely_prefixes(keys: Iterable[str], tensors: State) -> list[str]:
    """Those under which the most of the architecture's keys are found."""
    wanted = {key for key in keys if not key.endswith(_COUNTER)}
    counts = Counter(
        key[:cut]
        for key in tensors
        for cut in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[cut:] in wanted
    )
    most = max(counts.values(), default=0)
    best = [prefix for prefix, count in counts.items() if count == most] or [""]
    return best if 2 * most > len(wanted) else best[:1]  # a whole model may lack its tied keys


def _choose(
    wanted: Wanted, content: Any, origin: str, prefix: str | None, say: Callable[[str], None]
) -> _Candidate:
    """The one model in a checkpoint that fits the architecture."""
    name, tensors = wanted.name, flattened(content, origin)
    prefixes = _likely_prefixes(wanted.keys, tensors)
    if prefix is not None:
        prefix = renamed(f"{prefix.rstrip('.')}.").lstrip(".")
        if not any(key.startswith(prefix) for key in tensors):
            likely = " or ".join(map(repr, prefixes))
            raise ConversionError(f"{origin} has no key that starts with {prefix!r}. Try {likely}.")
        prefixes = [prefix]
    candidates = [_candidate(wanted, tensors, prefix) for prefix in prefixes]
    fitting = [c for c in candidates if not c.problems]
    if not fitting:
        under = f" under {prefixes[0]!r}" if prefixes[0] else ""
        raise refusal(
            f"{origin} does not hold the real weights of {name}{under}.", candidates[0].problems
        )
    found, *rivals = [c for c in fitting if c.prefix.startswith(usual_entry(content))] or fitting
    if len(fitting) > 1:
        places = " and ".join(repr(c.prefix) for c in fitting)
        choice = f"{origin} holds a {name} under each of {places}. Choose one with --prefix."
        if rivals:
            raise ConversionError(choice)
        say(choice)
    if found.prefix:
        say(f"Took the weights under {found.prefix!r}.")
    used = {found.prefix + key for key in found.state}
    if ignored := [_branch(key, found.prefix) for key in tensors if key not in used]:
        say(f"Ignored {some(list(dict.fromkeys(ignored)), 8)}.")
    return found


def _branch(key: str, prefix: str) -> str:
    """`key` as far as its first step off the way to `prefix`, such as `optimizer.*`."""
    steps, way = key.split("."), prefix.split(".")
    shared = next((i for i, (a, b) in enumerate(zip(steps, way, strict=False)) if a != b), len(way))
    return key if len(steps) <= shared + 2 else ".".join([*steps[: shared + 1], "*"])


def carry_over(model: nn.Module, result: nn.Module) -> nn.Module:
    """`result`, a variant of `model`, with as much of its weights as fits.

    A head of another width is new. The first convolution's filters are repeated over the new
    channels and scaled, or summed for one channel, so a grey image keeps about its response.
    """
    state, fresh = model.state_dict(), result.state_dict()
    stem = f"{first_convolution(model)}.weight"
    old, new = state[stem].shape[1], fresh[stem].shape[1]
    if old != new:
        repeated = state[stem][:, [channel % old for channel in range(new)]] * (old / new)
        state[stem] = state[stem].sum(1, keepdim=True) if new == 1 else repeated
    fresh.update({key: x for key, x in state.items() if x.shape == fresh[key].shape})
    result.load_state_dict(fresh)
    return result
