"""Recording the calls that a model makes on its inputs, with complex tensors taken apart."""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Size, Tensor, nn

from .._core.interception import open_blocks
from .._core.operation import _through_pairs
from .._core.paths import backend
from .._core.private import ScriptModule
from .._core.signatures import is_declared
from .._core.trees import leaves, map_leaves, map_tensors
from .._core.view import Complex, is_complex, pair_of, view_of
from .._intercept import Interceptor, RunningModules, name_of, source_line
from .._tensor import patterns, shape
from .._tensor.boundary import as_complex, from_complex, to_complex
from .._view.routing import OnPairs, route
from ..fft._short_time import SMALLEST_ENVELOPE, istft, stft
from ..nn._recurrent import SequenceLayer
from ..nn.functional import _padding
from ._refusals import Refusal

HOST_READS = frozenset(
    {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__contains__"}
    | {"__bool__", "__int__", "__float__", "__complex__", "__index__", "__array__", "__dlpack__"}
)
_WRITES = re.compile(r".*[^_]_|__setitem__|__i(add|sub|mul|(true|floor)?div|pow|mod|and|x?or)__")
# These only move values, so the torch calls inside them say all there is to know.
_OPEN_MODULES = (shape, patterns, _padding)
_OPEN_FUNCTIONS = (as_complex, from_complex, to_complex)


@dataclass(frozen=True)
class Slot:
    """Stands for one of the inputs, which come first, or for a result of an earlier call."""

    index: int


@dataclass(frozen=True)
class Weight:
    """Stands for a tensor that the model did not make in this call. It is read for each chunk."""

    name: str


@dataclass
class Call:
    """One call to torch, to a pairnn operation or to a recurrent layer."""

    function: Callable[..., Any]
    name: str
    arguments: tuple[Any, dict[str, Any]]
    place: str
    line: str
    results: list[int] = field(default_factory=list)
    writes: bool = False
    """Whether it changes its first argument."""
    shares: bool = False
    """Whether its result is a view, or what it writes is later read through another tensor."""
    declared: bool = False
    """Whether it is one of pairnn's, whose axes do not count the pair axis."""
    method: str = ""
    """The function's name if it is a method of tensors, which Dynamo 2.9 can call only by name."""

    def make(self, *args: Any, **kwargs: Any) -> Any:
        if self.method:
            return getattr(args[0], self.method)(*args[1:], **kwargs)
        return self.function(*args, **kwargs)

    def refusal(self, problem: str) -> Refusal:
        step = "" if self.name == "forward" else f"`{self.name}` in "
        line = f" The call is at {self.line}." if self.line else ""
        return Refusal(f"Stream: {step}{self.place} {problem}{line}")


@dataclass
class Tape:
    """The calls in order, and what each slot held when it was filled."""

    calls: list[Call]
    values: list[Tensor]
    weights: dict[str, Tensor]
    owners: dict[str, tuple[Any, str]]
    """What holds each of the weights that the model does not register, and as which attribute."""
    outputs: list[int]
    form: Any
    """What the model returned, with a `Slot` for each tensor."""
    complex_outputs: list[bool]
    pair_inputs: list[bool]
    """Whether the model gave each input to something that is declared to take a pair."""
    fades: bool
    """Whether an `istft` had to be told to fade in."""


def floats(x: Tensor) -> Tensor:
    return pair_of(x) if is_complex(x) else x


def record(model: nn.Module, complex_inputs: Sequence[bool], inputs: Sequence[Tensor]) -> Tape:
    """Run the model on copies of `inputs`, float tensors that may stand for complex ones."""
    for path, module in model.named_modules():
        if isinstance(module, ScriptModule):
            raise TypeError(f"Stream: {path or 'the model'} is TorchScript. Use the Python module.")
    inputs = [x.clone() for x in inputs]
    weights: dict[str, Tensor] = dict(model.named_parameters()) | dict(model.named_buffers())
    recorder = _Recorder(model, weights, inputs)
    given = [view_of(x) if flag else x for x, flag in zip(inputs, complex_inputs, strict=True)]
    # A layer that calls a compiled kernel by itself would hide its work from the recorder.
    with recorder.modules, torch.no_grad(), backend("formula"):
        with recorder, _Router():
            output = model(*given)
        with recorder:
            plain = map_tensors(floats, output)
    if not leaves(output) or not all(
        x is None or torch.is_tensor(x) for x in leaves(plain, object)
    ):
        raise TypeError(
            "Stream: the model must return a tensor, or a tuple, list or dict of tensors, but "
            f"returns {type(output).__name__}. Wrap it in a module that picks what to stream."
        )
    form = recorder.stand_ins(plain)
    if leaves(form, (Tensor, Weight)):
        raise ValueError("Stream: the model's output does not come from its input by torch calls.")
    return Tape(
        recorder.calls,
        recorder.values,
        weights | recorder.outside,
        recorder.owners,
        [slot.index for slot in leaves(form, Slot)],
        form,
        [is_complex(x) for x in leaves(output)],
        [_memory_of(x) in recorder.pairs for x in inputs],
        recorder.fades,
    )


def _is_open(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether to record the calls inside this pairnn layer or operation, in place of it."""
    if function.meanings.is_method:
        return not isinstance(args[0], SequenceLayer)
    if function is _padding.pad and leaves((args, kwargs), str) not in ([], ["constant"]):
        return False  # its reshapes would come between a reflection and the convolution after it
    return inspect.getmodule(function) in _OPEN_MODULES or function in _OPEN_FUNCTIONS


def _starts_with_zero(given: dict[str, Any]) -> bool:
    """Whether the window of a short-time transform gives a frame's first sample no weight."""
    n_fft, window = given["n_fft"], given.get("window")
    if n_fft - (given.get("win_length") or n_fft) > 1:
        return True
    return window is not None and bool(window[0].square() < SMALLEST_ENVELOPE)


def _writes_back(target: Tensor, index: Any, value: Any) -> bool:
    is_view = isinstance(value, Tensor) and _memory_of(value) == _memory_of(target)
    return is_view and value is not target and value.is_set_to(target[index])


def _attribute(name: str, x: Tensor) -> Any:
    return getattr(x, name)


def _taken(x: Tensor) -> Tensor:
    return x


def _memory_of(x: Tensor) -> int:
    return x.untyped_storage().data_ptr() if x.layout is torch.strided and x.numel() else id(x)


def _owner(x: Tensor) -> tuple[Any, str]:
    """The running module that holds `x`, and the attribute, which may get another tensor later.

    The call stack knows the modules that a function calls, too.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not record.__code__:
        caller = frame.f_locals.get("self")
        for module in caller.modules() if isinstance(caller, nn.Module) else ():
            for name, value in (vars(module) | module._parameters | module._buffers).items():
                if value is x:
                    return module, name
        frame = frame.f_back
    return SimpleNamespace(tensor=x), "tensor"


class _Router(Interceptor):
    """Makes a view of whatever would be a complex tensor, except where a converted model does so.

    It is no `OnPairs`, in whose block a converted model would take its pairs for real tensors.
    """

    def intercept(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if any(isinstance(mode, OnPairs) for mode in open_blocks[open_blocks.index(self) :]):
            return function(*args, **kwargs)
        return route(function, args, kwargs)


class _Recorder(Interceptor):
    def __init__(self, model: nn.Module, weights: dict[str, Tensor], inputs: list[Tensor]) -> None:
        super().__init__()
        self.names: dict[int, Any] = {id(x): Weight(name) for name, x in weights.items()}
        self.calls: list[Call] = []
        self.values: list[Tensor] = []
        self.modules, self.callers_line = RunningModules(model), source_line()
        self.outside: dict[str, Tensor] = {}
        self.owners: dict[str, tuple[Any, str]] = {}
        self.pairs, self.fades = set[int](), False
        # By their memory. They are kept alive, so that no id or address is used twice.
        self.tensors: dict[int, list[Tensor]] = defaultdict(list)
        # By a tensor's id, the calls that changed it through another tensor.
        self.writers: dict[int, list[Call]] = defaultdict(list)
        for x in inputs:
            self._fill_slot(x)

    def intercept(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if is_declared(function):
            meanings, pairs = function.meanings, list[Tensor]()
            meanings.map_arguments(pairs.append, meanings.pairs(args, kwargs), args, kwargs)
            self.pairs.update(_memory_of(x) for x in pairs if not is_complex(x))
            is_open = _is_open(function, args, kwargs)
            if is_open or any(map(is_complex, pairs)):
                inner = function.__wrapped__ if is_open else function
                with self:
                    return _through_pairs(inner, meanings, args, kwargs)
        elif leaves((args, kwargs), Complex):
            with self:
                return route(function, args, kwargs)
        return self._record(function, args, kwargs)

    def stand_ins(self, tree: Any) -> Any:
        """`tree` with a slot or a weight for each known tensor, which counts as read."""

        def stand_in(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return tuple(x) if isinstance(x, Size) else x
            for call in self.writers.pop(id(x), ()):
                call.shares = True
            return self.names.get(id(x), x)

        return map_leaves(stand_in, tree)

    def _record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = name_of(function)
        if function in (stft, istft):
            args, kwargs = (), function.meanings.bind(args, kwargs)
            uncentred = function is istft and not kwargs.get("center", True)
            if uncentred and not kwargs.get("fade") and _starts_with_zero(kwargs):
                kwargs["fade"] = self.fades = True
        elif name == "new" and leaves(args[1:], int) and isinstance(args[-1], Size):
            args = args[0], *args[-1]
        result = function(*args, **kwargs)
        results = leaves(args[0] if name == "__setitem__" else result)
        if not results and name not in HOST_READS:
            return result

        line = "" if (line := source_line()) == self.callers_line else line
        for x in leaves((args, kwargs)):
            if id(x) not in self.names:
                self._admit(x, line)
        if name == "__setitem__" and _writes_back(*args):
            # It repeats what `y[index] += x` just did through the view, so that may change a copy.
            earlier = self.writers[id(args[0])]
            earlier[:] = [call for call in earlier if call is not self.calls[-1]]
        call = Call(function, name, self.stand_ins((args, kwargs)), self.modules.place, line)
        if getattr(function, "__name__", "") == "__get__":  # which cannot be copied or pickled
            call.function = partial(_attribute, name)
        call.declared = is_declared(function)
        call.method = name if getattr(Tensor, name, None) is function else ""
        call.writes = bool(leaves(args[:1]) and (_WRITES.fullmatch(name) or kwargs.get("inplace")))
        if call.writes:
            for other in self.tensors[_memory_of(target := leaves(args)[0])]:
                if other is not target:
                    self.writers[id(other)].append(call)
        else:
            given = set(map(_memory_of, leaves((args, kwargs))))
            call.shares = not given.isdisjoint(map(_memory_of, results))
            call.writes = kwargs.get("out") is not None
        call.results = [self._fill_slot(x) for x in results]
        self.calls.append(call)
        return result

    def _admit(self, x: Tensor, line: str) -> None:
        """Give a slot to a tensor from outside, whose size may follow the input's all the same."""
        name = f"tensor {len(self.outside)} from outside the parameters and buffers"
        self.outside[name], self.owners[name] = x, _owner(x)
        call = Call(_taken, "forward", ((Weight(name),), {}), self.modules.place, line, shares=True)
        call.results = [self._fill_slot(x)]
        self.calls.append(call)

    def _fill_slot(self, x: Tensor) -> int:
        self.names[id(x)] = slot = Slot(len(self.values))
        self.values.append(x.detach().clone())  # a later call may work in place
        self.tensors[_memory_of(x)].append(x)
        return slot.index
