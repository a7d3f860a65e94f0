"""Between modules on complex-dtype tensors and modules on pair tensors.

There is no example to run. The inputs are taken to be complex, and each operation's rule says
whether its result is. What is real stays real, and a submodule that is real throughout is copied.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable

from torch import Tensor, nn

from .._core.checks import check_module
from .._tensor.boundary import from_complex, to_complex
from ._errors import ConversionError, refusal
from ._flow import Flow, FlowToNative, FlowToPairs
from ._modules import LINEAR_LAYERS
from ._native_rules import HOLOMORPHIC, Kind, OnPairs, layer_kind
from ._program import Rewritten
from ._trace import state
from ._tree import Mirror, copy_modes, fill, is_stock_layer, like, twin

_TO_PAIRS = LINEAR_LAYERS | HOLOMORPHIC
_TO_NATIVE = {ours: theirs for theirs, ours in _TO_PAIRS.items()}


def from_native(model: nn.Module) -> nn.Module:
    """The pair version of a module whose inputs and weights have complex dtypes.

    `from_native(model)(from_complex(z))` is `model(z)`: as a pair if that is complex, and as it is
    if real. Names, modes, tied and frozen weights are kept, and the original is untouched.

    Raises:
        ConversionError: With every operation that has no pair version, and its place. Recurrent
            layers and `RMSNorm` are among them: pairnn's compute something else.

    Examples:
        >>> from pairnn.convert import from_native
        >>> from_native(torch.nn.Linear(3, 4, dtype=torch.complex64)).weight.shape
        torch.Size([4, 3, 2])
    """
    check_module("from_native", model=model)
    return _cross("from_native", model, FlowToPairs, _pair_layer)


def to_native(model: nn.Module) -> nn.Module:
    """The version of a pair module that takes, holds and returns complex-dtype tensors.

    Linear layers and convolutions become torch's. Layers without weights, such as `CReLU`, run as
    they are on a view of the complex tensor.

    Raises:
        ConversionError: For each layer with weights that torch lacks, such as the norms.

    Examples:
        >>> from pairnn.convert import to_native
        >>> to_native(pnn.Linear(3, 4)).weight.dtype
        torch.complex64
    """
    check_module("to_native", model=model)
    return _cross("to_native", model, FlowToNative, _native_layer)


def _pair_layer(layer: nn.Module) -> nn.Module:
    if isinstance(layer, OnPairs):
        return layer.layer
    if type(layer) not in _TO_PAIRS:
        raise ConversionError("pairnn has no layer that computes what this one does")
    if not all(x.is_complex() for x in state(layer)):
        raise ConversionError("has real weights, but is given a complex tensor")
    return fill(like(_TO_PAIRS[type(layer)], layer), layer, _pair_state)


def _native_layer(layer: nn.Module) -> nn.Module:
    if type(layer) in _TO_NATIVE:
        return fill(like(_TO_NATIVE[type(layer)], layer), layer, lambda x: to_complex(x.clone()))
    kind = layer_kind(layer)
    if not type(layer).__module__.startswith("pairnn."):
        raise ConversionError("is one of torch's layers, but is given a pair tensor")
    if kind is None or state(layer):
        raise ConversionError("torch has no layer that computes this on complex tensors")
    return OnPairs(layer, kind)


def _pair_state(value: Tensor) -> Tensor:
    return (from_complex(value.detach()) if value.is_complex() else value.detach()).clone()


class _Crossed(Mirror):
    def __init__(self, flow: Flow, swap_layer: Callable[[nn.Module], nn.Module]) -> None:
        self.flow, self.swap_layer = flow, swap_layer
        super().__init__(flow.root, {}, _pair_state)

    def swap(self, module: nn.Module) -> nn.Module:
        if not any(m in self.flow.involved or self.flow.is_complex(m) for m in module.modules()):
            return module
        if is_stock_layer(module) or isinstance(module, OnPairs):
            self.refuse_alterations(module.modules())
            return self.swap_layer(module)
        image = super().swap(module)
        if isinstance(image, Rewritten):
            image.programs = self.flow.programs.get(module, ())
        return image


def _cross(
    op: str, model: nn.Module, follow: type[Flow], swap_layer: Callable[[nn.Module], nn.Module]
) -> nn.Module:
    flow = follow(twin(model, Tensor.clone).eval())
    parameters = inspect.signature(model.forward).parameters.values()
    inputs = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    flow.visit(flow.root, (Kind.COMPLEX,) * len(inputs), {})
    crossed = _Crossed(flow, swap_layer)
    if flow.problems or crossed.problems:
        summary = f"{op}: cannot convert {type(model).__name__}."
        raise refusal(summary, [*crossed.problems, *flow.problems])
    copy_modes(model, crossed.image)
    return crossed.image
