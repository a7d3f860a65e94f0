"""What stands for what between complex-dtype tensors and pair tensors.

pairnn's functions have torch's names and arguments, and their annotations say which arguments and
results are complex, so most of the table is read off them.
"""

from __future__ import annotations

import enum
import inspect
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import pairnn

from .. import fft, linalg
from .. import nn as pnn
from .._core.operation import operation
from .._core.trees import map_leaves
from .._core.types import Pair
from .._tensor.boundary import from_complex, from_real, to_complex
from ..nn._base import Layer
from ._functions import FUNCTION_RULES


class Kind(enum.Enum):
    COMPLEX = "a complex tensor"
    SEQUENCE = "a tuple of complex tensors"
    OTHER = "anything else"


class Rule(NamedTuple):
    function: Callable[..., Any]
    result: Kind


_RESULTS = {
    "Pair": Kind.COMPLEX,
    "tuple[Pair, ...]": Kind.SEQUENCE,
    "RealTensor": Kind.OTHER,
    "Tensor": Kind.OTHER,
    "bool": Kind.OTHER,
}


def result_kind(function: Any) -> Kind | None:
    """The kind that the annotation of a pairnn function promises, if it promises one."""
    return _RESULTS.get(str(getattr(function, "__annotations__", {}).get("return")))


def pair_parameters(function: Any) -> set[str]:
    """The names of the parameters that take pair tensors."""
    parameters = inspect.signature(function).parameters.items()
    return {name for name, p in parameters if "Pair" in str(p.annotation) or name == "operands"}


@operation  # so that it stays a step when `to_native` traces the result
def promoted(value: Any) -> Any:
    """An operand that is not known to be complex, as a pair or a number, as torch would promote."""
    if not isinstance(value, Tensor):
        return value
    if value.is_complex():
        return from_complex(value)
    return from_real(value if value.is_floating_point() else value.to(torch.get_default_dtype()))


def settle(value: Any) -> Any:
    """A complex-dtype tensor as a pair, and anything else as it is."""
    return from_complex(value) if isinstance(value, Tensor) and value.is_complex() else value


def _copy(input: Tensor) -> Tensor:
    return input.clone()


def _same(input: Pair) -> Tensor:
    return input


def _part(input: Pair, name: str) -> Tensor:
    return getattr(pairnn, name)(input)


def _by_name(theirs: Any, ours: Any) -> dict[Any, Rule]:
    names = [name for name in dir(ours) if callable(getattr(theirs, name, None))]
    return {
        getattr(theirs, name): Rule(function, kind)
        for name in names
        if (kind := result_kind(function := getattr(ours, name))) and not name.startswith("_")
    }


def pair_rules() -> dict[Any, Rule]:
    """For each torch function, tensor method and `.attribute`, its pair version."""
    rules = _by_name(torch, pairnn)
    rules |= {
        r.function.__name__: r for r in rules.values() if hasattr(Tensor, r.function.__name__)
    }
    del rules["where"]  # the method takes its arguments in another order
    rules |= _by_name(torch.fft, fft) | _by_name(torch.linalg, linalg)
    rules |= _by_name(operator, pairnn) | {operator.truediv: rules[torch.div]}
    linear = [F.linear, F.bilinear, F.pad, F.conv1d, F.conv2d, F.conv3d]
    linear += [F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d]
    structural = ["view", "reshape", "permute", "flip", "expand", "repeat", "t", ".T", ".mT"]
    structural += ["contiguous", "clone", "detach"]
    for target in (*linear, *structural, operator.getitem, operator.neg, torch.bmm, torch.mm):
        rules[target] = Rule(FUNCTION_RULES[target], Kind.COMPLEX)
    for target in ("size", "dim", "numel", ".shape", ".ndim", ".device"):
        rules[target] = Rule(FUNCTION_RULES[target], Kind.OTHER)
    return rules | {
        ".real": Rule(_part, Kind.OTHER),
        ".imag": Rule(_part, Kind.OTHER),
        torch.view_as_real: Rule(_same, Kind.OTHER),
        torch.view_as_complex: Rule(_copy, Kind.COMPLEX),
    }


def through_pairs(function: Callable[..., Any], result: Kind, /, *args: Any, **kwargs: Any) -> Any:
    """Call a pairnn function or layer on complex tensors. Both crossings are views."""
    args, kwargs = map_leaves(settle, (args, kwargs))
    output = function(*args, **kwargs)
    return output if result is Kind.OTHER else map_leaves(to_complex, output)


def _as_native(value: Any) -> Any:
    return to_complex(promoted(value)) if isinstance(value, Tensor) else value


def native_rule(target: Any) -> Rule | None:
    """The complex-dtype version of a pairnn function."""
    if target is promoted:  # in a model that `from_native` made
        return Rule(_as_native, Kind.COMPLEX)
    kind = (
        result_kind(target)
        if str(getattr(target, "__module__", "")).startswith("pairnn.")
        else None
    )
    if kind is None or target in (to_complex, from_complex):
        return None
    return Rule(partial(through_pairs, target, kind), kind)


def layer_kind(layer: nn.Module) -> Kind | None:
    """What a pairnn layer returns."""
    if getattr(layer, "return_indices", None) is False:
        return Kind.COMPLEX
    return result_kind(type(layer).forward)


class OnPairs(Layer):
    """A pairnn layer that has no weights and no torch counterpart, on complex-dtype tensors."""

    def __init__(self, layer: nn.Module, result: Kind) -> None:
        super().__init__()
        self.layer, self.result = layer, result

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return through_pairs(self.layer, self.result, *args, **kwargs)


HOLOMORPHIC = {nn.Tanh: pnn.Tanh, nn.Sigmoid: pnn.Sigmoid}

_TRANSFORMS = [f for f in _by_name(torch.fft, fft) if "shift" not in f.__name__]
MAKERS = (torch.complex, torch.polar, torch.view_as_complex, *_TRANSFORMS)
"""Their results are complex, or their work is, even if no argument is."""
