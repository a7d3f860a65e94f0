"""Holding the model that a file describes to the answers of the one that is being saved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ... import nn as pnn
from ..._core.trees import held
from .._complexify.check import relative_error
from .._errors import ConversionError, first_line
from .._example import same_draws
from .._runtime.record import record_of
from .._tree import as_state, assign, copy_with, named_state

_TOLERANCE = 1e-5
"""The same code runs on the same weights, so only a device's order of summing can differ."""
_CONVOLUTIONS = (pnn.Conv1d, pnn.Conv2d, pnn.Conv3d)
Inputs = dict[str, Tensor]


def _shaken(x: Tensor) -> Tensor:
    """A head or a layer scale that starts at zero would hide all that comes before it."""
    if not isinstance(x, nn.Parameter) or not x.is_floating_point():
        return as_state(x.detach().clone(), x)
    size = x.detach().abs().mean() / 4
    return as_state(x.detach() + torch.randn_like(x) * size.masked_fill(size < 1e-4, 0.02), x)


def _recorded(model: nn.Module) -> Inputs:
    """Blanks of the shapes in the example of the conversion, by their paths."""
    shapes = getattr(record_of(model), "example", None) or {}
    return {
        path.removeprefix("forward."): torch.empty(seen[0][1:], dtype=getattr(torch, seen[0][0]))
        for path, seen in shapes.items()
        if path.startswith("forward.")
    }


def _filled(blank: Tensor, channels: int | None, like: Tensor) -> Tensor:
    """A complex value for a float. Zeros and ones serve as tokens, labels and masks alike."""
    if not blank.is_floating_point():
        return (torch.arange(blank.numel()) % 3 < 2).view(blank.shape).to(like.device, blank.dtype)
    shape = list(blank.shape)
    shape[1:2] = [channels] if channels and blank.ndim > 2 else shape[1:2]
    return torch.randn(*shape, 2, dtype=like.dtype, device=like.device)


def _probes(model: nn.Module, usual: Callable[[nn.Module], Inputs]) -> Iterator[Inputs]:
    """Inputs that the model may take. Its first layer may have been replaced since the example."""
    widths = [m.in_channels for m in model.modules() if isinstance(m, _CONVOLUTIONS)]
    like = next(filter(torch.is_floating_point, model.parameters()), torch.ones(()))
    for source in _recorded, usual:
        blanks: Inputs = {}
        with suppress(Exception):  # a library has no usual input for some of its models
            blanks = source(model)
        for channels in (None, *widths[:1]) if blanks else ():
            yield {name: _filled(x, channels, like) for name, x in blanks.items()}


def _answer(model: nn.Module, inputs: Inputs, training: bool) -> list[Tensor]:
    for module in model.modules():  # a file does not say which norms were frozen
        module.training = training and not hasattr(module, "running_mean")
    args, kwargs = list[Tensor](), dict[str, Any]()
    for path, x in inputs.items():
        name, _, place = path.partition(".")
        if name.startswith("args["):
            args.append(x.clone())
        else:
            kwargs[name] = [*kwargs.get(name, []), x.clone()] if place else x.clone()
    with same_draws(list(inputs.values())):
        return held(model(*args, **kwargs))


def _compare(expected: list[Tensor], rebuilt: nn.Module, inputs: Inputs, training: bool) -> None:
    mode = "training" if training else "eval"
    try:
        actual = _answer(rebuilt, inputs, training)
    except Exception as error:
        raise ConversionError(f"in {mode} mode it would fail: {first_line(error)}") from error
    errors = [
        relative_error(a.nan_to_num(), b.nan_to_num())
        for a, b in zip(expected, actual, strict=False)
    ]
    if len(actual) != len(expected) or max(errors, default=0) > _TOLERANCE:
        raise ConversionError(f"in {mode} mode it would give other answers.")


def compare_answers(
    model: nn.Module, rebuilt: nn.Module, usual: Callable[[nn.Module], Inputs]
) -> bool:
    """Raise unless `rebuilt`, which is given the weights, answers as `model` does.

    It returns False if no input was found on which `model` gives finite numbers.
    """
    state = named_state(model)
    with same_draws(list(state.values())), torch.no_grad():
        model = copy_with(model, {id(x): _shaken(x) for x in state.values()})
        for key, x in named_state(model).items():
            assign(rebuilt, key, x if isinstance(x, nn.Parameter) else x.clone())
        for ours, theirs in zip(model.modules(), rebuilt.modules(), strict=False):
            for key, x in vars(theirs).items():  # a file's options are on the CPU
                if isinstance(x, Tensor) and isinstance(other := vars(ours).get(key), Tensor):
                    vars(theirs)[key] = x if x.is_meta else x.to(other.device)
        for inputs in _probes(model, usual):
            answers: list[list[Tensor]] = []
            with suppress(Exception):  # it is the wrong input, or in training wants targets too
                answers.extend(_answer(model, inputs, training) for training in (False, True))
            if answers and answers[0] and not any(x.isnan().any() for x in answers[0]):
                for training, expected in zip((False, True), answers, strict=False):
                    _compare(expected, rebuilt, inputs, training)
                return True
    return False
