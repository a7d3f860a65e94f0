"""Which way a convolution or a Linear takes, and how each way behaves under torch's machinery."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils import checkpoint

import pairnn
import pairnn.nn as pnn
from pairnn._kernels import library

compiled = pytest.mark.skipif(not library.variants, reason=f"no kernels: {library.missing}")
backends = pytest.mark.parametrize("backend", ["cpu", "composed"])

LAYERS = {
    "winograd": (partial(pnn.Conv2d, 64, 64, 3), (1, 64, 24, 24)),
    "fourier": (partial(pnn.Conv2d, 32, 32, 5), (1, 32, 24, 24)),
    "strided": (partial(pnn.ConvTranspose1d, 4, 6, 4, 2), (2, 4, 9)),
    "depthwise": (partial(pnn.Conv2d, 8, 8, 3, groups=8), (2, 8, 7, 7)),
    "linear": (partial(pnn.Linear, 7, 5), (2, 3, 7)),
}


@pytest.fixture(params=LAYERS)
def case(request):
    make, shape = LAYERS[request.param]
    return make(), torch.randn(*shape, 2, requires_grad=True)


def gradients(output, layer, x, **options):
    return torch.autograd.grad(output.square().sum(), [x, *layer.parameters()], **options)


def exact_gradients(layer, x, change=lambda y: y):
    layer, x = copy.deepcopy(layer).double(), x.detach().double().requires_grad_()
    with pairnn.backend("formula"):
        return gradients(change(layer(x)), layer, x)


def assert_near(ours, theirs, tolerance=1e-5):
    for a, b in zip(ours, theirs, strict=True):
        assert (a - b).norm() <= tolerance * b.norm()


@compiled
@pytest.mark.parametrize(
    ("layer", "size", "algorithm"),
    [
        (pnn.Conv2d(1, 8, 3), (32, 32), "conv_direct"),
        (pnn.Conv2d(8, 8, 3), (32, 32), "conv_tiled"),
        (pnn.Conv2d(8, 8, 3, dilation=2), (36, 36), "conv_tiled"),
        (pnn.Conv2d(64, 64, 3), (4, 4), "conv_direct"),
        (pnn.Conv2d(16, 16, 3, stride=2), (32, 32), "conv_direct"),
        (pnn.Conv2d(32, 64, (5, 2), stride=(2, 1)), (65, 50), "conv_tiled"),
        (pnn.ConvTranspose2d(64, 32, (7, 5), stride=2), (17, 17), "conv_tiled"),
        (pnn.ConvTranspose2d(64, 1, (7, 5), stride=2), (17, 17), "conv_narrow"),
        (pnn.Conv1d(16, 16, 101, stride=4), (2048,), "conv_tiled"),
        (pnn.Conv2d(16, 16, 1), (32, 32), "conv_direct"),
        (pnn.Conv2d(16, 16, 5), (32, 32), "conv_tiled"),
        (pnn.Conv2d(16, 16, 3, groups=16), (32, 32), "conv_depthwise"),
        (pnn.Conv1d(16, 16, 5), (1024,), "conv_tiled"),
        (pnn.Conv1d(16, 16, 17), (1024,), "conv_tiled"),
        (pnn.Conv3d(8, 8, 3), (14, 14, 14), "conv_tiled"),
    ],
)
def test_the_choice(layer, size, algorithm):
    x = torch.randn(1, layer.in_channels, *size, 2)
    with library.watch() as names:
        layer(x)
        with pairnn.real_only():
            layer(x)
        with torch.autocast("cpu"):
            assert layer(x).dtype == torch.bfloat16
        with pairnn.backend("composed"):
            layer(x)
        torch.func.vmap(layer)(x)
    assert [name for name in names if name != "transpose"] == [algorithm] * 2


@backends
@pytest.mark.parametrize("channels", [16, 64])
def test_adam_leaves_pixels_outside_the_receptive_field(channels, backend):
    layer, start = pnn.Conv2d(channels, channels, 3), torch.randn(1, channels, 24, 24, 2)
    x = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([x], lr=0.1)
    with pairnn.backend(backend):
        layer(x)[:, :, 5:10, 3:7].square().sum().backward()
    optimizer.step()
    expected = torch.zeros(24, 24, dtype=torch.bool)
    expected[5:12, 3:9] = True
    assert torch.equal((x != start).any(-1).any(1)[0], expected)


@backends
@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_inside_autocast_keeps_float32(case, backend, create_graph):
    layer, x = case
    with pairnn.backend(backend):
        output = layer(x)
    with torch.autocast("cpu"):
        ours = gradients(output, layer, x, create_graph=create_graph)
    assert_near(ours, exact_gradients(layer, x))


@backends
def test_selective_checkpointing_that_saves_everything(case, backend):
    layer, x = case
    contexts = partial(
        checkpoint.create_selective_checkpoint_contexts,
        lambda *_, **__: checkpoint.CheckpointPolicy.MUST_SAVE,
    )
    with pairnn.backend(backend):
        output = checkpoint.checkpoint(
            lambda x: layer(x).tanh(), x, use_reentrant=False, context_fn=contexts
        )
        assert_near(gradients(output, layer, x), exact_gradients(layer, x, torch.tanh))


@backends
def test_the_output_may_be_changed_in_place(case, backend):
    layer, x = case
    with pairnn.backend(backend):
        output = layer(x).tanh_()
    assert_near(gradients(output, layer, x), exact_gradients(layer, x, torch.tanh))


@backends
def test_second_derivatives(case, backend):
    def second(layer, x):
        first = gradients(layer(x), layer, x, create_graph=True)
        return gradients(first[0], layer, x)

    layer, x = case
    with pairnn.backend(backend):
        ours = second(layer, x)
    with pairnn.backend("formula"):
        assert_near(ours, second(layer.double(), x.double()))


def test_a_gradient_with_no_memory_behind_it(case):
    layer, x = case
    grads = torch.autograd.grad(layer(x).sgn().sum(), [x, *layer.parameters()])
    assert not any(g.any() for g in grads)


@compiled
@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["eager", "aot_eager", "inductor"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_step_keeps_the_kernels(compiler, dynamic):
    torch._dynamo.reset()
    model = nn.Sequential(
        pnn.Conv2d(1, 8, 3, bias=False),
        nn.Tanh(),
        pnn.Conv2d(8, 8, 3, padding=1),
        pnn.ConvTranspose2d(8, 4, 2, 2),
        pnn.Flatten(1, 2),
        pnn.Linear(28, 3),
    )
    run = torch.compile(model, backend=compiler, fullgraph=True, dynamic=dynamic)
    for batch in (3, 5):
        x = torch.randn(batch, 1, 16, 16, 2, requires_grad=True)
        with library.watch() as eager:
            gradients(model(x), model, x)
        with library.watch() as names:
            ours = gradients(run(x), model, x)
        assert sorted(names) == sorted(eager)
        assert_near(ours, exact_gradients(model, x))


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_no_kernel(strict):
    model = nn.Sequential(pnn.Conv1d(2, 3, 3), pnn.Linear(6, 2))
    program = torch.export.export(model, (torch.randn(2, 2, 8, 2),), strict=strict)
    assert not [node for node in program.graph.nodes if "pairnn" in str(node.target)]


def trained(conv, size):
    """A convolution and a norm with statistics, and an input."""
    norm = getattr(pnn, f"BatchNorm{len(size)}d")(conv.out_channels, momentum=1.0)
    model, x = nn.Sequential(conv, norm), torch.randn(2, conv.in_channels, *size, 2) + 1
    x[..., 0] *= 3
    for p in norm.parameters():
        nn.init.normal_(p)
    with torch.no_grad():
        norm.weight[0] = 0  # as a residual branch starts
    model(x)
    return model.eval(), x


@backends
@pytest.mark.parametrize(
    ("make", "size"),
    [
        (partial(pnn.Conv2d, 32, 64, 3, padding=1), (17, 18)),
        (partial(pnn.Conv2d, 4, 4, (2, 3), padding="same", groups=4), (7, 6)),
        (partial(pnn.Conv1d, 6, 10, 9, padding=4, padding_mode="reflect"), (300,)),
        (partial(pnn.ConvTranspose2d, 4, 6, 3, 2, 1, 1, groups=2), (3, 2)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding=.same. with even kernel")  # torch's own
def test_a_fused_layer_takes_the_algorithm_of_its_convolution(make, size, backend):
    model, x = trained(make(), size)
    fused = pnn.utils.fuse_conv_bn(*model)
    with pairnn.backend(backend):
        with library.watch() as unfused:
            model[0](x)
        with library.watch() as names:
            ours = fused(x), fused(x[0])
    assert names[: len(unfused)] == unfused
    expected = model.double()(x.double())
    assert_near(ours, [expected, expected[0]])


WRITES = {
    "load": lambda conv, other: conv.load_state_dict(other.state_dict()),
    "data": lambda conv, other: conv.weight.data.copy_(other.weight),
    "new data": lambda conv, other: setattr(conv.weight, "data", other.weight.contiguous()),
    "later channels": lambda conv, _: conv.weight.data[:, 2:].zero_(),
    "numpy": lambda conv, _: conv.weight.numpy()[6:, 4:, 2, 2].fill(0),
    "not complex": lambda conv, _: conv.weight.data[3, 2, 1, 1].add_(1),
    "pruned": lambda conv, _: prune.identity(conv, "weight").weight_orig.mul_(2),
    "bias": lambda conv, _: conv.bias.data.add_(1),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_fused_layer_follows_its_stored_weight(write):
    (first, x), (second, _) = (trained(pnn.Conv2d(3, 4, 3), (8, 8)) for _ in range(2))
    fused, other = (pnn.utils.fuse_conv_bn(*model) for model in (first, second))
    fused(x)
    WRITES[write](fused.conv, other.conv)
    assert_is_its_real_convolution(fused, x)


def assert_is_its_real_convolution(fused, x):
    ours = fused(x).movedim(-1, 2).flatten(1, 2)
    assert_near([ours], [fused.conv(x.movedim(-1, 2).flatten(1, 2))])


def test_a_fused_layer_sees_a_small_write_beside_a_large_weight():
    model, x = trained(pnn.Conv2d(3, 4, 3), (8, 8))
    fused = pnn.utils.fuse_conv_bn(*model)
    fused.conv.weight[:, :2] *= 1e8
    x[:, 0] = 0
    fused.conv.weight.data[2:4, 2, 1, 1] += 1
    assert_is_its_real_convolution(fused, x)
