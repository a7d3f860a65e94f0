"""Block weights and recurrent gates on the Triton back end, against complex128."""

import copy

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import pairnn
from pairnn import nn as pnn
from pairnn._core.trees import leaves
from pairnn._kernels.gpu import launches
from pairnn.testing import applicable_checks, check, table

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("on_triton")]
RECURRENT = ["nn.GRU", "nn.LSTM", "nn.GRUCell", "nn.LSTMCell"]
NAMES = [*RECURRENT, "nn.Linear", *[name for name in table() if name.startswith("nn.Conv")]]
CHECKS = "gradients", "autocast", "strides", "finite_at_zero", "input_untouched", "empty_batch"


@pytest.mark.parametrize("name", NAMES)
def test_the_table(name, device):
    record = table()[name]
    names = [n for n in (*CHECKS, "batched_gradients", "checkpoint") if n not in record.gaps]
    with launches() as started:
        check(record, *[n for n in names if n in applicable_checks(record)], device=device)
    assert {"_expand", "_fold"} <= set(started)
    assert name not in RECURRENT or f"_{name[3:].removesuffix('Cell').lower()}_backward" in started


def assert_as_in_float64(layer, x, run, limit, device, autocast=False):
    """Against the formula, which the table holds to complex128."""

    def results(layer, x):
        with torch.autocast(device.type, torch.float16, autocast and x.dtype == torch.float32):
            outputs = leaves(run(layer, x.requires_grad_()))
        loss = sum((y * torch.arange(y.numel()).view(y.shape).cos().to(y)).sum() for y in outputs)
        learning = [p for p in layer.parameters() if p.requires_grad]
        return [*outputs, *torch.autograd.grad(loss, [x, *learning])]

    with pairnn.backend("formula"):
        expected = results(copy.deepcopy(layer).double(), x.double())
    for ours, exact in zip(results(layer.to(device), x.to(device)), expected, strict=True):
        assert (ours.cpu() - exact).norm() <= limit * exact.norm()


LAYERS = {
    "GRU": lambda **options: pnn.GRU(3, 5, **options),
    "LSTM": lambda **options: pnn.LSTM(3, 5, **options),
    "projected": lambda **options: pnn.LSTM(3, 5, proj_size=2, **options),
}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


@each_layer
@pytest.mark.parametrize("autocast", [False, True])
def test_packed_sequences_in_both_directions(make, autocast, device):
    def run(layer, x):
        output, state = layer(pack_padded_sequence(x, [2, 4, 1, 4], enforce_sorted=False))
        return pad_packed_sequence(output)[0], state

    x, limit = torch.randn(4, 4, 3, 2), 4e-3 if autocast else 1e-5
    assert_as_in_float64(make(bidirectional=True), x, run, limit, device, autocast)


@each_layer
@pytest.mark.parametrize("size", [1e-6, 1e-2, 10.0])
def test_faint_and_loud_signals(make, size, device):
    x = size * torch.randn(3, 2, 3, 2)
    assert_as_in_float64(make(bias=False), x, lambda layer, x: layer(x), 1e-5, device)


@each_layer
def test_a_huge_input_saturates_the_gates(make, device):
    x = (1e30 * torch.randn(2, 2, 3, 2, device=device)).requires_grad_()
    output, _ = make().to(device)(x)
    assert output.isfinite().all()
    assert torch.autograd.grad(output.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize(
    "make", [*LAYERS.values(), lambda: pnn.ConvTranspose1d(2, 3, 2)], ids=[*LAYERS, "transposed"]
)
def test_second_derivatives(make, device):
    def slope(layer, x):
        return torch.autograd.grad(
            leaves(layer(x))[0].pow(3).sum(), [x, *layer.parameters()], create_graph=True
        )

    assert_as_in_float64(make(), torch.randn(3, 2, 3, 2), slope, 1e-5, device)


@pytest.mark.parametrize("frozen", ["weight", "bias"])
@pytest.mark.parametrize("make", [lambda: pnn.Conv1d(2, 3, 2), LAYERS["projected"]])
def test_frozen_parameters(make, frozen, device):
    layer = make()
    for name, p in layer.named_parameters():
        p.requires_grad_(frozen not in name)
    assert_as_in_float64(layer, torch.randn(3, 2, 3, 2), lambda layer, x: layer(x), 1e-5, device)


@each_layer
@pytest.mark.parametrize("length", [1, 3])
def test_results_may_be_changed_in_place(make, length, device):
    def run(layer, x):
        return [y.mul_(2 + k) for k, y in enumerate(leaves(layer(x)))]

    assert_as_in_float64(make(), torch.randn(length, 2, 3, 2), run, 1e-5, device)


@each_layer
def test_half_precision_weights_carry_a_float32_state(make, device):
    def run(layer, x):
        output, state = layer(x[2:], layer(x[:2])[1])
        assert {s.dtype for s in leaves(state)} == {torch.promote_types(x.dtype, torch.float32)}
        return output, state

    assert_as_in_float64(make().half(), torch.randn(3, 2, 3, 2).half(), run, 4e-3, device)
