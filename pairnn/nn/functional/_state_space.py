"""Diagonal state-space models. Each is h' = a h + B x and y = C h + D x, run by `linear_scan`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.checks import (
    check_counts,
    check_pair,
    check_rank,
    check_real,
    check_same_dtype,
    check_shape,
)
from ..._core.layout import join, move_axis, parts, split_axis
from ..._core.operation import operation
from ..._core.paths import is_compile, is_eager
from ..._core.precision import check_state_dtype, widen, working_dtype
from ..._core.types import Pair, PairOrReal, RealTensor
from ..._kernels.blocks import product_dtype
from ..._kernels.scan import selective_scan
from ..._tensor.boundary import from_real
from ..._tensor.elementary import exp
from ..._tensor.masking import known_finite, nan_where, set_aside
from ._linear import linear
from ._on_views import on_views
from ._scan import linear_scan

CHUNK = 32
"""How many steps of `s4d` make one step of its scan."""


class _Layout:
    """Checks a call, and carries its tensors to the order (time, batch, ...) and back."""

    def __init__(self, op: str, input: Tensor, batch_first: bool, pair_input: bool) -> None:
        if pair_input and isinstance(input, Tensor) and input.shape[-1:] != (2,):
            raise ValueError(
                f"{op}: `input` must be a pair tensor (last axis of size 2), but has shape "
                f"{tuple(input.shape)}. If it holds real values, set `pair_input=False`, or "
                "convert it with pairnn.from_real."
            )
        (check_pair if pair_input else check_real)(op, "input", input)
        self.op, self.input, self.pair_input = op, input, pair_input
        self.shape = tuple(input.shape[: input.ndim - pair_input])
        if len(self.shape) not in (2, 3):
            raise ValueError(
                f"{op}: `input` must have the axes (length, batch, features), of which the batch "
                f"is optional, but has logical shape {self.shape}. `pair_input` is {pair_input}: "
                "set it to True for pair tensors, and to False for real ones."
            )
        self.batched = len(self.shape) == 3
        self.swapped = self.batched and batch_first

    def start(self, hx: Pair | None, skip: Tensor, *state: int) -> tuple[Tensor, Pair]:
        """The input and the state in the working order. `skip` has one value for each feature."""
        if self.shape[-1:] != skip.shape[:1]:
            raise ValueError(
                f"{self.op}: `input` must have {len(skip)} features at dim -1, but has logical "
                f"shape {self.shape}. If it holds real values, set `pair_input=False`."
            )
        check_shape(self.op, "D", skip, self.shape[-1:])
        check_same_dtype(self.op, input=self.input, D=skip)
        check_state_dtype(self.op, self.input, hx)
        x = self.input if self.batched else self.input.unsqueeze(1)
        x = x.transpose(0, 1) if self.swapped else x
        check_counts(self.op, **{"the sequence's length": x.shape[0]})
        batch = x.shape[1:2] if self.batched else ()
        check_shape(self.op, "hx", hx, (1, *batch, *state, 2))
        if hx is None:
            return x, skip.new_zeros(x.shape[1], *state, 2)
        return x, hx[0] if self.batched else hx

    def finish(self, y: Tensor, h: Pair, skip: RealTensor) -> tuple[Tensor, Pair]:
        """y + D x and the last state, in float32 at least, laid out as the caller's."""
        y = y.transpose(0, 1) if self.swapped else y
        y = y if self.batched else y.squeeze(1)
        gain = join(skip, skip) if self.pair_input else skip
        h = h.to(working_dtype(skip), copy=True)  # a view would keep every earlier state alive
        return (gain * self.input + y).to(self.input.dtype), h[None] if self.batched else h


