"""A call into a converted model: pairs outside, and inside the model's own code on views."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from ..._core.checks import check_pair
from ..._core.layout import as_native
from ..._core.precision import widen
from ..._core.trees import map_held
from ..._core.view import Complex, view_of
from ..._tensor.boundary import from_complex
from ..._view.bridges import running
from ..._view.operands import viewed
from ..._view.routing import OnPairs, is_on_pairs
from .declared import Kind, annotated, by_name, by_path, undeclared


class Crossing:
    """One call from outside. A subclass says what the example declares, in `kind`."""

    def __init__(self, op: str, method: str = "", mode: OnPairs | None = None) -> None:
        self.op, self.method, self.mode = op, method, mode
        self.forms = set[str]()
        """Besides pairs, how the caller holds complex values: as a `view`, or `native`."""
        self.inside: dict[int, Tensor] = {}
        self.given: dict[int, Tensor] = {}
        """By the id of each view that the model was handed, the caller's tensor."""

    def kind(self, path: str, x: Tensor) -> Kind:
        return undeclared(x)

    def kinds(self, tensors: list[tuple[str, Tensor]]) -> list[Kind]:
        """Those of the floating-point tensors among all that the call is given."""
        return [self.kind(path, x) for path, x in tensors if x.is_floating_point()]

    def view(self, x: Tensor) -> Tensor:
        """The view that the model gets of a pair, or of a complex tensor."""
        return viewed(x) if x.is_complex() else view_of(x)

    def _take_in(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        tensors, said = list(by_path(self.method, arguments)), annotated(function, arguments)
        kinds = iter(self.kinds(tensors))
        for path, x in tensors:
            name = path.removeprefix(f"{self.method}.")
            if x.is_complex():
                self.forms.add("view" if isinstance(x, Complex) else "native")
            elif not x.is_floating_point() or (kind := said.get(id(x), next(kinds))) is Kind.REAL:
                continue
            elif kind is Kind.PAIR:
                check_pair(self.op, name, x)
            else:
                raise ValueError(
                    f"{self.op}: `{name}` has shape {tuple(x.shape)} and may be real or a pair, "
                    "and the example of the conversion does not show which. For a pair, pass "
                    "pairnn.as_complex of it. Or put it in the example, or annotate the parameter "
                    "with Pair or RealTensor from pairnn.typing."
                )
            if id(x) not in self.inside:
                z = self.inside[id(x)] = self.view(x)
                self.given[id(z)] = x

    def returned(self, x: Tensor) -> Tensor:
        """A tensor of the model's, in the form in which the caller holds them."""
        if not x.is_complex() or "view" in self.forms:
            return viewed(x)
        pair = from_complex(viewed(x))
        return as_native(widen(pair)) if self.forms else pair

    def leave(self, result: Any) -> Any:
        """Code that is handed back, as a function or a generator, also runs on pairs."""
        if inspect.isgenerator(result):
            return self._steps(result)
        if inspect.isfunction(result) or isinstance(result, functools.partial):
            return on_pairs(result, self.mode)
        return map_held(self.returned, result)

    def _steps(self, generator: Iterator[Any]) -> Iterator[Any]:
        while (item := running(self.mode)(next)(generator, self)) is not self:
            yield self.leave(item)

    def run(
        self,
        function: Callable[..., Any],
        args: Any,
        kwargs: dict[str, Any],
        signature: Callable[..., Any] | None = None,
    ) -> Any:
        """Call the model's code. Its arguments have the names that `signature` gives them."""

        def inside(x: Tensor) -> Tensor:
            return self.inside.get(id(x), x)

        def outside(x: Tensor) -> Tensor:
            return self.given[id(x)] if id(x) in self.given else self.returned(x)

        self._take_in(signature or function, by_name(signature or function, args, kwargs))
        try:  # the caller's containers are lent to the model, which may store things in them
            given, named = map_held(inside, [list(args), dict(kwargs)], in_place=True)
            with running(self.mode):
                result = function(*given, **named)
            return self.leave(result)
        finally:
            lent = [x for x in (*args, *kwargs.values()) if not isinstance(x, Tensor)]
            map_held(outside, lent, in_place=True)


def on_pairs(function: Callable[..., Any], mode: OnPairs | None = None) -> Callable[..., Any]:
    """`function`, of which no example says what is complex, for a caller outside the model."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_on_pairs():
            return function(*args, **kwargs)
        op = getattr(function, "__qualname__", "call")
        return Crossing(op, mode=mode).run(function, args, kwargs)

    return call
