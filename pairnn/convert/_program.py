"""What a hand-written `forward` becomes: a list of calls, and the module that runs it.

Each module keeps its own place in the tree and its own list, one for each mode. So parameter
names, hooks, `model.layer1(x)` and `model.bn1.eval()` mean what they did. The lists are plain
data, which copies, pickles and compares; no source code is generated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, fx, nn

from .._core.checks import check_pair
from .._core.operation import leaf
from .._core.trees import leaves, map_leaves
from .._core.types import Pair
from .._tensor import boundary, modulus
from ..nn._base import Layer

READOUTS = {"real": boundary.real, "abs": modulus.abs, None: None}


def is_float(value: object) -> bool:
    """Whether this is a floating-point tensor. In a converted model, all of those are pairs."""
    return isinstance(value, Tensor) and value.is_floating_point()


def is_static(value: object) -> bool:
    """Whether an argument is of the kind that a `forward` branches on."""
    return value is None or isinstance(value, (bool, str))


def map_floats(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda x: function(x) if is_float(x) or isinstance(x, fx.Proxy) else x, tree)


def call_form(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a trace assumes about its arguments: their nesting, their kinds and any flags."""

    def kind(value: object) -> str:
        if is_static(value):
            return repr(value)
        return "pair" if is_float(value) or isinstance(value, fx.Proxy) else "value"

    return map_leaves(kind, (args, kwargs))


def call_arity(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return len(args), tuple(kwargs)


@dataclass(frozen=True)
class Slot:
    """A value of a running program: 0 is the module, 1 `args`, 2 `kwargs`, then step by step."""

    index: int


class Step(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    last_use_of: tuple[int, ...]


class Program(NamedTuple):
    form: Any
    """The `call_form` that it serves or, where no example showed one, the `call_arity`."""
    modes: tuple[bool, ...]
    """The values of `training` that it serves."""
    steps: tuple[Step, ...]
    result: Any

    def run(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values: list[Any] = [module, args, kwargs]

        def fetch(item: Any) -> Any:
            return values[item.index] if isinstance(item, Slot) else item

        for step in self.steps:
            positional, named = map_leaves(fetch, (step.args, step.kwargs))
            values.append(step.function(*positional, **named))
            for index in step.last_use_of:
                values[index] = None
        return map_leaves(fetch, self.result)


class ProgramBuilder:
    def __init__(self) -> None:
        self.calls: list[tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]] = []

    def add(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Slot:
        if isinstance(function, partial):  # taken apart, since partials do not compare equal
            return self.add(function.func, *function.args, *args, **function.keywords, **kwargs)
        self.calls.append((function, args, kwargs))
        return Slot(len(self.calls) + 2)

    def finish(self, form: Any, modes: tuple[bool, ...], result: Any) -> Program:
        """The program, told when to let go of each value so that inference holds few at a time."""
        needed = {x.index for x in leaves(result, Slot)}
        steps = []
        for function, args, kwargs in reversed(self.calls):
            used = {x.index for x in leaves((args, kwargs), Slot)}
            steps.append(Step(function, args, kwargs, tuple(sorted(used - needed))))
            needed |= used
        return Program(form, modes, tuple(reversed(steps)), result)


def attribute(module: Any, path: str) -> Any:
    for name in path.split("."):
        module = getattr(module, name)
    return module


def call_child(module: nn.Module, path: str, /, *args: Any, **kwargs: Any) -> Any:
    return attribute(module, path)(*args, **kwargs)


def call_method(name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(value, name)(*args, **kwargs)


class Rewritten(Layer):
    """A module whose `forward` was traced and rewritten. `source` names the original's class."""

    _frozen: frozenset[str] = frozenset()
    """The original's plain attributes, whose values are now constants of the programs."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source
        self.programs: tuple[Program, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._frozen:
            raise AttributeError(
                f"{self._get_name()}.{name} was fixed by the conversion, so setting it would do "
                "nothing. Set it on the original and convert again, or make it a buffer there."
            )
        super().__setattr__(name, value)

    def _get_name(self) -> str:
        return self.source.rpartition(".")[2]

    def __getitem__(self, key: int | str) -> nn.Module:
        """A child by name or position, for an original that was also a container."""
        return self.get_submodule(key) if isinstance(key, str) else list(self)[key]

    def __iter__(self) -> Iterator[nn.Module]:
        return (child for child in self._modules.values() if child is not None)

    @leaf
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        form, arity = call_form(args, kwargs), call_arity(args, kwargs)
        for program in self.programs:
            if self.training in program.modes and (program.form == form or program.form == arity):
                return program.run(self, args, kwargs)
        known = " or ".join(dict.fromkeys(str(program.form) for program in self.programs))
        raise TypeError(
            f"{self._get_name()}: got (args, kwargs) of the form {form}, but the conversion saw "
            f"{known or 'no call of this module'}. A pair is a floating-point tensor; make one "
            "with pairnn.from_complex or pairnn.from_real."
        )


class Complexified(Rewritten):
    """The root of a converted model: it checks the input, and applies the readout."""

    _options = ("readout",)
    readout: str | None = None

    @leaf
    def forward(self, input: Pair, *others: Any) -> Any:
        if is_float(input):
            check_pair(self._get_name(), "input", input)
        return read_out(self.readout, super().forward(input, *others))


def read_out(readout: str | None, output: Any) -> Any:
    function = READOUTS[readout]
    return output if function is None else map_floats(function, output)
