"""Following pair tensors through a forward pass, one torch call or pairnn operation at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from ..._core.signatures import is_declared
from ..._core.trees import leaves
from ..._core.types import Holds
from ..._core.view import Complex
from ..._intercept import Interceptor, RunningModules, callers, name_of, package_of, source_line
from ._broadcasts import BROADCASTING, lands_late
from ._findings import TIMES_COMPLEX, Finding, advise
from ._probe import Probe, could_be_pair, holds_numbers

# Real activations with no complex meaning of their own: on a pair they are the split activation.
_SPLIT = re.compile(r"(leaky_|p|r)?relu6?|[cgs]?elu|silu|mish|hardswish|hardtanh|softplus|softsign")
_NEUTRAL = re.compile(r"new_.*|.*_like|data|grad|requires_grad|view_as_complex|nan_to_num")
_CONSTANT = re.compile(r"(new_)?(ones|full)(_like)?|eye")
_SELECTING = re.compile(r"getitem|select|unbind|narrow|split|chunk")
_BUILDING = re.compile(r"stack|cat|permute|movedim|transpose|view|reshape|unflatten")
_NO_OP = re.compile(r"conj(_physical)?|real")  # on a float tensor, so no probe would notice
_ARITHMETIC = re.compile(r"mul(tiply)?|r?(true_?)?div(ide)?|add|r?sub")
_NORM = re.compile(r"(linalg_)?(vector_)?norm")
# Where `dim` comes, in the calls that may change nothing when it names the pair axis.
_DIM_AT = {"roll": 2, "split": 2, "chunk": 2, "squeeze": 1, "narrow": 1, "index_select": 1}
_HANDED_A_CALL = Interceptor.__torch_function__.__code__
_WHOLE_PARTS = (slice(None), slice(1), slice(0, 1), slice(1, 2))


def _name(function: Callable[..., Any]) -> str:
    name = name_of(function)
    return re.sub(r"^__[ir](add|sub|mul|truediv|pow|matmul)__$", r"\1", name).strip("_")


def _slices_the_pair_axis(index: Any) -> bool:
    """As `x[..., :3]` does, which was surely meant for the last logical axis."""
    if not isinstance(index, tuple) or not any(item is Ellipsis for item in index):
        return False
    return isinstance(index[-1], slice) and index[-1] not in _WHOLE_PARTS


def _names_the_pair_axis(args: Any, kwargs: Any, position: int) -> bool | None:
    """Whether the call's dims include the last one, or None if it gives no dims."""
    dims = kwargs.get("dim", kwargs.get("dims", args[position] if len(args) > position else None))
    return None if dims is None else any(d in (-1, args[0].ndim - 1) for d in leaves(dims, int))


def _is_product(name: str, args: Any) -> bool:
    exponent = args[1] if name == "pow" and len(args) > 1 and not isinstance(args[1], Tensor) else 0
    return name in ("square", "mul") or exponent == 2


