"""The gates of a GRU or an LSTM: all of a step but its matrix products.

`x` and `h` are those products, of the input and of the hidden state, `(N, blocks * width, 2)`. The
carry is the state that a step blends into: a GRU's h or an LSTM's c, `(N, width, 2)`. A backward
kernel computes the gates again, which is cheaper than to store them.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from .launching import launch

BLOCK = 128


@triton.jit
def _units(count, width, BLOCKS: tl.constexpr, BLOCK: tl.constexpr):
    """Where this program's units lie in a state, and in a product's first block; which exist."""
    unit = (tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))[:, None]
    part = tl.arange(0, 2)[None, :]
    first = unit // width * width * BLOCKS + unit % width
    return 2 * unit + part, 2 * first + part, unit < count


@triton.jit
def _read(place, inside):
    return tl.load(place, inside, 0.0).to(tl.float32)


@triton.jit
def _sum(x, h, at, inside):
    return _read(x + at, inside) + _read(h + at, inside)


@triton.jit
def _tanh(x):
    """Near zero, where 1 - e cancels, its series keeps a faint signal's digits."""
    e, s = tl.exp(-2 * tl.abs(x)), x * x
    far = tl.where(x < 0, e - 1, 1 - e) / (1 + e)
    near = x * (1 + s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835)))))
    return tl.where(s < 1 / 16, near, far)


@triton.jit
def _gate(z):
    return 1 / (1 + tl.exp(-tl.sum(z, 1)[:, None]))


@triton.jit
def _gate_backward(gate, d_gate):
    """Both parts get the same gradient, as both are scaled by the same gate."""
    return tl.broadcast_to(tl.sum(d_gate, 1)[:, None] * gate * (1 - gate), d_gate.shape)


@triton.jit
def _gru_gates(x, h, at, step, inside):
    r, z = _gate(_sum(x, h, at, inside)), _gate(_sum(x, h, at + step, inside))
    recalled = _read(h + at + 2 * step, inside)
    return r, z, recalled, _tanh(_read(x + at + 2 * step, inside) + r * recalled)


@triton.jit
def _gru(x, h, carry, output, new_carry, count, width, BLOCK: tl.constexpr):
    unit, at, inside = _units(count, width, 3, BLOCK)
    _, z, _, new = _gru_gates(x, h, at, 2 * width, inside)
    state = new + z * (_read(carry + unit, inside) - new)
    tl.store(output + unit, state, inside)
    tl.store(new_carry + unit, state, inside)


@triton.jit
def _gru_backward(
    x, h, carry, d_output, d_new_carry, d_carry, d_x, d_h, count, width, BLOCK: tl.constexpr
):
    unit, at, inside = _units(count, width, 3, BLOCK)
    step = 2 * width
    r, z, recalled, new = _gru_gates(x, h, at, step, inside)
    d_state = _sum(d_output, d_new_carry, unit, inside)
    d_new = d_state * (1 - z) * (1 - new * new)
    d_r = _gate_backward(r, d_new * recalled)
    d_z = _gate_backward(z, d_state * (_read(carry + unit, inside) - new))
    tl.store(d_carry + unit, d_state * z, inside)
    tl.store(d_x + at, d_r, inside)
    tl.store(d_h + at, d_r, inside)
    tl.store(d_x + at + step, d_z, inside)
    tl.store(d_h + at + step, d_z, inside)
    tl.store(d_x + at + 2 * step, d_new, inside)
    tl.store(d_h + at + 2 * step, d_new * r, inside)


@triton.jit
def _lstm_gates(x, h, at, step, inside):
    i, f = _gate(_sum(x, h, at, inside)), _gate(_sum(x, h, at + step, inside))
    return i, f, _tanh(_sum(x, h, at + 2 * step, inside)), _gate(_sum(x, h, at + 3 * step, inside))


@triton.jit
def _lstm(x, h, carry, output, new_carry, count, width, BLOCK: tl.constexpr):
    unit, at, inside = _units(count, width, 4, BLOCK)
    i, f, g, o = _lstm_gates(x, h, at, 2 * width, inside)
    c = f * _read(carry + unit, inside) + i * g
    tl.store(output + unit, o * _tanh(c), inside)
    tl.store(new_carry + unit, c, inside)


@triton.jit
def _lstm_backward(
    x, h, carry, d_output, d_new_carry, d_carry, d_sum, count, width, BLOCK: tl.constexpr
):
    unit, at, inside = _units(count, width, 4, BLOCK)
    step = 2 * width
    i, f, g, o = _lstm_gates(x, h, at, step, inside)
    before, d_y = _read(carry + unit, inside), _read(d_output + unit, inside)
    squashed = _tanh(f * before + i * g)
    d_c = _read(d_new_carry + unit, inside) + d_y * o * (1 - squashed * squashed)
    tl.store(d_carry + unit, d_c * f, inside)
    tl.store(d_sum + at, _gate_backward(i, d_c * g), inside)
    tl.store(d_sum + at + step, _gate_backward(f, d_c * before), inside)
    tl.store(d_sum + at + 2 * step, d_c * i * (1 - g * g), inside)
    tl.store(d_sum + at + 3 * step, _gate_backward(o, d_y * squashed), inside)


def run(lstm: bool, backward: bool, given: list[Tensor], results: list[Tensor]) -> None:
    """Start a kernel on its tensors, in its own order. Each is `(N, real features)`."""
    kernel = ((_gru, _gru_backward), (_lstm, _lstm_backward))[lstm][backward]
    count, width = given[2].numel() // 2, given[2].shape[1] // 2
    x, *others = [tensor.contiguous() for tensor in given]
    launch(kernel, triton.cdiv(count, BLOCK), x, *others, *results, count, width, BLOCK=BLOCK)
