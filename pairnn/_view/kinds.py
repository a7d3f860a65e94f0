"""The kinds of rule. Each function here registers any number of torch's names as one kind.

A name is `"add"` for both `torch.add` and `Tensor.add`, or a path from `torch`, such as
`"linalg.solve"` or `"Tensor.where"`, in which `F` stands for `nn.functional`.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, reduce
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from .._core.checks import autocast_enabled
from .._core.interception import listening, open_blocks
from .._core.layout import join, parts
from .._core.paths import learns
from .._core.precision import no_autocast
from .._core.trees import leaves, map_leaves, map_tensors
from .._core.types import Holds, Pair
from .._core.view import Complex, is_complex, view_of
from .operands import become, part_dtype, promoted, seen_as, viewed, write
from .routing import MAKERS, RULES, Declined, OnPairs, Rule, holds_complex

UNKNOWN: list[str] = []
"""The names that this version of torch does not have."""


def _attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def spellings(name: str) -> list[Any]:
    """The objects by which `__torch_function__` may announce a call of this name."""
    paths = [name.replace("F.", "nn.functional.")] if "." in name else [name, f"Tensor.{name}"]
    found: list[Any] = [reduce(_attribute, path.split("."), torch) for path in paths]
    known = [x for x in found if callable(x) or hasattr(x, "__set__")]
    return [x if callable(x) else x.__get__ for x in known]


def _fits(function: Rule, args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # one of torch's own, which has no signature to read
        pass
    return True


def declining(function: Rule) -> Rule:
    """`function`, which declines the calls that it says it does not take.

    It says so by its signature, or by refusing an argument as pairnn's checks do, under the name of
    an operation. torch may take that form of the call, and otherwise has its own error for it.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError, IndexError) as error:
            if re.match(r"[\w.]+: ", str(error)) or not _fits(function, args, kwargs):
                raise Declined from error
            raise

    return call


def register(names: str, rule: Rule, *, makes: bool = False, in_place: Rule | None = None) -> None:
    """`rule` serves each of `names`, and its in-place twin such as `add_` if torch has one."""
    for name in names.split():
        functions = spellings(name)
        UNKNOWN.extend([] if functions else [name])
        RULES.update(dict.fromkeys(functions, rule))
        MAKERS.update(functions if makes else ())
        for twin in spellings(f"{name}_"):
            RULES.setdefault(twin, in_place or partial(overwriting, rule))


