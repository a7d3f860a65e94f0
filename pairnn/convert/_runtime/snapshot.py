"""The Python state that a call can depend on, found by following references.

It starts from the model, and from the globals that are named by the code which the call runs. What
can be reached from there counts, whether or not the call reads it.
"""

from __future__ import annotations

import dis
import gc
import io
import operator
import pickle
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from torch import Generator, Tensor, nn

from ..._intercept import package_of

_ABSENT = object()
_SCALARS = (bool, int, float, complex, str, bytes, type(None))
_HOLDERS = (dict, list, set, deque, tuple, frozenset, partial, SimpleNamespace, nn.Module)
_CALLABLES = (MethodType, BuiltinFunctionType, staticmethod, classmethod, property)
_TRUSTED = frozenset(("torch", "pairnn", "numpy", *sys.stdlib_module_names))
"""The globals of these packages' own code do not decide what a model computes."""
_UNWATCHED = ("importlib", "_frozen_importlib", "sympy", "logging", "warnings")
"""Nor does any code that these call."""
_OUTSIDE_WORLD = ("time", "datetime", "posix", "nt", "io", "_io")


class Unfollowable(BaseException):
    """The call cannot be replayed from a graph. Not an `Exception`, which a model might catch."""


class Irreversible(RuntimeError):
    """A rehearsal has had an effect that eager mode would have again."""


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in _SCALARS and old == new)


def _all_same(old: list[Any], new: list[Any]) -> bool:
    if len(old) != len(new):
        return False
    return all(map(operator.is_, old, new)) or all(map(_is_same, old, new))


class _Pickler(pickle.Pickler):
    def persistent_id(self, x: Any) -> int | None:
        """The bytes of a tensor would differ from one time to the next."""
        return id(x) if isinstance(x, (Tensor, Generator)) else None


def _pickled(x: Any) -> bytes | None:
    """The state of an object that keeps it out of sight, as an array or a generator does."""
    kind = type(x)
    if kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__:
        with suppress(Exception):
            _Pickler(file := io.BytesIO()).dump(x)
            return file.getvalue()
    return None


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, (dict, set)) else container.extend)(items)


def _set_state(x: Any, pickled: bytes) -> None:
    with suppress(AttributeError, IndexError, TypeError, pickle.UnpicklingError):
        x.__setstate__(pickle.loads(pickled).__reduce_ex__(4)[2])


def _set_name(space: Any, name: str, value: Any) -> None:
    if isinstance(space, dict):
        space.pop(name) if value is _ABSENT else space.__setitem__(name, value)
    else:
        delattr(space, name) if value is _ABSENT else setattr(space, name, value)


