"""`from_native`'s own test: both models on the example, values and gradients."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.trees import held
from ..._tensor.boundary import from_complex
from .._errors import ConversionError, first_line
from .._example import Example, same_draws
from .._tree import twin

Observed = dict[str, Tensor]
"""Each output and gradient, as a real tensor, under a name for messages."""

_MARGIN = 30
"""How many times further than its own rounding errors move it, the original may be missed."""


def _floats(x: Tensor) -> Tensor:
    return from_complex(x) if x.is_complex() else x


def _is_number(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _noise(x: Tensor, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(x.shape, generator=generator, device="cpu").to(x.device, x.dtype.to_real())


def _gradients(outputs: list[Tensor], sources: dict[str, Tensor]) -> Observed:
    learning = [(index, y) for index, y in enumerate(outputs) if y.requires_grad]
    if not learning or not sources:
        return {}
    loss: Any = sum((y * _noise(y, index)).sum() for index, y in learning)
    grads = torch.autograd.grad(loss, list(sources.values()), materialize_grads=True)
    return {
        f"the gradient of {name}": _floats(g.detach())
        for name, g in zip(sources, grads, strict=True)
    }


def _run(model: nn.Module, example: Example, prepare: Callable[[Tensor], Tensor]) -> Any:
    """The outputs, and the tensors to differentiate by. The example itself is not handed on."""
    sources: dict[str, Tensor] = {
        name: x for name, x in model.named_parameters() if x.requires_grad
    }
    count = len(sources)

    def copy(x: Tensor) -> Tensor:
        leaf = prepare(x.detach().clone())
        if _is_number(leaf) and torch.is_grad_enabled():
            sources[f"input {len(sources) - count}"] = leaf.requires_grad_()
        return leaf.clone()

    with same_draws([*held(example), *model.parameters()]):
        args, kwargs = deepcopy(example, {id(x): copy(x) for x in held(example)})
        return [_floats(y) for y in held(model(*args, **kwargs))], sources


def _values(outputs: list[Tensor]) -> Observed:
    return {f"output {index}": y.detach() for index, y in enumerate(outputs)}


def observe(
    model: nn.Module, example: Example, prepare: Callable[[Tensor], Tensor] = lambda x: x
) -> Observed:
    """What the original gives. It may have no gradients, as when it calls NumPy."""
    observed: Observed = {}
    with suppress(Exception), torch.enable_grad():  # an error of the forward pass comes again below
        outputs, sources = _run(model, example, prepare)
        observed |= _values(outputs)
        observed |= _gradients(outputs, sources)
    if observed:
        return observed
    try:
        with torch.no_grad():
            return _values(_run(model, example, prepare)[0])
    except Exception as error:
        raise ConversionError(
            f"from_native: the original fails on the example ({first_line(error)}). Give it what "
            "the original takes: complex tensors of its own precision, and neither pairs nor NumPy "
            "arrays. For an array `a`, that is usually torch.from_numpy(a).cfloat()."
        ) from error


def _distance(expected: Tensor, actual: Tensor) -> float:
    """Where torch's result is not finite, as its gradient at zero can be, any value will do."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return torch.inf
    difference = torch.where(
        expected.isfinite(), actual.cpu().double() - expected.cpu().double(), 0
    )
    return float(difference.nan_to_num(torch.inf).norm())


def _size(x: Tensor) -> float:
    return float(x.cpu().double().nan_to_num(0, 0, 0).norm())


def _nudged(x: Tensor) -> Tensor:
    if not _is_number(x):
        return x.clone()
    return x * (1 + 2 * torch.finfo(x.dtype).eps * _noise(x, 0))


def check(original: nn.Module, converted: nn.Module, example: Example, expected: Observed) -> None:
    """Raise unless each result is the original's, as nearly as rounding allows."""
    differentiable = any(name.startswith("the gradient") for name in expected)
    try:
        with torch.set_grad_enabled(differentiable), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the original has given them already
            outputs, sources = _run(twin(converted, Tensor.clone), example, _floats)
            actual = _values(outputs) | _gradients(outputs, sources)
    except Exception as cause:
        raise ConversionError(
            f"from_native: the model does not run on pairs: {first_line(cause)}"
        ) from cause
    # Parts of a float64 model are often float32, so the limit is that of the least precise tensor.
    tensors = [x for x in (*held(example), *original.parameters()) if _is_number(x)]
    limit = max([1e-4, *[10 * torch.finfo(x.dtype).eps for x in tensors]])
    nearby: Observed | None = None
    for name in dict.fromkeys([*expected, *actual]):
        both = name in expected and name in actual
        error = _distance(expected[name].cpu(), actual[name]) if both else torch.inf
        size = _size(expected[name]) if both else 0
        if error <= limit * size:
            continue
        # A gradient that should be zero, or an ill-conditioned solve, is mostly rounding error.
        nearby = nearby or observe(twin(original, _nudged), example, _nudged)
        spread = _distance(expected[name].cpu(), nearby[name]) if both and name in nearby else 0
        if error == torch.inf or error > _MARGIN * spread:
            raise ConversionError(
                f"from_native: on the example, {name} differs from the original's by "
                f"{error / (size or 1):.1e} of its size. Common causes are "
                "random numbers that torch's seed does not decide, and code that depends on a "
                "tensor's exact type or on the sign of a zero. Compare the outputs of the parts of "
                "from_native(model), which makes no check."
            )
