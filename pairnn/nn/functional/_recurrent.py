"""Recurrences over whole sequences: layers, directions and packed batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.checks import (
    autocast_enabled,
    check_counts,
    check_range,
    check_rank,
    check_same_dtype,
    check_shape,
    check_size,
)
from ..._core.layout import block_weight
from ..._core.operation import operation
from ..._core.paths import is_eager
from ..._core.private import in_selective_checkpoint
from ..._core.types import Pair, RealTensor
from ..._kernels import recurrent as faster
from ._dropout import dropout as drop
from ._recurrent_cells import GRU, LSTM, Kind, State, Weights, plain_kind, run_steps, runs_compiled


def _real_rows(kind: Kind, rows: RealTensor) -> RealTensor:
    """In a block weight or flat bias, give both parts of each gate the row for Re z + Im z."""
    if not kind.gated:
        return rows
    blocks = rows.unflatten(0, (kind.blocks, -1, 2))
    summed = blocks + blocks.flip(2)
    return torch.cat((summed[:2], blocks[2:3], summed[3:])).flatten(0, 2)


def _fused(kind: Kind, x: Pair, state: State, w: Weights, reverse: bool) -> tuple[Pair, State]:
    """The fast path: this is a real recurrence of twice the width, with its gates tied in twos."""
    params = [_real_rows(kind, block_weight(weight)) for weight in (w.weight_ih, w.weight_hh)]
    params += [_real_rows(kind, b.flatten()) for b in (w.bias_ih, w.bias_hh) if b is not None]
    hx = [s.flatten(-2).unsqueeze(0) for s in state]
    kernel: Any = kind.kernel
    output, *final = kernel(
        (x.flip(0) if reverse else x).flatten(-2),
        hx if kind is LSTM else hx[0],
        params,
        has_biases=len(params) == 4,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    output = (output.flip(0) if reverse else output).unflatten(-1, (-1, 2))
    return output, tuple([s[0].unflatten(-1, (-1, 2)) for s in final])


def _can_fuse(kind: Kind, x: Pair, state: State, w: Weights) -> bool:
    # cuDNN has no second derivative, and oneDNN no projection. One step does not repay the weights.
    # torch's recurrences overwrite products that selective checkpointing has kept.
    return (
        kind.kernel is not None
        and is_eager(x, *state, *w)
        and x.is_cpu
        and x.dtype in (torch.float32, torch.float64)
        and not autocast_enabled(x)
        and not in_selective_checkpoint()
        and not faster.usable(x)
        and not runs_compiled(kind, x, state, w)
        and w.weight_hr is None
        and x.shape[0] > 1
        and x.numel() > 0
    )


def _group(
    op: str, kind: Kind, params: Sequence[Pair], has_biases: bool, count: int
) -> list[Weights]:
    """torch's flat list of parameters as one `Weights` for each layer and direction."""
    names = list(Weights._fields[: 4 if has_biases else 2])
    if kind is LSTM and len(params) > count * len(names):
        names.append("weight_hr")
    size = len(names)
    if len(params) != count * size:
        raise ValueError(
            f"{op}: `params` must hold {', '.join(names)} for each layer and direction, "
            f"{count * size} tensors in all, but holds {len(params)}."
        )
    groups = [params[start : start + size] for start in range(0, len(params), size)]
    return [Weights(**dict(zip(names, group, strict=True))) for group in groups]


def _run(
    op: str,
    kind_of: Callable[[int], Kind],
    input: Pair,
    hx: Sequence[Pair] | None,
    params: Sequence[Pair],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    sizes: Tensor | None,
) -> tuple[Pair, State]:
    """`kind_of` takes the number of a layer and direction. Its results differ only by a bias."""
    check_counts(op, num_layers=num_layers)
    kind = kind_of(0)
    check_range(op, "dropout", dropout, 0, 1)
    check_rank(op, input, (2, 3) if sizes is None else (2,))
    directions = 2 if bidirectional else 1
    weights = _group(op, kind, params, has_biases, num_layers * directions)
    check_rank(op, params[0], (2,), "weight_ih")
    check_size(op, input, -1, params[0].shape[1], "features")
    check_same_dtype(op, input=input, weight_ih=params[0])
    widths = kind.check_weights(op, weights[0], input.shape[-2])

    unbatched = sizes is None and input.ndim == 3
    swapped = batch_first and input.ndim == 4
    x = input.transpose(0, 1) if swapped else input
    check_counts(op, **{"the sequence's length": len(x)})
    batch = x.shape[1:-2] if sizes is None else (int(sizes[0]),)
    state = kind.initial(op, hx, input, [(len(weights), *batch, width, 2) for width in widths])
    if unbatched:
        x, state = x.unsqueeze(1), tuple([s.unsqueeze(1) for s in state])

    finals = []
    for layer in range(num_layers):
        x = drop(x, dropout, train and layer > 0)
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            kind, w, start = kind_of(index), weights[index], tuple([s[index] for s in state])
            kind.check_weights(op, w, x.shape[-2])
            if sizes is None and _can_fuse(kind, x, start, w):
                output, final = _fused(kind, x, start, w, reverse=direction == 1)
            else:
                output, final = run_steps(kind, x, sizes, start, w, reverse=direction == 1)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, dim=-2) if bidirectional else outputs[0]
    state = tuple([torch.stack(each) for each in zip(*finals, strict=True)])
    if unbatched:
        return x.squeeze(1), tuple([s.squeeze(1) for s in state])
    return x.transpose(0, 1) if swapped else x, state