def _project(x: Tensor, weight: Pair, pair_input: bool = True, pair_output: bool = True) -> Tensor:
    """W x or its real part, for a real or complex x, as one real product of the least size.

    `weight` is `(*, out, in, 2)`, and its leading axes are a batch as in `matmul`.
    """
    if pair_input and pair_output and weight.ndim == 3:
        return linear(x, weight)
    re, im = parts(weight)
    if pair_input:
        x, re, im = x.flatten(-2), join(re, -im).flatten(-2), join(im, re).flatten(-2)
    if not pair_output:
        return x @ re.transpose(-1, -2)
    y = x @ torch.stack((re, im), dim=-2).flatten(-3, -2).transpose(-1, -2)
    return split_axis(y, -1, (weight.shape[-3], 2))


@operation
def lru(
    input: PairOrReal,
    hx: Pair | None,
    log_decay: Pair,
    B: Pair,
    C: Pair,
    D: RealTensor,
    batch_first: bool = False,
    *,
    pair_input: bool = True,
) -> tuple[PairOrReal, Pair]:
    """Run a linear recurrent unit: h' = exp(log_decay) h + B x, and y = C h' + D x.

    Args:
        input, hx: The sequence x, and the state before it or `None` for zero.
        log_decay: The logarithm of each state's factor, `(state_size, 2)`.
        B, C: The matrices `(state_size, features, 2)` and `(features, state_size, 2)`.
        D: The real gain from each feature straight to the output, `(features,)`.
        batch_first, pair_input: As for `pairnn.nn.LRU`.

    Shape:
        As for `pairnn.nn.LRU`. The result is `(output, h)`.

    Examples:
        >>> one, zero = pairnn.ones(1, 1), pairnn.zeros(1)  # with a factor of 1, a running sum
        >>> y, h = pnn.functional.lru(pairnn.ones(3, 1), None, zero, one, one, torch.zeros(1))
        >>> pairnn.real(y).flatten()
        tensor([1., 2., 3.])
    """
    layout, size = _Layout("lru", input, batch_first, pair_input), log_decay.shape[0]
    x, h = layout.start(hx, D, size)
    check_shape("lru", "log_decay", log_decay, (size, 2))
    check_shape("lru", "B", B, (size, D.shape[0], 2))
    check_shape("lru", "C", C, (D.shape[0], size, 2))
    time = int(layout.swapped)  # in the caller's order, nothing has to be copied
    added = _project(x.transpose(0, time), B, pair_input)
    states = linear_scan(exp(widen(log_decay)), added, time, h)
    y = _project(states.to(C.dtype), C, pair_output=pair_input)
    return layout.finish(y.transpose(0, time), states.select(time, -1), D)


@on_views
def _zero_order_hold(A: Pair, step: RealTensor) -> tuple[Pair, Pair]:
    """The a and B of h' = a h + B x, if x is constant from one sample to the next."""
    return torch.exp(step[:, None] * A), torch.expm1(step[:, None] * A) / A


@on_views
def _over_a_chunk(powers: Pair, B: Pair, C: Pair) -> tuple[Pair, Pair, Pair]:
    """Each feature's matrices from state to outputs, inputs to state, and inputs to outputs.

    `powers` is a^0 to a^steps, `(features, state_size, steps + 1)`.
    """
    response = B[..., None] * powers[..., :-1]
    kernel = (C[..., None] * response).sum(1)
    time = torch.arange(kernel.shape[1], device=kernel.device)
    lag = time[:, None] - time
    readout = (C[..., None] * powers[..., 1:]).transpose(1, 2)
    # Unlike that of indexing, the backward pass of `index_select` adds in one order on a CPU.
    taps = kernel.index_select(1, lag.clamp_min(0).flatten()).reshape(len(kernel), *lag.shape)
    return readout, response.flip(-1), taps * (lag >= 0)


