"""The fast paths at sizes and shapes that the table does not reach, and the choice among them."""

import dataclasses

import pytest
import torch

import pairnn
import pairnn.nn as pnn
from pairnn._core import chunks
from pairnn.nn.functional import _conv_algorithms, _conv_tiles
from pairnn.testing import BATCH, built, check, pair, table

IMAGES = [
    built(3, 4, 3, padding=1)(pair(BATCH, 3, 8, 8)),
    built(2, 3, 3, bias=False)(pair(BATCH, 2, 10, 6)),
    built(2, 2, 3, padding=(2, 0))(pair(2, 13, 7)),
    built(1, 1, 3, padding=1, padding_mode="circular")(pair(1, 1, 1, 2)),
]
SIGNALS = [
    built(3, 4, 5, padding="same")(pair(BATCH, 3, 9)),
    built(2, 2, 4, dilation=2, bias=False)(pair(2, 11)),
    built(2, 1, 2, padding=3)(pair(BATCH, 2, 2)),
]
CASES = [
    ("winograd", "nn.Conv2d", IMAGES),
    ("winograd backward", "nn.Conv2d", IMAGES),
    ("shifts", "nn.Conv1d", SIGNALS),
    ("depthwise", "nn.Conv1d", [built(2, 2, 4, 2, groups=2, bias=False)(pair(2, 11))]),
    ("depthwise", "nn.Conv2d", [built(3, 3, (3, 2), 1, 2, 2, groups=3)(pair(BATCH, 3, 5, 4))]),
    ("depthwise", "nn.Conv3d", [built(2, 2, 2, groups=2)(pair(BATCH, 2, 3, 2, 4))]),
    *(("gauss", f"nn.Conv{kind}{rank}d", None) for kind in ("", "Transpose") for rank in (1, 2, 3)),
]


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize(
    ("algorithm", "name", "samples"), CASES, ids=[f"{a}-{n}" for a, n, _ in CASES]
)
def test_algorithm(algorithm, name, samples, in_pieces, monkeypatch):
    monkeypatch.setattr(_conv_algorithms, "choose", lambda *_: algorithm)
    if in_pieces:
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 1)
        monkeypatch.setattr(_conv_tiles, "LEAST_TILES", 1)
    record = dataclasses.replace(table()[name], samples=samples or table()[name].samples[:3])
    check(record, "gradients", "strides", "input_untouched", "checkpoint", dtype=torch.float32)
    check(record, "batched_gradients")
    check(record, "gradients", "second_order", dtype=torch.float64)


@pytest.mark.parametrize("algorithm", ["winograd", "depthwise", "gauss"])
@pytest.mark.parametrize("padding", [(1, 1), (0, 2)])
def test_a_window_of_zeros_gives_exactly_zero(algorithm, padding, monkeypatch):
    monkeypatch.setattr(_conv_algorithms, "choose", lambda *_: algorithm)
    groups = 2 if algorithm == "depthwise" else 1
    layer, x = (
        pnn.Conv2d(2, 2, 3, 1, padding, groups=groups, bias=False),
        -torch.rand(2, 2, 13, 11, 2),
    )
    x[0, :, 6:], x[1, :, :, 3:9], x[1, 0] = 0, 0, 0
    expected = torch.conv2d(
        *map(torch.view_as_complex, (x, layer.weight)), None, 1, padding, 1, groups
    )
    assert torch.equal(pairnn.abs(layer(x)) == 0, expected == 0)


@pytest.mark.parametrize("threads", [1, 2, 3, 4])
@pytest.mark.parametrize("tiles", [1, 5, 30])
@pytest.mark.parametrize(("size", "padding"), [((13, 7), (2, 0)), ((16, 12), (0, 1)), ((8, 8), 1)])
def test_winograd_in_lanes_and_ragged_chunks(size, padding, tiles, threads, monkeypatch):
    monkeypatch.setattr(_conv_algorithms, "choose", lambda *_: "winograd")
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1)
    monkeypatch.setattr(_conv_tiles, "LEAST_TILES", tiles)
    samples = [built(3, 2, 3, padding=padding)(pair(18, 3, *size))]
    record = dataclasses.replace(table()["nn.Conv2d"], samples=samples)
    check(record, "values", "gradients", dtype=torch.float64)


@pytest.mark.parametrize(
    "algorithm", ["winograd", "winograd backward", "shifts", "depthwise", "gauss"]
)
@pytest.mark.parametrize("wanted", range(3), ids=["input", "weight", "bias"])
def test_one_gradient_alone_after_an_in_place_change(algorithm, wanted, monkeypatch):
    rank = 1 if algorithm == "shifts" else 2
    groups = 4 if algorithm == "depthwise" else 1
    shapes = (2, 4, *[6] * rank, 2), (4, 4 // groups, *[3] * rank, 2), (4, 2)
    tensors = [torch.randn(s, requires_grad=i == wanted) for i, s in enumerate(shapes)]
    native = getattr(torch, f"conv{rank}d")(*map(torch.view_as_complex, tensors), groups=groups)
    expected = torch.autograd.grad(torch.view_as_real(native).relu().sum(), tensors[wanted])
    monkeypatch.setattr(_conv_algorithms, "choose", lambda *_: algorithm)
    output = getattr(pnn.functional, f"conv{rank}d")(*tensors, groups=groups).relu_()
    actual = torch.autograd.grad(output.sum(), tensors[wanted])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("layer", "size", "algorithm"),
    [
        (pnn.Conv2d(8, 8, 3), (32, 32), "blocks"),
        (pnn.Conv2d(16, 16, 3), (32, 32), "winograd backward"),
        (pnn.Conv2d(64, 64, 3), (32, 32), "winograd"),
        (pnn.Conv2d(64, 64, 3), (4, 4), "blocks"),
        (pnn.Conv2d(16, 16, 3, padding=3), (32, 32), "blocks"),
        (pnn.Conv2d(64, 64, 3, stride=2), (32, 32), "gauss"),
        (pnn.Conv2d(16, 16, 3, groups=16), (32, 32), "depthwise"),
        (pnn.Conv2d(16, 32, 3, groups=16), (32, 32), "gauss"),
        (pnn.Conv1d(32, 32, 9), (1024,), "shifts"),
    ],
)
def test_the_choice(layer, size, algorithm, monkeypatch):
    choose, chosen = _conv_algorithms.choose, []
    monkeypatch.setattr(
        _conv_algorithms, "choose", lambda *a: chosen.append(choose(*a)) or chosen[-1]
    )
    x = torch.randn(1, layer.in_channels, *size, 2)
    layer(x)
    assert chosen.pop() == algorithm
    with torch.autocast("cpu"):
        layer(x)
    with pairnn.real_only():
        layer(x)
    assert set(chosen) == {"blocks"}


@pytest.mark.parametrize(
    "name",
    ["abs", "nn.ModReLU", "nn.MaxPool2d", "nn.BatchNorm1d", "nn.BatchNorm2d", "nn.LayerNorm"],
)
def test_other_fast_paths_in_pieces(name, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    check(table()[name], "gradients", "strides", dtype=torch.float32)


@pytest.mark.parametrize("mode", ["whiten", "split", "circular"])
def test_batch_norm_stays_accurate_over_a_million_values(mode):
    samples = [built(2, mode=mode)(pair(1 << 20, 2, domain=lambda z: z + 0.5 * z.conj() + 3j))]
    check(
        dataclasses.replace(table()["nn.BatchNorm1d"], samples=samples),
        "values",
        dtype=torch.float32,
    )
