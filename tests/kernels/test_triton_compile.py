"""What the kernels compile to for real GPUs, and how often. It takes no device."""

import importlib
import inspect
import pkgutil
import random
import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

import pairnn
from pairnn import nn as pnn
from pairnn._kernels import gpu
from pairnn._kernels.gpu import launching, trial

triton = pytest.importorskip("triton")
pytestmark = [
    pytest.mark.triton,
    pytest.mark.skipif(trial.INTERPRETED, reason="the interpreter replaces Triton's compiler"),
]


def instead_of_launching(monkeypatch, start, architecture=80):
    """Kernels take CPU tensors, and `start` stands in for each launch. No result is written."""
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{architecture}",
        get_current_stream=lambda device: None,
        get_current_target=lambda: target,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(launching, "start", start)
    monkeypatch.setattr(launching, "is_passing", reraise)  # so that no failure finds a way round
    monkeypatch.setattr(trial, "INTERPRETED", True)
    monkeypatch.setattr(trial, "_is_trusted", lambda *_: True)


def reraise(error):
    raise error


def run_trials(monkeypatch, family, dtype, start, architecture=80):
    instead_of_launching(monkeypatch, start, architecture)
    monkeypatch.setattr(trial, "_is_trusted", lambda name, *_: name == family)
    with pairnn.backend("triton"), gpu.launches() as names:
        for call in trial.FAMILIES[family](trial.sampler(torch.device("cpu"), dtype)):
            trial.both_passes(*call)
    return names


def compiled_trials(monkeypatch, family, dtype, architecture=80):
    """Triton keeps what it has compiled, so only the first test to ask pays."""
    kernels = []

    def start(kernel, grid, *args, **options):
        kernels.append(kernel.warmup(*args, grid=grid, **options))

    assert run_trials(monkeypatch, family, dtype, start, architecture)
    return kernels


FINISHERS = {"statistics", "given_statistics", "finish_gradients", "_sum_rows", "_update"}
"""They run once for each set or partial sum, not for each value."""
COALESCED = (
    "sizePerThread = [1, 2], threadsPerWarp = [32, 1], warpsPerCTA = [4, 1], order = [1, 0]",
    "sizePerThread = [1, 1], threadsPerWarp = [16, 2], warpsPerCTA = [4, 1], order = [1, 0]",
)
"""A warp takes adjacent pairs: one for each thread, or half of one where the block is small."""
TILED = ["channel_norm", "layer_norm", "max_pool", "modrelu", "cprelu"]


@pytest.mark.parametrize("family", trial.FAMILIES)
@pytest.mark.parametrize(
    ("dtype", "architecture"),
    [*[(dtype, 80) for dtype in trial.TOLERANCES], (torch.bfloat16, 90)],
    ids=str,
)
def test_it_compiles(family, dtype, architecture, monkeypatch):
    for kernel in compiled_trials(monkeypatch, family, dtype, architecture):
        ptx = kernel.asm["ptx"]
        assert kernel.asm["cubin"]
        assert f".target sm_{architecture}" in ptx
        assert "atom." not in ptx, "atomics make sums differ from run to run"
        assert kernel.metadata.enable_fp_fusion
        assert kernel.name in FINISHERS or ".f64" not in ptx, f"{kernel.name} uses float64"


def usage(kernel, folder):
    """A thread's registers, and its bytes of stack, where spilled registers go."""
    (path := folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", path]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", text).groups()))


@pytest.mark.parametrize("family", TILED)
def test_the_layout_is_coalesced_and_fits_in_registers(family, monkeypatch, tmp_path):
    for kernel in compiled_trials(monkeypatch, family, torch.bfloat16):
        if kernel.name in FINISHERS:
            continue
        code = kernel.asm["ttgir"]
        layouts = dict(re.findall(r"^(#\w+) = (.*)", code, re.MULTILINE))
        accesses = re.findall(r"tt\.(?:load|store) .*tensor<(\w+)x!tt.ptr<bf16>, (#\w+)>", code)
        pairs = [(shape, layouts[name]) for shape, name in accesses if shape.endswith("x2")]
        assert pairs, kernel.name
        for shape, layout in pairs:
            assert any(wanted in layout for wanted in COALESCED), (
                f"{kernel.name} reads {shape} as {layout}"
            )
        registers, stack = usage(kernel, tmp_path)
        assert registers < (100 if family == "max_pool" else 129), kernel.name
        assert stack == 0, kernel.name