class _CausalGradient(torch.autograd.Function):
    """Passes y on. A NaN in its gradient goes round the product, to that step of x and earlier."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor) -> Tensor:
        return y.view_as(y)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        if known_finite(grad):
            return grad, None
        grad, bad = set_aside(grad)
        return grad, nan_where(bad.flip(-1).cumsum(-1).flip(-1) > 0, grad).expand_as(grad)


def _causal_product(x: Tensor, matrix: Pair, pair_input: bool) -> Tensor:
    """`_project` by a lower triangular matrix, whose zeros must carry no NaN back in time."""
    x = x if pair_input else x.unsqueeze(-1)
    x = x if x.dtype == torch.float64 else x.to(product_dtype(x))  # it may overflow there
    finite, bad = (x, None) if known_finite(x) else set_aside(x)
    y = _project(finite if pair_input else finite.squeeze(-1), matrix, pair_input, pair_input)
    y = y if pair_input else y.unsqueeze(-1)
    if y.requires_grad and (is_eager(y) or is_compile()):
        y = _CausalGradient.apply(y, x)
    if bad is not None:
        y = y + nan_where(bad.long().cumsum(-1) > 0, y)
    return y if pair_input else y.squeeze(-1)


def _s4d_chunks(
    x: Tensor, h: Pair, a: Pair, B: Pair, C: Pair, pair_input: bool
) -> tuple[Tensor, Pair]:
    """Whole chunks of equal length. The scan visits only the states that lie between them."""
    steps = min(CHUNK, x.shape[0])
    # Powers of the rounded a, and not exp(t step A), so that every chunk length has one answer.
    impulse = F.pad(from_real(a.new_ones(*a.shape[:2], 1)), (0, 0, 0, steps))
    powers = linear_scan(a[:, :, None], impulse, 2)
    readout, intake, convolution = [m.to(C.dtype) for m in _over_a_chunk(powers, B, C)]
    grid = x.shape[0] // steps, x.shape[1]
    x = move_axis(split_axis(x, 0, (grid[0], steps)), (3, 1), (0, 3)).flatten(1, 2).contiguous()
    added = split_axis(_project(x, intake, pair_input), 1, grid)
    first = h.transpose(0, 1)
    states = linear_scan(powers[:, None, None, :, -1], added, 1, first)
    before = torch.cat((first[:, None], states[:, :-1]), dim=1).flatten(1, 2).to(C.dtype)
    y = _causal_product(x, convolution, pair_input)
    y = split_axis(y + _project(before, readout, pair_output=pair_input), 1, grid)
    return move_axis(y, (0, 3), (3, 1)).flatten(0, 1), states[:, -1].transpose(0, 1)


@operation
def s4d(
    input: PairOrReal,
    hx: Pair | None,
    A: Pair,
    C: Pair,
    D: RealTensor,
    step: RealTensor,
    batch_first: bool = False,
    *,
    pair_input: bool = True,
) -> tuple[PairOrReal, Pair]:
    """Sample the system dh/dt = A h + x, y = C h + D x, with states of its own for each feature.

    Args:
        input, hx: The sequence x, and the state before it or `None` for zero.
        A, C: Each state's pole, which must not be 0, and its weight in the output. Both are
            `(features, state_size, 2)`.
        D, step: Each feature's gain straight to the output, and its time between samples. Both
            are real, `(features,)`.
        batch_first, pair_input: As for `pairnn.nn.S4D`, which gives the formula.

    Shape:
        As for `pairnn.nn.S4D`. The result is `(output, h)`.

    Examples:
        >>> one = pairnn.ones(1, 1)  # the step response of a pole at -1 is 1 - exp(-t)
        >>> D, step = torch.zeros(1), torch.ones(1)
        >>> y, h = pnn.functional.s4d(pairnn.ones(3, 1), None, -one, one, D, step)
        >>> pairnn.real(y).flatten()
        tensor([0.6321, 0.8647, 0.9502])
    """
    layout = _Layout("s4d", input, batch_first, pair_input)
    check_rank("s4d", A, (2,), "A")
    state = (D.shape[0], A.shape[1])
    x, h = layout.start(hx, D, *state)
    check_shape("s4d", "A", A, (*state, 2))
    check_shape("s4d", "C", C, (*state, 2))
    check_shape("s4d", "step", step, state[:1])
    C = C if pair_input else 2 * C  # each state also stands for its conjugate
    a, B = _zero_order_hold(widen(A), step)
    whole, outputs = max(CHUNK, x.shape[0] - x.shape[0] % CHUNK), []
    for piece in x.split(whole):  # what is left over is one shorter chunk
        y, h = _s4d_chunks(piece, widen(h), a, B, C, pair_input)
        outputs.append(y)
    return layout.finish(torch.cat(outputs) if len(outputs) > 1 else y, h, D)


@on_views
def _selective_scan(
    step: RealTensor, A: Pair, u: Pair, B: Pair, C: Pair, h: Pair
) -> tuple[Pair, Pair]:
    """The outputs and the last state, for u = dt x. States are (time, batch, feature, state)."""
    states = linear_scan(torch.exp(step[..., None] * A), u[..., None] * B[:, :, None], initial=h)
    return (C[:, :, None] * states).sum(-1), states[-1]


@operation
def selective_ssm(
    input: PairOrReal,
    hx: Pair | None,
    A: Pair,
    B: Pair,
    C: Pair,
    D: RealTensor,
    step_down: Pair,
    step_up: RealTensor,
    step_bias: RealTensor,
    batch_first: bool = False,
    *,
    pair_input: bool = True,
) -> tuple[PairOrReal, Pair]:
    """Run a state-space model whose step, input weights and output weights depend on the input.

    Args:
        input, hx: The sequence x, and the state before it or `None` for zero.
        A: Each state's pole, `(features, state_size, 2)`.
        B, C: The matrices that give the states' input and output weights from x, both
            `(state_size, features, 2)`.
        D: The real gain from each feature straight to the output, `(features,)`.
        step_down, step_up, step_bias: The step is softplus(step_up Re(step_down x) + step_bias).
            They are `(rank, features, 2)`, and the real `(features, rank)` and `(features,)`.
        batch_first, pair_input: As for `pairnn.nn.SelectiveSSM`, which gives the formula.

    Shape:
        As for `pairnn.nn.S4D`. The result is `(output, h)`.

    Examples:
        >>> A, B, C = -pairnn.ones(3, 8), pairnn.randn(8, 3), pairnn.randn(8, 3)
        >>> step = pairnn.randn(1, 3), torch.randn(3, 1), torch.zeros(3)
        >>> x, D = pairnn.randn(100, 3), torch.ones(3)
        >>> y, h = pnn.functional.selective_ssm(x, None, A, B, C, D, *step)
        >>> y.shape, h.shape
        (torch.Size([100, 3, 2]), torch.Size([1, 3, 8, 2]))
    """
    op = "selective_ssm"
    layout = _Layout(op, input, batch_first, pair_input)
    check_rank(op, A, (2,), "A")
    features, size, rank = D.shape[0], A.shape[1], step_down.shape[0]
    x, h = layout.start(hx, D, features, size)
    check_shape(op, "A", A, (features, size, 2))
    check_shape(op, "B", B, (size, features, 2))
    check_shape(op, "C", C, (size, features, 2))
    check_shape(op, "step_down", step_down, (rank, features, 2))
    check_shape(op, "step_up", step_up, (features, rank))
    check_shape(op, "step_bias", step_bias, (features,))
    C = C if pair_input else 2 * C  # each state also stands for its conjugate
    chosen = _project(x, torch.cat((B, C, step_down)), pair_input)
    b, c, low = chosen.split([size, size, rank], dim=2)
    step = F.softplus(widen(F.linear(low[..., 0], step_up)) + step_bias)
    u = join(step, step) * x if pair_input else from_real(step * x)
    y, h = selective_scan(_selective_scan, step, *[t.to(step.dtype) for t in (A, u, b, c, h)])
    return layout.finish(y if pair_input else y[..., 0], h, D)
