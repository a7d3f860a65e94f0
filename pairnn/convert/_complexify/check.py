"""The converter's own test: both models in float64, compared at every module.

The outputs alone would prove little. A head that starts at zero hides everything before it, and
a layer scale of 1e-6 hides its whole branch. A device with no float64 leaves it to the CPU.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..._core import private
from ..._core.devices import has_float64
from ..._core.private import NormBase
from ..._core.trees import held, leaves, map_leaves
from ..._intercept import RunningModules, name_of, source_line
from .._errors import ConversionError, first_line, refusal
from .._example import Example, same_draws
from .._memory import attributes
from .._runtime.declared import Shapes, by_name, note
from .._runtime.record import record_of
from .._tree import named_state, place, twin
from .mode import on_missing_rule, suspended
from .module import RESULT, Complexified, entry_name, noting, own_hooks
from .promotion import latest
from .rules.functions import as_pair, is_float, map_floats
from .survey import Survey

TOLERANCE = 1e-9
_LARGE = 2**22
"""Weights of more values are widened only while in use: the largest models would take 10 GB."""
_SAMPLE = 2**15
_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_ALWAYS_EVAL = (NormBase, nn.RNNBase)
"""In training these need a larger batch, or draw masks out of sight. They take no other path."""


def _where_float64_is(value: Any) -> Any:
    """A tensor or a device as it is, or the CPU's if that device has no float64."""
    if isinstance(value, Tensor):
        return value if has_float64(value.device) else value.cpu()
    if isinstance(value, torch.device) or (isinstance(value, str) and value.startswith("mps")):
        return value if has_float64(torch.device(value)) else torch.device("cpu")
    return value


def _widened(x: Any) -> Any:
    if is_float(x) and x.dtype in _NARROW:
        return _where_float64_is(x).double()
    return torch.float64 if isinstance(x, torch.dtype) and x in _NARROW else x


class _Repeatable(TorchFunctionMode):
    """Keeps a run in float64, the model's own constants too, and each dropout mask at its mean."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), dict(kwargs or {})
        if func in (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, torch.dropout):
            return args[0]
        if func is F.scaled_dot_product_attention:
            args = (*args[:4], *[0.0] * (len(args) > 4), *args[5:])
            kwargs.pop("dropout_p", None)
        if func is F.multi_head_attention_forward:
            kwargs["training"] = False
        func = Tensor.double if name in ("float", "half", "bfloat16") else func
        # The target of a write, and a tensor whose attribute is asked for, must stay themselves.
        kept = int(name.endswith("_") or not callable(getattr(Tensor, name, callable)))
        rest, kwargs = map_leaves(_widened, (args[kept:], kwargs))
        result = func(*args[:kept], *rest, **kwargs)
        return _widened(result) if isinstance(result, Tensor) and not kept else result


class _OnTheCpu(TorchFunctionMode):
    """Brings along what a model holds on a device with no float64: indices, masks, its name."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves(_where_float64_is, (args, kwargs or {}))
        return func(*args, **kwargs)


def _in_float64(model: nn.Module, training: Sequence[str]) -> nn.Module:
    """A copy to run once, in which only the named modules are in training mode."""

    def copy(x: Tensor) -> Tensor:
        return x if x.numel() > _LARGE else _widened(x.clone())

    result = twin(model, copy)
    result.eval()
    for name, module in result.named_modules():
        module.training = name in training
        for key, x in attributes(module).items():
            if is_float(x):
                object.__setattr__(module, key, _widened(x))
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


