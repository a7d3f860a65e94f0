"""The norms, activations and max pools on Triton: the other back ends' tests, and launch counts."""

import copy

import pytest
import test_activation_kernels as activations
import test_norm_kernels as norms
import test_norms as hard_cases
import test_pooling_kernels as pools
import torch
import ways
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from ways import assert_every_way_agrees, channels_last

import pairnn
import pairnn.nn as pnn
from pairnn._kernels.gpu import launches, launching, trial
from pairnn._kernels.norm.triton import triton_norm
from pairnn.testing import applicable_checks, check, table

tiles = pytest.importorskip("pairnn._kernels.gpu.tiles")
pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("on_triton")]
F, MODES = pnn.functional, hard_cases.MODES


@pytest.fixture
def large_tiles(monkeypatch):
    """The interpreter's time goes by the count of tiles."""
    if trial.INTERPRETED:
        monkeypatch.setattr(tiles, "LANES", 2048)
        monkeypatch.setattr(tiles, "PROGRAMS", 1)


@pytest.fixture
def borrowed(device, on_triton, large_tiles):
    """Point another file's test at Triton and at the device, and see that it launches a kernel."""
    before, ways.WAYS[:] = ways.WAYS[:], ["triton"]
    with torch.device(device), launches() as names:
        yield
    ways.WAYS[:] = before
    assert names


def cases(*tests, **overrides):
    """Each test with each combination of its own parameters, and with "triton" for its way."""
    for test in tests:
        combinations = [{}]
        for mark in getattr(test, "pytestmark", []):
            if mark.name == "parametrize":
                name, values = mark.args
                values = ["triton"] if name == "way" else overrides.get(name, values)
                combinations = [{**c, name: value} for c in combinations for value in values]
        for c in combinations:
            yield pytest.param(test, c, id="-".join(map(str, [test.__name__, *c.values()])))


@pytest.mark.usefixtures("borrowed")
@pytest.mark.parametrize(
    ("test", "arguments"),
    [
        *cases(
            norms.test_batch_norm,
            norms.test_group_and_instance_norm,
            norms.test_layer_and_rms_norm,
            hard_cases.test_instance_norm_tracks_the_average_sample,
            hard_cases.test_a_batch_that_is_not_finite_does_not_poison_the_statistics,
            hard_cases.test_crelu_is_the_two_layers_in_a_row,
            hard_cases.test_crelu_shows_nan_and_has_no_slope_at_zero,
            activations.test_any_shape_and_data,
            activations.test_modrelu_along_any_axis,
            activations.test_modrelu_sums_its_bias_gradient_over_a_long_batch,
            activations.test_the_whole_range,
            activations.test_zero,
            activations.test_nan_shows_and_stays_in_its_place,
            activations.test_modrelu_shows_nan_as_its_formula_does,
            pools.test_maximum,
            pools.test_adaptive,
            pools.test_maximum_over_the_whole_range,
            pools.test_a_nan_wins_its_window,
            size=[(3, 5)],
        ),
        *cases(
            norms.test_k_space_with_an_odd_count,
            norms.test_a_long_batch_under_an_offset,
            norms.test_a_layer_norm_over_many_rows,
            norms.test_a_mostly_empty_volume,
            mode=["whiten"],
            depth=[12],
        ),
    ],
)
def test_as_on_the_other_back_ends(test, arguments):
    test(**arguments)


@pytest.mark.usefixtures("borrowed")
@pytest.mark.parametrize(
    ("kind", "mode"), [*(("batch", m) for m in MODES), ("group", "whiten"), ("layer", "whiten")]
)
def test_the_hard_cases_of_the_norms(kind, mode, device):
    def norm():
        return hard_cases.LAYERS[kind](mode)

    for std, phase in ((100, torch.pi / 4), (100, 0.3), (1000, 2.0)):
        hard_cases.test_a_real_signal_with_one_phase(norm(), std, phase)
    for value in (0.0, 1234.567):
        hard_cases.test_a_constant_gives_zero(norm(), value)
    hard_cases.test_a_huge_signal_with_one_phase_stays_moderate(norm())
    hard_cases.test_gradients_of_an_optical_field_scale_with_it(norm(), device)
    hard_cases.test_a_large_mean(norm())
    hard_cases.test_float16_takes_statistics_in_float32(norm())