@operation
def gru(
    input: Pair,
    hx: Pair | None,
    params: Sequence[Pair],
    has_biases: bool = True,
    num_layers: int = 1,
    dropout: float = 0.0,
    train: bool = False,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    batch_sizes: Tensor | None = None,
) -> tuple[Pair, Pair]:
    """Run `pairnn.nn.GRU` over a sequence, and return `(output, h_n)`.

    Args:
        input, hx: The sequence, and the state before it or `None` for zero.
        params: The weights and biases, in the order of the layer's `parameters()`.
        has_biases: Whether `params` holds biases.
        num_layers, dropout, bidirectional, batch_first: As for the layer.
        train: Whether dropout is applied.
        batch_sizes: With these, `input` and the output are the data of a `PackedSequence`.

    Shape:
        As for `pairnn.nn.GRU`.

    Examples:
        >>> params = list(pnn.GRU(3, 5).parameters())
        >>> output, h = pnn.functional.gru(pairnn.randn(10, 4, 3), None, params)
        >>> output.shape
        torch.Size([10, 4, 5, 2])
    """
    options = (has_biases, num_layers, dropout, train, bidirectional, batch_first, batch_sizes)
    state = None if hx is None else (hx,)
    output, (h,) = _run("gru", lambda _: GRU, input, state, params, *options)
    return output, h


@operation
def lstm(
    input: Pair,
    hx: tuple[Pair, Pair] | None,
    params: Sequence[Pair],
    has_biases: bool = True,
    num_layers: int = 1,
    dropout: float = 0.0,
    train: bool = False,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    batch_sizes: Tensor | None = None,
) -> tuple[Pair, Pair, Pair]:
    """Run `pairnn.nn.LSTM` over a sequence, and return `(output, h_n, c_n)`.

    The other arguments are those of `gru`.

    Args:
        hx: The `(h, c)` before the sequence, or `None` for zeros.

    Shape:
        As for `pairnn.nn.LSTM`.

    Examples:
        >>> params = list(pnn.LSTM(3, 5).parameters())
        >>> output, h, c = pnn.functional.lstm(pairnn.randn(10, 4, 3), None, params)
        >>> c.shape
        torch.Size([1, 4, 5, 2])
    """
    options = (has_biases, num_layers, dropout, train, bidirectional, batch_first, batch_sizes)
    output, (h, c) = _run("lstm", lambda _: LSTM, input, hx, params, *options)
    return output, h, c


@operation
def rnn(
    input: Pair,
    hx: Pair | None,
    params: Sequence[Pair],
    has_biases: bool = True,
    num_layers: int = 1,
    dropout: float = 0.0,
    train: bool = False,
    bidirectional: bool = False,
    batch_first: bool = False,
    *,
    batch_sizes: Tensor | None = None,
    nonlinearity: str = "tanh",
    modrelu_bias: RealTensor | None = None,
) -> tuple[Pair, Pair]:
    """Run `rnn_cell` over a sequence, and return `(output, h_n)`.

    The other arguments are those of `gru`.

    Args:
        nonlinearity: `"tanh"` or `"relu"` of each part, or `"modrelu"`.
        modrelu_bias: The real bias that `"modrelu"` needs, with a row for each layer and
            direction: `(directions x num_layers, hidden_size)`.

    Shape:
        As for `pairnn.nn.GRU`.

    Examples:
        >>> params = list(pnn.RNN(3, 5).parameters())
        >>> output, h = pnn.functional.rnn(pairnn.randn(10, 4, 3), None, params)
        >>> output.shape
        torch.Size([10, 4, 5, 2])
    """
    if params:
        rows = num_layers * (2 if bidirectional else 1)
        check_shape("rnn", "modrelu_bias", modrelu_bias, (rows, params[0].shape[0]))

    def kind_of(index: int) -> Kind:
        bias = None if modrelu_bias is None else modrelu_bias[index]
        return plain_kind("rnn", nonlinearity, bias)

    options = (has_biases, num_layers, dropout, train, bidirectional, batch_first, batch_sizes)
    output, (h,) = _run("rnn", kind_of, input, None if hx is None else (hx,), params, *options)
    return output, h
