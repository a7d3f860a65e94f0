"""What half precision and autocast must not round: signal processing, and carried state."""

import copy

import pytest
import torch

import pairnn
import pairnn.nn as pnn
from pairnn._core.trees import leaves
from pairnn.testing import table
from pairnn.testing._case import Case


def error(actual, expected):
    return (actual.double() - expected).norm() / expected.norm()


@pytest.mark.parametrize("backend", ["auto", "formula"])
def test_autocast_changes_only_attention_and_the_layers_that_declare_a_product(backend):
    changed = []
    for record in table().values():
        if record.matrix_product or torch.float32 not in record.dtypes:
            continue
        case, results = Case(record, record.samples[0], torch.device("cpu"), torch.float32), []
        for enabled in (False, True):
            torch.manual_seed(0)
            with pairnn.backend(backend), torch.autocast("cpu", torch.bfloat16, enabled):
                results.append(case())
        for exact, cast in zip(*results, strict=True):
            if exact.dtype != cast.dtype or not torch.allclose(exact, cast, 1e-4, 1e-5):
                changed.append(record.name)
    assert changed == ["nn.functional.scaled_dot_product_attention"]


def test_a_product_under_autocast_takes_the_wider_of_two_dtypes():
    z = torch.randn(4, 100, dtype=torch.complex64)
    half = pairnn.from_complex(z).bfloat16()
    expected = pairnn.from_complex(pairnn.to_complex(half.float()) @ z.mH).double()
    with torch.autocast("cpu", torch.bfloat16):
        assert error(pairnn.matmul(half, pairnn.from_complex(z.mH)), expected) < 1e-5


def slow(kind):
    """A layer whose state takes about a thousand steps to settle, in steps too small for 8 bits."""
    options = {"dt_min": 1e-3, "dt_max": 1e-3} if kind in (pnn.S4D, pnn.SelectiveSSM) else {}
    layer = kind(1, 1, *[0.999] * 2 * (kind is pnn.LRU), **options).requires_grad_(False)
    for name, weight in layer.named_parameters():
        if name.startswith(("weight_hh", "bias", "step_up", "frequency")):
            weight.zero_()
        elif name.startswith(("weight_ih", "B", "C")):
            weight.fill_(0.25)
        elif name in ("log_frequency", "phase", "phase_l0"):
            weight.fill_(-20 if kind is pnn.LRU else 0)
        if name.startswith("bias_ih"):  # the gates that forget and that admit
            weight[1, 0], weight[0, 0] = 7, -7
    return layer.bfloat16()


LAYERS = pnn.S4D, pnn.SelectiveSSM, pnn.LRU, pnn.GRU, pnn.LSTM, pnn.UnitaryRNN


@pytest.mark.parametrize("kind", [*LAYERS, pnn.GRUCell, pnn.LSTMCell, pnn.UnitaryRNNCell])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_slow_state_keeps_moving_from_call_to_call(kind, autocast):
    layer, x = slow(kind), pairnn.ones(1, 1, dtype=torch.bfloat16)
    exact = copy.deepcopy(layer).double()

    def run(layer, x, state, steps):
        for _ in range(steps):
            state = layer(x, state)[1] if kind in LAYERS else layer(x, state)
        return state

    start = run(exact, x.double().expand(400, 1, 2), None, 1) if kind in LAYERS else None
    start = run(exact, x.double(), None, 400) if start is None else start
    rounded = tuple(s.float() for s in start) if isinstance(start, tuple) else start.float()
    with torch.autocast("cpu", torch.bfloat16, autocast):
        end = leaves(run(layer.float() if autocast else layer, x, rounded, 20))
    before, expected = leaves(start)[-1], leaves(run(exact, x.double(), start, 20))[-1]
    assert {s.dtype for s in end} == {torch.float32}
    assert error(end[-1] - before, expected - before) < 0.05


def test_a_scan_in_pieces_carries_float32():
    decay, x = pairnn.full((), 1 - 2**-8, dtype=torch.bfloat16), pairnn.ones(1).bfloat16()
    state = None
    for _ in range(400):
        state = pnn.functional.linear_scan(decay, x, initial=state)[-1]
    assert state[0].item() == pytest.approx(256 * (1 - (1 - 2**-8) ** 400), rel=1e-4)
