"""One step of a GRU or an LSTM.

Gates are real, sigmoid(Re z + Im z): a complex sigmoid has poles, and a complex gate can amplify.
The sum, rather than Re z alone, lets the imaginary part of every bias learn. tanh acts on each
part. With real weights and input, both are torch's own recurrences.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ..._core.checks import check_pair, check_rank, check_same_dtype, check_shape, check_size
from ..._core.operation import operation
from ..._core.precision import widen
from ..._core.types import Pair
from ._linear import linear

State = tuple[Pair, ...]
"""`(h,)` for a GRU and `(h, c)` for an LSTM."""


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


@dataclass(frozen=True)
class Kind:
    """What tells a GRU from an LSTM."""

    blocks: int
    """The weights stack this many blocks of `hidden_size` rows. Block 2 is the one non-gate."""
    state_names: tuple[str, ...]
    update: Callable[[Pair, Pair, State], State]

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
        if not isinstance(hx, (tuple, list)) or len(hx) != len(shapes):
            raise TypeError(f"{op}: `hx` must be a tuple (h, c) of two pair tensors.")
        for name, x, shape in zip(self.state_names, hx, shapes, strict=True):
            check_pair(op, name, x)
            check_shape(op, name, x, shape)
            check_same_dtype(op, input=input, hx=x)
        return tuple(hx)


GRU = Kind(3, ("hx",), _gru_update)
LSTM = Kind(4, ("hx[0]", "hx[1]"), _lstm_update)


def _step(op: str, kind: Kind, input: Pair, hx: Sequence[Pair] | None, w: Weights) -> State:
    check_rank(op, input, (1, 2))
    check_rank(op, w.weight_ih, (2,), "weight_ih")
    check_size(op, input, -1, w.weight_ih.shape[1], "features")
    check_same_dtype(op, input=input, weight_ih=w.weight_ih)
    widths = kind.check_weights(op, w, input.shape[-2])
    state = kind.initial(op, hx, input, [(*input.shape[:-2], width, 2) for width in widths])
    from_input = widen(linear(input, w.weight_ih, w.bias_ih))
    from_hidden = widen(linear(state[0], w.weight_hh, w.bias_hh))
    return tuple([x.to(input.dtype) for x in kind.update(from_input, from_hidden, state)])


@operation
def gru_cell(
    input: Pair,
    hx: Pair | None,
    w_ih: Pair,
    w_hh: Pair,
    b_ih: Pair | None = None,
    b_hh: Pair | None = None,
) -> Pair:
    """One step of `pairnn.nn.GRUCell`, with the arguments of `torch.gru_cell`.

    `input` is `([N,] input_size, 2)`, and each state `([N,] hidden_size, 2)`.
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
    """One step of `pairnn.nn.LSTMCell`, with the arguments of `torch.lstm_cell`.

    `input` is `([N,] input_size, 2)`, and each state `([N,] hidden_size, 2)`.
    """
    h, c = _step("lstm_cell", LSTM, input, hx, Weights(w_ih, w_hh, b_ih, b_hh))
    return h, c
