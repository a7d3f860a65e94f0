import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import pairnn
import pairnn.nn as pnn
from pairnn import plot

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
plt = pytest.importorskip("matplotlib.pyplot")

RED, CYAN = (1, 0.25, 0.25), (0, 0.75, 0.75)
LIME, VIOLET = (0.5, 0.933, 0.067), (0.5, 0.067, 0.933)
BLACK = (0, 0, 0)
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def pairs(values):
    return pairnn.from_complex(torch.tensor(values, dtype=torch.complex128))


def rgba(ax):
    return np.asarray(ax.images[0].get_array())


def assert_rendered(ax, x, y, colour):
    """Compare the pixel that the finished figure has at the data coordinates (x, y)."""
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())
    column, row = ax.transData.transform((x, y)).astype(int)
    np.testing.assert_allclose(pixels[-1 - row, column, :3] / 255, colour, atol=0.04)


@pytest.mark.parametrize("dtype", DTYPES)
def test_image_has_phase_as_hue_and_magnitude_as_brightness(device, dtype):
    z = pairs([[4, 4j, -4], [-4j, 2, 0]]).to(device, dtype).requires_grad_()
    ax = plot.image(z)
    expected = [[RED, LIME, CYAN], [VIOLET, np.multiply(RED, 0.5), BLACK]]
    np.testing.assert_allclose(rgba(ax)[..., :3], expected, atol=1e-3)
    assert_rendered(ax, 1, 0, LIME)


@pytest.mark.parametrize(
    ("options", "brightness"),
    [
        ({}, [1, 0.1, 0.01, 0.001, 0]),
        ({"vmax": 2}, [1, 0.5, 0.05, 0.005, 0]),
        ({"vmax": torch.tensor(2.0)}, [1, 0.5, 0.05, 0.005, 0]),
        ({"decibels": 40}, [1, 0.5, 0, 0, 0]),
        ({"decibels": 80, "vmax": 1}, [1, 1, 0.75, 0.5, 0]),
    ],
)
def test_brightness_scales(options, brightness):
    ax = plot.image(pairs([[10, 1, 0.1, 0.01, 0]]), **options)
    np.testing.assert_allclose(rgba(ax)[0, :, 0], brightness, atol=1e-9)


@pytest.mark.parametrize(
    ("decibels", "limits", "level"), [(None, (0, 10), 1), (80, (-60, 20), 0)], ids=["linear", "dB"]
)
def test_key_agrees_with_the_image(decibels, limits, level):
    ax = plot.image(pairs([[10, 1j], [0, 0]]), decibels=decibels)
    (key,) = ax.child_axes
    assert key.get_ylim() == pytest.approx(limits)
    assert_rendered(key, math.pi / 2, level, rgba(ax)[0, 1, :3])
    assert ax.bbox.x1 < key.bbox.x0 < key.get_tightbbox().x1 <= ax.figure.bbox.x1


def test_image_draws_where_and_how_it_is_told():
    _, (left, right) = plt.subplots(1, 2)
    assert plot.image(pairnn.ones(2, 3), left, key=False, extent=(0, 5, 1, 2)) is left
    assert left.get_xlim() == (0, 5)
    assert not left.child_axes
    assert not right.images


@pytest.mark.parametrize("decibels", [None, 60])
def test_zeros_are_black_and_non_finite_values_blank(decibels):
    ax = plot.image(pairnn.zeros(2, 2), decibels=decibels)
    assert_rendered(ax, 0, 0, BLACK)
    z = torch.tensor([[[1, 0], [math.nan, 0], [0, math.inf]]], dtype=torch.float64)
    before = z.clone()
    ax = plot.image(z, decibels=decibels)
    np.testing.assert_allclose(rgba(ax)[0], [(*RED, 1), (*BLACK, 0), (*BLACK, 0)], atol=1e-9)
    torch.testing.assert_close(z, before, equal_nan=True)


def test_any_memory_order():
    z = torch.randn(2, 3, 4, dtype=torch.float64).permute(2, 1, 0)
    np.testing.assert_array_equal(rgba(plot.image(z)), rgba(plot.image(z.contiguous())))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 3, 2)])