@pytest.mark.usefixtures("borrowed")
@pytest.mark.parametrize(("test", "arguments"), list(cases(hard_cases.test_running_statistics)))
def test_running_statistics(test, arguments, device):
    test(**arguments, device=device)


def one_phase(count):
    return 100 * torch.randn(count, 1) * torch.tensor([0.6, 0.8])


def with_a_peak(x, place):
    return x.index_fill(0, torch.tensor(place), 1e6)


SETS = {
    "one phase": one_phase,
    "one phase, offset": lambda n: one_phase(n) + torch.tensor([1e4, -3e5]),
    "growing": lambda n: torch.randn(n, 2) * torch.logspace(-20, 5, n)[:, None],
    "unequal parts": lambda n: torch.randn(n, 2) * torch.tensor([1e8, 1e-8]),
    "last bits": lambda n: 2**23 + torch.randint(3, (n, 2)).float(),
    "peak first": lambda n: with_a_peak(torch.rand(n, 2), 0),
    "huge": lambda n: 1e37 * torch.randn(n, 2),
    "faint": lambda n: 1e-28 * torch.randn(n, 2),
}


@pytest.mark.parametrize("order", [torch.clone, channels_last])
def test_moments_have_more_digits_than_float32(order, device, monkeypatch):
    """The smaller eigenvalue is what whitening divides by, down to 2**-38 of the larger."""
    monkeypatch.setattr(tiles, "PROGRAMS", 2)
    x = torch.stack([make(1500) for make in SETS.values()])
    options = [4, 0, 0, int(order is channels_last), 0, 1]
    saved = triton_norm(order(x[None]).to(device), None, None, None, None, options, 1e-5)[3].cpu()
    terms = saved[:4].view(torch.float32).reshape(4, 2, -1)[:2].double()
    for c, (name, values) in enumerate(zip(SETS, x.double(), strict=True)):
        exact, (rr, ri, ii) = values.T.cov(correction=0), saved[4:7, 0, c]
        spread = exact.diagonal().sqrt()
        assert ((terms[..., c].sum(0) - values.mean(0)).abs() < 3e-8 * spread).all(), name
        assert_close(torch.stack((rr, ii)), exact.diagonal(), rtol=3e-8, atol=0, msg=name)
        rest, expected = 1 - ri / rr * ri / ii, 1 - (exact[0, 1] / spread.prod()) ** 2
        assert abs(rest - expected) < 2**-45 + 1e-7 * expected.sqrt(), name


@pytest.mark.usefixtures("borrowed")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", [pnn.BatchNorm1d, pnn.InstanceNorm1d])
def test_a_half_precision_norm_keeps_and_uses_float32_statistics(kind, dtype):
    exact = kind(2, momentum=0.9, affine=True, track_running_stats=True)
    layer, x = copy.deepcopy(exact).to(dtype), (3000 * torch.randn(4, 2, 16, 2) + 500).to(dtype)
    layer(x), exact.double()(x.double())
    for name in ("running_mean", "running_var"):
        assert_close(getattr(layer, name), getattr(exact, name).float(), rtol=1e-5, atol=0)
    with launches() as names:
        y = layer.eval()(x)
    assert names == ["given_statistics", "normalise"]
    assert_close(y, exact.eval()(x.double()).to(dtype))


def test_half_precision_statistics_given_to_the_function_saturate(device):
    mean, variance = torch.zeros(2, 2, device=device).half(), torch.ones(2, device=device).half()
    x = 3000 * torch.randn(8, 2, 2, device=device)
    with launches() as names:
        F.batch_norm(x, mean, variance, training=True, mode="circular")
    assert names[-1] == "_update"
    assert (variance == 65504).all()


