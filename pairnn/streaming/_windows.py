"""A chunk of a signal, and the windows on its past that the state makes possible.

Indices are those of the offline tensor, counted from where the chunk starts. A chunk that moves
time on by n steps holds the indices from `min(lead, 0)` up to `n + lead`. So a negative lead is a
delay, and the first chunks then hold steps from before the signal began, whose values mean
nothing. A positive lead comes from padding at the start: such chunks overlap, and the convolution
that follows finds its past in them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_LAST_HOP = 2**22  # counting stops here, long after every delay, while float32 is still exact


class HopTooShort(Exception):
    """A stride does not divide the chunk. It would if the chunk were `factor` times as long."""

    def __init__(self, factor: int) -> None:
        self.factor = factor


@dataclass(frozen=True)
class Signal:
    """One chunk of a tensor in which time runs along `axis`."""

    tensor: Tensor
    axis: int
    lead: int = 0
    rows: int = 1
    """How many signals lie end to end along that axis, as in a shape `(batch * time, ...)`."""

    @property
    def first(self) -> int:
        return min(self.lead, 0)

    @property
    def steps(self) -> int:
        """How far this chunk moves time on."""
        return self.tensor.shape[self.axis] // self.rows - max(self.lead, 0)


class Memory:
    """Hands out the state that came with a chunk, in order, and gathers that for the next chunk.

    With no state, the signal starts with this chunk. If it is `settled`, the start lies so far
    back that no window reaches it. `start` is that of the `Runner`.
    """

    def __init__(
        self,
        state: Sequence[Tensor] | None,
        hops: int,
        like: Tensor,
        settled: bool,
        start: float | None,
    ) -> None:
        self.state, self.hops, self.settled, self.start = state, hops, settled, start
        self.dtype = like.dtype
        self.count = like.new_zeros(1, dtype=torch.float32) if state is None else state[0]
        self.kept = [(self.count + hops).clamp(max=_LAST_HOP)]
        self.start_hops = 0
        """After how many hops the windows that were asked for are settled."""
        self.is_recurrent = False

    def recall(self, count: int = 1) -> Sequence[Tensor] | None:
        """The tensors that the last chunk kept at this point."""
        return None if self.state is None else self.state[len(self.kept) : len(self.kept) + count]

    def _recall_like(self, y: Tensor, shape: tuple[int, ...], count: int) -> list[Tensor]:
        found = self.recall(count) or [y.new_zeros(shape)] * count
        if found[0].shape != shape:
            raise ValueError(
                f"`state` holds the shape {tuple(found[0].shape)} where {shape} is needed. "
                "Start from initial_state(batch_size) of this stream."
            )
        return [x if x.dtype is y.dtype else x.to(y.dtype) for x in found]

    def _keep_sum(self, large: Tensor, small: Tensor | int) -> None:
        """Keep a sum as two floats: its rounded value, and what the rounding lost."""
        dtype = torch.promote_types(self.dtype, torch.float32)
        rounded = (large + small).to(dtype)
        lost = ((large - rounded.to(large.dtype)) + small).to(dtype)
        self.kept += [rounded, torch.where(lost == lost, lost, 0)]  # an infinite sum stays so

    def running(self, sums: Tensor, axis: int) -> Tensor:
        """The running sums of this chunk, continued from those of the chunks before it."""
        last = sums.narrow(axis, sums.shape[axis] - 1, 1)
        high, low = self._recall_like(last, tuple(last.shape), 2)
        self._keep_sum(high, low + last)
        return high + (low + sums)

    def early(self, x: Signal, first: int, length: int, until: int = 0) -> Tensor | None:
        """These indices of a chunk, counted from the start of the whole signal.

        The answer is None if it is known that none of them is below `until`.
        """
        if self.settled or first >= until:
            return None
        rate = x.steps // self.hops
        self.start_hops = max(self.start_hops, -((first - until) // rate))
        offsets = torch.arange(first, first + length, device=x.tensor.device)
        return self.count.long() * rate + offsets

    def window(self, x: Signal, first: int, last: int, fill: float | str | None = None) -> Tensor:
        """The indices from `first` up to `x.steps + last`, where `last` is at most `x.lead`.

        `fill` stands for what came before the signal: a number, "reflect" or "replicate".
        """
        y, axis = x.tensor, x.axis
        if x.rows > 1:
            y, axis = y.unflatten(axis, (x.rows, -1)), axis + 1
        if first < x.first:
            y = self._with_past(y, axis, x.first - first, x.steps)
        length = x.steps + last - first
        if length != y.shape[axis]:
            y = y.narrow(axis, max(first - x.first, 0), length)

        # The past starts as zeros, which is often the fill already.
        needed = fill is not None and (fill != 0 or x.first < 0)
        if needed and (at := self.early(x, first, length)) is not None:
            if isinstance(fill, str):
                source = at.abs() if fill == "reflect" else at.clamp(min=0)
                y = y.index_select(axis, (source - at[:1]).clamp(max=length - 1))
            else:
                y = y.masked_fill((at < 0).view(-1, *[1] * (y.ndim - 1 - axis)), fill or 0)
        return y.flatten(x.axis, axis) if x.rows > 1 else y

    def _with_past(self, y: Tensor, axis: int, count: int, steps: int) -> Tensor:
        if y.is_complex():  # between two of torch's complex kernels; the state holds floats
            pair = self._with_past(torch.view_as_real(y.resolve_conj()), axis, count, steps)
            return torch.view_as_complex(pair.contiguous())
        shape = (*y.shape[:axis], count, *y.shape[axis + 1 :])
        if y.dtype is not self.dtype and y.dtype in (torch.float64, torch.int64, torch.int32):
            high, low = self._recall_like(y, shape, 2)  # one float would round a late position
            joined = torch.cat((high + low, y), axis)
            self._keep_sum(joined.narrow(axis, steps, count), 0)
            return joined
        joined = torch.cat((*self._recall_like(y, shape, 1), y), axis)
        kept = joined.narrow(axis, steps, count).clone(memory_format=torch.contiguous_format)
        self.kept.append(kept if kept.is_floating_point() else kept.float())
        return joined

    def sliding(
        self,
        x: Signal,
        span: int = 1,
        stride: int = 1,
        before: int = 0,
        fill: float | str | None = None,
        ahead: int = 0,
    ) -> tuple[Tensor, int]:
        """The input, and the result's lead, where result i reads from `i * stride - before` on.

        Each result reads `span` steps, and waits for `ahead` more that a reflection needs.
        """
        if x.steps % stride:
            raise HopTooShort(stride // math.gcd(x.steps, stride))
        lead = (x.lead + before - span - ahead) // stride + 1
        last = (lead - 1) * stride - before + span
        y = self.window(x, min(lead, 0) * stride - before, last + ahead, fill)
        return y.narrow(x.axis, 0, y.shape[x.axis] - ahead) if ahead else y, lead

    def spreading(self, x: Signal, span: int, stride: int, before: int) -> Spread:
        """The same, where input i is added to the `span` results from `i * stride - before` on."""
        lead = x.lead * stride - before
        start = min(lead, 0) + before
        first = min(-((span - 1 - start) // stride), start // stride)
        length = x.steps * stride + max(lead, 0)
        return Spread(self.window(x, first, x.lead, 0), first, lead, start - first * stride, length)


@dataclass(frozen=True)
class Spread:
    """An input from the index `first` on, and the part of its result that is new and complete."""

    input: Tensor
    first: int
    lead: int
    start: int
    length: int

    def complete(self, result: Tensor, axis: int) -> Tensor:
        return result.narrow(axis, self.start, self.length)
