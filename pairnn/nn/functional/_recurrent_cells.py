"""The steps of a GRU, an LSTM or a plain RNN.

Gates are real, sigmoid(Re z + Im z): a complex sigmoid has poles, and a complex gate can amplify.
The sum, rather than Re z alone, lets the imaginary part of every bias learn. tanh acts on each
part. With real weights and input, all three are torch's own recurrences.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.checks import check_choice, check_rank, check_same_dtype, check_shape, check_size
from ..._core.layout import block_weight, split_axis
from ..._core.operation import operation
from ..._core.precision import check_state_dtype, no_autocast, widen, working_dtype
from ..._core.types import Pair, RealTensor
from ..._kernels import recurrent as faster
from ..._kernels.gpu import Sample, Trial, trials
from ._activation import modrelu
from ._linear import linear

State = tuple[Pair, ...]
"""`(h, c)` for an LSTM, and otherwise `(h,)`. It is returned in float32 at least."""


class Weights(NamedTuple):
    """The parameters of one layer in one direction."""

    weight_ih: Pair
    weight_hh: Pair
    bias_ih: Pair | None = None
    bias_hh: Pair | None = None
    weight_hr: Pair | None = None


def _gate(z: Pair) -> Tensor:
    return (z[..., :1] + z[..., 1:]).sigmoid()


def _gru_update(from_input: Pair, from_hidden: Pair, state: State) -> State:
    xr, xz, xn = from_input.chunk(3, dim=-2)
    hr, hz, hn = from_hidden.chunk(3, dim=-2)
    new = (xn + _gate(xr + hr) * hn).tanh()
    return (new + _gate(xz + hz) * (state[0] - new),)


def _lstm_update(from_input: Pair, from_hidden: Pair, state: State) -> State:
    i, f, g, o = (from_input + from_hidden).chunk(4, dim=-2)
    c = _gate(f) * state[1] + _gate(i) * g.tanh()
    return _gate(o) * c.tanh(), c


def _plain_update(
    activation: Callable[[Pair], Pair], from_input: Pair, from_hidden: Pair, state: State
) -> State:
    return (activation(from_input + from_hidden),)


@dataclass(frozen=True)
class Kind:
    """What tells one recurrence from another."""

    blocks: int
    """The weights stack this many blocks of `hidden_size` rows. Beside block 2, they are gates."""
    state_names: tuple[str, ...]
    update: Callable[[Pair, Pair, State], State]
    kernel: Callable[..., Any] | None
    """torch's real recurrence that does the same to each part, if there is one."""
    follows_autocast: bool = True

    @property
    def gated(self) -> bool:
        return self.blocks > 1

    def check_weights(self, op: str, w: Weights, features: int) -> tuple[int, ...]:
        """Check one layer's shapes, and return the width of each tensor of its state."""
        hidden = w.weight_ih.shape[0] // self.blocks
        rows, out = self.blocks * hidden, hidden if w.weight_hr is None else w.weight_hr.shape[0]
        shapes = ((rows, features), (rows, out), (rows,), (rows,), (out, hidden))
        for name, x, shape in zip(Weights._fields, w, shapes, strict=True):
            check_shape(op, name, x, (*shape, 2))
        return (out, hidden)[: len(self.state_names)]

    def initial(
        self, op: str, hx: Sequence[Pair] | None, input: Pair, shapes: Sequence[Sequence[int]]
    ) -> State:
        """The given state, checked against these stored shapes, or else zeros."""
        if hx is None:
            return tuple([input.new_zeros(shape) for shape in shapes])
        for name, x, shape in zip(self.state_names, hx, shapes, strict=True):
            check_shape(op, name, x, shape)
            check_state_dtype(op, input, x)
        return tuple(hx)


GRU = Kind(3, ("hx",), _gru_update, torch.gru)
LSTM = Kind(4, ("hx[0]", "hx[1]"), _lstm_update, torch.lstm)
TANH = Kind(1, ("hx",), partial(_plain_update, torch.tanh), torch.rnn_tanh)
RELU = Kind(1, ("hx",), partial(_plain_update, torch.relu), torch.rnn_relu)


def plain_kind(op: str, nonlinearity: str, bias: RealTensor | None) -> Kind:
    """The RNN with this activation. `bias` is that of one layer's ModReLU."""
    check_choice(op, "nonlinearity", nonlinearity, ("tanh", "relu", "modrelu"))
    if (bias is None) == (nonlinearity == "modrelu"):
        raise ValueError(f"{op}: give `modrelu_bias` if and only if `nonlinearity` is 'modrelu'.")
    if bias is None:
        return TANH if nonlinearity == "tanh" else RELU
    activation = partial(modrelu, bias=widen(bias), dim=-1)
    # This is the unitary recurrence, and a matrix rounded to 8 bits would not keep the norm.
    return Kind(1, ("hx",), partial(_plain_update, activation), None, follows_autocast=False)


