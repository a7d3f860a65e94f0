"""The converter's own test: both models in float64, compared at every module.

The outputs alone would prove little. A head that starts at zero hides everything before it, and
a layer scale of 1e-6 hides its whole branch. A device with no float64 leaves it to the CPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from .._core.devices import has_float64
from .._core.trees import leaves, map_leaves
from ._errors import ConversionError, first_line
from ._functions import lift
from ._program import Rewritten, is_float, map_floats
from ._tree import assign, twin

TOLERANCE = 1e-9
_LARGE = 2**18
"""Weights of more values are widened only while in use, and inner outputs are sampled."""


def _where_float64_is(value: Any) -> Any:
    """A tensor or a device as it is, or the CPU's if that device has no float64."""
    if isinstance(value, Tensor):
        return value if has_float64(value.device) else value.cpu()
    if isinstance(value, torch.device) or (isinstance(value, str) and value.startswith("mps")):
        return value if has_float64(torch.device(value)) else torch.device("cpu")
    return value


class _Double(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return _where_float64_is(x).to(torch.float64, copy=True)


class _Repeatable(TorchFunctionMode):
    """Keeps a run in float64, and every dropout mask at its mean."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d):
            return args[0]
        func = {Tensor.float: Tensor.double, Tensor.bernoulli_: Tensor.fill_}.get(func, func)
        if func is F.scaled_dot_product_attention:
            args, kwargs = (*args[:4], *[0.0] * (len(args) > 4), *args[5:]), dict(kwargs or {})
            kwargs.pop("dropout_p", None)
        return func(*args, **(kwargs or {}))


class _OnTheCpu(TorchFunctionMode):
    """Brings along what a model holds on a device with no float64: indices, masks, its name."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves(_where_float64_is, (args, kwargs or {}))
        return func(*args, **kwargs)


def same_draws(inputs: list[Tensor]) -> AbstractContextManager[None]:
    """A block that leaves the random generators of the CPU and these inputs as they were."""
    devices = list({x.device for x in inputs if not x.is_cpu})
    return torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda")


def _in_float64(model: nn.Module) -> nn.Module:
    """A float64 copy that takes little memory: a whole one of the largest models takes 10 GB."""
    result = twin(model, lambda x: x)
    for module in list(result.modules()):
        for name, x in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            if is_float(x) and x.numel() > _LARGE:
                parametrize.register_parametrization(module, name, _Double(), unsafe=True)
            elif is_float(x):
                assign(module, name, nn.Parameter(_Double()(x.detach())))
        for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
            assign(module, name, _Double()(buffer) if is_float(buffer) else buffer.clone())
    return result


def relative_error(expected: Tensor, actual: Tensor) -> float:
    """|actual - expected| / |expected|. Infinities, as in a mask, must be equal; NaN never is."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    difference = torch.where(actual == expected, 0, actual.double() - expected.double())
    if not difference.any():
        return 0.0
    size = expected.double().nan_to_num(0, 0, 0)
    unit = size.abs().max()  # the squares of a deep random network's values can leave float64
    error = float((difference / unit).norm() / (size / unit).norm())
    return math.inf if math.isnan(error) else error


def _sample(x: Tensor, pair: bool) -> Tensor:
    flat = x.reshape(-1, 2) if pair and is_float(x) and x.shape[-1:] == (2,) else x.flatten()
    # An odd step does not lock on to one column of an image.
    return flat[:: (8 * len(flat) // _LARGE) | 1].clone()


def _record(
    model: nn.Module, names: Sequence[str], training: Sequence[str], inputs: Any, pair: bool
) -> list[tuple[str, list[Tensor]]]:
    """The output of each call of the named modules, in order. The model's own comes last."""
    model, record, running = _in_float64(model).eval(), [], ["the model"]

    def watch(name: str, module: nn.Module) -> None:
        def note(_: nn.Module, __: Any, output: Any) -> None:
            record.append((running.pop(), [_sample(x, pair) for x in leaves(output)]))

        module.register_forward_pre_hook(lambda *_: running.append(name))
        module.register_forward_hook(note)

    for name in names:
        watch(name, model.get_submodule(name))
    for name in training:
        model.get_submodule(name).training = True
    moved = not all(has_float64(x.device) for x in leaves(inputs))
    inputs = map_floats(_Double(), inputs)
    try:
        with torch.no_grad(), _OnTheCpu() if moved else nullcontext(), _Repeatable():
            output = model(*(lift(inputs) if pair else inputs))
    except Exception as error:
        which = "converted model" if pair else "original"
        raise ConversionError(
            f"complexify: in the float64 check, the {which} failed in {running[-1]}: "
            f"{first_line(error)}"
        ) from error
    return [*record, ("the model", leaves(output))]


def _compare(run: Callable[[bool], list[tuple[str, list[Tensor]]]], mode: str) -> float:
    expected = run(False)
    if any(x.isnan().any() for x in expected[-1][1]) or not expected[-1][1]:
        raise ConversionError(
            "complexify: the original must return tensors (alone, or in tuples, lists or dicts) "
            "that hold no NaN on the example, or there is nothing to check."
        )
    worst = 0.0
    for (name, wanted), (other, got) in zip(expected, run(True), strict=False):
        errors = [relative_error(lift(a), b) for a, b in zip(wanted, got, strict=False)]
        error = max(errors, default=0.0) if (name, len(wanted)) == (other, len(got)) else math.inf
        if error > TOLERANCE:
            raise ConversionError(
                f"complexify: in {mode} mode the output of {name} differs from the original's by "
                f"{error:.1e} (the limit is {TOLERANCE:.0e}). Either a rule there is not the real "
                "operation on real input, or its forward does something that a trace cannot see, "
                "such as isinstance(x, Tensor)."
            )
        worst = max(worst, error)
    return worst


def verify(
    original: nn.Module, converted: nn.Module, names: Sequence[str], example: tuple[Any, ...]
) -> float:
    """The largest relative error at the output and the named submodules, if it is small enough.

    Modules that take another path in training, as to an auxiliary head, are checked on it too.
    """

    def varied(x: Tensor) -> Tensor:  # torch.zeros is a common example, and tests nothing
        return x + torch.randn_like(x) if bool((x == x.flatten()[:1]).all()) else x

    inputs = map_floats(varied, example)
    forked = [
        name
        for name, module in converted.named_modules()
        if isinstance(module, Rewritten) and any(len(p.modes) == 1 for p in module.programs)
    ]

    def compare(training: Sequence[str], mode: str) -> float:
        def run(pair: bool) -> list[tuple[str, list[Tensor]]]:
            with same_draws(leaves(inputs)):
                return _record(converted if pair else original, names, training, inputs, pair)

        return _compare(run, mode)

    error = compare([], "eval")
    return max(error, compare(forked, "training")) if forked else error
