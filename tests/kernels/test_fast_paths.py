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
from pairnn._kernels import library
from pairnn._kernels.norm import batch_composed
from pairnn.testing import check, table

LAYERS = {
    "batch norm": lambda: pnn.BatchNorm2d(4),
    "batch norm in eval mode": lambda: pnn.BatchNorm2d(4).eval(),
    "batch norm with crelu": lambda: pnn.BatchNorm2d(4, crelu=True),
    "instance norm": lambda: pnn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    "group norm": lambda: pnn.GroupNorm(2, 4),
    "layer norm": lambda: pnn.LayerNorm(6),
    "whitening layer norm": lambda: pnn.LayerNorm(6, mode="whiten"),
    "rms norm": lambda: pnn.RMSNorm(6),
    "modrelu": lambda: pnn.ModReLU(4, -0.5),
    "cprelu": lambda: pnn.CPReLU(4),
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
    layer.crelu = False  # torch's ReLU needs its output as it was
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


needs_kernels = pytest.mark.skipif(not library.variants, reason="the kernels are not built")


@needs_kernels
def test_each_layer_reaches_a_kernel_in_both_passes(layer):
    with library.watch() as kernels:
        gradients(layer)
    assert kernels[-1] in (f"{kernels[0]}_backward", "average_pool")
    assert len(kernels) > 1


@needs_kernels
def test_a_kernel_saves_little_but_its_input(layer):
    x, sizes = channels_last(torch.randn(3, 4, 600, 6, 2)).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), lambda t: t):
        layer(x)
    assert sum(sizes) < (0.26 if "Pool" in type(layer).__name__ else 1.01) * x.nbytes


X, THREE = torch.ones(2, 4, 6, 2), torch.ones(3)
OPS = torch.ops.pairnn


@needs_kernels
@pytest.mark.parametrize(
    "call",
    [
        lambda: OPS.channel_norm(X, THREE, None, None, None, 0, 1, True, 0.1, False),
        lambda: OPS.channel_norm(X, None, None, None, None, 3, 1, True, 0.1, False),
        lambda: OPS.update_running(X[0, :, 0], X[0, :, 0], THREE, THREE, 5, 0.1),
        lambda: OPS.layer_norm(X, None, None, 5, 1, 0.1, True),
        lambda: OPS.layer_norm_backward(X[:1], X, None, None, 6, 1, 0.1, True),
        lambda: OPS.pointwise(X[..., :1], "sgn", False),
        lambda: OPS.by_channel(X, THREE, "modrelu", False),
        lambda: OPS.gru(X, X, None, X[0], False, False),
        lambda: OPS.scan(X[:, :3], X, X[:, :1], 1),
        lambda: OPS.selective_scan([X[..., 0], X[0, 0, :, None], X, X, X], X, False),
        lambda: OPS.max_pool(X, [3], [2, 0, 0, 1], True, False),
    ],
)
def test_an_operator_refuses_arguments_that_do_not_fit(call):
    with pytest.raises(ValueError, match="shape"):
        call()


@needs_kernels
@pytest.mark.parametrize("order", [torch.clone, channels_last])
def test_any_count_of_threads_agrees_and_repeats_bit_for_bit(layer, order):
    def run(threads):
        torch.set_num_threads(threads)
        torch.manual_seed(1)
        twin, x = copy.deepcopy(layer), order(torch.randn(5, 4, 343, 6, 2)).requires_grad_()
        y = twin(x)
        grads = torch.autograd.grad(y, [x, *twin.parameters()], torch.randn(y.shape))
        return y, *grads, *twin.buffers()

    before = torch.get_num_threads()
    try:
        alone, first, second = run(1), run(3), run(3)
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, first, second))
    assert_close(first, alone, atol=1e-4, rtol=1e-5)


@needs_kernels
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.slow
def test_compiled_layers_keep_their_kernels_at_any_size(backend):
    layers = torch.nn.ModuleList(make() for make in LAYERS.values())
    twins = copy.deepcopy(layers)

    def results(function, layers, x):
        with library.watch() as kernels:
            outputs = function(layers, x)
            loss = sum(y.sin().sum() for y in outputs)
            grads = torch.autograd.grad(loss, [x, *layers.parameters()])
        return [outputs, grads, list(layers.buffers())], set(kernels) - {"update_running"}

    def each(layers, x):
        return [layer(x) for layer in layers]

    compiled = torch.compile(each, backend=backend, fullgraph=True, dynamic=True)
    for stance, (batch, height) in (("default", (3, 9)), ("fail_on_recompile", (5, 12))):
        x = channels_last(torch.randn(batch, 4, height, 6, 2)).requires_grad_()
        with torch.compiler.set_stance(stance):
            actual, kernels = results(compiled, layers, x)
        expected, eager_kernels = results(each, twins, x)
        assert_close(actual, expected, atol=1e-4, rtol=1e-5)
        assert kernels == eager_kernels


@pytest.mark.parametrize("name", ["abs", "nn.ModReLU", "nn.BatchNorm1d", "nn.BatchNorm2d"])
def test_composed_paths_in_pieces(name, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    monkeypatch.setattr(batch_composed, "ROWS", 2)
    with pairnn.backend("composed"):
        check(table()[name], "gradients", "strides", dtype=torch.float32)
