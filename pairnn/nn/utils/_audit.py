"""Following pair tensors through a forward pass, to find stock operations that mistreat them."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ..._core.checks import check_module, check_pair
from ..._core.operation import observers
from .._base import Layer
from ._advice import advise
from ._probe import Probe, could_be_pair, holds_numbers, replace_tensors, tensors_in

# Real activations with no complex meaning of their own: on a pair they are the split activation.
_SPLIT = re.compile(r"(leaky_|p|r)?relu6?|[cgs]?elu|silu|mish|hardswish|hardtanh|softplus|softsign")
_NEUTRAL = re.compile(r"new_.*|.*_like|data|grad|requires_grad|view_as_complex|nan_to_num")
_SELECTING = re.compile(r"getitem|select|unbind|narrow|split|chunk")
_BUILDING = re.compile(r"stack|cat|permute|movedim|transpose|view|reshape|unflatten")
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[2])


@dataclass(frozen=True)
class Finding:
    """A stock operation that silently treats a pair tensor wrongly.

    Attributes:
        operation: The torch function's name, such as `"dropout"` or `"mul"`.
        module: The module that called it: its path in the model, and its class.
        source: The nearest `file:line` outside torch and pairnn.
        problem: What the operation does to a pair tensor.
        fix: What to use.
    """

    operation: str
    module: str
    source: str
    problem: str
    fix: str

    def __str__(self) -> str:
        place = ", ".join(filter(None, (self.module, self.source)))
        return f"{self.operation} in {place}: {self.problem}. Use {self.fix}."


def _source() -> str:
    for frame in reversed(traceback.extract_stack()):
        if frame.filename == __file__ and frame.name == "audit":
            break
        if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES)):
            return f"{frame.filename}:{frame.lineno}"
    return ""


def _label(path: str, module: nn.Module) -> str:
    return f"{path or 'the model'} ({type(module).__name__})"


def _name(function: Callable[..., Any]) -> str:
    name = function.__name__
    if name == "__get__":  # a property, such as .mT
        name = function.__self__.__name__  # type: ignore[attr-defined]
    return re.sub(r"^__[ir](add|sub|mul|truediv|pow|matmul)__$", r"\1", name).strip("_")


def _returns_pairs(function: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> list[bool]:
    """For each tensor that an operation returned, whether its signature calls it a pair."""
    signature = inspect.signature(function)
    declared = str(getattr(type(result), "__annotations__", None) or "")  # a named tuple's fields
    if isinstance(result, Tensor) or not declared:
        declared = signature.return_annotation
        declared = (
            declared if isinstance(result, Tensor) else declared.partition("tuple[")[2] or declared
        )
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    meanings = {"Pair": True, "PairOrReal": bound.arguments.get("pair_input", False)}
    words = re.findall(r"PairOrReal|Pair|Tensor", declared) or ["Tensor"]
    count = len(list(tensors_in(result)))
    return [meanings.get(words[min(index, len(words) - 1)], False) for index in range(count)]


class _Follower(TorchFunctionMode):
    """Sees each torch call and each pairnn operation, and knows which tensors are pairs."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs = WeakIdKeyDictionary()  # True for a pair, False for a real; absent if unknown
        self.modules: list[tuple[str, nn.Module]] = []
        self.findings: dict[Finding, None] = {}
        self.inside_operation = False

    def mark(self, result: Any, is_pair: bool) -> None:
        for x in tensors_in(result):
            self.pairs[x] = is_pair and could_be_pair(x)

    def observe(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer, self.inside_operation = self.inside_operation, True
        try:
            result = function(*args, **kwargs)
            if not outer:
                kinds = _returns_pairs(function, args, kwargs, result)
                for x, is_pair in zip(tensors_in(result), kinds, strict=True):
                    self.mark(x, is_pair)
            return result
        finally:
            self.inside_operation = outer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if self.inside_operation:
            return result
        name = _name(func)
        changed = args[0] if name == "setitem" else result
        known = [self.pairs[x] for x in tensors_in((args, kwargs)) if x in self.pairs]
        if name == "view_as_real":
            self.mark(result, True)
        elif any(known) and any(map(holds_numbers, tensors_in(changed))):
            self.mark(changed, self._judge(name, func, args, kwargs))
        elif known and name != "setitem" and not _BUILDING.fullmatch(name):
            self.mark(result, False)  # the building ones may be making a pair by hand
        return result

    def _judge(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
        """Report the call if it is wrong. Returns whether its results go on as pairs."""
        path, module = self.modules[-1]
        # A tensor of unknown origin, such as the model's own parameter, is a pair if it can be.
        probe = Probe(function, args, kwargs, lambda x: self.pairs.get(x, could_be_pair(x)))
        if _SELECTING.fullmatch(name) and probe.selects_one_part():
            return False
        if isinstance(module, Layer) or _SPLIT.fullmatch(name) or _NEUTRAL.fullmatch(name):
            return True
        # In eval mode a dropout changes nothing, but it will in training.
        if ("dropout" in name and kwargs.get("p", 1) > 0) or not probe.is_complex_linear():
            self.findings[Finding(name, _label(path, module), _source(), *advise(name))] = None
        return True

    @contextmanager
    def following(self, model: nn.Module) -> Iterator[None]:
        paths = {module: path for path, module in model.named_modules()}

        def enter(module: nn.Module, args: Any) -> None:
            self.modules.append((paths[module], module))

        def leave(module: nn.Module, args: Any, output: Any) -> None:
            self.modules.pop()

        with ExitStack() as stack:
            for module in paths:
                stack.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                stack.enter_context(module.register_forward_hook(leave))
            observers.append(self.observe)
            stack.callback(observers.pop)
            stack.enter_context(self)
            yield


def _real_constraints(model: nn.Module) -> Iterator[Finding]:
    """torch's spectral norm and orthogonality, which constrain the wrong matrix of a pair layer."""
    fixes = {"SpectralNorm": ("spectral_norm",) * 2, "Orthogonal": ("orthogonal", "unitary")}
    for path, layer in model.named_modules():
        if isinstance(layer, Layer):
            chains = getattr(layer, "parametrizations", {}).values()
            for step in (*layer._forward_pre_hooks.values(), *(s for c in chains for s in c)):
                kind = type(step)
                if kind.__module__.startswith("torch.") and kind.__name__.lstrip("_") in fixes:
                    name, ours = fixes[kind.__name__.lstrip("_")]
                    problem = "it constrains a real matrix of the parts, not the complex weight"
                    yield Finding(name, _label(path, layer), "", problem, f"pairnn.nn.utils.{ours}")


def audit(
    model: nn.Module, example: Tensor | tuple[Any, ...], pair_input: bool = True
) -> list[Finding]:
    """Find the stock operations in `model` that silently treat pair tensors wrongly.

    It runs `model(example)` once (`model(*example)` for a tuple) and follows pair tensors: the
    floating-point inputs if `pair_input`, and what pairnn operations return. A stock operation on
    one is right if it commutes with a turn of phase, takes one part, or is a split activation
    such as `nn.ReLU`. Only the branches that this example takes are seen. If a finding makes a
    later layer fail, the findings so far are returned.

    The model's buffers, the example and the random state are left as they were.

    Example:
        >>> model = torch.nn.Sequential(pnn.Linear(4, 4), torch.nn.Dropout())
        >>> for finding in pnn.utils.audit(model, torch.randn(3, 4, 2)):
        ...     print(finding.module, "->", finding.fix)
        1 (Dropout) -> pairnn.nn.Dropout (or Dropout1d, 2d, 3d)
    """
    check_module("audit", model=model)
    inputs = replace_tensors(
        lambda x: x.detach().clone(), example if type(example) is tuple else (example,)
    )
    follower = _Follower()
    floats = [x for x in tensors_in(inputs) if x.is_floating_point()]
    if pair_input and not any(map(could_be_pair, floats)):
        check_pair("audit with pair_input=True", "example", inputs[0])
    follower.mark(floats, pair_input)
    follower.findings.update(dict.fromkeys(_real_constraints(model)))
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
    accelerators = [x.device for x in floats[:1] if not x.is_cpu]
    device_type = accelerators[0].type if accelerators else "cpu"
    with torch.no_grad(), torch.random.fork_rng(accelerators, device_type=device_type):
        try:
            with follower.following(model):
                model(*inputs)
        except (RuntimeError, ValueError):
            if not follower.findings:
                raise
        finally:
            for buffer, old in saved:
                buffer.copy_(old)
    return list(follower.findings)