@pytest.mark.parametrize("order", [torch.clone, channels_last])
@pytest.mark.parametrize("taps", [4, 700], ids=["walked", "shared out"])
def test_a_pool_ranks_as_float64_does(taps, order, device):
    """On a circle, magnitudes differ only by the rounding of their parts."""
    radii = torch.tensor([1, 2**0.5, 2, 1e-42, 1e-38, 3e38, 1, 1])[:, None].expand(-1, 1400)
    x = pairnn.polar(radii, 7 * torch.rand(8, 1400))[None]
    x[0, 5] = torch.tensor([[3.0, 4], [5, 0], [0, -5], [-4, 3]]).repeat(350, 1) * 2.0**125
    x[0, 6, [1, 2, 690], 0], x[0, 7, [1, 3, 600], 1] = torch.inf, torch.nan
    expected = torch.max_pool1d_with_indices(x.double().square().sum(-1), taps)[1]
    with launches() as names:
        y, indices = F.max_pool1d(order(x).to(device), taps, return_indices=True)
    assert names[-1] == ("_max_pool" if taps == 4 else "_choose")
    assert torch.equal(indices.cpu(), expected)
    winners = x.take_along_dim(expected[..., None], 2)
    assert_close(y.cpu(), winners, rtol=0, atol=0, equal_nan=True)


@pytest.mark.usefixtures("borrowed")
@pytest.mark.parametrize("scale", [1e-30, 1e-6, 0.01, 0.059, 0.061, 1, 30, 1e30])
@pytest.mark.parametrize("name", ["siglog", "ratio_mask"])
def test_saturating_activations_over_the_whole_range(name, scale):
    ours, theirs = {
        "siglog": (lambda x: F.siglog(x, 2, 3), lambda z: z / (2 + z.abs() / 3)),
        "ratio_mask": (lambda x: F.ratio_mask(x, 2), lambda z: 2 * z.abs().tanh() * z.sgn()),
    }[name]
    x, layer = scale * torch.tensor([[3.0, 4.0]]), activations.Applying(ours)
    assert_every_way_agrees(layer, x, reference=lambda _, z: theirs(z))


WORDS = "norm", "relu", "max_pool", "maxpool", "cardioid", "siglog", "mask", "abs", "sgn", "magn"
RECORDS = [r for name, r in table().items() if any(word in name.lower() for word in WORDS)]


@pytest.mark.usefixtures("large_tiles")
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_record(record, device):
    """The check of gradients compares the values too, in every dtype."""
    name = "gradients" if "gradients" in applicable_checks(record) else "values"
    check(record, name, device=device)


LAYERS = {
    **{f"batch {m}": lambda m=m: pnn.BatchNorm2d(6, mode=m, crelu=True) for m in MODES},
    "batch eval": lambda: pnn.BatchNorm2d(6).eval(),
    "instance": lambda: pnn.InstanceNorm2d(6, affine=True),
    "instance tracking": lambda: pnn.InstanceNorm2d(6, track_running_stats=True),
    "group": lambda: pnn.GroupNorm(2, 6, mode="whiten"),
    "layer": lambda: pnn.LayerNorm((6, 7, 9), mode="whiten"),
    "rms": lambda: pnn.RMSNorm((7, 9)),
    "modrelu": lambda: pnn.ModReLU(6),
    "modrelu shared": lambda: pnn.ModReLU(1),
    "cprelu": lambda: pnn.CPReLU(6),
    **{
        f.__name__: lambda f=f: activations.Applying(f)
        for f in (pairnn.abs, pairnn.sgn, F.cardioid, F.siglog, F.ratio_mask, F.zrelu)
    },
    "max": lambda: pnn.MaxPool2d(3, 2, 1),
    "large max": lambda: pnn.MaxPool2d((4, 5), 4, 2, (2, 1), ceil_mode=True),
    "adaptive max": lambda: pnn.AdaptiveMaxPool2d((1, 1)),
}
NORMS = "batch", "instance", "group", "layer", "rms"


def both_passes(layer, x, grad=None):
    y = layer(x.requires_grad_())
    grad = torch.arange(y.numel()).view(y.shape).sin().to(y) if grad is None else grad
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], grad)