class _Modules(RunningModules):
    def __init__(self, model: nn.Module, pairs: WeakIdKeyDictionary) -> None:
        super().__init__(model)
        self.pairs, self.given_pair = pairs, dict[nn.Module, bool]()

    def entered(self, path: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        self.given_pair[module] = any(self.pairs.get(x, False) for x in leaves(args))


class Follower(Interceptor):
    """Knows which tensors are pairs, and collects the calls that mistreat them."""

    enters_layers = True

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.findings: list[Finding] = []
        self.pairs = WeakIdKeyDictionary()  # True for a pair, False for a real; absent if unknown
        self.declared_real = WeakIdKeyDictionary()  # results such as those of `abs`, untouched
        self.constants = WeakIdKeyDictionary()  # torch.ones and the like, by the maker's name
        self.products = WeakIdKeyDictionary()  # x * y, with the finding that .sum(-1) takes back
        # The model's own tensors that could be pairs, and what comes of them alone, each with the
        # findings that count if it is ever used as a pair.
        self.doubts = WeakIdKeyDictionary()
        self.modules = _Modules(model, self.pairs)

    def mark(self, result: Any, is_pair: bool) -> None:
        for x in leaves(result):
            self.pairs[x] = is_pair and could_be_pair(x)

    def finding(self, name: str, advice: tuple[str, str] | None = None) -> Finding:
        return Finding(name, self.modules.place, source_line(), *(advice or advise(name)))

    def intercept(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if is_declared(function):
            return self._run_operation(function, args, kwargs)
        result, name = function(*args, **kwargs), _name(function)
        if leaves((args, kwargs), Complex) and name != "view_as_real":
            self.mark(result, False)  # the view is right by itself, and its floats are real
        else:
            self._follow(name, function, args, kwargs, result)
        return result

    def _run_operation(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run a pairnn operation, whose signature says what is a pair."""
        meanings, name = function.meanings, function.__name__
        pairs = meanings.pairs(args, kwargs)
        for key, value in meanings.bind(args, kwargs).items():
            for x in meanings.select(pairs, key, value):
                self._judge_as_pair(name, key, x)
            if any(self.pairs.get(x, False) for x in meanings.select((Holds.REALS,), key, value)):
                problem = f"`{key}` is a pair, and its parts are taken for real values"
                self.findings.append(self.finding(name, (problem, "an operation on pairs")))
        result = function(*args, **kwargs)
        returned = WeakIdKeyDictionary((x, True) for x in meanings.select(pairs, "return", result))
        for x in leaves(result):
            self.mark(x, x in returned)
            if x not in returned and x.is_floating_point():
                self.declared_real[x] = True
        return result

    def _judge_as_pair(self, name: str, key: str, x: Tensor) -> None:
        self.findings += self.doubts.get(x, [])
        if x in self.declared_real:
            problem = f"`{key}` is real, and its last axis of size 2 is taken for the parts"
            self.findings.append(self.finding(name, (problem, "a real layer, or from_real")))
        elif x in self.constants and could_be_pair(x) and x[..., 1].any():
            maker = self.constants[x].removeprefix("new_")
            problem = f"`{key}` comes from torch.{maker}, which fills the imaginary parts too"
            self.findings.append(self.finding(name, (problem, f"pairnn.{maker}")))

    def _follow(self, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Note what a stock call has made of its arguments."""
        changed = args[0] if name == "setitem" else result
        if not any(map(holds_numbers, leaves(changed))):
            return
        used = args[:1] if name in ("to", "type_as") else (args, kwargs)  # the other lends a dtype
        given = [x for x in leaves(used) if holds_numbers(x)]
        known = [self.pairs[x] for x in given if x in self.pairs]
        self._follow_constants(name, given, changed)
        if name == "view_as_real" or _CONSTANT.fullmatch(name):
            self.mark(result, name == "view_as_real")
        elif name in ("sum", "mean") and given[0] in self.products:
            over_parts = _names_the_pair_axis(args, kwargs, 1) is not False
            self.mark(result, not over_parts)
            if over_parts:  # |z|^2 or Re(z conj(w)), by hand
                self.findings = [f for f in self.findings if f is not self.products[given[0]]]
            else:
                self.products[result] = self.products[given[0]]
        elif any(known):
            is_pair, findings = self._judge(name, function, args, kwargs, changed)
            self.findings += findings
            self.mark(changed, is_pair)
            if findings and _is_product(name, args) and findings[0].problem == advise(name)[0]:
                self.products[result] = findings[0]
        elif _BUILDING.fullmatch(name):
            return  # it may be making a pair by hand
        elif known and name != "setitem":
            self.mark(result, False)
        elif self._only_state(given):
            is_pair, findings = self._judge(name, function, args, kwargs, changed)
            for x in leaves(changed) if is_pair else ():
                if x.shape[-1:] == (2,) and holds_numbers(x):
                    self.doubts[x] = [f for y in given for f in self.doubts.get(y, [])] + findings

    def _follow_constants(self, name: str, given: list[Tensor], changed: Any) -> None:
        """A real constant stays one until it meets other values, or is arranged by hand."""
        makers = [self.constants.get(x) for x in given]
        by_hand = name in ("setitem", "stack", "cat")
        maker = makers[0] if makers and all(makers) and not by_hand else None
        for x in leaves(changed):
            self.constants.pop(x, None)
            if maker or _CONSTANT.fullmatch(name):
                self.constants[x] = name if _CONSTANT.fullmatch(name) else maker

    def _only_state(self, given: list[Tensor]) -> bool:
        with_axes = [x for x in given if x.ndim > 0]
        return bool(with_axes) and all(x in self.doubts for x in with_axes)

    def _may_be_pair(self, x: Tensor) -> bool:
        """A tensor of unknown origin, such as the model's own parameter, is a pair if it can be."""
        return self.pairs.get(x, could_be_pair(x))

    def _judge(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, result: Any
    ) -> tuple[bool, list[Finding]]:
        """Whether a stock call's results go on as pairs, and the finding if the call is wrong."""
        probe = Probe(function, args, kwargs, self._may_be_pair)
        misplaced = name in ("getitem", "setitem") and _slices_the_pair_axis(args[1])
        if _SELECTING.fullmatch(name) and not misplaced and probe.selects_one_part():
            return False, []
        if name == "permute" and not probe.is_complex_linear():
            return False, []  # it has to list the pair axis, so moving that one is no oversight
        if name in _DIM_AT and args:
            misplaced = bool(_names_the_pair_axis(args, kwargs, _DIM_AT[name]))
        if _NORM.fullmatch(name) and probe.ignores_phase():
            return False, []
        if _SPLIT.fullmatch(name) or _NEUTRAL.fullmatch(name) or self._called_by_a_layer():
            return True, []
        # In eval mode a dropout changes nothing, but it will in training.
        dormant = "dropout" in name and kwargs.get("p", 1) > 0
        wrong = misplaced or dormant or _NO_OP.fullmatch(name) or not probe.is_complex_linear()
        if wrong:
            is_native = _ARITHMETIC.fullmatch(name) and any(x.is_complex() for x in leaves(result))
            return True, [self.finding(name, TIMES_COMPLEX if is_native else None)]
        operands = leaves((args, kwargs)) if BROADCASTING.fullmatch(name) else []
        pairs = [x for x in operands if self._may_be_pair(x)]
        reals = [x for x in operands if not self._may_be_pair(x)]
        late = [advice for x in reals for pair in pairs[:1] if (advice := lands_late(x, pair))]
        return True, [self.finding(name, advice) for advice in late]

    def _called_by_a_layer(self) -> bool:
        """Whether pairnn's layers or its view make the call. They address the parts on purpose."""
        frames = [frame for frame, _ in callers() if package_of(frame) != "torch"]
        modes = [i for i, frame in enumerate(frames) if frame.f_code is _HANDED_A_CALL]
        if package_of(frames[modes[0] + 1]) != "pairnn":
            return False
        layers = (is_declared(type(module).forward) for _, module in self.modules.stack)
        return len(modes) > 1 or any(layers)

    def blame_refusal(self) -> None:
        """After an exception: if a stock layer refused a pair tensor, that is a finding too."""
        _, module = self.modules.innermost
        if (
            self.modules.given_pair.get(module)
            and type(module).__module__.startswith("torch.")
            and not list(module.children())
        ):
            self.findings.append(self.finding(type(module).__name__.lower()))

    @contextmanager
    def following(self) -> Iterator[None]:
        model = self.modules.model
        held = [x for m in model.modules() for x in vars(m).values() if isinstance(x, Tensor)]
        for x in filter(could_be_pair, (*model.parameters(), *model.buffers(), *held)):
            self.doubts[x] = []
        with self.modules, self:
            yield
