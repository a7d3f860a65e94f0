"""The members of a sample, and what the caller says that each of them is."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from .._core.checks import check_choice, check_pair, check_real
from .._core.layout import as_native
from .._core.precision import widen
from .._core.trees import held, leaves, map_leaves
from .._core.view import Complex, is_complex, pair_of, view_of

Kinds: TypeAlias = str | Sequence[Any] | Mapping[Any, Any] | None

FOURIER_AXES = {"kspace1d": (-1,), "kspace": (-2, -1), "kspace3d": (-3, -2, -1)}
COMPLEX = ("image", *FOURIER_AXES)
KINDS = (*COMPLEX, "real", "map", "kspace_mask", "keep")
DECLARE = "Say what it is with pairnn.transforms.Compose(..., kinds=...)"


class Member(NamedTuple):
    """One leaf of a sample. Its `value` is a pair where a complex tensor was `given`."""

    given: Any
    value: Any
    kind: str | None

    def as_given(self, result: Tensor) -> Tensor:
        if not is_complex(self.given):
            return result
        result = result.contiguous() if self.value.is_contiguous() else result
        return view_of(result) if isinstance(self.given, Complex) else as_native(widen(result))


def _is_array(x: object) -> bool:
    """Arrays and PIL images count too, so that they are refused and not passed over."""
    foreign = any(hasattr(type(x), name) for name in ("__array__", "__array_interface__"))
    return isinstance(x, Tensor) or (foreign and getattr(x, "ndim", 1) > 0)


def _hides_tensors(x: Any) -> bool:
    if isinstance(x, (Mapping, Set, deque)):
        items = list(x.values() if isinstance(x, Mapping) else x)
        return any(map(_is_array, leaves(items, object)))
    return bool(held(x))


def members(op: str, sample: Any, kinds: Kinds) -> list[Member]:
    """Every leaf of `sample`, in the order of `map_leaves`. What holds no data is to be kept."""
    if kinds is None or isinstance(kinds, str):
        if kinds is not None:
            check_choice(op, "kinds", kinds, KINDS)
        found: list[Any] = []
        map_leaves(found.append, sample)
        return [
            Member(x, pair_of(x) if is_complex(x) else x, kinds)
            if _is_array(x) or _hides_tensors(x)
            else Member(x, x, "keep")
            for x in found
        ]
    if isinstance(kinds, Mapping) and isinstance(sample, dict) and all(k in sample for k in kinds):
        branches = [(x, kinds.get(key)) for key, x in sample.items()]
    elif (
        isinstance(kinds, Sequence)
        and isinstance(sample, (tuple, list))
        and len(kinds) == len(sample)
    ):
        branches = list(zip(sample, kinds, strict=True))
    else:
        has = f"the keys {list(sample)}" if isinstance(sample, dict) else None
        has = f"{len(sample)} items" if isinstance(sample, (tuple, list)) else has
        raise ValueError(
            f"{op}: `kinds` must be laid out as the sample is, but {kinds!r} stands for a "
            f"{type(sample).__name__}{f' with {has}' if has else ''}."
        )
    return [member for branch in branches for member in members(op, *branch)]


def checked(op: str, member: Member, input: Tensor) -> Member:
    """`member`, of a kind that fits it. Only undeclared integers and booleans still have none."""
    given, x, kind = member
    if kind == "keep":
        return member
    if not isinstance(x, Tensor):
        raise TypeError(
            f"{op}: a sample holds tensors, in tuples, lists and dicts, but this one holds a "
            f"{type(x).__name__}. Convert it, an array with pairnn.from_complex or "
            f'torch.from_numpy. Or to leave it as it is: {DECLARE}, as "keep".'
        )
    if kind is None and (x.is_floating_point() or x.shape == input.shape):
        if not x.is_floating_point() or x.shape[-1:] != (2,):
            raise ValueError(
                f"{op}: a `target` of shape {tuple(x.shape)} and dtype {x.dtype} is not a pair "
                f'tensor. {DECLARE}: "real", "map" or "keep". Or convert it, with '
                "pairnn.from_real if it is real."
            )
        return Member(given, x, "image")
    if kind in COMPLEX:
        check_pair(op, "target", x)
    elif kind == "real" or (kind is not None and is_complex(given)):
        check_real(op, f'"{kind}"', given)
    return member
