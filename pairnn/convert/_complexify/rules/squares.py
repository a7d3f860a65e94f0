"""A sum of squares is one of squared magnitudes.

`x.pow(2)` is z^2, as an activation needs. But the mean of z^2 is near zero for most complex data,
and a hand-written norm divides by it. So beside each square its *power* is kept: the same steps,
taken from |z|^2. A sum, a mean or a root then reads the power. On real input the two are equal.

Squares that learned weights add up may be a norm, as in GDN, or the layer after a squared ReLU.
Only a root or a division shows that they are a norm, so their power is *deferred* until one asks.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ...._core import private
from ...._core.layout import join, parts
from ...._core.trees import leaves, map_tensors
from ...._core.view import Complex, view_of
from ...._intercept import name_of
from ...._view.kinds import spellings
from .functions import RULES, moves
from .values import Rule, as_pair


class _Deferred(NamedTuple):
    make: Callable[[], Tensor]
    has_met_other: bool = False
    """One other complex value may be a gain or an offset. A second one ends the chain."""


@dataclass
class _Facts:
    """What is known of a tensor, until it is written to."""

    writes: int
    name: int
    """Equal for values that were computed alike, as the two factors of `(x - m) * (x - m)` are."""
    factors: frozenset[int]
    """The names of the complex values of which it is a product."""
    power: Tensor | None = None
    is_sum: bool = False
    """Whether it is made of powers already."""
    deferred: _Deferred | None = None
    elements: int | None = None
    """If it is a reshaped value, the name of that value."""
    is_vector: bool = False
    """Whether it was given a new axis of size 1 as one of its last two."""

    @property
    def is_square(self) -> bool:
        return self.is_sum or self.power is not None


@dataclass
class _Call:
    rule: Rule
    function: Any
    args: Any
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.rule(self.function, *self.args, **self.kwargs)

    def operand(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    @property
    def views(self) -> list[Complex]:
        return leaves((self.args, self.kwargs), Complex)


def _inner(a: Tensor, b: Tensor) -> Tensor:
    """Re(a conj b)."""
    (a_re, a_im), (b_re, b_im) = parts(as_pair(a)), parts(as_pair(b))
    return a_re * b_re + a_im * b_im


def _only_adds_axes(index: Any) -> bool:
    items = index if isinstance(index, tuple) else (index,)
    return all(x is None or x is ... or (type(x) is slice and x == slice(None)) for x in items)


def _sums_over_an_axis(equation: str) -> bool:
    given, arrow, kept = equation.partition("->")
    letters = list(filter(str.isalpha, given))
    return bool(set(letters) - set(kept)) if arrow else len(set(letters)) < len(letters)


class Squares:
    """Follows the squares through one call of a model. Edition 1 of the rules follows none."""

    def __init__(self, edition: int) -> None:
        self._steps = _STEPS if edition > 1 else {}
        self._known = WeakIdKeyDictionary()
        self._new_name = itertools.count().__next__
        self._names: dict[Any, int] = defaultdict(self._new_name)
        self._seen_any = self._deferred_any = False
        self._writes = 0
        """The count of all writes, which serves for a tensor that has none of its own."""

    def apply(self, rule: Rule, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """`rule(function, *args, **kwargs)`, but for what it does to squares."""
        step = self._steps.get(function)
        if step is None:
            return rule(function, *args, **kwargs)
        call = _Call(rule, function, args, kwargs)
        if not self._deferred_any or not any(map(self._deferred, call.views)):
            return step(self, call)
        if step is Squares.divide and self._deferred(divisor := call.operand(1, "other")):
            named = {key: x for key, x in kwargs.items() if key not in ("input", "other")}
            args = call.operand(0, "input"), self._under_root(divisor)
            return step(self, _Call(rule, function, args, named))
        result = self._watchable(lambda: step(self, call))
        return self._pass_on(call, result) if step in _LINEAR else result

    def layer(self, forward: Rule, z: Any, run: Callable[[], Any], is_weighted: bool) -> Any:
        """The result of `run`, a linear layer's on `z`. On pairs, its `forward` does the same."""
        if not self._is_square(z) or self._of(z).power is None:
            return run()
        power, factors = as_pair(self._of(z).power), self._of(z).factors
        result = self._watchable(run)
        if not is_weighted:
            return self._note(result, factors, view_of(forward(power)))
        return self._defer(result, lambda: view_of(forward(power)))

    def written(self, target: Tensor, value: Tensor) -> None:
        """Note that `target` was given `value` in place."""
        old = self._of(value) if self._is_square(value) else None
        deferred = self._deferred(value)
        self._writes += 1
        if deferred is not None:
            self._of(target).deferred = deferred
        if old is not None and isinstance(target, Complex):
            self._note(target, old.factors, old.power, old.is_sum)

    def power(self, z: Tensor) -> Tensor:
        """The power of a square, and any other value as it is."""
        power = self._of(z).power if self._is_square(z) else None
        return z if power is None else view_of(as_pair(power))

    def _of(self, x: Tensor) -> _Facts:
        stored = x.stored if isinstance(x, Complex) else x
        with private.no_interception():
            writes = self._writes if stored.is_inference() else private.write_count(stored)
        facts = self._known.get(stored)
        if facts is None or facts.writes != writes:
            name = self._new_name()
            facts = self._known[stored] = _Facts(writes, name, frozenset([name]))
        return facts

    def _is_square(self, x: Any) -> bool:
        return self._seen_any and isinstance(x, Complex) and self._of(x).is_square

    def _deferred(self, x: Any) -> _Deferred | None:
        return self._of(x).deferred if self._deferred_any and isinstance(x, Complex) else None

    def _defer(self, z: Any, make: Callable[[], Tensor], has_met_other: bool = False) -> Any:
        make = torch.set_grad_enabled(torch.is_grad_enabled())(make)
        self._of(z).deferred, self._deferred_any = _Deferred(make, has_met_other), True
        return z

    def _later(self, call: _Call) -> Callable[[], Tensor]:
        """The call on the powers, as its operands are before any further write."""
        makers = {id(z): found.make for z in call.views if (found := self._deferred(z))}
        values = {id(z): view_of(self.power(z).stored) for z in call.views}  # type: ignore[attr-defined]

        def operand(x: Tensor) -> Tensor:
            return makers[id(x)]() if id(x) in makers else values.get(id(x), x)

        given = call.args, call.kwargs
        return lambda: _Call(call.rule, call.function, *map_tensors(operand, given)).run()

    def _pass_on(self, call: _Call, result: Any) -> Any:
        if not isinstance(result, Complex) or self._is_square(result) or self._deferred(result):
            return result
        found = [self._deferred(z) for z in call.views if not self._is_square(z)]
        others = sum(x is None or x.has_met_other for x in found)
        return result if others > 1 else self._defer(result, self._later(call), bool(others))

    def _under_root(self, z: Tensor) -> Tensor:
        return deferred.make() if (deferred := self._deferred(z)) else self.power(z)

    def _note(self, z: Any, factors: frozenset[int], power: Any, is_sum: bool = False) -> Any:
        facts = self._of(z)
        facts.factors, facts.power, facts.is_sum = factors, power, is_sum
        self._seen_any |= facts.is_square
        return z

    def _watchable(self, make: Callable[[], Any]) -> Any:
        """A tensor made in inference mode counts no writes, so any write would end its power."""
        if not torch.is_inference_mode_enabled():
            return make()
        with torch.inference_mode(False), torch.no_grad():
            return make()

    def _on_powers(self, call: _Call) -> Any:
        def power(x: Tensor) -> Tensor:
            found = self._of(x).power
            return x if found is None else found

        twin = _Call(call.rule, call.function, *map_tensors(power, (call.args, call.kwargs)))
        return twin.run() if twin.views else call.function(*twin.args, **twin.kwargs)

    def _total(self, make: Callable[[], Tensor]) -> Tensor:
        return self._note(view_of(as_pair(self._watchable(make))), frozenset(), None, True)

    def _carry(self, call: _Call) -> Any:
        """The result of a call on squares, with the same call on their powers."""
        result, given = self._watchable(call.run), [self._of(z) for z in call.views]
        is_sum = all(facts.power is None for facts in given)
        factors = frozenset().union(*[facts.factors for facts in given])
        powers = [None] * len(leaves(result)) if is_sum else leaves(self._on_powers(call))
        for z, power in zip(leaves(result), powers, strict=True):
            if isinstance(z, Complex):
                self._note(z, factors, power, is_sum)
        return result

    def _named(self, call: _Call, result: Any) -> Any:
        if isinstance(result, Complex):
            facts = self._of(result)
            with private.no_interception():
                given = map_tensors(lambda x: f"#{self._of(x).name}", (call.args, call.kwargs))
            facts.name = self._names[call.function, repr(given)]
            if not facts.is_square:
                facts.factors = frozenset([facts.name])
        return result

    def write(self, call: _Call) -> Any:
        self._writes += 1
        return call.run()

    def move(self, call: _Call) -> Any:
        return self._carry(call) if self._is_square(call.operand(0, "input")) else call.run()

    def reshape(self, call: _Call) -> Any:
        """Or index or transpose. It follows a value to a row and a column that are made of it."""
        source, result = call.operand(0, "input"), self.move(call)
        if not isinstance(result, Complex) or not isinstance(source, Complex):
            return result
        if result.stored is source.stored:
            return result
        name, old, new = name_of(call.function), self._of(source), self._of(result)
        self._named(call, result)
        if name in _TRANSPOSES:
            keeps_order = new.is_vector = old.is_vector and result.shape[:-2] == source.shape[:-2]
        else:
            keeps_order = name != "__getitem__" or _only_adds_axes(call.args[1])
            is_wider = keeps_order and result.ndim == source.ndim + 1 > 1
            new.is_vector = is_wider and name in _ADD_AXES and 1 in result.shape[-2:]
        if keeps_order:
            new.elements = old.name if old.elements is None else old.elements
        return result

    def copy(self, call: _Call) -> Any:
        result, source = self.move(call), call.operand(0, "input")
        if isinstance(result, Complex) and isinstance(source, Complex):
            new, old = self._of(result), self._of(source)
            new.name, new.factors = old.name, old.factors
        return result

    def combine(self, call: _Call) -> Any:
        return self._carry(call) if all(map(self._is_square, call.views)) else call.run()

    def reduce(self, call: _Call) -> Any:
        if self._is_square(call.operand(0, "input")):
            return self._total(lambda: self._on_powers(call))
        return self.plain(call)

    def root(self, call: _Call) -> Any:
        args, kwargs = map_tensors(self._under_root, (call.args, call.kwargs))
        return call.rule(call.function, *args, **kwargs)

    def invert(self, call: _Call) -> Any:
        return self.root(call) if self._deferred(call.operand(0, "input")) else call.run()

    def add(self, call: _Call) -> Any:
        if len(call.views) == 2 and all(map(self._is_square, call.views)):
            return self._total(lambda: self._on_powers(call))
        return self.combine(call) if all(map(self._is_square, call.views)) else self.plain(call)

    def plain(self, call: _Call) -> Any:
        return self._named(call, call.run())

    def rectify(self, call: _Call) -> Any:
        return self._named(call, self.move(call))

    def scatter(self, call: _Call) -> Any:
        """It adds values into the places that an index names."""
        if all(map(self._is_square, call.views)):
            return self._total(lambda: self._on_powers(call))
        return call.run()

    def subtract(self, call: _Call) -> Any:
        """A variance may be written as the mean of the squares, less the square of the mean."""
        if not all(map(self._is_square, call.views)):
            return self.plain(call)
        return self.add(call) if any(self._of(z).is_sum for z in call.views) else self._carry(call)

    def exponentiate(self, call: _Call) -> Any:
        z, exponent = call.operand(0, "input"), call.operand(1, "exponent", 2)
        if isinstance(exponent, Tensor) and not isinstance(exponent, Complex) and not exponent.ndim:
            return self._by_tensor(call, z, exponent)
        if not isinstance(exponent, Real):
            return call.run()
        if not float(exponent).is_integer():
            return self.root(call)
        if (degree := int(float(exponent))) <= 0 or degree % 2:
            return self.invert(call) if degree < 0 else call.run()
        power = _inner(z, z) if degree == 2 else _inner(z, z) ** (degree // 2)
        return self._note(self._watchable(call.run), self._of(z).factors, power)

    def _by_tensor(self, call: _Call, z: Tensor, exponent: Tensor) -> Any:
        """A graph cannot look at the exponent, so the power of an odd one is the value itself."""
        result, is_even = self._watchable(call.run), (exponent % 2 == 0) & (exponent > 0)
        power = as_pair(_inner(z, z) ** torch.where(is_even, exponent // 2, 1))
        chosen = torch.where(is_even, power.to(result.stored.dtype), result.stored)
        return self._note(result, self._of(z).factors, view_of(chosen))

    def multiply(self, call: _Call) -> Any:
        views = sorted(call.views, key=lambda z: -len(self._of(z).factors))
        given = [self._of(z) for z in views]
        more, fewer = given[0].factors, given[1].factors if given[1:] else frozenset()
        if any(facts.is_square for facts in given):  # a weighted square, but not a cube
            is_weighted = all(facts.is_square for facts in given) or not more & fewer
            has_power = any(facts.power is not None for facts in given)
            return self._carry(call) if is_weighted and has_power else self.combine(call)
        if not fewer or not fewer <= more:
            return self._note(call.run(), more | fewer, None)
        if more == fewer:
            power = _inner(*views)
        else:  # as in `w * x * x`
            re, im = parts(views[1].stored)
            power = call.rule(call.function, views[0], view_of(join(re, -im)))
        return self._note(self._watchable(call.run), more, power)

    def accumulate(self, call: _Call) -> Any:
        total, a, b = map(call.operand, range(3), ("input", "tensor1", "tensor2"))
        if not isinstance(a, Complex) or self._of(a).name != self._of(b).name:
            return call.run()
        square = self.apply(RULES[torch.mul], torch.mul, (a, b), {})
        weight = {"alpha": call.kwargs.get("value", 1)}
        return self.apply(RULES[torch.add], torch.add, (total, square), weight)

    def divide(self, call: _Call) -> Any:
        z, divisor = call.operand(0, "input"), call.operand(1, "other")
        if not isinstance(z, Complex) or call.kwargs.get("rounding_mode"):
            return call.run()
        if self._is_square(z):
            return self._carry(call)
        if isinstance(divisor, Complex):
            return call.run()
        return self._note(call.run(), self._of(z).factors, None)

    def weigh(self, call: _Call) -> Any:
        """A product or a convolution, which adds up any squares that it is given."""
        if not any(self._is_square(z) and self._of(z).power is not None for z in call.views):
            return call.run()
        if call.args and isinstance(call.args[0], str) and not _sums_over_an_axis(call.args[0]):
            return self._carry(call)
        if all(map(self._is_square, call.views)):
            return self._total(lambda: self._on_powers(call))
        return self._defer(self._watchable(call.run), self._later(call))

    def _are_row_and_column(self, a: Complex, b: Complex) -> bool:
        row, column = self._of(a), self._of(b)
        if row.elements is None or row.elements != column.elements or min(a.ndim, b.ndim) < 2:
            return False
        return a.shape[-2] == 1 == b.shape[-1] and a.shape[:-2] == b.shape[:-2]

    def contract(self, call: _Call) -> Any:
        """A product of a value with itself, in which each element meets only itself."""
        views, equation = call.views, call.args[0] if call.args else None
        if len(leaves((call.args, call.kwargs))) != 2 or len(views) != 2:
            return self.weigh(call)
        is_matmul = name_of(call.function).strip("_").endswith(("mm", "matmul"))
        if is_dot := is_matmul and self._are_row_and_column(*views):
            is_aligned = True
        elif isinstance(equation, str):
            is_aligned = len(set(equation.replace(" ", "").partition("->")[0].split(","))) == 1
        else:
            is_aligned = views[0].ndim == 1
        is_same = is_dot or self._of(views[0]).name == self._of(views[1]).name
        if not is_aligned or not is_same:
            return self.weigh(call)

        def of_part(index: int) -> Tensor:
            args, kwargs = map_tensors(lambda z: parts(as_pair(z))[index], (call.args, call.kwargs))
            return call.function(*args, **kwargs)

        power = of_part(0) + of_part(1)
        if is_dot or power.ndim < views[0].ndim:
            return self._total(lambda: power)
        return self._note(self._watchable(call.run), self._of(views[0]).factors, power)


_POOLS = " ".join(f"F.{kind}avg_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3))
_CONVOLUTIONS = " ".join(f"F.conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))
_ADD_AXES = "unsqueeze", "__getitem__"
_TRANSPOSES = "transpose", "t", "T", "mT", "permute"
_NAMES = {
    Squares.write: "Tensor.__setitem__ Tensor.copy_ Tensor.fill_ zero_ Tensor.normal_"
    " Tensor.uniform_",
    Squares.move: "F.pad F.unfold flip roll masked_fill masked_select gather index_select tril triu"
    " neg negative Tensor.__neg__ clamp clip clamp_min clamp_max Tensor.repeat"
    " nan_to_num F.interpolate amax",
    Squares.rectify: "relu F.relu",
    Squares.scatter: "index_add scatter_add",
    Squares.reshape: "Tensor.__getitem__ Tensor.view reshape flatten unsqueeze transpose t permute"
    " Tensor.T Tensor.mT",
    Squares.copy: "clone contiguous detach Tensor.to Tensor.type Tensor.type_as Tensor.float"
    " Tensor.double Tensor.half Tensor.bfloat16",
    Squares.combine: "where cat concat concatenate stack maximum minimum lerp",
    Squares.reduce: f"sum mean cumsum {_POOLS}",
    Squares.root: "sqrt rsqrt",
    Squares.invert: "reciprocal Tensor.__rtruediv__ Tensor.__rdiv__",
    Squares.add: "add Tensor.__add__ Tensor.__radd__",
    Squares.subtract: "sub subtract rsub Tensor.__sub__ Tensor.__rsub__",
    Squares.exponentiate: "pow square Tensor.__pow__",
    Squares.multiply: "mul multiply Tensor.__mul__ Tensor.__rmul__",
    Squares.divide: "div divide true_divide Tensor.__truediv__",
    Squares.accumulate: "addcmul",
    Squares.contract: "einsum dot inner matmul linalg.matmul Tensor.__matmul__ mm bmm",
    Squares.weigh: f"F.linear mv tensordot {_CONVOLUTIONS}",
}
_LINEAR = (
    *(Squares.move, Squares.reshape, Squares.copy, Squares.rectify, Squares.reduce),
    *(Squares.add, Squares.subtract, Squares.multiply, Squares.divide),
)
_STEPS: dict[Any, Any] = {
    **{function: Squares.move for function, rule in RULES.items() if rule is moves},
    **{
        f: step for step, names in _NAMES.items() for name in names.split() for f in spellings(name)
    },
}
