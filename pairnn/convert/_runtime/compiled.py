"""A converted model under `torch.compile`.

Dynamo cannot trace the complex view. So it is handed the whole call as one pure function of
tensors, which it steps over; the next stage of the compiler runs that function and records only the
real operations that come of it. The modules' tensors and numbers are passed in, and whatever the
call assigns to them comes back as a result.

Dynamo sees no other state. So the first run is a rehearsal, which takes a snapshot of all that the
call can reach. The graph is used for as long as that holds. A call that changes any of it, as a
draw from Python's generator does, runs in eager mode.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..._core import private
from ..._core.paths import is_real_only
from ..._core.trees import contents, held, leaves, refilled
from ..._core.view import Complex, is_complex
from ..._intercept import name_of
from ..._tensor.boundary import from_complex
from ..._view.operands import viewed
from .._errors import first_line
from .._memory import attributes, kept
from .record import instances, record_of
from .snapshot import Irreversible, Snapshot, Unfollowable
from .stores import Store, drop_views, stores_of

Place = tuple[str, str]
"""The path of a submodule, and the name of one of its attributes."""


_SCALARS = (bool, int, float, complex, str, type(None))
_break_graph = private.graph_breaker()
_TORCHS_OWN = vars(nn.Module()).keys() - {"training"}


def _is_data(value: Any) -> bool:
    """Whether this can be an argument of a node of the graph."""
    if type(value) in (tuple, list, dict):
        return all(type(k) in (int, str) and _is_data(x) for k, x in contents(value).items())
    is_tensor = isinstance(value, (Tensor, np.number)) and not isinstance(value, Complex)
    return is_tensor or type(value) in _SCALARS


def _own_copy(value: Any) -> Any:
    """In ordinary containers, where the graph hands over immutable ones."""
    if isinstance(value, dict):
        return {key: _own_copy(x) for key, x in value.items()}
    return [_own_copy(x) for x in value] if isinstance(value, list) else value


def _unchanged(old: Any, new: Any) -> bool:
    if old is new or not isinstance(old, (dict, list)):
        return old is new
    before, after = contents(old), contents(new)
    return before.keys() == after.keys() and all(_unchanged(x, after[k]) for k, x in before.items())


class _Plan:
    """How to put a result together again, from the list of tensors that the graph returns."""

    def __init__(self, value: Any, tensors: list[Tensor], outer: tuple[Any, ...] = ()) -> None:
        self.index, self.is_complex, self.parts = -1, is_complex(value), {}
        if isinstance(value, Tensor):
            self.index = len(tensors)
            tensors.append(from_complex(viewed(value)) if self.is_complex else value)
        elif isinstance(value, (torch.SymInt, torch.SymFloat)):
            self.value = int(value) if isinstance(value, torch.SymInt) else float(value)
        elif (held(value) or isinstance(value, (tuple, list))) and all(
            value is not x for x in outer
        ):
            items = contents(value).items()
            self.parts = {key: _Plan(x, tensors, (*outer, value)) for key, x in items}
            self.value = refilled(value, dict.fromkeys(self.parts, 0))  # it keeps no tensor alive
        else:
            self.value = value

    def build(self, tensors: list[Tensor]) -> Any:
        if self.index >= 0:
            x = tensors[self.index]
            return torch.complex(x[..., 0], x[..., 1]) if self.is_complex else x
        if not self.parts:
            return self.value
        return refilled(self.value, {key: part.build(tensors) for key, part in self.parts.items()})


class _Trace:
    """What one compilation of a call knows, apart from tensors."""

    def __init__(self, model: nn.Module, method: Callable[..., Any]) -> None:
        self.model, self.method = weakref.ref(model), method
        self.places = [place for place, x in _variables(model).items() if _is_data(x)]
        self.plan: _Plan | None = None
        self.snapshot: weakref.ref[Snapshot] | None = None
        self.obstacle = ""
        """Why there is no plan, once the call has been rehearsed."""


class _Traces:
    """Each is an attribute: Dynamo would not see what a dict gains while it is tracing."""


def _still_holds(key: str) -> bool:
    if not hasattr(_traces, key):
        raise AttributeError(key)
    snapshot = getattr(_traces, key).snapshot
    return snapshot is None or snapshot().holds()


_traces, _keys = _Traces(), itertools.count()
_verdicts = ModuleType("verdicts")
"""Before each use of a graph, Dynamo reads again any attribute of a module that it has read."""
_verdicts.__getattr__ = _still_holds  # type: ignore[method-assign]


def _stores(module: nn.Module) -> tuple[dict[str, Any], ...]:
    return module._parameters, module._buffers, vars(module)


def _variables(model: nn.Module) -> dict[Place, Any]:
    return {
        (path, name): value
        for path, module in model.named_modules()
        for store in _stores(module)
        for name, value in dict.items(store)
        if name not in _TORCHS_OWN
    }


def _is_real_code(module: nn.Module) -> bool:
    return (record := record_of(module)) is not None and record.lift is not None


def _check_attributes(model: nn.Module) -> None:
    """A graph takes and gives a view as a native tensor, which real code would not know for one."""
    for module in filter(_is_real_code, model.modules()):
        if any(isinstance(x, Complex) for x in kept(attributes(module))):
            raise Unfollowable("it keeps complex values in a plain attribute, not in a buffer")


@torch.compiler.assume_constant_result
def _new_trace(model_id: int, method: Callable[..., Any]) -> str:
    model = instances[model_id]
    for module in model.modules():
        if not _is_real_code(module):
            drop_views(module)
    key = f"trace{next(_keys)}"
    setattr(_traces, key, _Trace(model, method))
    weakref.finalize(model, delattr, _traces, key)
    return key


@contextmanager
def _holding(model: nn.Module, values: dict[Place, Any]) -> Iterator[None]:
    """A block in which the model has these values, and after which it is as it was."""
    saved = [(store, dict(dict.items(store))) for m in model.modules() for store in _stores(m)]
    kinds = [(store, store.pairs) for m in model.modules() for store in stores_of(m)]
    try:
        for (path, name), value in values.items():
            store = next(s for s in _stores(model.get_submodule(path)) if name in s)
            dict.__setitem__(store, name, value)
        yield
    finally:
        for store, old in saved:
            dict.clear(store)
            dict.update(store, old)
        for store, pairs in kinds:
            store.pairs = pairs


def _change(model: nn.Module, place: Place, old: Any, new: Any) -> tuple[Any, ...]:
    """The arguments of `_apply_change`."""
    buffers = model.get_submodule(place[0])._buffers
    if isinstance(buffers, Store) and place[1] in buffers:
        return *place, new, "pair" if place[1] in buffers.pairs else "real"
    return *place, new, "contents" if new is old else "attribute"


def _apply_change(model: Any, path: str, name: str, value: Any, how: str) -> None:
    module = model.get_submodule(path)
    if how == "attribute":
        setattr(module, name, value)
    elif how == "contents":  # others may hold the same list or dict
        container = getattr(module, name)
        container.clear()
        container.update(value) if isinstance(container, dict) else container.extend(value)
    else:
        module._buffers.put(name, value, how == "pair")


def _run(trace: _Trace, values: Any, args: Any, kwargs: Any, calls: _Calls) -> tuple[_Plan, Any]:
    model, tensors = trace.model(), list[Tensor]()
    assert model is not None
    given = dict(zip(trace.places, values, strict=True))
    copies, arguments = _own_copy(given), _own_copy([list(args), kwargs])
    with _holding(model, copies):
        before = _variables(model) | given
        with calls:
            result = model._run_method(trace.method, *arguments)  # type: ignore[operator]
        if not _unchanged([list(args), kwargs], arguments):
            raise Unfollowable("it changes a list or dict that it was given")
        _check_attributes(model)
        after = _variables(model)
        changed = [p for p, x in after.items() if not _unchanged(before.get(p, model), x)]
        if before.keys() - after.keys():
            raise Unfollowable("it deletes an attribute")
        changes = [_change(model, p, copies.get(p, model), after[p]) for p in changed]
        return _Plan((result, changes), tensors), tensors


def _snapshot_of(model: nn.Module, places: list[Place]) -> Snapshot:
    """All that can be reached from the model, but for what is passed to the graph."""
    snapshot, passed, others = Snapshot(), dict[str, set[str]](), list[Any]()
    for path, name in places:
        passed.setdefault(path, set()).add(name)
    for path, module in model.named_modules():
        others += snapshot.add_module(module, passed.get(path, ()))
        if (record := record_of(module)) is not None:
            snapshot.skip(record)
            others += record.forward, record.rules
        for store in module._parameters, module._buffers:
            snapshot.skip(store)
            snapshot.read(lambda s=store: [*s, *sorted(getattr(s, "pairs", ()))])  # type: ignore[misc]
    snapshot.add(*others)
    return snapshot


def _rehearse(trace: _Trace, *arguments: Any) -> list[Tensor]:
    """Run the call, and keep its plan if it leaves Python's state as it was.

    It may fill caches, if it does the same again once they are full.
    """
    model: Any = trace.model()
    earlier: list[str] | None = None
    cached: list[Any] = []
    _check_attributes(model)
    while True:
        snapshot = _snapshot_of(model, trace.places)
        try:
            with snapshot.watching() as unwatched:
                calls = _Calls(snapshot, unwatched)
                plan, tensors = _run(trace, *arguments, calls)  # type: ignore[call-arg]
            if snapshot.holds() and earlier in (None, calls.names):
                trace.plan, trace.snapshot = plan, weakref.ref(snapshot)
                model._conversion.snapshots.items.append(snapshot)
                return tensors
            entries = snapshot.new_entries() if earlier is None else []
            if not entries or not snapshot.holds() or held([entry[1:] for entry in entries]):
                raise Unfollowable("it changes Python's state, such as a list or a generator")
        except BaseException:
            snapshot.restore()
            for table, key, _ in cached:
                del table[key]
            raise
        for table, key, value in entries:
            table[key] = value
        earlier, cached = calls.names, entries


@torch.compiler.allow_in_graph
def _pure_call(key: str, values: list[Any], args: Any, kwargs: Any) -> list[Tensor]:
    trace = getattr(_traces, key)
    if trace.plan is not None:
        return _run(trace, values, args, kwargs, _Calls())[1]
    if not trace.obstacle:
        try:
            return _rehearse(trace, values, args, kwargs)
        except Unfollowable as obstacle:
            trace.obstacle = str(obstacle)
        except Irreversible:
            raise
        except Exception as error:  # eager mode raises it again, unless it is the compiler's
            trace.obstacle = f"tracing it fails with {type(error).__name__}: {first_line(error)}"
    return []


class _Calls(TorchFunctionMode):
    """Lets a trace take up the tensors that the model keeps in closures, objects and the like."""

    def __init__(self, snapshot: Snapshot | None = None, unwatched: Any = nullcontext) -> None:
        super().__init__()
        self.snapshot, self.unwatched, self.names = snapshot, unwatched, list[str]()
        self.constants: dict[int, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self.unwatched():
            return self._call(func, args, kwargs or {})

    def _take(self, x: Tensor) -> None:
        if x.requires_grad:
            raise Unfollowable(
                f"it uses a tensor of shape {tuple(x.shape)} that requires a gradient but is not "
                "one of its parameters"
            )
        self.constants[id(x)] = x
        if self.snapshot is not None and not x.is_inference():
            self.snapshot.read(lambda: [private.write_count(x)])

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.names.append(name := name_of(func))
        for x in leaves((args, kwargs)):
            is_new = not isinstance(x, Complex) and id(x) not in self.constants
            if is_new and private.take_as_constant(x):
                self._take(x)
        sets_data = func == Tensor.data.__set__  # type: ignore[attr-defined]
        writes = sets_data or name == "__setitem__" or (name[-1] == "_" and name[-2] != "_")
        target = kwargs.get("out", args[0] if args and (writes or name in _IN_PLACE) else None)
        if id(target) in self.constants:
            raise Unfollowable("it writes to a tensor that is not an attribute of a module")
        if sets_data and args[0].shape == args[1].shape:  # a graph can hold only a copy
            func, args = Tensor.copy_, (args[0].detach(), args[1].detach())
        result = func(*args, **kwargs)
        if args and id(args[0]) in self.constants:
            aliases = [x for x in leaves(result) if x._base is not None or name in _DETACH]
            self.constants |= {id(x): x for x in aliases}
        return result


_IN_PLACE = [f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "pow", "and", "or")]
_DETACH = "detach", "data"


@torch.compiler.disable
def _run_eagerly(model: Any, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return model._run_method(method, args, kwargs)


def run_compiled(model: Any, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`model._run_method`, in the form that Dynamo can trace."""
    results = []
    # Dynamo cannot resume inside a loop. So if its graph breaks, all of the call is eager.
    for _ in range(1 if torch.compiler.is_dynamo_compiling() else 0):
        key = _new_trace(id(model), method)
        trace = getattr(_traces, key)
        values = [getattr(model.get_submodule(path), name) for path, name in trace.places]
        tensors = _pure_call(key, values, args, kwargs)
        is_real_only()  # Dynamo compiles again when something that it has looked at changes
        if trace.plan is None or not getattr(_verdicts, key):
            _break_graph(msg=f"The converted model runs in eager mode: {trace.obstacle}.")
            continue
        result, changes = trace.plan.build(tensors)
        for change in changes:
            _apply_change(model, *change)
        results.append(result)
    return results[0] if results else _run_eagerly(model, method, args, kwargs)
