"""Records of the recurrent layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pairnn import nn as pnn

from .._record import Record
from .._samples import BATCH, built, pair, real, sample
from ._common import native, on_parts, seeded


def _gate(z: Tensor) -> Tensor:
    return 1 / (1 + torch.exp(-z.real - z.imag))


def _affine(m: Any, name: str, z: Tensor) -> Tensor:
    weight, bias = getattr(m, f"weight_{name}"), getattr(m, f"bias_{name}", None)
    return nn.functional.linear(z, native(weight), native(bias))


def _gru_step(m: Any, x: Tensor, h: Any = None, suffix: str = "") -> Tensor:
    h = x.new_zeros(*x.shape[:-1], m.hidden_size) if h is None else h
    xr, xz, xn = _affine(m, f"ih{suffix}", x).chunk(3, -1)
    hr, hz, hn = _affine(m, f"hh{suffix}", h).chunk(3, -1)
    r, z = _gate(xr + hr), _gate(xz + hz)
    return (1 - z) * on_parts(torch.tanh, xn + r * hn) + z * h


def _lstm_step(m: Any, x: Tensor, hx: Any = None, suffix: str = "") -> tuple[Tensor, Tensor]:
    projection = getattr(m, "proj_size", 0)
    widths = (projection or m.hidden_size, m.hidden_size)
    h, c = hx or [x.new_zeros(*x.shape[:-1], width) for width in widths]
    i, f, g, o = (_affine(m, f"ih{suffix}", x) + _affine(m, f"hh{suffix}", h)).chunk(4, -1)
    c = _gate(f) * c + _gate(i) * on_parts(torch.tanh, g)
    h = _gate(o) * on_parts(torch.tanh, c)
    return _affine(m, f"hr{suffix}", h) if projection else h, c


def _rnn_step(m: Any, x: Tensor, h: Any = None, suffix: str = "") -> Tensor:
    h = x.new_zeros(*x.shape[:-1], m.hidden_size) if h is None else h
    total = _affine(m, f"ih{suffix}", x) + _affine(m, f"hh{suffix}", h)
    return on_parts(getattr(torch, m.nonlinearity), total)


def _cayley(generator: Tensor, phase: Tensor) -> Tensor:
    skew = (generator - generator.mT + 1j * (generator + generator.mT)) / 2
    one = torch.eye(phase.shape[-1], dtype=skew.dtype)
    return torch.linalg.inv(one + skew) @ (one - skew) @ torch.diag_embed(torch.exp(1j * phase))


def _unitary_step(m: Any, x: Tensor, h: Any = None, suffix: str = "") -> Tensor:
    h = x.new_zeros(*x.shape[:-1], m.hidden_size) if h is None else h
    w = _cayley(getattr(m, f"generator{suffix}"), getattr(m, f"phase{suffix}"))
    z = _affine(m, f"ih{suffix}", x) + h @ w.T
    return (z.abs() + getattr(m, f"modrelu_bias{suffix}")).relu() * z.sgn() if m.bias else z


def _unrolled(step: Callable[..., Any]) -> Callable[..., Any]:
    is_lstm = step is _lstm_step

    def run(m: Any, x: Tensor, hx: Any = None) -> Any:
        time = -2 if m.batch_first else 0
        x = x.movedim(time, 0)
        finals: list[Any] = []
        for layer in range(m.num_layers):
            directions = []
            for suffix in ("", "_reverse")[: 1 + m.bidirectional]:
                n = len(finals)
                state = None if hx is None else (hx[0][n], hx[1][n]) if is_lstm else hx[n]
                outputs = {}
                for t in sorted(range(len(x)), reverse=bool(suffix)):
                    state = step(m, x[t], state, f"_l{layer}{suffix}")
                    outputs[t] = state[0] if is_lstm else state
                directions.append(torch.stack([outputs[t] for t in range(len(x))]))
                finals.append(state if is_lstm else (state,))
            x = torch.cat(directions, -1)
        return x.movedim(0, time), [torch.stack(each) for each in zip(*finals, strict=True)]

    return run


def _product_rule(m: Any, z: Tensor) -> Tensor:
    return on_parts(m.real, z) + 1j * on_parts(m.imag, z)


def _record(
    module: type, reference: Callable[..., Any], functional: str, *samples: Any, **more: Any
) -> Record:
    return Record(
        f"nn.{module.__name__}",
        module,
        reference,
        samples,
        covers=(f"nn.functional.{functional}",),
        matrix_product=True,
        returns_state=True,
        **more,
    )


def _network() -> nn.Module:
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 5))


RECORDS = [
    _record(
        pnn.GRUCell,
        _gru_step,
        "gru_cell",
        built(3, 5)(pair(BATCH, 3), pair(BATCH, 5)),
        built(2, 2, bias=False)(pair(2)),
    ),
    _record(
        pnn.LSTMCell,
        _lstm_step,
        "lstm_cell",
        built(3, 5)(pair(BATCH, 3), (pair(BATCH, 5), pair(BATCH, 5))),
        built(2, 2, bias=False)(pair(2)),
    ),
    _record(
        pnn.GRU,
        _unrolled(_gru_step),
        "gru",
        built(3, 5, bidirectional=True)(pair(2, BATCH, 3), pair(2, BATCH, 5)),
        built(2, 2, 2, False, True, 0.5, True)(pair(BATCH, 4, 2)).eval(),
        built(3, 2, 2, batch_first=True)(pair(1, 3), pair(2, 2)),
    ),
    _record(
        pnn.LSTM,
        _unrolled(_lstm_step),
        "lstm",
        built(3, 5, bidirectional=True)(pair(2, BATCH, 3), (pair(2, BATCH, 5), pair(2, BATCH, 5))),
        built(2, 2, 2, False, True, 0.5)(pair(BATCH, 4, 2)).eval(),
        built(3, 5, 2, bidirectional=True, proj_size=2)(pair(2, 3), (pair(4, 2), pair(4, 5))),
    ),
    _record(
        pnn.RNNCell,
        _rnn_step,
        "rnn_cell",
        built(3, 5)(pair(BATCH, 3), pair(BATCH, 5)),
        built(2, 2, False, "relu")(pair(2)),
    ),
    _record(
        pnn.RNN,
        _unrolled(_rnn_step),
        "rnn",
        built(3, 5, bidirectional=True)(pair(2, BATCH, 3), pair(2, BATCH, 5)),
        built(2, 2, 2, "relu", False, True, 0.5)(pair(BATCH, 4, 2)).eval(),
    ),
    _record(
        pnn.UnitaryRNNCell,
        _unitary_step,
        "rnn_cell",
        built(3, 4)(pair(BATCH, 3), pair(BATCH, 4)),
        built(2, 2, bias=False)(pair(2)),
        symmetry="equivariant",
    ),
    _record(
        pnn.UnitaryRNN,
        _unrolled(_unitary_step),
        "rnn",
        built(2, 3, bidirectional=True)(pair(2, BATCH, 2), pair(2, BATCH, 3)),
        built(2, 2, 2, False, True, 0.5)(pair(BATCH, 4, 2)).eval(),
        symmetry="equivariant",
    ),
    Record(
        "nn.functional.cayley",
        pnn.functional.cayley,
        _cayley,
        [sample(real(BATCH, 3, 3), real(BATCH, 3)), sample(real(1, 1), real(1))],
    ),
    Record(
        "nn.ProductRule",
        pnn.ProductRule,
        _product_rule,
        [built(seeded(_network), seeded(_network))(pair(BATCH, 4, 2))],
        matrix_product=True,
    ),
]
