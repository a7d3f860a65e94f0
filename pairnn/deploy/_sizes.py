"""Which sizes `dynamic_shapes` leaves open, and at which of them to try a file."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from .._core.trees import contents, held

Shapes = tuple[tuple[int, ...], ...]

# A graph that fixed a size, a remainder or a comparison is wrong at one of these.
_CHANGES: tuple[Callable[[int], int], ...] = (
    lambda n: n + 1,
    lambda n: 2 * n,
    lambda n: 2 * n + 3,
    lambda n: n - 1,
    lambda n: n // 2,
    lambda n: 1 << n.bit_length(),
    lambda n: 1,
)
_AFFORDABLE = 2**22  # numbers in the inputs; a larger trial must be within thrice the example


class OpenAxis(NamedTuple):
    """An axis of one of the input tensors, of size `factor * n + offset` for the n of its name."""

    tensor: int
    axis: int
    name: str
    factor: int
    offset: int
    bounds: tuple[float, float]
    """Those that the caller gave."""
    edges: tuple[int, ...]
    """The sizes just outside the range for which the exporter traced the model."""


def open_axes(
    model: nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, program: ExportedProgram
) -> list[OpenAxis]:
    if dynamic_shapes is None:
        return []
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    traced = [values.get(name) for name in program.graph_signature.user_inputs]
    shapes = [x.shape for x in traced if isinstance(x, Tensor)]
    ranges = {str(symbol): span for symbol, span in program.range_constraints.items()}
    arguments = inspect.signature(model.forward).bind(*inputs).arguments
    found = []
    for index, spec in enumerate(_each_spec(arguments, dynamic_shapes)):
        for axis, dim in spec.items():
            size = shapes[index][axis]
            if dim is None or isinstance(dim, int) or (isinstance(size, int) and _may_fix(dim)):
                continue
            root, line = getattr(dim, "root", dim), getattr(dim, "fn", lambda n: n)
            name = dim if isinstance(dim, str) else getattr(root, "__name__", str(size))
            bounds = getattr(dim, "min", None) or 1, float(getattr(dim, "max", None) or math.inf)
            span = ranges.get(str(size))
            beyond = (float(span.lower) - 1, float(span.upper) + 1) if span else ()
            edges = tuple(int(n) for n in beyond if abs(n) < _AFFORDABLE)
            place = index, axis % len(shapes[index])
            found.append(OpenAxis(*place, name, line(1) - line(0), line(0), bounds, edges))
    return found


def _may_fix(dim: Any) -> bool:
    return getattr(dim, "type", None) in (Dim.AUTO.type, Dim.STATIC.type)


def _each_spec(tree: Any, spec: Any) -> Iterator[dict[int, Any]]:
    """What `dynamic_shapes` says of the axes of each tensor that `held` finds in `tree`."""
    specs = contents(spec) if isinstance(spec, (dict, tuple, list)) else {}
    if isinstance(tree, Tensor):
        yield specs
        return
    for position, (key, item) in enumerate(contents(tree).items()):
        if isinstance(tree, tuple) and isinstance(spec, dict):  # forward(*args) of one tensor
            yield from _each_spec(item, spec)
        else:
            yield from _each_spec(item, specs.get(key if isinstance(spec, dict) else position))


def other_shapes(inputs: tuple[Any, ...], axes: list[OpenAxis]) -> list[Shapes]:
    """Shapes for the input tensors, in which one open size differs from the example, or all do."""
    example = tuple(tuple(x.shape) for x in held(inputs))
    sizes = {a.name: (example[a.tensor][a.axis] - a.offset) // a.factor for a in axes}
    choices = [{name: change(n)} for change in _CHANGES for name, n in sizes.items()]
    choices += [{name: change(n) for name, n in sizes.items()} for change in _CHANGES]
    choices += [{a.name: (edge - a.offset) // a.factor} for a in axes for edge in a.edges]
    limit, found = max(_AFFORDABLE, 3 * sum(map(math.prod, example))), []
    for choice in choices:
        shapes = [list(shape) for shape in example]
        for a in axes:
            if a.name in choice:
                shapes[a.tensor][a.axis] = a.factor * choice[a.name] + a.offset
        changed = [a for a in axes if a.name in choice]
        allowed = all(a.bounds[0] <= shapes[a.tensor][a.axis] <= a.bounds[1] for a in changed)
        if allowed and sum(map(math.prod, shapes)) <= limit:
            found.append(tuple(map(tuple, shapes)))
    return [shapes for shapes in dict.fromkeys(found) if shapes != example]