class Snapshot:
    """The state of some objects, and of all that they refer to, as it was when they were added."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self._names: set[str] = set()
        """The attributes that the code names."""
        self._globals: dict[int, set[str]] = {}
        self._spaces: list[Any] = []
        """Python's modules and classes, of which only the named members count."""
        self._objects: list[Any] = []
        self._referents: list[Any] = []
        self._readings: list[tuple[Callable[[], list[Any]], list[Any]]] = []
        self._undo: list[Callable[[], None]] = []
        self._hidden: list[tuple[Any, bytes]] = []
        self._tables: list[tuple[dict[Any, Any], dict[Any, Any]]] = []

    def holds(self) -> bool:
        return _all_same(self._referents, gc.get_referents(*self._objects)) and all(
            _all_same(old, read()) for read, old in self._readings
        )

    def restore(self) -> None:
        for undo in self._undo:
            undo()
        changed = [(x, state) for x, state in self._hidden if _pickled(x) != state]
        for x, state in changed:
            _set_state(x, state)
        for x, state in changed:
            if _pickled(x) != state:
                raise Irreversible(
                    f"The converted model changes a {type(x).__name__}, which compiled code cannot "
                    "follow and a trace cannot undo. Call this model without torch.compile."
                )

    def new_entries(self) -> list[Any]:
        """What has been added to the dicts that are globals, as caches are. It is taken out."""
        added = [(t, key) for t, old in self._tables for key in t if key not in old]
        return [(table, key, table.pop(key)) for table, key in added]

    def read(self, read: Callable[[], list[Any]]) -> list[Any]:
        self._readings.append((read, values := read()))
        return values

    def add_module(self, module: nn.Module, ignored: Collection[str]) -> list[Any]:
        """Watch its attributes but for those that are `ignored`, and return their values."""
        space = vars(module)
        self._seen |= {id(module): module, id(space): space}
        names = [name for name in space if name not in ignored]
        return self.read(lambda: [type(module), len(space), *map(space.get, names)])

    def skip(self, x: Any) -> None:
        self._seen[id(x)] = x

    def add(self, *roots: Any) -> None:
        pending = list(roots)
        while pending:
            if type(x := pending.pop()) not in _SCALARS and id(x) not in self._seen:
                self._seen[id(x)] = x
                pending += self._watch(x)

    def _watch(self, x: Any) -> list[Any]:
        """Note the state of `x` itself, and return what it refers to."""
        kind = type(x)
        if issubclass(kind, (Tensor, CodeType, FrameType)):
            return []
        if issubclass(kind, (ModuleType, type)):
            return self._add_space(x)
        if kind is FunctionType:
            self.read(lambda: [x.__code__, x.__defaults__])
            return [x.__closure__, x.__defaults__, x.__kwdefaults__, vars(x)]
        if kind is ContextVar:
            return self.read(lambda: [x.get(None)])
        if kind is GeneratorType:
            raise Unfollowable("it can reach a generator, whose progress cannot be undone")
        if not issubclass(kind, _HOLDERS + _CALLABLES) and (state := _pickled(x)) is not None:
            self.read(lambda: [_pickled(x)])
            self._hidden.append((x, state))
            recipe = x.__reduce_ex__(4)  # NumPy's generator keeps its state in an argument
            return [] if isinstance(recipe, str) else list(recipe[1])
        with suppress(AttributeError):  # Python makes an object's dict when it is first asked for
            object.__getattribute__(x, "__dict__")
        referents = gc.get_referents(x)
        self._objects.append(x)
        self._referents += referents
        if issubclass(kind, (dict, list, set, deque, CellType)):
            self._undo.append(self._undoing(x, referents))
        return [*referents, kind]

    @staticmethod
    def _undoing(x: Any, referents: list[Any]) -> Callable[[], None]:
        items = referents if type(x) is CellType else dict(x) if isinstance(x, dict) else list(x)

        def undo() -> None:
            if _all_same(referents, gc.get_referents(x)):
                return
            if type(x) is not CellType:
                _refill(x, items)
            elif referents:
                x.cell_contents = referents[0]

        return undo

    def _add_space(self, space: Any) -> list[Any]:
        if isinstance(space, type) and str(space.__module__).partition(".")[0] in _TRUSTED:
            return []
        if isinstance(space, ModuleType) and space.__name__.partition(".")[0] in ("torch", "sys"):
            return []
        self._spaces.append(space)
        bases = space.__bases__ if isinstance(space, type) else ()
        return [*bases, *self._members(space, self._names)]

    def _members(self, space: Any, names: Collection[str]) -> list[Any]:
        members, names = space if isinstance(space, dict) else vars(space), list(names)
        if isinstance(space, ModuleType):  # a class may gain a member that hides its parent's
            names = [name for name in names if name in members]
        if not names:
            return []
        values = self.read(lambda: [members.get(name, _ABSENT) for name in names])

        def undo() -> None:
            for name, value in zip(names, values, strict=True):
                if members.get(name, _ABSENT) is not value:
                    _set_name(space, name, value)

        self._undo.append(undo)
        self._tables += [
            (x, dict(x)) for x in values if type(x) is dict and id(x) not in self._seen
        ]
        return values

    def _add_code(self, frame: FrameType) -> None:
        code, space = frame.f_code, frame.f_globals
        self._seen[id(code)] = code
        texts = {x for x in code.co_consts if isinstance(x, str) and x.isidentifier()}
        names = {*code.co_names, *texts, "forward"} - self._names  # `getattr` takes a text
        self._names |= names
        found = [x for each in self._spaces for x in self._members(each, names)]
        used = {x.argval for x in dis.get_instructions(code) if x.opname.endswith("_GLOBAL")}
        used |= texts if "globals" in used else set()
        watched = self._globals.setdefault(id(space), set())
        found += self._members(space, used - watched)
        watched |= used
        self.add(*found)

    @contextmanager
    def watching(self) -> Iterator[Callable[[], Any]]:
        """A block that adds what each function can reach, just before it first runs.

        It gives a way to make a block in which nothing is watched.
        """
        skipped: list[FrameType] = []

        def profile(frame: FrameType, event: str, function: Any) -> None:
            if skipped:
                if event == "return" and frame is skipped[0]:
                    skipped.clear()
            elif event == "call":
                if (package := package_of(frame)) in _UNWATCHED:
                    skipped.append(frame)
                elif package not in _TRUSTED and id(frame.f_code) not in self._seen:
                    self._add_code(frame)
            elif event == "c_call" and package_of(frame) not in _TRUSTED:
                owner = function.__module__ or getattr(function.__self__, "__module__", None)
                if function is print or owner in _OUTSIDE_WORLD:
                    raise Unfollowable(f"it calls {function.__qualname__}")

        @contextmanager
        def using(function: Any) -> Iterator[None]:
            previous = sys.getprofile()
            sys.setprofile(function)
            try:
                yield
            finally:
                sys.setprofile(previous)

        with using(profile):
            yield partial(using, None)
