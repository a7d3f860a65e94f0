"""`Stream`: an offline model, run a chunk at a time and checked against itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._core.checks import check_counts
from .._core.dims import resolve_dim
from .._core.layout import as_native
from .._core.precision import widen
from .._core.trees import leaves, map_leaves
from .._core.view import Complex, is_complex, view_of
from ..nn._base import as_module
from ._check import Check, noise
from ._plan import make_plan, same_calls
from ._runner import Runner, State
from ._tape import Slot, Tape, floats, record


class Stream(nn.Module):
    """Turn an offline model into `(chunk, state) -> (output, state)`, with the same answers.

    The outputs, joined, are `latency` zeros and then what the model gives for the whole signal.
    The stream records the calls that the model makes on the example, and repeats them on each
    chunk with as much of the past as each needs. It compares every call and the joined output with
    the offline model's, also on louder, quieter and longer signals and with other weights.

    The stream shares the model's parameters. All that it remembers is in `state`, so one stream
    serves any number of signals. Options that are not tensors stay as they were on the example.

    Args:
        model: A module in eval mode, or a function. It returns a tensor, or a tuple, list or dict
            of them.
        example: An input, or a tuple of inputs that last equally long. Each is real, a pair tensor
            or complex, and its first axis is the batch. It must be longer than the hop and the
            latency together, and a short one is quick to check.
        dim: The logical axis of time, or a tuple with one for each input. Time needs three steps
            or more, so -1 is the axis before a last one of size 2.
        exact_start: If false, zeros stand in for the padding by reflection or replication that
            would have to wait for the signal. That shortens the latency, and makes the first
            `warmup` samples inexact.

    Attributes:
        hop: The length of every chunk must be a multiple of this. For a tuple of inputs it is a
            tuple, and the chunks of one call hold the same number of hops.
        latency: By how many of its own samples the output is delayed. For several outputs, it
            holds a number in the place of each.
        warmup: How many samples after the latency may differ from the offline model's, in the
            same form. It is 0 with an exact start. Behind a recurrent layer, which forgets by
            degrees, it is twice what the check measured.

    Raises:
        ValueError: If a layer or a call cannot stream, as when it looks ahead without bound or
            takes statistics over time. The message names it, its source line and a cure.

    Shape:
        A chunk has the shape of `example`, with any batch size and any multiple of `hop` along
        time. The state is a flat tuple of float tensors, whose shapes follow the batch size alone.

    Examples:
        >>> model = torch.nn.Sequential(pnn.Conv1d(1, 4, 5, padding="same"), pnn.CReLU()).eval()
        >>> signal = pairnn.randn(1, 1, 40)
        >>> stream = pairnn.streaming.Stream(model, signal)
        >>> stream.hop, stream.latency
        (1, 2)
        >>> first, state = stream(signal[:, :, :10], stream.initial_state(1))
        >>> second, state = stream(signal[:, :, 10:], state)
        >>> torch.allclose(second, model(signal)[:, :, 8:38], atol=1e-5)
        True
    """

    hop: Any
    latency: Any
    warmup: Any

    def __init__(
        self,
        model: Callable[..., Any],
        example: Tensor | tuple[Tensor, ...],
        *,
        dim: int | tuple[int, ...] = -1,
        exact_start: bool = True,
    ) -> None:
        super().__init__()
        self.model = as_module("Stream", model)
        check_eval_mode("Stream", model)
        self.model.training = self.training = False  # a function's wrapper starts in training mode
        self._several = isinstance(example, tuple)
        given = _checked_examples(example)
        examples = [floats(x).detach() for x in given]
        copies = tuple([x.clone() for x in examples])
        self._example = copies if self._several else copies[0]
        self._shapes = [tuple(x.shape) for x in examples]
        for index, x in enumerate(examples):  # these follow `.to(...)`
            self.register_buffer(f"_blank_{index}", x.new_zeros(()), persistent=False)

        run = partial(record, self.model, [is_complex(x) for x in given])
        run(examples)  # a model may fill a cache on its first call
        short, narrow, inputs = run(examples), None, examples
        self._time_axes = axes = _time_axes(given, dim, short)
        wider = [torch.cat((x, noise(x[:1], axes[i], i))) for i, x in enumerate(examples)]
        has_batch = min(axes) > 0 and len({len(x) for x in examples}) == 1
        if has_batch and (tape := _if_batched(run, wider, short)):
            inputs, short, narrow = wider, tape, short
        probe = [torch.cat((x, noise(x, axes[i], i), x), axes[i]) for i, x in enumerate(inputs)]
        try:
            long = run(probe)
        except (RuntimeError, ValueError, AssertionError) as error:
            raise ValueError(
                f"Stream: the model fails on an input that is longer along dim {dim}. If time "
                f"runs along another axis, name it with `dim=`. The model said: {error}"
            ) from error
        self._batched, self._form = narrow is not None, short.form
        self._complex_outputs = short.complex_outputs

        def offline(signals: Sequence[Tensor]) -> list[Tensor]:
            if long.fades:  # the model alone refuses its window
                tape = run(signals)
                return [tape.values[slot] for slot in tape.outputs]
            pairs = zip(signals, given, strict=True)
            result = self.model(
                *[_like(z, x.clone()) if is_complex(z) else x.clone() for x, z in pairs]
            )
            return [floats(y) for y in leaves(result)]

        lengths = [x.shape[axis] for x, axis in zip(examples, axes, strict=True)]
        plan, hops = make_plan(short, long, narrow, list(axes)), math.gcd(*lengths)
        self._runner = runner = Runner(self.model, plan, list(axes), [n // hops for n in lengths])
        with torch.no_grad():
            runner.measure(examples)
            check = Check(runner, run, offline, examples, probe, long)
            check.run()
            check.run_far(short)
            warmups = [0] * len(plan.outputs) if exact_start else check.warmups()
        self.hop = tuple(runner.hops) if self._several else runner.hops[0]
        self.latency, self.warmup = self._as_output(runner.latencies), self._as_output(warmups)

    def initial_state(self, batch_size: int = 1) -> State:
        """The state before the first chunk. It is all zeros."""
        check_counts("Stream.initial_state", batch_size=batch_size)
        fixed = 1 if self._time_axes[0] == 0 else self._shapes[0][0]
        if not self._batched and batch_size not in (1, fixed):
            raise ValueError(
                f"Stream.initial_state: the model does not run on a batch of {batch_size}. "
                f"It takes only the example's shape {self._shapes[0]}, with another length."
            )
        self._runner.check_weights()
        self._runner.check_reach(self._blanks, always=True)
        with torch.no_grad():
            _, memory = self._runner.replay(self._blanks(batch_size), None)
        return tuple([x.new_zeros(x.shape) for x in memory.kept])

    def _blanks(self, batch_size: int = 1) -> list[Tensor]:
        """One hop of zeros for each input."""
        chunks = []
        for index, (axis, hop) in enumerate(zip(self._time_axes, self._runner.hops, strict=True)):
            shape = list(self._shapes[index])
            shape[0] = batch_size if self._batched else shape[0]
            shape[axis] = hop
            chunks.append(self.get_buffer(f"_blank_{index}").new_zeros(shape))
        return chunks

    def forward(self, chunk: Any, state: Sequence[Tensor]) -> tuple[Any, State]:
        chunks = self._checked_chunks(chunk)
        if not isinstance(state, (tuple, list)) or len(state) != self._runner.state_size:
            raise TypeError(
                f"Stream: `state` must be the tuple of {self._runner.state_size} tensors that "
                "initial_state or the last call returned."
            )
        self._runner.check_reach(self._blanks)
        outputs, state = self._runner(chunks, state)
        if any(self._complex_outputs):
            like = next(iter(leaves(chunk, Complex)), None)
            pairs = zip(outputs, self._complex_outputs, strict=True)
            outputs = [_like(like, y) if flag else y for y, flag in pairs]
        return self._as_output(outputs), state

    def extra_repr(self) -> str:
        return f"hop={self.hop}, latency={self.latency}"

    def _as_output(self, values: Sequence[Any]) -> Any:
        """One value for each output, in the form in which the model returns those."""
        items = iter(values)
        return map_leaves(lambda x: next(items) if isinstance(x, Slot) else x, self._form)

    def _state_for(self, chunk: Any) -> State:
        """The initial state that goes with this chunk, which is checked."""
        chunks = self._checked_chunks(chunk)
        return self.initial_state(len(chunks[0]) if self._batched else 1)

    def _checked_chunks(self, chunk: Any) -> list[Tensor]:
        count = len(self._shapes)
        if self._several and not (isinstance(chunk, (tuple, list)) and len(chunk) == count):
            raise TypeError(
                f"Stream: `chunk` must be a tuple of {count} tensors, as the example is."
            )
        chunks, sizes = [floats(x) for x in (chunk if self._several else (chunk,))], []
        for x, shape, axis, hop in zip(
            chunks, self._shapes, self._time_axes, self._runner.hops, strict=True
        ):
            if not isinstance(x, Tensor) or not x.is_floating_point():
                raise TypeError(
                    "Stream: `chunk` must be a float or complex tensor, as the example is."
                )
            free, actual = (axis, 0) if self._batched else (axis,), x.shape
            if len(actual) != len(shape) or any(
                size != shape[i] for i, size in enumerate(actual) if i not in free
            ):
                wanted = ", ".join("*" if i in free else str(n) for i, n in enumerate(shape))
                raise ValueError(
                    f"Stream: `chunk` must have the shape ({wanted}), but has {tuple(actual)}."
                )
            if (length := actual[axis]) == 0 or length % hop:
                raise ValueError(
                    f"Stream: a chunk's length must be a positive multiple of `hop`, which is "
                    f"{hop}, but is {length}. Keep the rest for the next chunk."
                )
            sizes.append((actual[0] if self._batched else 1, length // hop))
        if any(size != sizes[0] for size in sizes[1:]):
            raise ValueError(
                "Stream: the chunks of one call must have the same batch size and number of hops, "
                f"but have {sizes}."
            )
        return chunks


def _like(example: Tensor | None, pair: Tensor) -> Tensor:
    """A pair as a view if the example is one, and otherwise as one of torch's complex tensors."""
    return view_of(pair) if isinstance(example, Complex) else as_native(widen(pair))