def _linear_map(weight: Pair, bias: Pair | None = None) -> Callable[[Pair], Pair]:
    """`linear` for use at every step: the real block weight is built once."""
    matrix, offset = block_weight(weight), None if bias is None else bias.flatten()

    def apply(x: Pair) -> Pair:
        y = F.linear(x.flatten(-2).to(matrix.dtype), matrix, offset)
        return split_axis(widen(y), -1, (weight.shape[0], 2))

    return apply


def _loop(
    kind: Kind,
    sizes: list[int] | None,
    reverse: bool,
    from_input: Pair,
    weight_hh: Pair,
    bias_hh: Pair | None,
    weight_hr: Pair | None,
    h: Pair,
    c: Pair | None,
) -> tuple[Pair, ...]:
    """The formula: the output and the final state, from the input's product for all steps."""
    steps = widen(from_input).unbind() if sizes is None else widen(from_input).split(sizes)
    recur = _linear_map(weight_hh, bias_hh)
    project = None if weight_hr is None else _linear_map(weight_hr)
    # The state stays in float32 between steps: bfloat16 would round a slow change away.
    state = tuple([widen(s) for s in (h, c) if s is not None])
    outputs = []
    for step in steps[::-1] if reverse else steps:
        # In a packed batch, the sequences that have this step come first; the others wait.
        active = state if sizes is None else tuple([s[: len(step)] for s in state])
        new = kind.update(step, recur(active[0]), active)
        if project is not None:
            new = (project(new[0]), new[1])
        outputs.append(new[0])
        if sizes is not None:
            new = tuple([torch.cat((n, s[len(n) :])) for n, s in zip(new, state, strict=True)])
        state = new
    outputs = outputs[::-1] if reverse else outputs
    output = torch.stack(outputs) if sizes is None else torch.cat(outputs)
    return output, *state


def runs_compiled(kind: Kind, x: Pair, state: State, w: Weights) -> bool:
    """Whether `run_steps` has C++ for this sequence, unless it is packed."""
    return kind is GRU and faster.suits_gru(x, w.weight_hh, *state, *w)


def run_steps(
    kind: Kind, x: Pair, batch_sizes: Tensor | None, state: State, w: Weights, reverse: bool
) -> tuple[Pair, State]:
    """One layer in one direction, over `(L, N, in, 2)` or packed `(sum, in, 2)`."""
    sizes = None if batch_sizes is None else batch_sizes.tolist()
    compiled = sizes is None and runs_compiled(kind, x, state, w)
    x = x.contiguous() if compiled else x  # once, for both passes
    from_input, c = linear(x, w.weight_ih, w.bias_ih), state[1] if kind is LSTM else None
    tensors = from_input, w.weight_hh, w.bias_hh, w.weight_hr, state[0], c
    if kind.gated and faster.usable(*tensors):
        formula = partial(_loop, kind, sizes, reverse)
        schedule = faster.Schedule(sizes or [x.shape[1]] * len(x), reverse, formula)
        output, *final = faster.recur(*tensors, schedule)
    elif compiled:

        def plain(products: Pair, weight: Pair, bias: Pair | None, h: Pair) -> State:
            return _loop(kind, None, reverse, products, weight, bias, None, h, None)

        output, *final = faster.gru(plain, from_input, w.weight_hh, w.bias_hh, state[0], reverse)
    else:
        with nullcontext() if kind.follows_autocast else no_autocast(x):
            output, *final = _loop(kind, sizes, reverse, *tensors)
    return output.to(x.dtype), tuple([s.to(working_dtype(x)) for s in final])


def _tried(kind: Kind, x: Pair, h: Pair, c: Pair | None, *weights: Pair) -> tuple[Pair, ...]:
    state = (h,) if c is None else (h, c)
    output, final = run_steps(kind, x, None, state, Weights(*weights), reverse=False)
    return output, *final


@trials(faster.FAMILY)
def _trials(sample: Sample) -> Iterator[Trial]:
    def coarse(*shape: int) -> Pair:  # exact in TF32, whose rounding could otherwise fail the trial
        return (sample(*shape, 2).detach().mul(8).round() / 32).requires_grad_()

    for kind, c in ((GRU, None), (LSTM, sample(27, 5, 2))):
        rows = kind.blocks * 5
        weights = coarse(rows, 3), coarse(rows, 5), coarse(rows), coarse(rows)
        yield partial(_tried, kind), coarse(2, 27, 3), coarse(27, 5), c, *weights


