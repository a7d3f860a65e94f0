"""The faster ways to norms, activations and pools, together with torch's other machinery."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch.utils import checkpoint
from ways import channels_last, each_way

import pairnn
import pairnn.nn as pnn
from pairnn._core import chunks
from pairnn._kernels import batch_norm_composed, library
from pairnn.testing import check, table

LAYERS = {
    "batch norm": lambda: pnn.BatchNorm2d(4),
    "batch norm in eval mode": lambda: pnn.BatchNorm2d(4).eval(),
    "instance norm": lambda: pnn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    "group norm": lambda: pnn.GroupNorm(2, 4),
    "layer norm": lambda: pnn.LayerNorm(6),
    "whitening layer norm": lambda: pnn.LayerNorm(6, mode="whiten"),
    "rms norm": lambda: pnn.RMSNorm(6),
    "modrelu": lambda: pnn.ModReLU(4, -0.5),
    "cardioid": pnn.Cardioid,
    "abs": pnn.Abs,
    "max pool": lambda: pnn.MaxPool2d(2),
    "average pool": lambda: pnn.AvgPool2d(2),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]()


def gradients(layer, run=lambda layer, x: layer(x), backward=torch.autograd.grad):
    torch.manual_seed(1)
    layer, x = copy.deepcopy(layer), channels_last(torch.randn(3, 4, 6, 6, 2)).requires_grad_()
    y = run(layer, x)
    return backward(y, [x, *layer.parameters()], torch.randn(y.shape))


@pytest.mark.parametrize("create_graph", [False, True])
@each_way
def test_a_backward_pass_inside_autocast_keeps_its_precision(layer, create_graph):
    def backward(*arguments):
        with torch.autocast("cpu"):
            return torch.autograd.grad(*arguments, create_graph=create_graph)

    assert_close(gradients(layer, backward=backward), gradients(layer), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("policy", ["MUST_SAVE", "PREFER_RECOMPUTE"])
@each_way
def test_selective_checkpointing(layer, policy):
    def contexts():
        choice = checkpoint.CheckpointPolicy[policy]
        return checkpoint.create_selective_checkpoint_contexts(lambda *_, **__: choice)

    def run(layer, x):
        return checkpoint.checkpoint(layer, x, use_reentrant=False, context_fn=contexts)

    assert_close(gradients(layer, run), gradients(layer), atol=2e-5, rtol=1e-5)


@each_way
def test_the_output_can_be_changed_in_place(layer):
    changed = gradients(layer, lambda layer, x: layer(x).mul_(2))
    assert_close(changed, gradients(layer, lambda layer, x: layer(x) * 2))


def nodes(node):
    return [node, *(n for child, _ in node.next_functions if child for n in nodes(child))]


def test_the_formula_back_end_reaches_only_formulas(layer):
    x = torch.randn(3, 4, 6, 6, 2, requires_grad=True)
    with pairnn.backend("formula"), library.watch() as kernels:
        names = {type(node).__name__ for node in nodes(layer(x).grad_fn)}
    assert not kernels
    # torch's own nodes end in a digit, and a hand-written Function's do not.
    assert {name for name in names if "Complex" in name or not name[-1].isdigit()} == {
        "AccumulateGrad"
    }


@pytest.mark.parametrize("name", ["abs", "nn.ModReLU", "nn.BatchNorm1d", "nn.BatchNorm2d"])
def test_composed_paths_in_pieces(name, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    monkeypatch.setattr(batch_norm_composed, "ROWS", 2)
    with pairnn.backend("composed"):
        check(table()[name], "gradients", "strides", dtype=torch.float32)