def overwriting(rule: Rule, input: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """The in-place form of a rule."""
    recorded = learns(*leaves((input, args, kwargs)))
    if recorded:  # the backward pass may need the values that are about to be overwritten
        old = input.clone()
        args, kwargs = map_tensors(lambda x: old if x is input else x.clone(), (args, kwargs))
    result = rule(old if recorded else input, *args, **kwargs)
    return result if result is NotImplemented else write(input, result)


def primitive(names: str, **options: Any) -> Callable[[Rule], Rule]:
    """The decorated function is the rule, and works on the stored pairs."""

    def decorate(rule: Rule) -> Rule:
        register(names, declining(rule), **options)
        return rule

    return decorate


def composite(names: str, **options: Any) -> Callable[[Rule], Rule]:
    """The decorated function is the rule, written as ordinary complex code."""

    def decorate(function: Rule) -> Rule:
        call = declining(function)

        def rule(*args: Any, **kwargs: Any) -> Any:
            with OnPairs():
                return call(*args, **kwargs)

        register(names, rule, **options)
        return function

    return decorate


def composites(rules: dict[str, Rule]) -> None:
    for names, function in rules.items():
        composite(names)(function)


def _alike(values: Any) -> list[Pair]:
    """Their pairs, if all are views that hold their values, of one dtype that autocast leaves."""
    pairs = [z.stored for z in values if isinstance(z, Complex) and not z.conjugated]
    if not pairs or len(pairs) < len(values) or autocast_enabled(pairs[0]):
        return []
    for pair in pairs[1:]:
        if pair.dtype is not pairs[0].dtype:
            return []
    return pairs


def by_function(function: Any, autocast: bool = False) -> Rule:
    """The rule that calls one of pairnn's functions, which has torch's arguments.

    Real operands are promoted wherever it takes a pair. Unless `autocast` is set, it keeps its
    operands' precision, as torch's complex kernels do.
    """
    meanings, call = function.meanings, declining(function)
    simple = meanings.result is Holds.PAIRS and not meanings.is_layer
    leading = len(list(takewhile(lambda m: m is Holds.PAIRS, meanings.by_position))) * simple
    unchecked = declining(function.__wrapped__)

    def rule(*args: Any, **kwargs: Any) -> Any:
        # The commonest call has nothing to promote or check, and on small tensors each step shows.
        if len(args) <= leading and not kwargs and (stored := _alike(args)):
            result = (call if open_blocks and listening() else unchecked)(*stored)
            if type(result) is Tensor:
                return view_of(result)
            return meanings.map_result(view_of, (Holds.PAIRS,), result, None)
        pairs, found = meanings.pairs(args, kwargs), list[Tensor]()
        meanings.map_arguments(found.append, pairs, args, kwargs)
        dtype = kwargs.pop("dtype", None)
        if dtype is not None and not dtype.is_complex:
            return NotImplemented
        to_pair = partial(promoted, dtype=part_dtype(found) if dtype is None else dtype.to_real())
        args, kwargs = meanings.map_arguments(to_pair, pairs, args, kwargs)
        first = args[0] if args and isinstance(args[0], Tensor) else None
        with nullcontext() if autocast or not found else no_autocast(found[0]):
            return meanings.map_result(view_of, pairs, call(*args, **kwargs), first)

    return rule


def ours(namespace: Any, names: str, prefix: str = "", autocast: bool = False) -> None:
    """pairnn's function of the same name. One that takes only real tensors makes a complex one."""
    for name in names.split():
        function = getattr(namespace, name)
        makes = Holds.PAIRS not in function.meanings.by_name.values()
        register(prefix + name, by_function(function, autocast), makes=makes)


def each_part(names: str, signature: str = "INPUT") -> None:
    """Linear with real coefficients, so torch's real operation serves for each part.

    `signature` lists the first parameters, with those in capitals that hold the values. Any other
    must be real. `"*"` means that all do.
    """
    words = signature.split()

    def rule(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = dict(enumerate(args)) | kwargs
        places = [key for i, w in enumerate(words) if w.isupper() for key in (i, w.lower())]
        values = {k: x for k, x in given.items() if k in places or words == ["*"]}
        if holds_complex([x for k, x in given.items() if k not in values]) or "reduce" in kwargs:
            return NotImplemented
        dtype = part_dtype(leaves(values))

        def part(index: int, x: Any) -> Any:
            if isinstance(x, Tensor):
                return promoted(x, dtype).select(-1, index)
            return x if x is None else (x.real, x.imag)[index]

        def call(index: int) -> Any:
            merged = given | map_leaves(partial(part, index), values)
            return function(
                *[merged[i] for i in range(len(args))], **{k: merged[k] for k in kwargs}
            )

        real, imag = call(0), iter(leaves(call(1)))
        return map_tensors(lambda x: view_of(join(x, next(imag))), real)

    for name in names.split():
        UNKNOWN.extend([] if spellings(name) else [name])
        for function in spellings(name):
            RULES[function] = partial(rule, function)
            for twin in spellings(f"{name}_"):
                RULES[twin] = partial(updating, RULES[function])


def updating(rule: Rule, input: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """The in-place form of a linear rule, whose backward pass needs none of the values."""
    result = rule(input, *args, **kwargs)
    return result if result is NotImplemented else write(input, result)


def moves(names: str, function: Callable[..., Any]) -> None:
    """Only moves the values of its first argument: `function` does so to the stored pair.

    Where that gives views, writes through the results reach the original.
    """
    call = declining(function)

    def rule(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not is_complex(input):
            return NotImplemented
        z = viewed(input)
        pair = z.stored
        result = call(pair, *args, **kwargs)
        if result is pair:
            return input
        return map_tensors(partial(seen_as, z), result)

    def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = rule(input, *args, **kwargs)
        return result if result is input or result is NotImplemented else become(input, result)

    register(names, rule, in_place=in_place)
    for name in names.split():
        for copying in spellings(f"{name}_copy"):
            RULES[copying] = lambda *args, **kwargs: map_tensors(torch.clone, rule(*args, **kwargs))


def of_parts(names: str, formula: Callable[[Tensor, Tensor], Any]) -> None:
    """A function of the real and the imaginary part, which gives a real tensor or two parts."""

    def rule(input: Tensor) -> Tensor:
        pair: Pair = promoted(input, part_dtype([input]))
        result = formula(*parts(pair))
        return result if isinstance(result, Tensor) else view_of(join(*result))

    register(names, rule)
