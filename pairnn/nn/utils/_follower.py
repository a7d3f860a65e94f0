"""Following pair tensors through a forward pass, one torch call or pairnn operation at a time."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ..._core.operation import observers
from ..._core.trees import leaves
from ._findings import Finding, advise, called_by_a_layer, label, source
from ._probe import Probe, could_be_pair, holds_numbers

# Real activations with no complex meaning of their own: on a pair they are the split activation.
_SPLIT = re.compile(r"(leaky_|p|r)?relu6?|[cgs]?elu|silu|mish|hardswish|hardtanh|softplus|softsign")
_NEUTRAL = re.compile(r"new_.*|.*_like|data|grad|requires_grad|view_as_complex|nan_to_num")
_CONSTANT = re.compile(r"(new_)?(ones|full)(_like)?|eye")
_SELECTING = re.compile(r"getitem|select|unbind|narrow|split|chunk")
_BUILDING = re.compile(r"stack|cat|permute|movedim|transpose|view|reshape|unflatten")
_NO_OP = re.compile(r"conj(_physical)?|real")  # on a float tensor, so no probe would notice
_NORM = re.compile(r"(linalg_)?(vector_)?norm")
_WHOLE_PARTS = (slice(None), slice(1), slice(0, 1), slice(1, 2))


def _name(function: Callable[..., Any]) -> str:
    name = function.__name__
    if name == "__get__":  # a property, such as .mT
        name = function.__self__.__name__  # type: ignore[attr-defined]
    return re.sub(r"^__[ir](add|sub|mul|truediv|pow|matmul)__$", r"\1", name).strip("_")


def _returns_pairs(call: inspect.BoundArguments, result: Any) -> list[bool]:
    """For each tensor that an operation returned, whether its signature calls it a pair."""
    declared = call.signature.return_annotation
    if not isinstance(result, Tensor):
        fields = getattr(type(result), "__annotations__", None)  # of a named tuple
        declared = str(fields) if fields else declared.partition("tuple[")[2] or declared
    meanings = {"Pair": True, "PairOrReal": call.arguments.get("pair_input", False)}
    words = re.findall(r"PairOrReal|Pair|Tensor", declared) or ["Tensor"]
    count = len(leaves(result))
    return [meanings.get(words[min(index, len(words) - 1)], False) for index in range(count)]


def _slices_the_pair_axis(index: Any) -> bool:
    """As `x[..., :3]` does, which was surely meant for the last logical axis."""
    if not isinstance(index, tuple) or not any(item is Ellipsis for item in index):
        return False
    return isinstance(index[-1], slice) and index[-1] not in _WHOLE_PARTS


def _is_square(name: str, args: Any) -> bool:
    exponent = args[1] if name == "pow" and len(args) > 1 and not isinstance(args[1], Tensor) else 0
    return name == "square" or exponent == 2 or (name == "mul" and args[0] is args[-1])


def _sums_the_parts(name: str, args: Any, kwargs: Any) -> bool:
    dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
    return name == "sum" and dim in (-1, args[0].ndim - 1)


class Follower(TorchFunctionMode):
    """Knows which tensors are pairs, and collects the calls that mistreat them."""

    def __init__(self) -> None:
        super().__init__()
        self.findings: list[Finding] = []
        self.pairs = WeakIdKeyDictionary()  # True for a pair, False for a real; absent if unknown
        self.declared_real = WeakIdKeyDictionary()  # results such as those of `abs`, untouched
        self.squares = WeakIdKeyDictionary()  # x * x, with the finding that .sum(-1) takes back
        # The model's own tensors that could be pairs, and what comes of them alone, each with the
        # findings that count if it is ever used as a pair.
        self.doubts = WeakIdKeyDictionary()
        self.modules: list[tuple[str, nn.Module, bool]] = []  # path, module, was given a pair
        self.inside_operation = False

    def mark(self, result: Any, is_pair: bool) -> None:
        for x in leaves(result):
            self.pairs[x] = is_pair and could_be_pair(x)

    def finding(self, name: str, advice: tuple[str, str] | None = None) -> Finding:
        path, module, _ = self.modules[-1]
        return Finding(name, label(path, module), source(), *(advice or advise(name)))

    def observe(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run a pairnn operation, whose signature says what is a pair."""
        if self.inside_operation:
            return function(*args, **kwargs)
        self.inside_operation = True
        try:
            call = inspect.signature(function).bind(*args, **kwargs)
            call.apply_defaults()
            self._judge_arguments(function.__name__, call)
            result = function(*args, **kwargs)
            for x, is_pair in zip(leaves(result), _returns_pairs(call, result), strict=True):
                self.mark(x, is_pair)
                if not is_pair:
                    self.declared_real[x] = True
            return result
        finally:
            self.inside_operation = False

    def _judge_arguments(self, name: str, call: inspect.BoundArguments) -> None:
        for key, value in call.arguments.items():
            words = re.findall(r"\w+", str(call.signature.parameters[key].annotation))
            for x in leaves(value):
                if "Pair" in words:
                    self.findings += self.doubts.get(x, [])
                if "Pair" in words and x in self.declared_real:
                    problem = f"`{key}` is real, and its last axis of size 2 is taken for the parts"
                    self.findings.append(
                        self.finding(name, (problem, "a real layer, or from_real"))
                    )
                elif "RealTensor" in words and self.pairs.get(x, False):
                    problem = f"`{key}` is a pair, and its parts are taken for real values"
                    self.findings.append(self.finding(name, (problem, "an operation on pairs")))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if self.inside_operation:
            return result
        name = _name(func)
        changed = args[0] if name == "setitem" else result
        if not any(map(holds_numbers, leaves(changed))):
            return result
        given = [x for x in leaves((args, kwargs)) if holds_numbers(x)]
        known = [self.pairs[x] for x in given if x in self.pairs]
        if name == "view_as_real" or _CONSTANT.fullmatch(name):
            self.mark(result, name == "view_as_real")
        elif given and given[0] in self.squares and _sums_the_parts(name, args, kwargs):
            self.findings = [f for f in self.findings if f is not self.squares[given[0]]]
            self.mark(result, False)  # |z|^2, by hand
        elif any(known):
            is_pair, findings = self._judge(name, func, args, kwargs)
            self.findings += findings
            self.mark(changed, is_pair)
            if findings and _is_square(name, args):
                self.squares[result] = findings[0]
        elif known and name != "setitem" and not _BUILDING.fullmatch(name):
            self.mark(result, False)  # the building ones may be making a pair by hand
        elif self._only_state(given) and not _BUILDING.fullmatch(name):
            is_pair, findings = self._judge(name, func, args, kwargs)
            for x in filter(could_be_pair, leaves(changed) if is_pair else ()):
                self.doubts[x] = [f for y in given for f in self.doubts.get(y, [])] + findings
        return result

    def _only_state(self, given: list[Tensor]) -> bool:
        with_axes = [x for x in given if x.ndim > 0]
        return bool(with_axes) and all(x in self.doubts for x in with_axes)

    def _judge(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> tuple[bool, list[Finding]]:
        """Whether a stock call's results go on as pairs, and the finding if the call is wrong."""
        # A tensor of unknown origin, such as the model's own parameter, is a pair if it can be.
        probe = Probe(function, args, kwargs, lambda x: self.pairs.get(x, could_be_pair(x)))
        misplaced = name in ("getitem", "setitem") and _slices_the_pair_axis(args[1])
        if _SELECTING.fullmatch(name) and not misplaced and probe.selects_one_part():
            return False, []
        if _NORM.fullmatch(name) and probe.ignores_phase():
            return False, []
        if _SPLIT.fullmatch(name) or _NEUTRAL.fullmatch(name) or called_by_a_layer():
            return True, []
        # In eval mode a dropout changes nothing, but it will in training.
        dormant = "dropout" in name and kwargs.get("p", 1) > 0
        wrong = misplaced or dormant or _NO_OP.fullmatch(name) or not probe.is_complex_linear()
        return True, [self.finding(name)] if wrong else []

    def blame_refusal(self) -> None:
        """After an exception: if a stock layer refused a pair tensor, that is a finding too."""
        _, module, given_pair = self.modules[-1]
        if (
            given_pair
            and type(module).__module__.startswith("torch.")
            and not list(module.children())
        ):
            self.findings.append(self.finding(type(module).__name__.lower()))

    @contextmanager
    def following(self, model: nn.Module) -> Iterator[None]:
        paths = {module: path for path, module in model.named_modules()}
        held = [x for module in paths for x in vars(module).values() if isinstance(x, Tensor)]
        for x in filter(could_be_pair, (*model.parameters(), *model.buffers(), *held)):
            self.doubts[x] = []

        def enter(module: nn.Module, args: Any) -> None:
            given_pair = any(self.pairs.get(x, False) for x in leaves(args))
            self.modules.append((paths[module], module, given_pair))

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