class StockKernels(TorchDispatchMode):
    """torch's operators that touch memory. One that reads a value on the host is an error."""

    def __enter__(self):
        self.names = []
        return super().__enter__()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not torch.ops.aten._local_scalar_dense.default
        if function.namespace == "pairnn":  # to look inside it
            key = torch.DispatchKey.CUDA if args[0].is_cuda else torch.DispatchKey.CPU
            with StockKernels() as inner:
                result = function.redispatch(torch.DispatchKeySet(key), *args)
            self.names += inner.names
            return result
        if not function.is_view and "empty" not in function.__name__:
            self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("last", [False, True], ids=["standard", "last"])
def test_launches(name, last, device):
    """With float32 parameters and a narrow input, as under autocast."""
    layer, x = LAYERS[name]().to(device), torch.randn(2, 6, 7, 9, 2, device=device).half()
    x = channels_last(x) if last and name not in ("layer", "rms") else x
    grad = torch.randn_like(both_passes(layer, x)[0])
    with launches() as ours, StockKernels() as stock:
        both_passes(layer, x, grad)
    assert ours
    assert len(ours + stock.names) <= (8 if name.startswith(NORMS) else 4), ours + stock.names


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("order", [torch.clone, channels_last])
def test_several_programs_with_several_tiles_each(name, order, device, monkeypatch):
    monkeypatch.setattr(tiles, "LANES", 8 if "max" in name else 16)
    monkeypatch.setattr(tiles, "PROGRAMS", 5)
    layer, x = norms.perturbed(LAYERS[name]()), order(torch.randn(3, 6, 7, 9, 2) + 1)
    exact = copy.deepcopy(layer).double()
    actual = *both_passes(layer.to(device), x.to(device)), *layer.buffers()
    expected = *both_passes(exact, x.detach().double()), *exact.buffers()
    assert_close(actual, expected, check_dtype=False, check_device=False, atol=1e-4, rtol=1e-5)


STOPPED = {
    **{name: LAYERS[name] for name in ("batch whiten", "layer", "modrelu", "cprelu", "abs", "max")},
    "conv": lambda: pnn.Conv2d(6, 2, 3),
    "gru": lambda: torch.nn.Sequential(pnn.Flatten(0, 2), pnn.GRUCell(9, 3)),
}


@pytest.mark.usefixtures("large_tiles")
@pytest.mark.parametrize("name", STOPPED)
def test_any_kernel_may_fail_to_compile_after_the_trials(name, device, monkeypatch):
    layer, x = STOPPED[name]().to(device), torch.randn(1, 6, 7, 9, 2, device=device)
    exact, real_start, refused = copy.deepcopy(layer).double(), launching.start, []
    expected = *both_passes(exact, x.double()), *exact.buffers()
    both_passes(copy.deepcopy(layer), x)
    with launches() as names:
        both_passes(copy.deepcopy(layer), x)

    def start(kernel, *args, **options):
        if kernel.__name__ == broken:
            refused.append(broken)
            raise RuntimeError("ptxas failed")
        real_start(kernel, *args, **options)

    monkeypatch.setattr(launching, "start", start)
    for broken in dict.fromkeys(names):
        monkeypatch.setattr(launching, "_broken", set())
        twin = copy.deepcopy(layer)
        with pytest.warns(RuntimeWarning, match=f"kernel {broken} could not be compiled"):
            actual = *both_passes(twin, x), *twin.buffers()
        assert_close(actual, expected, check_dtype=False, atol=1e-4, rtol=1e-4)
    refused.clear()
    both_passes(layer, x)  # with no second warning
    assert names
    assert not refused


@pytest.mark.parametrize("name", ["batch whiten", "batch eval", "layer", "modrelu", "abs", "max"])
def test_under_the_compiler_and_differentiated_twice(name, device):
    layer, x = LAYERS[name]().to(device), channels_last(torch.randn(2, 6, 7, 9, 2, device=device))
    compiled = copy.deepcopy(layer)
    compiled.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    expected = *both_passes(layer, x), *layer.buffers()
    with launches() as names:
        assert_close((*both_passes(compiled, x), *compiled.buffers()), expected)
    assert len(names) >= 2
    torch.compiler.reset()

    def second(x):
        y = layer(x.requires_grad_()).float()
        (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    actual = second(x.detach().half())
    with pairnn.backend("formula"):
        assert ways.relative_error(actual.float(), second(x.detach().half()).float()) < 0.01
