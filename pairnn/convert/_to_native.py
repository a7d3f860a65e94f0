"""From a module on pair tensors to one on complex-dtype tensors.

There is no example to run. The inputs are taken to be pairs, and each operation's signature says
whether its result is one. A submodule that is real throughout is copied.
"""

from __future__ import annotations

import inspect

from torch import Tensor, nn

from .._core.checks import check_module
from .._core.types import Holds
from .._tensor.boundary import to_complex
from ._converted import Converted, Views, drop_views, load_native
from ._errors import ConversionError, refusal
from ._flow import Flow, Kind, OnPairs, layer_kind
from ._modules import LINEAR_LAYERS
from ._program import Rewritten
from ._trace import state
from ._tree import Mirror, as_state, copy_modes, fill, is_stock_layer, like, recast, twin

_TO_NATIVE = {ours: theirs for theirs, ours in LINEAR_LAYERS.items()}


def to_native(model: nn.Module) -> nn.Module:
    """The version of a pair module that takes, holds and returns complex-dtype tensors.

    Linear layers and convolutions become torch's. Layers without weights, such as `CReLU`, run as
    they are on the complex tensor. A model that `from_native` made becomes its original again.

    Raises:
        ConversionError: For each layer with weights that torch lacks, such as the norms.

    Examples:
        >>> from pairnn.convert import to_native
        >>> to_native(pnn.Linear(3, 4)).weight.dtype
        torch.complex64
    """
    check_module("to_native", model=model)
    if isinstance(model, Converted):
        return _restored(twin(model, Tensor.clone))
    flow = Flow(twin(model, Tensor.clone).eval())
    parameters = inspect.signature(model.forward).parameters.values()
    inputs = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    flow.visit(flow.root, (Kind.COMPLEX,) * len(inputs), {})
    crossed = _Crossed(flow)
    if flow.problems or crossed.problems:
        summary = f"to_native: cannot convert {type(model).__name__}."
        raise refusal(summary, [*crossed.problems, *flow.problems])
    copy_modes(model, crossed.image)
    return crossed.image


def _restored(model: nn.Module) -> nn.Module:
    """Undo `from_native`, in place."""
    natives: dict[Tensor, Tensor] = {}
    for module in model.modules():
        drop_views(module)
        if not isinstance(module._parameters, Views):
            continue
        for store in ("_parameters", "_buffers"):
            views = vars(module)[store]
            tensors = vars(module)[store] = dict(dict.items(views))
            for name in views.names:
                native = as_state(to_complex(tensors[name].detach()), tensors[name])
                tensors[name] = natives.setdefault(tensors[name], native)  # ties are kept
        hooks = module._load_state_dict_pre_hooks
        for key in [k for k, hook in hooks.items() if getattr(hook, "hook", None) is load_native]:
            del hooks[key]
        if isinstance(module, Converted):
            module.__class__ = module._made_from[0]
        elif type(module) in _TO_NATIVE and module.weight.is_complex():  # type: ignore[operator]
            recast(module, _TO_NATIVE[type(module)])
    return model


def _native_layer(layer: nn.Module) -> nn.Module:
    if type(layer) in _TO_NATIVE and state(layer):
        return fill(like(_TO_NATIVE[type(layer)], layer), layer, lambda x: to_complex(x.clone()))
    kind = layer_kind(layer)
    if not type(layer).__module__.startswith("pairnn."):
        raise ConversionError("is one of torch's layers, but is given a pair tensor")
    if kind is None or state(layer):
        raise ConversionError("torch has no layer that computes this on complex tensors")
    takes_pairs = Holds.PAIRS in layer.forward.meanings.by_position  # type: ignore[attr-defined]
    return layer if takes_pairs else OnPairs(layer, kind)


class _Crossed(Mirror):
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        super().__init__(flow.root, {}, lambda x: x.detach().clone())

    def swap(self, module: nn.Module) -> nn.Module:
        if isinstance(module, Converted):
            return _restored(module)
        if not any(m in self.flow.involved or self.flow.is_complex(m) for m in module.modules()):
            return module
        if is_stock_layer(module):
            self.refuse_alterations(module.modules())
            return _native_layer(module)
        image = super().swap(module)
        if isinstance(image, Rewritten):
            image.programs = self.flow.programs.get(module, ())
        return image