def levels(rank):
    kinds = getattr(pnn, f"BatchNorm{rank}d"), pnn.ModReLU
    for channels in (16, 32, 64, 128):
        yield channels, [*(kind(channels) for kind in kinds), getattr(pnn, f"MaxPool{rank}d")(2)]


def step(layers, shape, last):
    x = torch.empty(*shape, 2)
    x = torch.empty_like(x.movedim(1, -2).contiguous()).movedim(-2, 1) if last else x
    y = torch.nn.Sequential(*layers)(x.requires_grad_())
    y.backward(torch.empty_like(y))


@pytest.fixture
def variants(monkeypatch):
    """Each key under which Triton would compile a kernel."""
    keys = set()

    def start(kernel, grid, *args, **options):
        kernel.warmup(*args, grid=grid, **options)

    instead_of_launching(monkeypatch, start, 86)  # nothing is compiled for this one yet
    monkeypatch.setattr(triton.JITFunction, "_do_compile", lambda f, key, *_: keys.add((f, key)))
    with pairnn.backend("triton"):
        yield keys


@pytest.mark.parametrize("last", [False, True], ids=["standard", "last"])
@pytest.mark.parametrize("rank", [1, 2])
def test_new_lengths_compile_little(variants, rank, last):
    network, draw = list(levels(rank)), random.Random(0).randint
    for number in range(101):
        sizes = [draw(16, 4000)] if rank == 1 else [draw(16, 64), draw(16, 64)]
        for level, (channels, layers) in enumerate(network):
            step(layers, (2, channels, *[n >> level for n in sizes]), last)
        if number == 0:
            at_first = len(variants)
    assert 10 < at_first < 30
    assert len(variants) - at_first <= 10


@pytest.mark.parametrize("last", [False, True], ids=["standard", "last"])
def test_nor_do_they_for_the_other_layers(variants, last):
    draw = random.Random(0).randint
    by_channel = pnn.GroupNorm(4, 16), pnn.InstanceNorm1d(16), pnn.AdaptiveMaxPool1d(1)
    for number in range(41):
        step(by_channel, (2, 16, draw(20, 4000)), last)
        step([pnn.LayerNorm(48), pnn.Cardioid()], (2, draw(20, 2000), 48), False)
        if number == 0:
            at_first = len(variants)
    assert len(variants) - at_first <= 10


@pytest.mark.parametrize("last", [False, True], ids=["standard", "last"])
def test_a_global_pool_fills_a_card(monkeypatch, last):
    grids = []
    instead_of_launching(monkeypatch, lambda kernel, grid, *_, **__: grids.append(grid[0]))
    with pairnn.backend("triton"):
        step([pnn.AdaptiveMaxPool2d(1)], (4, 64, 128, 128), last)
    search, _, backward = grids
    assert min(search, backward) >= 1024


def test_the_trials_repeat_every_loop_over_tiles(monkeypatch):
    tiles, repeats = pytest.importorskip("pairnn._kernels.gpu.tiles"), {}

    def start(kernel, grid, *args, **options):
        for t in args:
            if isinstance(t, tiles.Tiling) and "own_share(t)" in kernel.src:
                shared = t.tiles > t.splits > launching.disguised(1)
                repeats[kernel.__name__] = repeats.get(kernel.__name__) or shared

    monkeypatch.setattr(launching, "on_trial", True)
    for family in TILED:
        run_trials(monkeypatch, family, torch.float32, start)
    assert len(repeats) >= 10
    assert all(repeats.values()), repeats


def test_the_trials_reach_every_kernel(monkeypatch):
    reached = set()
    for family in trial.FAMILIES:
        run_trials(monkeypatch, family, torch.float32, lambda k, *_, **__: reached.add(k.fn))
    for found in pkgutil.iter_modules(gpu.__path__, f"{gpu.__name__}."):
        module = importlib.import_module(found.name)
        for name, value in vars(module).items():
            if isinstance(value, triton.JITFunction) and value.fn not in reached:
                # What is not launched must be a helper, which some other function calls.
                source = "".join(inspect.getsource(inspect.getmodule(k)) for k in reached)
                source += inspect.getsource(module)
                assert source.replace(f"def {name}(", "").count(f"{name}("), name
