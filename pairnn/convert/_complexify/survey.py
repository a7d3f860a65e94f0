"""What a run of the real model shows about its free parameters and its buffers.

Softmax reads only the real part of a score. So a parameter that is only ever added to scores, as a
position bias is, has no use for an imaginary part. A buffer that the model writes to needs one.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor, equal, nn
from torch.overrides import TorchFunctionMode

from ..._core.private import write_count
from ..._core.trees import held, leaves
from ..._intercept import name_of
from .._tree import named_state
from .build import is_pair_by_default
from .rules.functions import IN_PLACE, RULES, is_float, moves, of_real_part

_SOFTMAXES = ("softmax", "log_softmax", "scaled_dot_product_attention")
_KEEP_PARTS_APART = [
    "add",
    "sub",
    "neg",
    "cat",
    "stack",
    "clone",
    "contiguous",
    "repeat",
    "tile",
    "repeat_interleave",
    "roll",
    "flip",
    "gather",
    "index_select",
    "embedding",
    "pad",
    "interpolate",
    "where",
    "masked_fill",
    "to",
    "type_as",
    "float",
    "double",
]


class Survey(TorchFunctionMode):
    """Follows each parameter of `model` for as long as its two parts would stay apart."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.calls = model, list[Any]()
        self.scores, self.mixed = set[str](), set[str]()
        self.means, self.variances = set[int](), set[int]()
        self.sources: dict[int, tuple[Tensor, set[str]]] = {}
        buffers = model.named_buffers(remove_duplicate=False)
        self.buffers = {name: (x, write_count(x)) for name, x in buffers if is_float(x)}
        self.values = {name: x.clone() for name, (x, _) in self.buffers.items()}
        for name, x in model.named_parameters(remove_duplicate=False):
            self.sources.setdefault(id(x), (x, set()))[1].add(name)

    def _names(self, values: Any) -> set[str]:
        return {name for x in leaves(values) for name in self.sources.get(id(x), (x, ()))[1]}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, kwargs = func(*args, **(kwargs or {})), kwargs or {}
        self.calls.append(func)
        function, names = IN_PLACE.get(func, func), self._names((args, kwargs))
        name = name_of(function).strip("_")
        outputs = list(filter(is_float, leaves(args[0] if name == "setitem" else result)))
        if name in ("batch_norm", "instance_norm"):
            given = dict(zip(("running_mean", "running_var"), args[1:], strict=False)) | kwargs
            if given.get("training", given.get("use_input_stats")):  # torch counts no version here
                self.means.add(id(given.get("running_mean")))
            self.variances.add(id(given.get("running_var")))
        if name in _SOFTMAXES:
            self.scores |= names
            self.mixed |= self._names((args[:3], kwargs.get("value"))) if "dot" in name else set()
        elif RULES.get(function) is moves or name in (*_KEEP_PARTS_APART, "setitem"):
            self.sources |= {id(x): (x, names) for x in outputs if names}
        elif outputs and RULES.get(function) is not of_real_part:
            self.mixed |= names
        return result

    def exceptions(self, output: Any) -> set[str]:
        """The parameters that should stay real, and the buffers that should become pairs."""
        found, now = self.scores - self.mixed - self._names(held(output)), named_state(self.model)
        for name, (x, version) in self.buffers.items():
            path, _, key = name.rpartition(".")
            changed = now.get(name) is not x or write_count(x) != version or id(x) in self.means
            changed |= not equal(x.nan_to_num(), self.values[name].nan_to_num())  # through `.data`
            is_real = not is_pair_by_default(self.model.get_submodule(path), key, x)
            found |= {name} if changed and is_real and id(x) not in self.variances else set()
        tied = {id(x) for name, (x, _) in self.buffers.items() if name in found}
        return found | {name for name, (x, _) in self.buffers.items() if id(x) in tied}