def test_constellation_draws_every_element(device, dtype, shape):
    z = torch.randn(*shape, 2, device=device, dtype=dtype, requires_grad=True)
    ax = plot.constellation(z)
    assert ax.collections[0].get_offsets().tolist() == z.reshape(-1, 2).tolist()
    assert ax.get_aspect() == 1


def test_constellations_overlay():
    ax = plot.constellation(pairs([1 + 2j]), color="red", s=200)
    assert plot.constellation(pairs([-1 - 1j]), ax, color="blue", s=200) is ax
    assert_rendered(ax, 1, 2, (1, 0, 0))
    assert_rendered(ax, -1, -1, (0, 0, 1))


def test_portrait_puts_each_value_at_its_point():
    ax = plot.phase_portrait(lambda z: z, limit=4)
    for x, y, colour in [(2, 0, RED), (0, 2, LIME), (-2, 0, CYAN), (0, -2, VIOLET)]:
        assert_rendered(ax, x, y, np.multiply(colour, 0.5))
    ax = plot.phase_portrait(pnn.CReLU(), vmax=1)
    assert_rendered(ax, -1, -1, BLACK)
    assert_rendered(ax, 1.5, -1, RED)


def test_portrait_survives_a_pole():
    ax = plot.phase_portrait(pairnn.reciprocal, limit=1.5, resolution=3, decibels=20, vmax=1)
    np.testing.assert_allclose(rgba(ax)[1, ::2, :3], [CYAN, RED], atol=1e-6)
    assert rgba(ax)[1, 1, 3] == 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_portrait_follows_a_modules_device_and_dtype(device, dtype):
    turn = pnn.Linear(1, 1, bias=False, device=device, dtype=dtype)
    turn.load_state_dict({"weight": pairs([[1j]])})
    assert_rendered(plot.phase_portrait(turn, vmax=1), 1.5, 0, LIME)
    ax = plot.phase_portrait(lambda z: turn(turn(z)), vmax=1, device=device, dtype=dtype)
    assert_rendered(ax, 1.5, 0, CYAN)


def test_portrait_leaves_a_module_as_it_was():
    model = torch.nn.Sequential(pnn.BatchNorm1d(1), pnn.Dropout().eval())
    before = {name: value.clone() for name, value in model.state_dict().items()}
    plot.phase_portrait(model, resolution=8)
    torch.testing.assert_close(dict(model.state_dict()), before)
    assert [part.training for part in (model, *model)] == [True, True, False]


@pytest.mark.parametrize("draw", [plot.image, plot.constellation])
@pytest.mark.parametrize(
    ("z", "error", "fix"),
    [
        (np.ones((3, 3, 2)), TypeError, "from_complex"),
        (torch.ones(3, 3, 2, dtype=torch.int64), TypeError, "float"),
        (torch.ones(3, 3), ValueError, "from_real"),
    ],
)
def test_non_pairs_are_refused(draw, z, error, fix):
    with pytest.raises(error, match=f"{draw.__name__}: `z` must be a pair tensor.*{fix}"):
        draw(z)
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plot.image(pairnn.ones(1, 3, 3)), ValueError, r"2 axes.*\(1, 3, 3\)"),
        (lambda: plot.image(pairnn.ones(0, 3)), ValueError, "empty"),
        (lambda: plot.image(pairnn.ones(3, 3), decibels=-60), ValueError, "`decibels`.*-60"),
        (lambda: plot.image(pairnn.ones(3, 3), vmax=math.inf), ValueError, "`vmax`.*inf"),
        (lambda: plot.image(pairnn.ones(3, 3), np.empty(2)), TypeError, "one matplotlib Axes"),
        (lambda: plot.phase_portrait(pnn.CReLU), TypeError, "an instance"),
        (lambda: plot.phase_portrait(pairnn.exp, limit=0), ValueError, "`limit`"),
        (lambda: plot.phase_portrait(pairnn.exp, resolution=0), ValueError, "`resolution`"),
        (lambda: plot.phase_portrait(pairnn.abs), ValueError, r"function\(z\).*from_real"),
        (lambda: plot.phase_portrait(pnn.Linear(1, 3)), ValueError, "one value for each point"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_opens(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not plt.get_fignums()


@pytest.mark.slow
def test_matplotlib_is_needed_only_to_draw():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import pairnn.plot; "
        "pairnn.plot.image(pairnn.ones(2, 2))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].startswith("ImportError: image: drawing needs matplotlib")