def _sample(x: Tensor) -> Tensor:
    flat = x.reshape(-1, 2) if is_float(x) and x.shape[-1:] == (2,) else x.flatten()
    # An odd step does not lock on to one column of an image.
    return flat[:: (len(flat) // _SAMPLE) | 1].clone()


def _line(error: BaseException | None = None) -> str:
    line = source_line(error)
    return f" ({os.path.basename(line)})" if line else ""


def _is_swapped(module: nn.Module) -> bool:
    return (record := record_of(module)) is not None and record.options is not None


class _Run(RunningModules):
    """One float64 run. `outputs` has that of each call of a watched module, as pairs."""

    def __init__(self, model: nn.Module, is_real: bool, watched: Any, training: Any) -> None:
        super().__init__(_in_float64(model, training))
        self.is_real, self.watched, self.problems = is_real, watched, list[str]()
        self.outputs: list[tuple[str, list[Tensor]]] = []
        self.shapes: dict[nn.Module, Shapes] = {}
        self.narrow: list[dict[Tensor, Tensor]] = []
        self.large = {  # a swapped layer may read its children's weights without calling them
            path: [x for x in named_state(m, _is_swapped(m)).values() if x.numel() > _LARGE]
            for path, m in self.model.named_modules()
        }

    def _pair(self, x: Tensor, is_inside: bool) -> Tensor:
        return as_pair(latest(x)) if self.is_real or is_inside else x

    def entered(self, path: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        with private.no_interception():
            self.narrow.append({x: x.data for x in self.large[path]})
            for x in self.large[path]:
                x.data = _widened(x.data)

    def left(self, path: str, module: nn.Module, output: Any) -> None:
        is_inside = isinstance(module, Complexified)
        output = suspended(map_leaves, latest, output) if is_inside else output
        if self.is_real:
            note(self.shapes.setdefault(module, {}), RESULT, output)
        with private.no_interception():
            for x, data in self.narrow.pop().items():
                x.data = data
            if path in self.watched:
                pairs = [_sample(self._pair(x, is_inside)) for x in leaves(output)]
                self.outputs.append((path, pairs))

    def _note(self, problem: str) -> None:
        self.problems.append(f"{place(*self.innermost)}: {problem}")

    def run(self, example: Example, *modes: Any) -> Any:
        """The model's output. What stands in the way is noted in `problems`."""

        def prepare(x: Tensor) -> Tensor:
            return _widened(x.clone()) if self.is_real else as_pair(_widened(x.clone()))

        def note_missing(name: str) -> None:
            self._note(f"no rule for {name}{_line()}")

        args, kwargs = deepcopy(example, {id(x): prepare(x) for x in held(example)})
        moved = [_OnTheCpu()] * (not all(has_float64(x.device) for x in held(example)))
        blocks: Any = same_draws(held(example)), torch.no_grad(), *moved, _Repeatable(), *modes
        with ExitStack() as stack:
            stack.enter_context(self)
            for module in self.model.modules():
                if isinstance(module, Complexified):
                    own_hooks(module, are_named=False)
            stack.callback(on_missing_rule.reset, on_missing_rule.set(note_missing))
            stack.callback(noting.reset, noting.set(self.shapes))
            for block in blocks:
                stack.enter_context(block)
            try:
                output = self.model(*args, **kwargs)
            except Exception as error:
                self._note(f"fails on the example: {first_line(error)}{_line(error)}")
                self.error = error
                return None
        self.outputs.append(("", [self._pair(x, False) for x in held(output)]))
        return output


def _refuse_problems(run: _Run, summary: str, fix: str = "") -> None:
    if run.problems:
        raise refusal(f"complexify: {summary}", run.problems, fix) from getattr(run, "error", None)


class Check:
    """Runs the original when it is made, and holds a converted model to those results.

    If the original makes other calls in training, as to an auxiliary head, that mode counts too.
    """

    def __init__(self, original: nn.Module, example: Example) -> None:
        def varied(x: Tensor) -> Tensor:  # torch.zeros is a common example, and tests nothing
            return x + torch.randn_like(x) if bool((x == x.flatten()[:1]).all()) else x

        self.example, self.name = map_floats(varied, example), type(original).__name__
        modules = dict(original.named_modules())
        trained = {name for name, m in modules.items() if not isinstance(m, _ALWAYS_EVAL)}
        self.expected: dict[str, tuple[set[str], Any]] = {}
        self.shapes: dict[str, Shapes] = {"": {}}
        """By the path of each module, what it was given and what it returned."""
        note(self.shapes[""], entry_name(original), by_name(original.forward, *example))
        calls, found = [], []
        for mode, training in (("eval", set()), ("training", trained)):
            run = _Run(original, True, modules, training)
            survey = Survey(run.model)
            output = run.run(self.example, survey)
            if mode == "eval":
                fix = "Check the example, and see the limits in docs/convert.md."
                _refuse_problems(run, f"the original {self.name} does not run in float64.", fix)
            elif run.problems:  # it may want targets, or a larger batch
                break
            self._take_shapes(run)
            found.append(survey.exceptions(output))
            if survey.calls not in calls:
                self.expected[mode] = training, run.outputs
            calls.append(survey.calls)
            del run, survey
        self.exceptions: set[str] = set().union(*found)
        """The parameters that should stay real, and the buffers that should become pairs."""
        outputs = self.expected["eval"][1][-1][1]
        if not outputs or any(x.isnan().any() for x in outputs):
            raise ConversionError(
                "complexify: the original must return tensors that hold no NaN on the example, or "
                "there is nothing to check."
            )

    def _take_shapes(self, run: _Run) -> None:
        for path, module in run.model.named_modules():
            for key, seen in run.shapes.get(module, {}).items():
                known = self.shapes.setdefault(path, {}).setdefault(key, [])
                known += [entry for entry in seen if all(len(entry) != len(x) for x in known)]

    def verify(self, converted: nn.Module) -> float:
        """The largest relative error at the output and at any submodule, if it is small enough."""
        modules = dict(converted.named_modules())
        swapped = tuple(f"{n}.".lstrip(".") for n, m in modules.items() if _is_swapped(m))
        names = {name for name in modules if not name or not name.startswith(swapped)}
        runs = {}
        for mode, (training, _) in self.expected.items():
            runs[mode] = run = _Run(converted, False, names, training)
            run.run(self.example)
            self._take_shapes(run)
            del run.model, run.shapes, run.large, run.stack
        run.problems = [problem for each in runs.values() for problem in each.problems]
        fix = "Change these places, or give rules for them with `rules=` (see docs/convert.md)."
        _refuse_problems(run, f"cannot convert {self.name}.", fix)
        return max(
            _compare([x for x in self.expected[mode][1] if x[0] in names], run.outputs, mode)
            for mode, run in runs.items()
        )


def _compare(expected: Any, actual: Any, mode: str) -> float:
    worst = 0.0
    for (name, wanted), (other, got) in zip(expected, actual, strict=False):
        errors = [relative_error(a, b) for a, b in zip(wanted, got, strict=False)]
        error = max(errors, default=0.0) if (name, len(wanted)) == (other, len(got)) else math.inf
        if error > TOLERANCE:
            raise ConversionError(
                f"complexify: in {mode} mode the output of {name or 'the model'} differs from the "
                f"original's by {error:.1e} (the limit is {TOLERANCE:.0e}). Either a rule there is "
                "not the real operation on real input, or the code depends on something that "
                "differs between the two runs, such as a tensor's exact type."
            )
        worst = max(worst, error)
    return worst