def _step(op: str, kind: Kind, input: Pair, hx: Sequence[Pair] | None, w: Weights) -> State:
    check_rank(op, input, (1, 2))
    check_rank(op, w.weight_ih, (2,), "weight_ih")
    check_size(op, input, -1, w.weight_ih.shape[1], "features")
    check_same_dtype(op, input=input, weight_ih=w.weight_ih)
    widths = kind.check_weights(op, w, input.shape[-2])
    state = kind.initial(op, hx, input, [(*input.shape[:-2], width, 2) for width in widths])
    if not kind.follows_autocast or (input.ndim == 3 and faster.usable(input, *state, *w)):
        return run_steps(kind, input.unsqueeze(0), None, state, w, reverse=False)[1]
    from_input = widen(linear(input, w.weight_ih, w.bias_ih))
    from_hidden = widen(linear(state[0].to(w.weight_hh.dtype), w.weight_hh, w.bias_hh))
    return kind.update(from_input, from_hidden, tuple([widen(s) for s in state]))


@operation
def gru_cell(
    input: Pair,
    hx: Pair | None,
    w_ih: Pair,
    w_hh: Pair,
    b_ih: Pair | None = None,
    b_hh: Pair | None = None,
) -> Pair:
    """Take one step of `pairnn.nn.GRU`, and return the next state.

    Args:
        input, hx: This step's input, and the state before it or `None` for zero.
        w_ih, w_hh: The weights of the input and of the state. The rows of r, u and n are stacked.
        b_ih, b_hh: Their biases.

    Shape:
        `input` is `(N, input_size, 2)`, and `hx` and the result are `(N, hidden_size, 2)`. N may be
        absent. `w_ih` is `(3 hidden_size, input_size, 2)`.

    Examples:
        >>> weights = pnn.GRUCell(3, 5).parameters()
        >>> pnn.functional.gru_cell(pairnn.randn(4, 3), None, *weights).shape
        torch.Size([4, 5, 2])
    """
    state = None if hx is None else (hx,)
    return _step("gru_cell", GRU, input, state, Weights(w_ih, w_hh, b_ih, b_hh))[0]


@operation
def lstm_cell(
    input: Pair,
    hx: tuple[Pair, Pair] | None,
    w_ih: Pair,
    w_hh: Pair,
    b_ih: Pair | None = None,
    b_hh: Pair | None = None,
) -> tuple[Pair, Pair]:
    """Take one step of `pairnn.nn.LSTM`, and return the next `(h, c)`.

    Args:
        input, hx: This step's input, and the `(h, c)` before it or `None` for zeros.
        w_ih, w_hh: The weights of the input and of h. The rows of i, f, g and o are stacked.
        b_ih, b_hh: Their biases.

    Shape:
        `input` is `(N, input_size, 2)`, and h and c are `(N, hidden_size, 2)`. N may be absent.
        `w_ih` is `(4 hidden_size, input_size, 2)`.

    Examples:
        >>> weights = pnn.LSTMCell(3, 5).parameters()
        >>> h, c = pnn.functional.lstm_cell(pairnn.randn(4, 3), None, *weights)
        >>> c.shape
        torch.Size([4, 5, 2])
    """
    h, c = _step("lstm_cell", LSTM, input, hx, Weights(w_ih, w_hh, b_ih, b_hh))
    return h, c


@operation
def rnn_cell(
    input: Pair,
    hx: Pair | None,
    w_ih: Pair,
    w_hh: Pair,
    b_ih: Pair | None = None,
    b_hh: Pair | None = None,
    *,
    nonlinearity: str = "tanh",
    modrelu_bias: RealTensor | None = None,
) -> Pair:
    """Take one step of a plain RNN, and return the next state f(w_ih x + b_ih + w_hh h + b_hh).

    Args:
        input, hx: This step's input x, and the state h before it or `None` for zero.
        w_ih, w_hh, b_ih, b_hh: The weights and the biases.
        nonlinearity: f is `"tanh"` or `"relu"` of each part, or `"modrelu"`.
        modrelu_bias: The real bias that `"modrelu"` needs, `(hidden_size,)`.

    Shape:
        `input` is `(N, input_size, 2)`, and `hx` and the result are `(N, hidden_size, 2)`. N may be
        absent. `w_ih` is `(hidden_size, input_size, 2)`.

    Examples:
        >>> one, x = pairnn.ones(1, 1), torch.tensor([[1.0, -1.0]])
        >>> pnn.functional.rnn_cell(x, x, one, one, nonlinearity="relu")
        tensor([[2., 0.]])
    """
    kind = plain_kind("rnn_cell", nonlinearity, modrelu_bias)
    check_shape("rnn_cell", "modrelu_bias", modrelu_bias, w_ih.shape[:1])
    state = None if hx is None else (hx,)
    return _step("rnn_cell", kind, input, state, Weights(w_ih, w_hh, b_ih, b_hh))[0]
