"""The inputs on which a file is held to its model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._core.trees import held, map_held
from .._core.view import is_complex
from ._sizes import OpenAxis, other_shapes

Inputs = tuple[Any, ...]

_MORE_CHUNKS = 8


@dataclass(frozen=True)
class Trial:
    """Runs of calls, whose outputs are compared as one. A stream starts afresh with each run."""

    where: str
    runs: list[list[Inputs]]
    invented: bool = False
    """Whether we made the inputs up, so that the model may refuse them."""
    only_finite: bool = False
    """Whether the values are too ill-conditioned to compare, as a norm's are on silence."""

    def mapped(self, function: Callable[[Tensor], Tensor], **changes: Any) -> Trial:
        """The same with `function` of each float tensor."""

        def on_floats(x: Tensor) -> Tensor:
            return function(x) if x.is_floating_point() else x

        return replace(self, runs=map_held(on_floats, self.runs), **changes)


class Inventor:
    """Makes inputs that resemble the example, without drawing from torch's own generator."""

    def __init__(self) -> None:
        self.generator = torch.Generator().manual_seed(0)

    def noise(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self.generator, device="cpu").to(like)

    def varied(self, x: Tensor) -> Tensor:
        """Other values, in the range and with the signs of `x`. For silence they are noise."""
        if not x.is_floating_point():
            return x
        gains = 1 - 0.75 * torch.rand(x.shape, generator=self.generator, device="cpu")
        return x * gains.to(x) if x.any() else self.noise(x)

    def resized(self, inputs: Inputs, shapes: Iterable[Sequence[int]]) -> Inputs:
        return _with_tensors(inputs, map(self.varied, map(_tiled, held(inputs), shapes)))


def _tiled(x: Tensor, shape: Sequence[int]) -> Tensor:
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old != new:
            x = x.index_select(axis, torch.arange(new, device=x.device) % old)
    return x


def _with_tensors(inputs: Inputs, tensors: Iterable[Tensor]) -> Inputs:
    supply = iter(tensors)
    return map_held(lambda _: next(supply), inputs)


def as_inputs(name: str, data: Any) -> Inputs:
    inputs = data if isinstance(data, tuple) else (data,)
    if any(map(is_complex, held(inputs))):
        raise TypeError(f"to_onnx: `{name}` is complex. Pass pairnn.from_complex of it.")
    return inputs


def as_batches(name: str, data: Any) -> list[Inputs]:
    """One input, a tuple of inputs, or an iterable of either, as a list of tuples."""
    items = [data] if isinstance(data, (Tensor, tuple)) else list(data)
    if not items:
        raise ValueError(f"to_onnx: `{name}` holds no data.")
    return [as_inputs(name, item) for item in items]


def in_calls(name: str, batch: Inputs, example: Inputs, axes: list[OpenAxis]) -> list[Inputs]:
    """`batch` for a model's file, which gets its samples in turn if the batch size is fixed."""
    free, cuts = {(a.tensor, a.axis) for a in axes}, []
    for index, (x, like) in enumerate(_paired(name, batch, example)):
        differ = [i for i, n in enumerate(like.shape) if x.shape[i] != n and (index, i) not in free]
        if differ not in ([], [0]) or (differ and len(x) < len(like)):
            raise _misfit(name, x, like, "Leave those sizes open with `dynamic_shapes`.")
        cuts.append(_pieces(x, 0, len(like)) if differ else [x])
    count = min((len(pieces) for pieces in cuts if len(pieces) > 1), default=1)
    return [_with_tensors(example, [c[i % len(c)] for c in cuts]) for i in range(count)]


def in_chunks(name: str, signal: Inputs, chunk: Inputs, times: Sequence[int]) -> list[list[Inputs]]:
    """A recording for a stream's file: a run of chunks for each batch of the file's size."""
    cuts = []
    for (x, like), time in zip(_paired(name, signal, chunk), times, strict=True):
        differ = {axis for axis, size in enumerate(like.shape) if x.shape[axis] != size}
        if differ - {0, time} or x.shape[time] < like.shape[time]:
            raise _misfit(name, x, like, "A recording must be at least one chunk long.")
        rows = (
            [x] if time == 0 else [_tiled(b, (len(like), *b.shape[1:])) for b in x.split(len(like))]
        )
        cuts.append([_pieces(row, time, like.shape[time]) for row in rows])
    return [list(zip(*run, strict=False)) for run in zip(*cuts, strict=False)]


def _paired(name: str, batch: Inputs, example: Inputs) -> Iterator[tuple[Tensor, Tensor]]:
    if len(held(batch)) != len(held(example)):
        raise ValueError(
            f"to_onnx: an item of `{name}` holds {len(held(batch))} tensors, but `example` holds "
            f"{len(held(example))}. Give the model's inputs alone, without labels."
        )
    for x, like in zip(held(batch), held(example), strict=True):
        if x.ndim != like.ndim or x.dtype != like.dtype:
            raise _misfit(name, x, like, "They must agree in rank and dtype.")
        yield x.to(like.device), like


def _pieces(x: Tensor, axis: int, size: int) -> list[Tensor]:
    return list(x.split(size, axis)[: x.shape[axis] // size])


def _misfit(name: str, x: Tensor, like: Tensor, cure: str) -> ValueError:
    return ValueError(
        f"to_onnx: `{name}` holds a {x.dtype} tensor of shape {tuple(x.shape)}, but the file takes "
        f"{like.dtype} of shape {tuple(like.shape)}. {cure}"
    )


def long_enough(signal: Inputs, chunk: Inputs, times: Sequence[int]) -> Inputs:
    """A stream's example, continued for some chunks, since it may barely outlast the latency."""
    longer = []
    for x, like, time in zip(signal, chunk, times, strict=True):
        shape = list(x.shape)
        shape[time] += _MORE_CHUNKS * like.shape[time]
        longer.append(_tiled(x.to(like), shape))
    return tuple(longer)


def stream_arguments(chunks: Inputs, state: Any) -> Inputs:
    return chunks[0] if len(chunks) == 1 else chunks, state


def unless_silent(example: Trial) -> Trial:
    """Zeros would show nothing of the weights, so noise takes their place."""
    if any(x.any() for x in held(example.runs) if x.is_floating_point()):
        return example
    noisy = example.mapped(Inventor().noise, where="noise, as the example is silent")
    return noisy if any(x.is_floating_point() for x in held(example.runs)) else example


def invented_trials(example: Trial, axes: list[OpenAxis]) -> Iterator[Trial]:
    """What the example is not: other values, other scales and signs, silence and other sizes."""
    inventor = Inventor()
    other = example.mapped(inventor.varied, where="other values than the example", invented=True)
    yield other
    yield other.mapped(lambda x: x / 100, where="an input 100 times fainter than the example")
    yield other.mapped(lambda x: x * 100, where="an input 100 times stronger than the example")
    yield other.mapped(torch.zeros_like, where="an input of zeros", only_finite=True)
    # A model that takes magnitudes meets NaN here, which runtimes pass on in different ways.
    yield other.mapped(lambda x: x * -100, where="a strong input of other signs", only_finite=True)
    inputs = example.runs[0][0]
    for shapes in other_shapes(inputs, axes):
        where = f"an input of shape {', '.join(map(str, shapes))}"
        yield Trial(where, [[inventor.resized(inputs, shapes)]], invented=True)
