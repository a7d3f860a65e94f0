"""Every way to pool, against torch's real pools in float64."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from ways import (
    WAYS,
    assert_every_way_agrees,
    channels_last,
    each_way,
    forced,
    orders,
    seeded,
    signals,
)

import pairnn.nn as pnn
import pairnn.nn.functional as F

channel_counts = st.sampled_from([1, 2, 3, 8, 10, 19])


@st.composite
def windows(draw):
    """A signal's sizes, with a kernel, a stride, a padding and a dilation that fit them."""
    axes = []
    for _ in range(draw(st.integers(1, 3))):
        kernel, stride, dilation = (draw(st.integers(1, most)) for most in (4, 3, 2))
        size = (kernel - 1) * dilation + draw(st.integers(1, 7))
        axes.append((size, kernel, stride, draw(st.integers(0, kernel // 2)), dilation))
    return tuple(zip(*axes, strict=True))


def each_part(pool):
    return lambda _, z: torch.complex(pool(z.real.contiguous()), pool(z.imag.contiguous()))


def by_magnitude(pool):
    def reference(_, z):
        indices = pool(z.abs())[1]
        return z.flatten(2).gather(2, indices.flatten(2)).view(indices.shape)

    return reference


@seeded(80)
@given(windows(), channel_counts, st.booleans(), st.booleans(), signals, orders, orders)
def test_average(window, channels, ceil_mode, with_padding, signal, order, grad_order):
    size, kernel, stride, padding, _ = window
    torch.manual_seed(sum(size))
    name, options = f"AvgPool{len(size)}d", (kernel, stride, padding, ceil_mode, with_padding)
    options += (5,) * (len(size) > 1 and channels == 3)  # a divisor of the user's own
    x, reference = order(signal((2, channels, *size))), each_part(getattr(torch.nn, name)(*options))
    assert_every_way_agrees(getattr(pnn, name)(*options), x, 1e-6, grad_order, reference)


@seeded(80)
@given(windows(), channel_counts, st.booleans(), orders, orders)
def test_maximum(window, channels, ceil_mode, order, grad_order):
    size, *options = window
    torch.manual_seed(sum(size))
    name, x = f"MaxPool{len(size)}d", torch.randn(2, channels, *size, 2)
    x = order(x * (torch.rand(2, channels, *size, 1) < 0.6))  # zeros tie, and the first one wins
    reference = by_magnitude(getattr(torch.nn, name)(*options, True, ceil_mode))
    layer = getattr(pnn, name)(*options, ceil_mode=ceil_mode)
    assert_every_way_agrees(layer, x, 1e-6, grad_order, reference)


@seeded(40)
@given(
    st.lists(st.tuples(st.integers(1, 11), st.integers(1, 6)), min_size=1, max_size=3),
    *(channel_counts, orders),
)
def test_adaptive(axes, channels, order):
    size, wanted = zip(*axes, strict=True)
    torch.manual_seed(sum(size))
    x = order(torch.randn(2, channels, *size, 2))
    for kind, reference, extra in (("Avg", each_part, ()), ("Max", by_magnitude, (True,))):
        name = f"Adaptive{kind}Pool{len(size)}d"
        real = reference(getattr(torch.nn, name)(wanted, *extra))
        assert_every_way_agrees(getattr(pnn, name)(wanted), x, 1e-6, reference=real)


@pytest.mark.parametrize("order", [torch.clone, channels_last])
@pytest.mark.parametrize(
    "layer", [pnn.AdaptiveAvgPool1d(1), pnn.AdaptiveAvgPool1d(2), pnn.AvgPool1d(100_001)], ids=str
)
@pytest.mark.skipif(len(WAYS) == 2, reason="torch's own pools add one value after another")
def test_the_mean_of_a_long_window(layer, order):
    y = layer(order(torch.full((1, 3, 200_003, 2), 0.1)))
    assert_close(y, torch.full_like(y, 0.1), rtol=1e-6, atol=0)


@pytest.mark.parametrize("scale", [1e-30, 1e20, 1e37])
@each_way
def test_maximum_over_the_whole_range(scale):
    x = scale * torch.tensor([[1.0, 0], [0, 3], [2, 2], [0, 0]]).repeat(1, 9, 1, 1)
    y, indices = F.max_pool1d(channels_last(x), 4, return_indices=True)
    assert torch.equal(y, x[:, :, 1:2])
    assert (indices == 1).all()


@pytest.mark.parametrize("place", range(4))
@each_way
def test_a_nan_wins_its_window(place):
    x = torch.randn(1, 9, 8, 2)
    x[:, :, place, 1] = math.nan
    y = pnn.MaxPool1d(4)(channels_last(x))
    assert y[:, :, 0, 1].isnan().all()
    assert y[:, :, 1].isfinite().all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.filterwarnings("ignore::UserWarning:torch.onnx")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.slow
def test_pools_that_onnx_lacks(dynamo, tmp_path):
    import onnx
    import onnxruntime

    class Pools(torch.nn.Module):
        def forward(self, x):
            fixed = x[:, :, :5, :5].reshape(2, 3, 5, 5, 2)
            return (
                F.avg_pool2d(x, 3, 2, 1, divisor_override=5),
                F.avg_pool2d(fixed, (3, 2), 3, 1, ceil_mode=True, divisor_override=2),
                F.avg_pool2d(fixed, (3, 2), 3, 1, ceil_mode=True),
                F.adaptive_avg_pool2d(x, (3, None)),
                *F.adaptive_max_pool2d(x, (3, 5), return_indices=True),
                F.adaptive_max_pool2d(x, (None, 1)),
                F.max_pool2d(x, 2),
                *F.max_pool2d(x, (3, 2), (2, 3), 1, (2, 1), ceil_mode=True, return_indices=True),
            )

    x, path, axes = torch.randn(2, 3, 8, 8, 2), tmp_path / "pools.onnx", {2: "h", 3: "w"}
    sizes = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {"x": axes}}
    torch.onnx.export(Pools().eval(), (x,), str(path), input_names=["x"], dynamo=dynamo, **sizes)
    assert "MaxPool" not in {node.op_type for node in onnx.load(path).graph.node}
    session = onnxruntime.InferenceSession(path)
    for other in (x, torch.randn(2, 3, 13, 6, 2), torch.randn(2, 3, 6, 19, 2).relu().sign()):
        outputs = session.run(None, {"x": other.numpy()})  # the last has many equal magnitudes
        assert_close(tuple(map(torch.from_numpy, outputs)), Pools()(other))


@pytest.mark.slow
def test_compiled_averages_in_ceil_mode(device):
    pools = [
        pnn.AvgPool2d(3, 2, ceil_mode=True),
        pnn.AvgPool2d((3, 2), 3, 1, ceil_mode=True),
        pnn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: F.avg_pool1d(x[0], 3, 2, 1, ceil_mode=True),
        lambda x: F.avg_pool3d(x, 3, 2, ceil_mode=True),
    ]

    def gradients(function):
        inputs = [torch.ones(2, 4, 8, 8, 2, device=device, requires_grad=True) for _ in pools]
        return torch.autograd.grad(sum(y.sum() for y in function(inputs)), inputs)

    def all_pools(inputs):
        return [pool(x) for pool, x in zip(pools, inputs, strict=True)]

    expected = gradients(all_pools)
    with forced("formula"):
        assert_close(gradients(torch.compile(all_pools, fullgraph=True)), expected)