def _checked_examples(example: Any) -> tuple[Tensor, ...]:
    given = example if isinstance(example, tuple) and example else (example,)
    for x in given:
        if not isinstance(x, Tensor) or not (x.is_floating_point() or is_complex(x)):
            got = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(
                f"Stream: `example` must be a float or complex tensor, but got {got}. For several "
                "inputs, give a tuple of such tensors."
            )
        if x.numel() == 0 or not floats(x).isfinite().all():
            raise ValueError("Stream: `example` must hold some values, and all of them finite.")
    return given


def _time_axes(given: Sequence[Tensor], dim: Any, tape: Tape) -> tuple[int, ...]:
    """The axis of time in each example, counted from the front."""
    dims = dim if isinstance(dim, (tuple, list)) else [dim] * len(given)
    if len(dims) != len(given):
        raise ValueError(f"Stream: `dim` names {len(dims)} axes for {len(given)} inputs.")
    axes = []
    for x, index, is_pair in zip(given, dims, tape.pair_inputs, strict=True):
        axis = resolve_dim("Stream", index, x.ndim)
        if index < 0 and not is_complex(x) and x.shape[-1] == 2:
            if index < -1 and not is_pair:
                raise ValueError(
                    f"Stream: in the shape {tuple(x.shape)}, dim={index} is axis {axis} if the "
                    "example is real, and the one before it if it is a pair tensor. The model does "
                    "not say which, so count `dim` from the front."
                )
            axis = resolve_dim("Stream", index, x.ndim - 1)
        axes.append(axis)
    return tuple(axes)


def check_eval_mode(op: str, model: Callable[..., Any]) -> None:
    owner = getattr(model, "__self__", model)
    for path, module in owner.named_modules() if isinstance(owner, nn.Module) else ():
        if module.training:
            raise ValueError(
                f"{op}: {path or 'the model'} is in training mode. Call model.eval() first."
            )


def _if_batched(run: Callable[..., Tape], wider: Sequence[Tensor], narrow: Tape) -> Tape | None:
    """The recording with one more sample, if the model takes its first axis for a batch."""
    try:
        tape = run(wider)
    except (RuntimeError, ValueError, AssertionError):
        return None
    return tape if same_calls(tape, narrow) else None
