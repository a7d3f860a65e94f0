"""What the transforms share: one draw for a whole sample, and the ranges that it is drawn from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from .. import fft
from .._core.checks import check_pair
from .._core.dims import resolve_dims
from .._core.operation import leaf
from .._core.precision import no_autocast, widen
from .._core.signatures import Meanings
from .._core.trees import map_leaves
from .._core.types import Ints, Pair, RealTensor
from .._tensor.boundary import from_real
from ..nn._base import Layer
from ._sample import COMPLEX, FOURIER_AXES, Kinds, Member, checked, members

F = TypeVar("F", bound=Callable[..., Any])
Change: TypeAlias = Callable[[Tensor], Tensor]
Range: TypeAlias = float | Sequence[float]


def on_samples(forward: F) -> F:
    """Declare a `forward` as `takes_complex` does, but leave each member's type for it to keep."""
    vars(forward)["meanings"] = Meanings(forward)
    return forward


class Transform(Layer):
    """Makes one draw, from the sample's first complex tensor, and changes each member by it.

    Draws are tensors on the sample's device, from torch's generator. So no device waits, and a
    DataLoader gives each worker its own.
    """

    input_only = False
    _is_pointwise = False
    """Whether it treats all places alike, and so applies to k-space as it does to an image."""
    _only_turns = False
    """Whether it changes phases alone, which a real target does not have."""

    def _draw(self, input: Pair) -> Change:
        """The change to each pair tensor, which it gets in float32 at least."""
        raise NotImplementedError

    def _labels_kind(self, labels: Tensor, input: Pair, sample: list[Member]) -> str:
        """The kind of an integer or boolean tensor that nothing declares."""
        return "keep"

    def _on_map(self, change: Change, x: Tensor) -> Tensor:
        return x

    def _on_kspace(self, change: Change, x: Pair, axes: tuple[int, ...]) -> Pair:
        if self._is_pointwise:
            return change(x)
        image = fft.ifftn(x, dim=axes, norm="ortho", centered=True)
        return fft.fftn(change(image), dim=axes, norm="ortho", centered=True)

    def _changed(self, change: Change, x: Tensor, kind: str | None) -> Tensor:
        if kind == "map":
            return self._on_map(change, x)
        if kind == "kspace_mask":
            if not self._is_pointwise:
                raise ValueError(
                    f"{type(self).__name__}: it mixes sampled k-space with what was not sampled, "
                    "so no mask fits its result. Transform all of k-space, and then mask it."
                )
            return x
        if kind == "real":
            return x if self._only_turns else change(from_real(widen(x)))[..., 0].to(x.dtype)
        if kind in FOURIER_AXES:
            return self._on_kspace(change, widen(x), FOURIER_AXES[kind]).to(x.dtype)
        return change(widen(x)).to(x.dtype)

    def _results(self, input: Pair, sample: list[Member]) -> list[Tensor]:
        """What becomes of each of these members, whose kinds are known and are not "keep"."""
        change = self._draw(widen(input))
        return [self._changed(change, x, kind) for _, x, kind in sample]

    @leaf
    @on_samples
    def forward(self, *inputs: Any, kinds: Kinds = None) -> Any:
        op, given = type(self).__name__, inputs[0] if len(inputs) == 1 else inputs
        sample = members(op, given, kinds)
        first = next((i for i, m in enumerate(sample) if m.kind in (None, *COMPLEX)), None)
        if first is None and kinds is not None:
            raise ValueError(f"{op}: a sample needs a complex member, but `kinds` names none.")
        input = next(iter(inputs), None) if first is None else sample[first].value
        check_pair(op, "input", input)
        assert input is not None
        sample = [
            Member(*m[:2], "keep") if self.input_only and i != first else checked(op, m, input)
            for i, m in enumerate(sample)
        ]
        known = [m.kind or self._labels_kind(m.value, input, sample) for m in sample]
        sample = [Member(*m[:2], kind) for m, kind in zip(sample, known, strict=True)]
        with no_autocast(input):
            results = iter(self._results(input, [m for m in sample if m.kind != "keep"]))
        outputs = iter([m.given if m.kind == "keep" else m.as_given(next(results)) for m in sample])
        return map_leaves(lambda _: next(outputs), given)

    def _dims(self, dim: Ints | None, x: Pair) -> tuple[int, ...]:
        return resolve_dims(type(self).__name__, dim, x.ndim - 1)

    def _check_aligned(self, dim: Ints, input: Pair, x: Pair) -> None:
        first, other = ([z.shape[d] for d in self._dims(dim, z)] for z in (input, x))
        if first != other:
            raise ValueError(
                f"{type(self).__name__}: one draw must fit every tensor, but along dim {dim} the "
                f"first has sizes {first} and another has {other}. Bring them to one size first."
            )

    def _range(self, name: str, value: Range, symmetric: bool = True) -> tuple[float, float]:
        """`(low, high)`. One number a stands for (-a, a) if `symmetric`, and otherwise (a, a)."""
        ends: Any = value
        if isinstance(value, Real):
            ends = (-value if symmetric else value, value)
        valid = isinstance(ends, Sequence) and len(ends) == 2
        if not (valid and -math.inf < ends[0] <= ends[1] < math.inf):
            raise ValueError(
                f"{type(self).__name__}: `{name}` must be a finite number"
                f"{' that is not negative' * symmetric}, or (low, high), but got {value!r}."
            )
        return float(ends[0]), float(ends[1])


def uniform(ends: tuple[float, float], like: Tensor) -> RealTensor:
    """One number between `ends`, with the dtype and device of `like`."""
    low, high = ends
    if low == high:
        return like.new_full((), low)
    return low + (high - low) * torch.rand((), dtype=like.dtype, device=like.device)
